"""Compaction summaries, which Hermes stores as ordinary messages between fixed labels."""

from hermes_tui.history.wrappers import RESTATED_REQUEST

START = "[CONTEXT COMPACTION — REFERENCE ONLY]"
END = "--- END OF CONTEXT SUMMARY — respond to the message below, not the summary above ---"
_OLD_START = "[CONTEXT SUMMARY]:"
_PRIOR_START = "[PRIOR CONTEXT — for reference only; not a new message]"
_PRIOR_END = "[END OF PRIOR CONTEXT — COMPACTION SUMMARY BELOW]"
_INSTRUCTIONS = (
    "Older turns were replaced by the notes below. Use them as background, "
    "and answer only what the user asks after them."
)


def split_summary(text: str) -> tuple[str, str] | None:
    """The summary and the real message merged with it (or nothing); None if `text` is not a summary."""
    text, carried = text.lstrip(), ""
    if text.startswith(_PRIOR_START) and _PRIOR_END in text:
        carried, _label, text = text.removeprefix(_PRIOR_START).partition(_PRIOR_END)
        text = text.lstrip()
    elif not text.startswith((START, _OLD_START)):
        return None
    body, _label, after = text.partition(END)
    if carried.strip() and after.lstrip().startswith(RESTATED_REQUEST):
        after = ""
    if body.startswith(START):
        # The rest of the first line instructs the model, unless nothing follows it.
        first_line, _newline, rest = body.removeprefix(START).partition("\n")
        body = rest if rest.strip() else first_line
    return body.removeprefix(_OLD_START).strip(), "\n\n".join(filter(None, (carried.strip(), after.strip())))


def summary_content(summary: str) -> str:
    """A summary in the form that Hermes recognises."""
    return f"{START} {_INSTRUCTIONS}\n{summary.strip()}\n\n{END}"
