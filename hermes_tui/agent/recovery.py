"""What is known about a conversation whose last run did not finish."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from hermes_tui.agent import prompts
from hermes_tui.api.append import Appender, conversation_lock
from hermes_tui.api.archive import Archive, Family
from hermes_tui.model.decode import decode, summary_parts
from hermes_tui.model.records import Message, Row, ToolCall
from hermes_tui.model.turns import ToolUse, pair_calls

_READING_TOOLS = frozenset({"read_file", "search_files", "session_search", "web_search", "web_extract"})
_ROWS_READ = 400
_PLACEHOLDERS = frozenset(
    json.dumps({"error": text}) for text in (prompts.INTERRUPTED, prompts.NOT_RUN, prompts.SKIPPED, prompts.SUPERSEDED)
)


@dataclass(frozen=True)
class Recovery:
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
        """Reads whose content never reached the conversation."""
        return [call for call in (*self.given_up, *self.open_calls) if call.name in _READING_TOOLS]


def _uses_by_step(messages: Sequence[Message]) -> list[list[ToolUse]]:
    steps = []
    for position, message in enumerate(messages):
        if message.role == "assistant":
            end = next((at for at in range(position + 1, len(messages)) if messages[at].role != "tool"), len(messages))
            steps.append(pair_calls(message.calls, messages[position + 1 : end]))
    return steps


def open_calls(rows: Sequence[Row]) -> list[ToolCall]:
    """The calls of the very last step that have no result."""
    start = next((at for at in reversed(range(len(rows))) if rows[at].role != "tool"), 0)
    steps = _uses_by_step(list(map(decode, rows[start:])))
    return [use.call for step in steps for use in step if use.call and not use.result]


def is_unfinished(last: Row) -> bool:
    if last.role == "assistant":
        return (
            bool(decode(last).calls)
            or last.finish_reason in ("error", "incomplete", "length", "content_filter")
            or last.display_kind == "failed_turn"
        )
    return last.role == "tool" or (decode(last).is_prompt and not summary_parts(last))


def check_recovery(archive: Archive, family: Family) -> Recovery | None:
    """None if the last run finished, or is still going on."""
    if not archive.has_database:
        return None
    conversation, appender = family.conversation, Appender(archive)
    rows = appender.live_rows(conversation.tip, last=_ROWS_READ)
    if not rows or not is_unfinished(rows[-1]) or family.is_subagent:
        return None
    if appender.session_hazard(conversation.chain):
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
