"""Long series of tool calls with no words between them, which fold into one line."""

from collections import Counter
from typing import NamedTuple

from hermes_tui.text.cells import width
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import span, width_of
from hermes_tui.ui.transcript.diffs import line_counts
from hermes_tui.ui.transcript.items import Items
from hermes_tui.ui.transcript.markdown import Line
from hermes_tui.ui.transcript.pieces import Piece, two_columns
from hermes_tui.ui.transcript.places import Fold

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
