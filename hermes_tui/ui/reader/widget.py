"""The reader: a window onto a sheet, with a current message, a scroll bar and mouse selection."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.timer import Timer

from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.history.records import UNDONE
from hermes_tui.text.cells import fitting
from hermes_tui.ui.canvas import Canvas
from hermes_tui.ui.lanes import let_frame_pass
from hermes_tui.ui.reader.markdown import Line
from hermes_tui.ui.reader.pieces import SubagentLink
from hermes_tui.ui.reader.sheet import Place, Sheet, View
from hermes_tui.ui.rows import centred_line
from hermes_tui.ui.shell import shell_of
from hermes_tui.ui.spans import painted, restyled, span, text_of, width_of

_GUTTER, _MARGIN = 2, 2
_WIDEST_TEXT = 120
Point = tuple[Place, int]
"""A line and a character in it."""


class Reader(Canvas):
    def __init__(self, open_subagent: Callable[[str], object]) -> None:
        super().__init__(id="reader")
        self._open_subagent = open_subagent
        self.sheet: Sheet | None = None
        self.top = Place()
        self.cursor = 0
        self.follows_end = False
        self.range_start: int | None = None
        self.empty_text = ""
        self._frame: list[tuple[Place, Line]] = []
        self._anchor: Point | None = None
        self._selection: tuple[Point, Point] | None = None
        self._retry: Timer | None = None
        self._prefetching = shell_of(self).lane(on_error=lambda error: None)

    def view(self, before: View | None = None) -> View:
        """The current switches, at this widget's width and in the current theme."""
        colours = shell_of(self).colours
        cells = max(4, min(_WIDEST_TEXT, (self.size.width or self.app.size.width - 2) - _GUTTER - _MARGIN))
        return (before or (self.sheet.view if self.sheet else View(colours)))._replace(colours=colours, cells=cells)

    @property
    def height(self) -> int:
        return self.size.height or max(1, self.app.size.height - 5)

    def show(self, sheet: Sheet | None, top: Place | None = None, cursor: int | None = None) -> None:
        """With no `top`, it opens at the end."""
        if sheet is None or self.sheet is None or sheet.transcript.chain[:1] != self.sheet.transcript.chain[:1]:
            self._selection = self.range_start = None
        self.sheet, self.top, self.follows_end = sheet, top or Place(), top is None
        if cursor is None:
            cursor = top.item if top else len(sheet.groups) - 1 if sheet else 0
        self.cursor = max(0, cursor)
        self.redraw()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Drawing reads a few rows by id. If the database is locked, try again shortly instead of freezing."""
        try:
            with self.sheet.archive.without_waiting() if self.sheet else nullcontext():
                yield
        except UserError:
            if self._retry is None:
                self._retry = self.set_timer(0.3, self._try_again)

    def _try_again(self) -> None:
        self._retry = None
        self.redraw()

    def redraw(self) -> None:
        self._frame = []
        if sheet := self.sheet:
            sheet.view = self.view()
            with self.reading():
                self._frame = self._fill(sheet)
                first, last = self._frame[0][0].item, min(self._frame[-1][0].item, len(sheet.groups) - 1)
                self.cursor = max(0, min(max(self.cursor, first), last))
            self._prefetch(sheet)
        self.refresh()

    def _fill(self, sheet: Sheet) -> list[tuple[Place, Line]]:
        frame = [] if self.follows_end else list(islice(sheet.walk(self.top), self.height + 1))
        self.follows_end = len(frame) <= self.height
        frame = list(islice(sheet.walk(sheet.end(), -1), self.height))[::-1] if self.follows_end else frame[:-1]
        self.top = frame[0][0]
        return frame

    def _prefetch(self, sheet: Sheet) -> None:
        """The first block in a language loads its lexer, which is too slow for a key press."""
        top, height = self.top, self.height

        def work(checkpoint: Checkpoint) -> None:
            let_frame_pass()
            for step, lines in ((1, 2 * height), (-1, height)):
                for _line in islice(sheet.walk(top, step), lines):
                    checkpoint()

        self._prefetching.run(work)

    def on_resize(self) -> None:
        self._selection = None
        self.redraw()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        if self.sheet and self.sheet.view.colours is not shell_of(self).colours:
            self.redraw()

    def line(self, y: int, cells: int) -> tuple[Sequence[Segment], Style]:
        colours = shell_of(self).colours
        if self.sheet is None or (not self.sheet.groups and len(self._frame) <= 1):
            return centred_line(self.empty_text, y, cells, self.size.height), colours.plain + colours.quiet
        if y >= len(self._frame):
            return [], colours.plain
        place, line = self._frame[y]
        spans = line.spans
        if self._selection and (extent := self._selected_extent(place, line)):
            spans = painted(spans, [extent], colours.selection)
        spans = [*line.indent, *spans]
        if line.fill:
            spans = restyled([*spans, span(" " * (self.sheet.view.cells - width_of(spans)))], line.fill)
        return [self._gutter(place, line), *spans], colours.plain

    def _gutter(self, place: Place, line: Line) -> Segment:
        colours = shell_of(self).colours
        entry = self.sheet.entry(place.item) if self.sheet and place.item < self.sheet.tail_index else None
        if entry is None or (place.piece == 0 and not line.spans):
            return span("  ")
        low, high = sorted((self.cursor, self.cursor if self.range_start is None else self.range_start))
        if low <= place.item <= high and (self.has_focus or self.range_start is not None):
            return span("▌ ", colours.primary if self.range_start is None else colours.accent)
        if entry.state == UNDONE:
            return span("╳ ", colours.error)
        return span("  " if entry.in_context else "┊ ", colours.quiet)

    def thumb(self) -> range:
        """By message, not by line: the lines of what is out of view were never counted."""
        if self.sheet is None or not self._frame or (self.top == Place() and self.follows_end):
            return range(0)
        height, items = self.height, self.sheet.tail_index + 1
        size = max(1, min(height - 1, height * (self._frame[-1][0].item - self.top.item + 1) // items))
        start = height - size if self.follows_end else min(height - size, height * self.top.item // items)
        return range(start, start + size)

    def scroll_lines(self, lines: int) -> None:
        if self.sheet and not (lines > 0 and self.follows_end):
            with self.reading():
                self.top, self.follows_end = self.sheet.moved(self.top, lines), False
            self.redraw()

    def go_to(self, place: Place, *, lead: int = 0) -> None:
        """Make its message the current one, scrolling only if the place is not well in view."""
        if self.sheet is None:
            return
        self.cursor = place.item
        with self.reading():
            if all(shown != place for shown, _line in self._frame[: max(1, self.height - 3)]):
                self.top, self.follows_end = self.sheet.moved(place, -lead), False
        self.redraw()
        self.cursor = min(place.item, max(0, len(self.sheet.groups) - 1))

    def _step(self, direction: int) -> None:
        at_edge = self.follows_end if direction > 0 else self.top == Place()
        if at_edge:
            self.cursor += direction
            self.redraw()
        else:
            self.scroll_lines(direction)

    def do_down(self) -> None:
        self._step(1)

    def do_up(self) -> None:
        self._step(-1)

    def do_page_down(self) -> None:
        self.scroll_lines(max(1, self.height - 2))

    def do_page_up(self) -> None:
        self.scroll_lines(-max(1, self.height - 2))

    def do_top(self) -> None:
        self.show(self.sheet, Place())

    def do_bottom(self) -> None:
        self.show(self.sheet)

    def do_next_message(self) -> None:
        self.go_to(Place(self.cursor + 1))

    def do_previous_message(self) -> None:
        self.go_to(Place(max(0, self.cursor - 1)))

    def _hop_prompt(self, direction: int) -> None:
        if sheet := self.sheet:
            with self.reading():
                onward = range(self.cursor + direction, len(sheet.groups) if direction > 0 else -1, direction)
                if (index := next(filter(sheet.is_prompt, onward), None)) is not None:
                    self.go_to(Place(index))

    def do_next_prompt(self) -> None:
        self._hop_prompt(1)

    def do_previous_prompt(self) -> None:
        self._hop_prompt(-1)

    def do_unfold(self) -> None:
        if sheet := self.sheet:
            with self.reading():
                folds = list(sheet.folds(self.cursor))
                sheet.set_open(self.cursor, folds, not all(map(sheet.is_open, folds)))
            self._after_folding(self.cursor)

    def _after_folding(self, index: int) -> None:
        self.top, self.follows_end, self._selection = min(self.top, Place(index)), False, None
        self.redraw()

    def switch(self, view: View) -> None:
        if self.sheet:
            self.sheet.view = self.view(view)
            self.top, self._selection = Place(self.top.item), None
            self.redraw()

    def _point_at(self, event: events.MouseEvent) -> Point:
        x, y = event.screen_offset - self.content_region.offset
        place, line = self._frame[max(0, min(y, len(self._frame) - 1))]
        return place, fitting(text_of(line.spans), max(0, x - _GUTTER - width_of(line.indent)))

    def _selected_extent(self, place: Place, line: Line) -> tuple[int, int] | None:
        if not self._selection or not self._selection[0][0] <= place <= self._selection[1][0]:
            return None
        (first, start), (last, end) = self._selection
        return start if place == first else 0, end + 1 if place == last else len(text_of(line.spans))

    def selected_text(self) -> str:
        if not (self._selection and self.sheet):
            return ""
        parts = []
        for place, line in self.sheet.walk(self._selection[0][0]):
            if (extent := self._selected_extent(place, line)) is None:
                break
            parts += [text_of(line.spans)[slice(*extent)], line.joiner]
        return "".join(parts[:-1])

    def drop_selection(self) -> bool:
        had = self._selection is not None or self.range_start is not None
        self._selection = self.range_start = None
        self.refresh()
        return had

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if self._frame and event.button == 1 and event.screen_x < self.content_region.right - 1:
            self._anchor, self._selection = self._point_at(event), None
            self.capture_mouse()
            self.refresh()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._anchor is None:
            return
        y = event.screen_y - self.content_region.y
        if not 0 <= y < self.height:
            self.scroll_lines(-1 if y < 0 else 1)
        if self._frame and (point := self._point_at(event)) != self._anchor:
            self._selection = min(self._anchor, point), max(self._anchor, point)
            self.refresh()

    def scroll_to_share(self, share: float) -> None:
        if self.sheet:
            self.show(self.sheet, Place(int(share * self.sheet.tail_index)) if share < 1 else None)

    def on_mouse_up(self, event: events.MouseUp) -> None:
        anchor, self._anchor = self._anchor, None
        if anchor is None or self.sheet is None or self._selection:
            return
        place = anchor[0]
        target = next((line.target for shown, line in self._frame if shown == place), None)
        self.cursor = place.item
        if isinstance(target, SubagentLink):
            self._open_subagent(target.session_id)
        elif target:
            self.sheet.set_open(place.item, [target], not self.sheet.is_open(target))
            self.follows_end = False
        self.redraw()
