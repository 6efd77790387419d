"""A transcript's items, each a message with its tool results, and the series of calls that fold into one line."""

from collections.abc import Mapping
from datetime import date
from functools import cached_property
from typing import NamedTuple, TypeVar

from hermes_tui.api.delegation import Delegations
from hermes_tui.model.activity import ActivityEntry, Step, entries_of, steps_of
from hermes_tui.model.changes import FileChange, changes_of
from hermes_tui.model.payload import readable
from hermes_tui.model.pictures import pictures_in, pictures_of_call
from hermes_tui.model.records import Message
from hermes_tui.model.transcript import Entry, Transcript
from hermes_tui.model.turns import ToolUse, split_group
from hermes_tui.text.periods import day_of

ITEMS_KEPT = 200
_READ_AHEAD = 8
K = TypeVar("K")
V = TypeVar("V")


def trim(cache: dict[K, V], size: int) -> None:
    """Drop the older half of a cache that has outgrown `size`."""
    for key in list(cache)[: size // 2] if len(cache) > size else ():
        cache.pop(key, None)


class Call:
    """A tool use. Each view of it is worked out once, and only if it is asked for: a result can be megabytes."""

    def __init__(self, use: ToolUse, subagents: Mapping[str, str] | None = None) -> None:
        """`subagents` has the goal of each that it started, by session id."""
        self.use = use
        self.subagents = subagents or {}

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(self.use)

    @cached_property
    def entries(self) -> list[ActivityEntry]:
        return [entry for step in self.steps for entry in entries_of(step)]

    @cached_property
    def changes(self) -> list[FileChange]:
        return [change for step in self.steps for change in changes_of(step)]

    @cached_property
    def arguments(self) -> str:
        return readable(self.use.call.arguments) if self.use.call else ""

    @cached_property
    def result(self) -> str:
        return self.use.result.shown if self.use.result else ""

    @property
    def step(self) -> Step | None:
        """None where the call is lost, or made several at once."""
        return self.steps[0] if len(self.steps) == 1 else None

    @property
    def result_id(self) -> int:
        return self.use.result.id if self.use.result else 0

    @property
    def failed(self) -> bool:
        if self.steps:
            return any(step.outcome.failed for step in self.steps)
        return bool(self.use.result and self.use.result.failed)

    @property
    def pictures(self) -> list[str]:
        return pictures_of_call(self.steps, self.use.result)

    def line_counts(self) -> tuple[int, int]:
        """Count the lines added and removed. A call that failed, or has no result, changed nothing."""
        counts = [change.line_counts() for change in self.changes] if self.use.result and not self.failed else []
        return sum(added for added, _removed in counts), sum(removed for _added, removed in counts)


class Item(NamedTuple):
    message: Message | None
    calls: list[Call]

    @property
    def is_finished_reply(self) -> bool:
        return bool(self.message and self.message.role == "assistant" and not self.calls and not self.message.label)

    @property
    def day(self) -> date | None:
        return day_of(self.message.timestamp) if self.message else None

    @property
    def pictures(self) -> list[str]:
        own = pictures_in(self.message) if self.message else []
        return [*own, *(picture for call in self.calls for picture in call.pictures)]


class Items:
    """Reads and decodes items as they are needed."""

    def __init__(self, transcript: Transcript, groups: list[list[Entry]], delegations: Delegations | None) -> None:
        self.transcript = transcript
        self.groups = groups
        self._delegations = delegations
        self._decoded: dict[int, Item] = {}

    def __len__(self) -> int:
        """How many are in memory."""
        return len(self._decoded)

    def at(self, index: int) -> Item:
        if (known := self._decoded.get(index)) is not None:
            return known
        trim(self._decoded, ITEMS_KEPT)
        start = index - index % _READ_AHEAD
        groups = dict(enumerate(self.groups[start : start + _READ_AHEAD], start))
        messages = dict(self.transcript.messages([entry for group in groups.values() for entry in group]))
        items = {
            at: self._decode([messages[entry] for entry in group if entry in messages]) for at, group in groups.items()
        }
        self._decoded.update(items)
        return items.get(index) or Item(None, [])

    def _decode(self, messages: list[Message]) -> Item:
        message, uses = split_group(messages)
        return Item(message, [Call(use, self._spawned(use, message)) for use in uses])

    def _spawned(self, use: ToolUse, message: Message | None) -> dict[str, str]:
        if not ((delegations := self._delegations) and delegations.subagents and use.call and message):
            return {}
        return {child: delegations.goal(child) for child in delegations.spawned_by(use.call, message.timestamp)}

    def follows_calls(self, index: int) -> bool:
        """Whether it is a further step of one reply, as far as can be told without reading it."""
        entry, before = self.groups[index][0], self.groups[index - 1] if index else []
        if len(before) < 2 or entry.role != "assistant" or entry.piece != "whole":
            return False
        is_alike = before[0].state == entry.state and before[0].in_context == entry.in_context
        return is_alike and entry.key not in self.transcript.boundaries

    def new_day(self, index: int) -> date | None:
        """Return the day that begins with this item."""
        if not index or (day := self.at(index).day) is None:
            return None
        return day if self.at(index - 1).day not in (day, None) else None

    def continues_reply(self, index: int) -> bool:
        """Whether it is a further step of one reply, which gets no heading of its own."""
        message = self.at(index).message if self.follows_calls(index) else None
        return bool(message and not message.label and not self.new_day(index))
