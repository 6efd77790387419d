"""A column chart that follows a table's cursor."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from hermes_tui.text.cells import pad
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.spans import cut, span, spread, strip_of, text_of

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_AXIS = 10
_WIDEST_COLUMN = 8


class Chart(Widget):
    app: BaseApp

    @dataclass
    class Clicked(Message):
        column: str

    def __init__(self) -> None:
        super().__init__(id="chart")
        self.columns: Sequence[tuple[str, float]] = ()
        self.current = 0
        self.figure: Callable[[float], str] = str

    def point_at(self, name: str) -> None:
        """Columns are in the order of their names."""
        found = bisect_left(self.columns, name, key=lambda column: column[0])
        self.current = found if found < len(self.columns) else 0

    def _window(self) -> tuple[range, int]:
        """The columns that fit, counted in whole screens from the newest, and the width of each."""
        room = max(1, self.size.width - _AXIS)
        step = max(1, min(_WIDEST_COLUMN, room // max(1, len(self.columns))))
        fitting = room // step
        end = len(self.columns) - (len(self.columns) - 1 - self.current) // fitting * fitting
        return range(max(0, end - fitting), end), step

    def render_line(self, y: int) -> Strip:
        colours, cells, height = self.app.colours, self.size.width, self.size.height - 1
        shown, step = self._window()
        if not self.columns:
            return Strip.blank(cells, colours.plain)
        if y == height:
            first, last = ([span(self.columns[at][0], colours.quiet)] for at in (shown[0], shown[-1]))
            labels = spread(first, last if len(shown) > 1 else [], min(cells - _AXIS, max(24, len(shown) * step - 1)))
            # Without colour, this is what shows the current column.
            at = (self.current - shown[0]) * step
            if text_of(labels)[at : at + 1] == " ":
                labels = [*cut(labels, 0, at), span("▴", colours.accent), *cut(labels, at + 1, cells)]
            return strip_of([span(" " * _AXIS), *labels], cells, colours.plain)
        highest = max(self.columns[at][1] for at in shown)
        spans = [span(pad(self.figure(highest) if y == 0 else "", _AXIS - 2, right=True) + " │", colours.quiet)]
        for at in shown:
            value = self.columns[at][1]
            eighths = max(1, round(value / highest * height * 8)) if value else 0
            block = _EIGHTHS[max(0, min(8, eighths - (height - 1 - y) * 8))]
            column = block * max(1, step - 1) + " " * (step > 1)
            spans.append(span(column, colours.accent if at == self.current else colours.primary))
        return strip_of(spans, cells, colours.plain)

    def on_click(self, event: events.Click) -> None:
        shown, step = self._window()
        if 0 <= (at := (event.x - _AXIS) // step) < len(shown):
            self.post_message(self.Clicked(self.columns[shown[at]][0]))
