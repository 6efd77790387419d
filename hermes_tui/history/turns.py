"""Tool calls paired with their results, for the reader and for export."""

from collections.abc import Sequence
from typing import NamedTuple

from hermes_tui.history.records import Message, ToolCall
from hermes_tui.history.transcript import Entry


class ToolUse(NamedTuple):
    """Either side may be missing: a run can die before its result, and damage can take the call."""

    call: ToolCall | None
    result: Message | None

    @property
    def name(self) -> str:
        return (self.call and self.call.name) or (self.result and self.result.tool_name) or "?"


def group_entries(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Each message with the tool results that answer it, even if the user spoke in between."""
    groups: list[list[Entry]] = []
    caller: list[Entry] | None = None
    for entry in entries:
        if entry.role == "tool" and caller is not None and (caller[0].state == 0) == (entry.state == 0):
            caller.append(entry)
            continue
        groups.append([entry])
        if entry.piece == "summary":
            caller = None
        elif entry.role == "assistant":
            caller = groups[-1]
    return groups


def pair_calls(calls: Sequence[ToolCall], results: Sequence[Message]) -> list[ToolUse]:
    """Match by id, then by order where an id is missing."""
    left = list(results)
    answers: dict[int, Message] = {}
    for by_id in (True, False):
        for position, call in enumerate(calls):
            for result in left if position not in answers else ():
                if (call.id and result.call_id == call.id) if by_id else not (call.id and result.call_id):
                    answers[position] = result
                    left.remove(result)
                    break
    paired = [ToolUse(call, answers.get(position)) for position, call in enumerate(calls)]
    return paired + [ToolUse(None, result) for result in left]


def split_group(messages: Sequence[Message]) -> tuple[Message | None, list[ToolUse]]:
    """A group's own message (None if it holds only results) and its tool uses."""
    lead = messages[0] if messages and messages[0].role != "tool" else None
    return lead, pair_calls(lead.calls if lead else (), [message for message in messages if message.role == "tool"])
