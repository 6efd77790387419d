"""Compaction summaries, which Hermes stores between fixed labels, and the other marks that make a row special."""

import re

from hermes_tui.model import cells
from hermes_tui.model.columns import Columns
from hermes_tui.model.wrappers import RESTATED_REQUEST, STEER_END

START = "[CONTEXT COMPACTION — REFERENCE ONLY]"
END = "--- END OF CONTEXT SUMMARY — respond to the message below, not the summary above ---"
_OLD_START = "[CONTEXT SUMMARY]:"
_PRIOR_START = "[PRIOR CONTEXT — for reference only; not a new message]"
_PRIOR_END = "[END OF PRIOR CONTEXT — COMPACTION SUMMARY BELOW]"
_LCM_OBJECTIVE = "[Current user objective preserved from compacted history]"
_LCM_RULE = r"\n{1,3}---\n{1,3}"
_LCM_HEADING = r"\[(?:Recent|Session Arc|Durable|Depth-\d+) Summary \(d\d+, node \d+\)\]"
_LCM_BLOCK = rf"(?:{_LCM_RULE})?{_LCM_HEADING}((?s:.*?))\[Expand for details:.*\][ \t]*(?=\n|\Z)"
SUMMARY_MARKS = ("CONTEXT", " Summary (d", _LCM_OBJECTIVE)
"""Every summary has one of these in its first 160 bytes."""
_INSTRUCTIONS = (
    "Older turns were replaced by the notes below. Use them as background, "
    "and answer only what the user asks after them."
)


def _split_lcm(text: str) -> tuple[str, str] | None:
    """Split a summary of the hermes-lcm plugin: perhaps the user's objective, then blocks with rules between."""
    summaries, end = [], 0
    if text.startswith(_LCM_OBJECTIVE):
        first = re.search(_LCM_RULE + _LCM_HEADING, text)
        end = first.start() if first else len(text)
        summaries.append(text[len(_LCM_OBJECTIVE) : end])
    while block := re.compile(_LCM_BLOCK).match(text, end):
        summaries.append(block[1])
        end = block.end()
    carried = re.sub(rf"\A{_LCM_RULE}", "", text[end:])
    return ("\n\n---\n\n".join(map(str.strip, summaries)), carried.strip()) if summaries else None


def is_bare_label(text: str) -> bool:
    """Whether all that makes it a summary is how it begins, which a person could have typed."""
    return text.lstrip().startswith((START, _OLD_START)) and END not in text


def split_summary(text: str) -> tuple[str, str] | None:
    """Split a text into the summary and any real message merged with it. None if it is not a summary."""
    text, carried = text.lstrip(), ""
    if text.startswith(_PRIOR_START) and _PRIOR_END in text:
        carried, _label, text = text.removeprefix(_PRIOR_START).partition(_PRIOR_END)
        text = text.lstrip()
    elif not text.startswith((START, _OLD_START)):
        return _split_lcm(text) if text.startswith("[") else None
    body, _label, after = text.partition(END)
    if carried.strip() and after.lstrip().startswith(RESTATED_REQUEST):
        after = ""
    if body.startswith(START):
        # The rest of the first line instructs the model, unless nothing follows it.
        first_line, _newline, rest = body.removeprefix(START).partition("\n")
        body = rest if rest.strip() else first_line
    return body.removeprefix(_OLD_START).strip(), "\n\n".join(filter(None, (carried.strip(), after.strip())))


def summary_content(summary: str) -> str:
    """Wrap a summary in the labels that Hermes recognises."""
    return f"{START} {_INSTRUCTIONS}\n{summary.strip()}\n\n{END}"


def may_be_special(role: str, columns: Columns) -> bool:
    """Tell cheaply whether a row may be a summary, hidden, or more than one message.

    The archive stores the answer with each message, so a new kind of such row needs a migration that asks again.
    """
    get = columns.get
    content = cells.text(get("content")) or ""
    if get("display_kind") == "hidden" or get("_compressed_summary") == 1:
        return True
    if get("author"):
        return False
    if "model_only" in (cells.text(get("display_metadata")) or ""):
        return True
    if role == "tool":
        return STEER_END in content[-80:]
    return content.startswith(RESTATED_REQUEST) or any(map(content[:160].__contains__, SUMMARY_MARKS))
