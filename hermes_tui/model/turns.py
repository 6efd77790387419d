"""Tool calls paired with their results, for the reader and for export."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from hermes_tui.model.records import UNDONE, Message, ToolCall
from hermes_tui.model.transcript import Entry


class ToolUse(NamedTuple):
    """A call and its result. Either may be missing: a run can die before its result, and damage can take the call."""

    call: ToolCall | None
    result: Message | None

    @property
    def name(self) -> str:
        return (self.call and self.call.title) or (self.result and self.result.tool_name) or "?"


def group_entries(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Group each message with the tool results that answer it, even if the user spoke in between."""
    groups: list[list[Entry]] = []
    caller: list[Entry] | None = None
    for entry in entries:
        if entry.role == "tool" and caller is not None and (caller[0].state == UNDONE) == (entry.state == UNDONE):
            caller.append(entry)
            continue
        groups.append([entry])
        if entry.piece == "summary":
            caller = None
        elif entry.role == "assistant":
            caller = groups[-1]
    return groups


def pair_calls(calls: Sequence[ToolCall], results: Sequence[Message]) -> list[ToolUse]:
    """Pair calls with results by id, then by order where an id is missing."""
    if len(calls) == len(results) and all(c.id == r.call_id for c, r in zip(calls, results, strict=True)):
        return [*map(ToolUse, calls, results)]
    by_id: dict[str | None, deque[int]] = defaultdict(deque)
    for number, result in enumerate(results):
        by_id[result.call_id or None].append(number)
    answers = {at: by_id[call.id].popleft() for at, call in enumerate(calls) if call.id and by_id[call.id]}
    taken = set(answers.values())
    any_result = iter(range(len(results)))
    without_id = iter(by_id[None])
    for at, call in enumerate(calls):
        candidates = () if at in answers else without_id if call.id else any_result
        if (free := next((number for number in candidates if number not in taken), None)) is not None:
            answers[at] = free
            taken.add(free)
    paired = [ToolUse(call, results[answers[at]] if at in answers else None) for at, call in enumerate(calls)]
    return paired + [ToolUse(None, result) for number, result in enumerate(results) if number not in taken]


def split_group(messages: Sequence[Message]) -> tuple[Message | None, list[ToolUse]]:
    """Split a group into its own message (None if it holds only results) and its tool uses."""
    lead = messages[0] if messages and messages[0].role != "tool" else None
    return lead, pair_calls(lead.calls if lead else (), [message for message in messages if message.role == "tool"])
