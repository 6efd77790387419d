"""A table of the stats as rows, and what the views with a chart share."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, partial
from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style

from hermes_tui.model.usage import PERIODS, SHARED_OUT, Group, Grouping
from hermes_tui.text.figures import compact, dollars
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.colours import SERIES, Colours
from hermes_tui.ui.screens.stats.tables import StatsTable
from hermes_tui.ui.spans import Spans, clipped, span, spread, width_of
from hermes_tui.ui.tables import rule, stacked_gauge, usage_row
from hermes_tui.ui.widgets.chart import ChartColumn, Stack

SIDE_BY_SIDE = 100
_GUTTER = 4
_OPTIONAL_COLUMNS = (2, 3, 4)


def share_label(part: Group, whole: Group, *, by_tokens: bool) -> str:
    figure = SHARED_OUT * part.apportioned + compact(part.usage.tokens) if by_tokens else part.cost_label
    all_of_it = whole.measured(by_tokens)
    return f"{figure} {part.measured(by_tokens) / all_of_it:4.0%}" if all_of_it else figure


class StatsDrawing:
    """Draws any view as a row for each group. The views that have a chart add to it."""

    def __init__(
        self, table: StatsTable, grouping: Grouping, stacked_by: Grouping, colours: Colours, *, by_tokens: bool
    ) -> None:
        self.table = table
        self.colours = colours
        self.figure: Callable[[float], str] = compact if by_tokens else dollars
        self._grouping = grouping
        self._series_kind = stacked_by if grouping in PERIODS else grouping
        self._by_tokens = by_tokens
        # Many providers never report cache writes or reasoning, and a column of zeros says nothing.
        unused = [at for at, count in enumerate(table.total.usage.counts) if not count and at in _OPTIONAL_COLUMNS]
        self._usage_row = partial(usage_row, without=unused, label_room=28 if grouping in PERIODS else 34)
        self._largest = max((group.measured(by_tokens) for group in table.groups), default=0) or 1

    @cached_property
    def _tints(self) -> dict[str, Style]:
        """A source has the colour that it has in the list, unless a larger one has taken that."""
        named, colours = self.table.series[:SERIES], self.colours
        tints: dict[str, Style] = {}
        for name in named if self._series_kind == "source" else ():
            if colours.source(name) not in tints.values():
                tints[name] = colours.source(name)
        free = (tint for tint in map(colours.series, range(SERIES)) if tint not in [*tints.values()])
        for name in named:
            if tint := tints.get(name) or next(free, None):
                tints[name] = tint
        return {name: tints[name] for name in named if name in tints}

    def scale_to(self, keys: Collection[str]) -> bool:
        """Give the gauges the chart's scale, so that an expensive day long ago flattens nothing. True if it changed."""
        before, shown = self._largest, (group for group in self.table.groups if group.key in keys)
        self._largest = max((group.measured(self._by_tokens) for group in shown), default=0) or before
        return self._largest != before

    def columns(self) -> list[ChartColumn]:
        return []

    def legend(self, keys: Sequence[str], cells: int) -> Spans:
        return []

    def heading(self, cells: int) -> Spans:
        return self._usage_row([], None, cells, self.colours.quiet)

    def total(self, cells: int) -> Spans:
        total, style = self.table.total, self.colours.strong
        label = f"{total.key} · " + ngettext("{n} conversation", "{n} conversations", total.conversations)
        return self._usage_row([span(label, style)], total.usage, cells, style)

    def _label(self, group: Group) -> Spans:
        label = [span(one_line(self.table.names.get(group.key, group.key)), self._tints.get(group.key))]
        if group.calls is not None:
            label.append(span("  " + ngettext("{n} call", "{n} calls", group.calls), self.colours.quiet))
        elif self._grouping == "job":
            label.append(span("  " + ngettext("{n} run", "{n} runs", group.conversations), self.colours.quiet))
        return label

    def _stack(self, row: int) -> Stack:
        group = self.table.groups[row]
        return [(group.measured(self._by_tokens), self._tints.get(group.key, self.colours.primary))]

    def _gauge(self, row: int, cells: int) -> Spans:
        return stacked_gauge(
            [(amount / self._largest, style) for amount, style in self._stack(row)], cells, self.colours
        )

    def row(self, row: int, cells: int) -> Spans:
        group = self.table.groups[row]
        label = self._label(group)
        if group.our_estimate is not None:
            estimate = _("+ our estimate {amount}").format(amount=dollars(group.our_estimate))
            label.append(span(f"  {estimate}", self.colours.warning))
        return self._usage_row(
            label, group.usage, cells, bar=lambda room: self._gauge(row, room), cost=group.cost_label
        )

    def _keyed(self, entries: Iterable[tuple[Segment, str]], cells: int) -> Spans:
        """Draw a legend, with its names cut so that all have a place."""
        listed = list(entries)
        for longest in range(40, 3, -1):
            names = [clipped([span(name, self.colours.quiet)], longest) for _sign, name in listed]
            spans = [
                each
                for (sign, _name), name in zip(listed, names, strict=True)
                for each in (sign, span(" "), *name, span("  "))
            ]
            if width_of(spans) - 2 <= cells:
                break
        return [span(" " * max(0, min(10, cells + 2 - width_of(spans)))), *spans[:-1]]

    def _panel(
        self,
        title: Spans,
        left: Callable[[int], list[Spans]],
        right: Callable[[int], list[Spans]],
        cells: int,
        lines: int,
    ) -> list[Spans]:
        """Draw two columns under a title, always `lines` high, so that nothing jumps as the cursor moves."""
        heading = rule([span("── ", self.colours.faint), *title, span(" ")], cells, self.colours)
        if cells < SIDE_BY_SIDE:
            first, second = left(cells)[1:], right(cells)
            body = first + second if len(first) + 2 <= lines - 1 else first
        else:
            half = (cells - _GUTTER) // 2
            pairs = zip_longest(left(half), right(half), fillvalue=[span("")])
            body = [[*spread(one, [], half), span(" " * _GUTTER), *clipped(other, half)] for one, other in pairs]
        return [clipped(line, cells) for line in [heading, *body, *[[]] * lines][:lines]]
