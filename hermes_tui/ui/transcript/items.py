"""A transcript's items, each a message with its tool results, and the series of calls that fold into one line."""

from collections import Counter
from collections.abc import Mapping
from datetime import date
from functools import cached_property
from typing import NamedTuple, TypeVar

from hermes_tui.api.origins import Delegations
from hermes_tui.model.activity import ActivityEntry, FileChange, Step, changes_of, entries_of, steps_of
from hermes_tui.model.payload import readable
from hermes_tui.model.pictures import pictures_in, pictures_of_call
from hermes_tui.model.records import Message
from hermes_tui.model.transcript import Entry, ToolUse, Transcript, split_group
from hermes_tui.text.cells import width
from hermes_tui.text.figures import day_of
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.ui.spans import Colours, span, width_of
from hermes_tui.ui.transcript.code import line_counts
from hermes_tui.ui.transcript.pieces import Fold, Line, Piece, two_columns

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


FEWEST_CALLS = 5
MOST_STEPS = 100
"""A series' line reads all of its results, so a longer one takes several lines."""


class Series(NamedTuple):
    """Five or more tool calls with no words between them."""

    items: range
    fold: Fold
    kinds: Counter[str]
    failed: int
    added: int
    removed: int

    def line(self, is_open: bool, colours: Colours) -> Piece:
        kinds = self.kinds
        counted = (
            (kinds["command"], ngettext("{n} command", "{n} commands", kinds["command"])),
            (kinds["write"], ngettext("{n} edit", "{n} edits", kinds["write"])),
            (kinds["read"], ngettext("{n} read", "{n} reads", kinds["read"])),
            (kinds["web"], _("{n} on the web").format(n=kinds["web"])),
        )
        left = [
            span("▾ " if is_open else "▸ ", colours.quiet),
            span(ngettext("{n} tool call", "{n} tool calls", kinds.total()), colours.secondary + colours.strong),
        ]
        right = line_counts(self.added, self.removed, colours) if self.added or self.removed else []
        if self.failed:
            right += [span("  " * bool(right) + _("{n} failed").format(n=self.failed), colours.error)]
        parts = [words for count, words in counted if count]

        def draw(cells: int) -> list[Line]:
            shorter = (", ".join(parts[:kept] + ["…"] * (kept < len(parts))) for kept in range(len(parts), 0, -1))
            about = next((each for each in shorter if width(each) + 4 <= cells - width_of([*left, *right])), "")
            return [Line(two_columns([*left, span(f"  {about}", colours.quiet)], right, cells), target=self.fold)]

        return Piece(draw, fold=self.fold)


class SeriesFinder:
    """Finds a series outwards from an item in view."""

    def __init__(self, items: Items) -> None:
        self._items = items
        self._known: dict[int, Series | None] = {}

    def at(self, index: int) -> Series | None:
        if not self._has_results(index):
            return None
        if index not in self._known:
            members = self._members(index)
            self._known.update(dict.fromkeys(members, self._count(members)))
        return self._known[index]

    def _has_results(self, index: int) -> bool:
        groups = self._items.groups
        return 0 <= index < len(groups) and len(groups[index]) > 1 and groups[index][0].role == "assistant"

    def _may_join(self, index: int) -> bool:
        return self._has_results(index) and self._has_results(index - 1) and self._items.follows_calls(index)

    def _delegates(self, index: int) -> bool:
        return any(call.subagents for call in self._items.at(index).calls)

    def _joins(self, index: int) -> bool:
        """Whether it belongs with the item before. A way to a sub-agent stays in sight."""
        if not (self._may_join(index) and self._items.continues_reply(index)):
            return False
        message = self._items.at(index).message
        is_silent = message is not None and not (message.text or message.context)
        return is_silent and not self._delegates(index) and not self._delegates(index - 1)

    def _members(self, index: int) -> range:
        first_step = index
        while self._may_join(first_step):
            first_step -= 1
        lowest = index - (index - first_step) % MOST_STEPS
        start, stop = index, index + 1
        while start > lowest and self._joins(start):
            start -= 1
        while stop < lowest + MOST_STEPS and self._joins(stop):
            stop += 1
        return range(start, stop)

    def _is_latest(self, members: range) -> bool:
        """Whether no words have followed these calls yet. Those stay in sight, to show where the work stands."""
        after = len(self._items.groups) - members.stop
        return after == 0 or (after == 1 and bool(self._items.at(members.stop).calls))

    def _count(self, members: range) -> Series | None:
        groups = self._items.groups
        if sum(len(groups[at]) - 1 for at in members) < FEWEST_CALLS or self._is_latest(members):
            return None
        items = [self._items.at(at) for at in members]
        calls = [call for item in items for call in item.calls]
        if len(calls) < FEWEST_CALLS or self._delegates(members.start):
            return None
        has_reasoning = any(item.message and item.message.reasoning for item in items)
        counts = [call.line_counts() for call in calls]
        return Series(
            members,
            Fold(groups[members.start][0].id, "series with reasoning" if has_reasoning else "series"),
            Counter(call.entries[0].kind if call.entries else "other" for call in calls),
            sum(call.failed for call in calls),
            sum(added for added, _removed in counts),
            sum(removed for _added, removed in counts),
        )
