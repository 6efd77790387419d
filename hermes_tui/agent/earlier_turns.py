"""Reads a conversation's last turns, to resume a run that did not finish or to send a prompt again."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from hermes_tui.agent import prompts
from hermes_tui.agent.request import Refused, Request
from hermes_tui.api.append import HermesAppender, conversation_lock
from hermes_tui.api.archive import Archive, Family
from hermes_tui.model.content import Attachment, content_with_pictures, taken_apart
from hermes_tui.model.decode import decode, summary_parts, text_and_images
from hermes_tui.model.records import Message, Row, ToolCall
from hermes_tui.model.transcript import Entry, ToolUse, Transcript, decode_piece, pair_calls, piece_of
from hermes_tui.model.wrappers import IMAGE_PLACEHOLDER, is_bare_label, without_memory
from hermes_tui.text.i18n import _

_READING_TOOLS = frozenset({"read_file", "search_files", "session_search", "web_search", "web_extract"})
_ROWS_READ = 400
_PLACEHOLDERS = frozenset(
    json.dumps({"error": text}) for text in (prompts.INTERRUPTED, prompts.NOT_RUN, prompts.SKIPPED, prompts.SUPERSEDED)
)


@dataclass(frozen=True)
class Recovery:
    """What is known of a run that did not finish."""

    session: str
    last_confirmed: Message
    done: list[ToolUse]
    open_calls: list[ToolCall]
    """Requested, with no stored result: they may or may not have run."""
    outcome: str | None
    reason: str
    given_up: list[ToolCall] = field(default_factory=list)
    """Cancelled or skipped. They are closed for the model, but are not done."""

    @property
    def to_fetch_again(self) -> list[ToolCall]:
        """The reads whose content never reached the conversation."""
        return [call for call in (*self.given_up, *self.open_calls) if call.name in _READING_TOOLS]


def _uses_by_step(messages: Sequence[Message]) -> list[list[ToolUse]]:
    steps = []
    for position, message in enumerate(messages):
        if message.role == "assistant":
            end = next((at for at in range(position + 1, len(messages)) if messages[at].role != "tool"), len(messages))
            steps.append(pair_calls(message.calls, messages[position + 1 : end]))
    return steps


def open_calls(rows: Sequence[Row]) -> list[ToolCall]:
    """Give the calls of the very last step that have no result."""
    start = next((at for at in reversed(range(len(rows))) if rows[at].role != "tool"), 0)
    steps = _uses_by_step(list(map(decode, rows[start:])))
    return [use.call for step in steps for use in step if use.call and not use.result]


def is_unfinished(last: Row) -> bool:
    """Say whether a conversation that ends in this row still waits for a reply."""
    if last.role == "assistant":
        return (
            bool(decode(last).calls)
            or last.finish_reason in ("error", "incomplete", "length", "content_filter")
            or last.display_kind == "failed_turn"
        )
    return last.role == "tool" or (decode(last).is_prompt and not summary_parts(last))


def check_recovery(archive: Archive, family: Family) -> Recovery | None:
    """Describe the last run if it did not finish. Gives None if it did, or is still going on."""
    if not archive.has_database:
        return None
    conversation, appender = family.conversation, HermesAppender(archive)
    rows = appender.live_rows(conversation.tip, last=_ROWS_READ)
    if not rows or not is_unfinished(rows[-1]) or family.is_subagent:
        return None
    if appender.session_blocker(conversation.chain):
        return None
    record = archive.notes.last_run(conversation.id)
    if record and record.outcome is None:
        lock = conversation_lock(archive, conversation.id)
        if not lock.acquire():
            return None
        lock.release()
    start = next((at for at in reversed(range(len(rows))) if rows[at].role == "user"), 0)
    messages = list(map(decode, rows[start:]))
    answered = [(use, use.result.verbatim) for step in _uses_by_step(messages) for use in step if use.result]
    done = [use for use, result in answered if result not in _PLACEHOLDERS]
    given_up = [use.call for use, result in answered if use.call and result in _PLACEHOLDERS]
    ours = record is not None and record.timestamp >= (rows[start].timestamp or 0)
    outcome, reason = (record.outcome, record.reason) if record and ours else (None, "")
    last = messages[-2] if rows[-1].display_kind == "failed_turn" and len(messages) > 1 else messages[-1]
    return Recovery(conversation.tip, last, done, open_calls(rows), outcome, reason, given_up)


def _only_looks_like_a_summary(transcript: Transcript, entry: Entry, row: Row) -> bool:
    """Tell a typed prompt from a summary, which is flagged, has an end label, or follows the turns it replaced."""
    if row.is_summary or not is_bare_label(text_and_images(row.content)[0]) or not entry.in_context:
        return False
    earlier = reversed(transcript.entries[: transcript.entries.index(entry)])
    nearest = next((each for each in earlier if each.piece == "summary" or not each.in_context), None)
    return nearest is None or nearest.in_context


def prompts_from_last(archive: Archive, session: str) -> Iterator[tuple[Entry, Message]]:
    """Give the prompts, newest first, also typed ones that begin like a summary or a notice of Hermes'."""
    conversation = archive.family(session).conversation
    transcript = archive.transcript(conversation.chain)
    sent_by_us = {run.timestamp for run in archive.notes.runs_of(conversation.id)}
    is_last = True
    for entry in (entry for entry in reversed(transcript.entries) if entry.role == "user"):
        for row in archive.records.rows([entry.id]).values():
            message = decode_piece(row, entry.piece)
            if message.kind != "message" and (
                row.timestamp in sent_by_us or (is_last and _only_looks_like_a_summary(transcript, entry, row))
            ):
                message = decode(row)._replace(kind="message")
            if message.is_prompt:
                is_last = is_last and message.label == "steer"
                yield entry, message


def typed_words(text: str) -> str:
    """Remove the placeholders of pictures from a prompt as the reader shows it."""
    return "\n".join(line for line in text.split("\n") if line != IMAGE_PLACEHOLDER)


def attachments_of(archive: Archive, message_id: int) -> tuple[Attachment, ...]:
    rows = archive.records.rows([message_id]).values()
    return next((taken_apart(content_with_pictures(row))[1] for row in rows), ())


def regenerating(archive: Archive, request: Request) -> Request:
    """Make the request that sends the last prompt again, in a fork that ends just before it."""
    prompts = prompts_from_last(archive, request.session) if request.session else iter(())
    entry, message = next((pair for pair in prompts if pair[1].label != "steer"), (None, None))
    row = entry and archive.records.rows([entry.id]).get(entry.id)
    if not (entry and message and row):
        raise Refused(_("This conversation has no prompt to send again."))
    words, attachments = taken_apart(content_with_pictures(piece_of(row, entry.piece)))
    if message.attachments and not message.images:  # The row names a file, but stored text never decides what is read.
        raise Refused(_("Hermes did not store the last prompt's picture. Edit that prompt, and attach it again."))
    return replace(request, text=without_memory(words), attachments=attachments, fork_after=None, fork_before=entry.id)
