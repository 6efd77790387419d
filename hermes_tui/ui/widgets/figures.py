"""Drawing figures: as a row of tokens and cost, as a gauge, or as a chart."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from hermes_tui.model.labels import USAGE_DROPPED_FIRST, usage_cells, usage_header
from hermes_tui.model.usage import Usage
from hermes_tui.text.cells import pad, width
from hermes_tui.text.figures import compact
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.spans import Colours, Spans, clipped, span, spread, strip_of, width_of

Stack = Sequence[tuple[float, Style]]
"""From the bottom up."""
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_AXIS = 10
_WIDEST_COLUMN = 11
_ROOMY = 100
_CURVE_FROM = 6
_BARS_FROM = 12
_SHORTEST_LABEL, _LONG_LABEL = 10, 20


def usage_row(
    label: Spans,
    usage: Usage | None,
    cells: int,
    style: Style | None = None,
    *,
    remark: Sequence[Segment] = (),
    label_room: int = 34,
    bar: Callable[[int], Spans] | None = None,
    cost: str | None = None,
    without: Collection[int] = (),
) -> Spans:
    """Draw a row of tokens and cost, or with no usage their headings.

    A long label gives way to the `remark` after it. `bar` is drawn where there is room for it.
    """
    widths = {at: max(6 if at < 6 else 10, width(title)) + 2 for at, title in enumerate(usage_header())}
    for column in sorted(USAGE_DROPPED_FIRST, key=lambda column: column not in without):
        if column in without or sum(widths.values()) > cells - label_room:
            del widths[column]
    texts = usage_header() if usage is None else usage_cells(usage)
    texts[-1] = cost or texts[-1]
    figures = [span(pad(texts[at], size, right=True), style) for at, size in widths.items()]
    spare = cells - sum(widths.values()) - label_room
    right = [*(bar(max(spare // 2, spare - _LONG_LABEL)) if bar and spare >= _BARS_FROM else []), *figures]
    room = max(_SHORTEST_LABEL, cells - width_of([*remark, *right]) - 1)
    return spread([*clipped(label, room), *remark], right, cells)


def gauge(share: float, cells: int, style: Style, colours: Colours) -> Spans:
    return stacked_gauge([(share, style)], cells, colours)


def stacked_gauge(shares: Sequence[tuple[float, Style]], cells: int, colours: Colours) -> Spans:
    """Draw shares of a whole side by side. Anything above nothing shows."""
    spans, filled, upto = [], 0, 0.0
    for share, style in shares:
        upto += share
        end = min(cells, math.ceil(round(upto * cells, 9)))
        spans.append(span("━" * (end - filled), style))
        filled = end
    return [*spans, span("─" * (cells - filled), colours.faint)]


class ChartColumn(NamedTuple):
    key: str
    label: str
    stack: Stack
    level: float = 0
    """Of the curve."""
    mark: Segment | None = None

    @property
    def value(self) -> float:
        return sum(amount for amount, _style in self.stack)


def _stacked(stack: Stack, highest: float, height: int) -> list[Segment]:
    """A column's cells from the top down. A cell holds two layers at most: one as ink, and one as its background."""
    stack = [layer for layer in stack if layer[0] > 0]
    tops = [round(upto / highest * height * 8) for upto in accumulate(amount for amount, _style in stack)]
    eighths: list[Style] = []
    for top, (_amount, style) in zip(tops, stack, strict=True):
        eighths += [style] * (top - len(eighths))
    eighths = eighths or [max(stack, key=lambda layer: layer[0])[1]] if stack else []  # Anything above nothing shows.
    cells = []
    for row in reversed(range(height)):
        cell = eighths[row * 8 : row * 8 + 8]
        largest = sorted(dict.fromkeys(cell), key=cell.count, reverse=True)[:2]
        if len(cell) == 8 and len(largest) == 2:
            lower, upper = sorted(largest, key=cell.index)
            cells.append(span(_EIGHTHS[cell.index(upper)], lower + Style(bgcolor=upper.color)))
        else:
            cells.append(span(_EIGHTHS[len(cell)], largest[0] if cell else None))
    return cells


def _curve(before: int, now: int, height: int, step: int) -> Iterator[str]:
    """One column's stretch of a line that comes from one row and goes on in another, from the top down."""
    for row in reversed(range(height)):
        if row == now:
            yield ("─" if before == now else "╭" if now > before else "╰") + "─" * (step - 1)
        elif row == before:
            yield ("╯" if now > before else "╮").ljust(step)
        else:
            yield ("│" if min(before, now) < row < max(before, now) else "").ljust(step)


class Chart(Widget):
    """Stacked columns that follow a table's cursor, with a curve above them if there is one to draw."""

    app: BaseApp

    @dataclass
    class Clicked(Message):
        column: str

    def __init__(self) -> None:
        super().__init__(id="chart")
        self.columns: Sequence[ChartColumn] = ()
        self._current = 0
        self._figure: Callable[[float], str] = str
        self._with_curve = False
        self._drawn: tuple[object, list[Spans]] = (None, [])

    def show(self, columns: Sequence[ChartColumn], figure: Callable[[float], str], *, with_curve: bool = False) -> None:
        """With a curve, the whole of it is in view: where columns must share a cell, the highest stands for them."""
        self.columns, self._figure, self._with_curve, self._drawn = columns, figure, with_curve, (None, [])
        self.point_at(None)

    def point_at(self, key: str | None) -> None:
        last = len(self.columns) - 1
        self._current = next((at for at in range(last, -1, -1) if self.columns[at].key == key), last)
        self.refresh()

    def _window(self) -> tuple[list[range], int]:
        """The columns behind each one that is drawn, and its width. Pages are counted from the newest."""
        room, count = max(1, self.size.width - _AXIS), len(self.columns)
        narrowest = 1 if self._with_curve else min(room, 3 if room >= _ROOMY else 2)
        step = max(narrowest, min(_WIDEST_COLUMN, room // max(1, count)))
        fitting = room // step
        if self._with_curve and count > fitting:
            return [range(at * count // fitting, (at + 1) * count // fitting) for at in range(fitting)], step
        end = count - (count - 1 - self._current) // fitting * fitting
        start = max(0, end - fitting)
        return [range(at, at + 1) for at in range(start, min(count, start + fitting))], step

    @property
    def keys_in_view(self) -> list[str]:
        return [self.columns[at].key for run in self._window()[0] for at in run]

    def _standing_for(self, run: range) -> ChartColumn:
        columns = [self.columns[at] for at in run]
        mark = max((each.mark for each in columns if each.mark), key=lambda mark: mark.text, default=None)
        return max(columns, key=lambda each: each.value)._replace(level=max(each.level for each in columns), mark=mark)

    def _scale(self, highest: float, height: int, figure: Callable[[float], str]) -> list[Segment]:
        named = {0: highest, **({height // 2: highest * (1 - height // 2 / height)} if height >= 6 and highest else {})}
        texts = (figure(named[row]) if row in named else "" for row in range(height))
        texts = (text if width(text) <= _AXIS - 2 else text.partition(".")[0] for text in texts)  # Cents go first.
        return [span(pad(text, _AXIS - 2, right=True) + " │", self.app.colours.quiet) for text in texts]

    def _upper(self, shown: Sequence[ChartColumn], height: int, step: int) -> list[list[Segment]]:
        """The curve and the line of marks, by column."""
        highest, rows = max(each.level for each in shown), height - 1
        drawn, before = [[*self._scale(highest, rows, compact), span(" " * _AXIS)]], None
        for column in shown:
            # A turn that made no call has no context to show.
            now = max(0, ceil(column.level / highest * rows) - 1) if column.level else before or 0
            cells = [
                span(text, self.app.colours.accent)
                for text in _curve(now if before is None else before, now, rows, step)
            ]
            drawn.append(
                [*cells, span(column.mark.text.ljust(step), column.mark.style) if column.mark else span(" " * step)]
            )
            before = now
        return drawn

    def _labels(self, shown: Sequence[ChartColumn], current: int, step: int) -> Spans:
        """The current column is named first, and others where they fit."""
        colours, room = self.app.colours, self.size.width
        name = self.columns[self._current].label
        text, start = f"▴{name}", _AXIS + current * step + (step - 2) // 2 * (step > 1)
        if start + width(text) > room:
            text, start = f"{name}▴", start - width(name)
        placed = [(start, span(text, colours.accent + colours.strong))]
        every = ceil((max(width(each.label) for each in shown) + 4) / step)
        for at in range(0, len(shown), 7 if 2 < every < 7 else every):
            left, right = _AXIS + at * step, _AXIS + at * step + width(shown[at].label)
            if at != current and right <= room and (right < start or left > start + width(text)):
                placed.append((left, span(shown[at].label, colours.quiet)))
        spans, used = [], 0
        for left, label in sorted(placed, key=lambda each: each[0]):
            spans += [span(" " * (left - used)), label]
            used = left + width(label.text)
        return spans

    def _draw(self) -> list[Spans]:
        (runs, step), height = self._window(), self.size.height - 1
        if not runs or height < 1:
            return []
        shown = [self._standing_for(run) for run in runs]
        current = next(at for at, run in enumerate(runs) if self._current in run)
        upper = height * 3 // 5 + 1 if self._with_curve and height >= _CURVE_FROM else 0
        highest, thickness = max(each.value for each in shown), max(1, step - 1)
        above = self._upper(shown, upper, step) if upper else [[] for _column in range(len(shown) + 1)]
        lines = [[cell] for cell in (*above[0], *self._scale(highest, height - upper, self._figure))]
        for at, column in enumerate(shown):
            cells = [
                [span(each.text[:thickness], each.style), span(each.text[thickness:], each.style)]
                for each in above[at + 1]
            ]
            bar = _stacked(column.stack, highest, height - upper)
            cells += [[span(each.text * thickness, each.style), span(" " * (step - thickness))] for each in bar]
            for line, (body, gap) in zip(lines, cells, strict=True):
                line += [span(body.text, self.app.colours.idle_cursor + body.style) if at == current else body, gap]
        return [*lines, self._labels(shown, current, step)]

    def render_line(self, y: int) -> Strip:
        if self._drawn[0] != (state := (self.size, self._current, self.app.colours)):
            self._drawn = state, self._draw()
        lines = self._drawn[1]
        return strip_of(lines[y] if y < len(lines) else [], self.size.width, self.app.colours.plain)

    def on_click(self, event: events.Click) -> None:
        runs, step = self._window()
        if 0 <= (at := (event.x - _AXIS) // step) < len(runs):
            self.post_message(self.Clicked(self._standing_for(runs[at]).key))
