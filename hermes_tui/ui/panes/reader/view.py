"""The widget that draws a transcript: scrolling, the current message, folding and selecting with the mouse."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import TYPE_CHECKING

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.message import Message

from hermes_tui.api.archive import Family
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.model.records import UNDONE
from hermes_tui.system.log import handled
from hermes_tui.text.cells import fitting
from hermes_tui.text.i18n import _
from hermes_tui.ui.keys import Movement
from hermes_tui.ui.spans import painted, span, text_of, width_of
from hermes_tui.ui.transcript.pieces import DrawOptions, Fold, PictureLink, Place, SubagentLink
from hermes_tui.ui.widgets.canvas import Canvas, centred_line
from hermes_tui.ui.workers import FRAME_SECONDS, Throttled, background, in_thread

if TYPE_CHECKING:
    from hermes_tui.ui.transcript.items import Item
    from hermes_tui.ui.transcript.layout import TranscriptLayout
    from hermes_tui.ui.transcript.pieces import Line

GUTTER, _MARGIN, _WIDEST_TEXT = 2, 2, 120
_RETRY_SECONDS = 0.3
Point = tuple[Place, int]
"""A line and a character in it."""


def text_width(cells: int) -> int:
    """Return how much of a widget's width is for text."""
    return max(4, min(_WIDEST_TEXT, cells - GUTTER - _MARGIN))


class TranscriptView(Canvas, can_focus=False, inherit_bindings=False):
    """The pane has the focus, and passes the keys on."""

    @dataclass
    class LinkClicked(Message):
        link: SubagentLink | PictureLink

    class RangeToggled(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.shown: TranscriptLayout | None = None
        self.top = Place()
        self.follows_end = False
        self.cursor = 0
        """The index of the current message."""
        self.range_start: int | None = None
        self.empty_text = ""
        self.shows_cursor = False
        self._entered_series: int | None = None
        """The first item of an unfolded series of calls is two stops: its line, and then the item's own calls."""
        self._current_pieces = range(0)
        self._frame: list[tuple[Place, Line]] = []
        self._anchor: Point | None = None
        self._selection: tuple[Point, Point] | None = None
        self._redraw_soon = Throttled(self, _RETRY_SECONDS, self.redraw)

    def current(self) -> tuple["TranscriptLayout", Family]:
        """Return the open conversation, or tell the user that there is none."""
        layout = self.shown
        if not (layout and layout.family):
            raise UserError(_("No conversation is open."))
        return layout, layout.family

    def current_item(self) -> "Item":
        return self.current()[0].item(self.cursor)

    def fitted(self, options: DrawOptions) -> DrawOptions:
        """Return the options for this widget's width and the current theme."""
        cells = text_width(self.size.width or self.app.size.width - 2)
        return options._replace(colours=self.app.colours, cells=cells, picture_key=self.app.keymap.shown("picture"))

    @property
    def height(self) -> int:
        """The number of lines. While the widget is hidden, it is a guess."""
        return self.size.height or max(1, self.app.size.height - 8)

    @property
    def inside_series(self) -> bool:
        return self._current_pieces.start > 0

    def point_at(self, place: Place) -> None:
        """Make the message at this place the current one."""
        self.cursor, self._entered_series = place.item, None
        line = self.shown.series_line(place.item) if self.shown and place.piece else None
        if line is not None and place.piece > line:
            self._entered_series = place.item

    def current_items(self) -> range:
        """Return the current message's indexes. A folded series is current as a whole."""
        return self.shown.span(self.cursor) if self.shown and self.shown.groups else range(0)

    def chosen_items(self) -> range:
        """Return the range of messages that the user is choosing, which may be empty."""
        if self.range_start is None:
            return range(0)
        return range(min(self.range_start, self.cursor), max(self.range_start, self.cursor) + 1)

    def items_in_view(self) -> range:
        if not (self.shown and self._frame):
            return range(0)
        return range(self.top.item, min(self.shown.span(self._frame[-1][0].item).stop, self.shown.tail_index))

    def show(self, layout: "TranscriptLayout | None", top: Place | None = None, cursor: Place | None = None) -> None:
        """Show a transcript from `top`, or else at its end."""
        if layout is None or self.shown is None or layout.key != self.shown.key:
            self._selection = self.range_start = None
        self.shown, self.top, self.follows_end = layout, top or Place(), top is None
        with self.retrying_if_locked():
            self.point_at(cursor or Place(top.item if top else max(0, len(layout.groups) - 1) if layout else 0))
        self.redraw()

    def same_place_in(self, newer: "TranscriptLayout") -> tuple[Place | None, Place | None]:
        """Find the top of the screen and the current message again, in a newer layout of the same conversation."""
        if not (before := self.shown) or not before.groups:
            return None, None

        def moved(index: int) -> int | None:
            entry = before.entry(index)
            return newer.index_of(entry.id, entry.piece) if entry else None

        top, cursor = self.top, moved(self.cursor)
        if not self.follows_end and top.item != before.tail_index and (item := moved(top.item)) is not None:
            top = top._replace(item=item)
            with self.retrying_if_locked():  # A reply folds the calls before it, but not under the reader's eyes.
                newer.uncovered(top)
        current = None if cursor is None else Place(cursor, 2**31 if self.inside_series else 0)
        return None if self.follows_end else top, current

    @contextmanager
    def retrying_if_locked(self) -> Iterator[None]:
        """Draw again shortly if the rows cannot be read now, as during a repair of the archive."""
        try:
            yield
        except UserError as error:
            handled(error)
            self._redraw_soon()

    def redraw(self) -> None:
        self._frame = []
        if layout := self.shown:
            layout.options = self.fitted(layout.options)
            with self.retrying_if_locked():
                self._frame = self._fill(layout)
                first, last = self._frame[0][0].item, min(self._frame[-1][0].item, len(layout.groups) - 1)
                self.cursor = layout.span(max(0, min(max(self.cursor, first), last))).start
                self._current_pieces = self._pieces_of_stop(layout)
            self._draw_ahead()
        self.refresh()

    def _pieces_of_stop(self, layout: "TranscriptLayout") -> range:
        if (line := layout.series_line(self.cursor)) is None:
            return range(2**31)
        if self.top > Place(self.cursor, line):
            self._entered_series = self.cursor
        return range(line + 1, 2**31) if self._entered_series == self.cursor else range(line + 1)

    def _fill(self, layout: "TranscriptLayout") -> list[tuple[Place, "Line"]]:
        frame = [] if self.follows_end else list(islice(layout.walk(self.top), self.height + 1))
        self.follows_end = len(frame) <= self.height
        frame = list(islice(layout.walk(layout.end(), -1), self.height))[::-1] if self.follows_end else frame[:-1]
        self.top = frame[0][0]
        return frame

    @background(quiet=True)
    async def _draw_ahead(self) -> None:
        """Draw the next screens in a thread: a language's first block loads its lexer, which is too slow for a key."""
        await asyncio.sleep(FRAME_SECONDS)
        layout, top, height = self.shown, self.top, self.height

        def draw(check_cancelled: CancelCheck) -> None:
            for step, lines in ((1, 2 * height), (-1, height)):
                for _line in islice(layout.walk(top, step) if layout else (), lines):
                    check_cancelled()

        await in_thread(draw)

    def on_resize(self) -> None:
        self._selection = None
        self.redraw()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        if self.shown and self.shown.options.colours is not self.app.colours:
            self.redraw()

    def line(self, y: int, cells: int) -> tuple[Sequence[Segment], Style]:
        colours = self.app.colours
        if self.shown is None or (not self.shown.groups and len(self._frame) <= 1):
            return centred_line(self.empty_text, y, cells, self.size.height), colours.plain + colours.quiet
        if y >= len(self._frame):
            return [], colours.plain
        place, line = self._frame[y]
        if self._selection and (extent := self._selected_extent(place, line)):
            line = line._replace(spans=painted(line.spans, [extent], colours.selection))
        return [self._gutter(place, line), *line.drawn(self.shown.options.cells)], colours.plain

    def _gutter(self, place: Place, line: "Line") -> Segment:
        colours = self.app.colours
        entry = self.shown.entry(place.item) if self.shown and place.item < self.shown.tail_index else None
        if entry is None or (place.piece == 0 and not line.spans):
            return span("  ")
        if place.item in self.chosen_items():
            return span("▌ ", colours.accent)
        if place.item == self.cursor and place.piece in self._current_pieces and self.shows_cursor:
            return span("▌ ", colours.primary)
        if entry.state == UNDONE:
            return span("╳ ", colours.error)
        return span("  " if entry.in_context else "┊ ", colours.quiet)

    def thumb(self) -> range:
        """Place the thumb by message, not by line: the lines of what is out of view were never counted."""
        if self.shown is None or not self._frame or (self.top == Place() and self.follows_end):
            return range(0)
        height, items = self.height, self.shown.tail_index + 1
        size = max(1, min(height - 1, height * (self._frame[-1][0].item - self.top.item + 1) // items))
        start = height - size if self.follows_end else min(height - size, height * self.top.item // items)
        return range(start, start + size)

    def scroll_lines(self, lines: int) -> None:
        if self.shown and not (lines > 0 and self.follows_end):
            with self.retrying_if_locked():
                self.top, self.follows_end = self.shown.moved(self.top, lines), False
            self.redraw()

    def go_to(self, place: Place, *, lead: int = 0) -> None:
        """Make its message the current one, scrolling only if the place is not well in view."""
        if self.shown is None:
            return
        with self.retrying_if_locked():
            self.point_at(place)
            if all(shown != place for shown, _line in self._frame[: max(1, self.height - 3)]):
                self.top, self.follows_end = self.shown.moved(place, -lead), False
        self.redraw()

    def _next_stop(self, layout: "TranscriptLayout", direction: int) -> Place:
        line = layout.series_line(self.cursor)
        if line is not None and self.inside_series != (direction > 0):
            return Place(self.cursor, line + 1 if direction > 0 else 0)
        if (index := layout.neighbour(self.cursor, direction)) < 0:
            return Place()
        line = layout.series_line(index) if direction < 0 else None
        return Place(index, 0 if line is None else line + 1)

    def _step(self, direction: int) -> None:
        at_edge = self.follows_end if direction > 0 else self.top == Place()
        if at_edge and self.shown:
            with self.retrying_if_locked():
                self.point_at(self._next_stop(self.shown, direction))
            self.redraw()
        else:
            self.scroll_lines(direction)

    def action_move(self, movement: Movement) -> None:
        if movement in ("top", "bottom"):
            self.show(self.shown, Place() if movement == "top" else None)
        elif movement in ("down", "up"):
            self._step(1 if movement == "down" else -1)
        else:
            self.scroll_lines(max(1, self.height - 2) * (1 if movement == "page_down" else -1))

    def _step_message(self, direction: int) -> None:
        if layout := self.shown:
            with self.retrying_if_locked():
                self.go_to(self._next_stop(layout, direction))

    def _step_prompt(self, direction: int) -> None:
        if layout := self.shown:
            with self.retrying_if_locked():
                onward = range(self.cursor + direction, len(layout.groups) if direction > 0 else -1, direction)
                if (index := next(filter(layout.is_prompt, onward), None)) is not None:
                    self.go_to(Place(index))

    def action_next_message(self) -> None:
        self._step_message(1)

    def action_previous_message(self) -> None:
        self._step_message(-1)

    def action_next_prompt(self) -> None:
        self._step_prompt(1)

    def action_previous_prompt(self) -> None:
        self._step_prompt(-1)

    def action_unfold(self) -> None:
        """Unfold the current message, or fold it if all of it is unfolded."""
        if layout := self.shown:
            with self.retrying_if_locked():
                folds = layout.folds(self.cursor, inside_series=self.inside_series)
                layout.set_open(self.cursor, folds, not all(map(layout.is_open, folds)))
                self._after_folding(layout, folds)

    def action_raw(self) -> None:
        """Show the current message's calls as they are stored, or drawn again."""
        layout, _family = self.current()
        if not (calls := [*layout.call_folds(self.cursor)]):
            raise UserError(_("This message has no tool call."))
        raw = [fold._replace(kind="raw") for fold in calls]
        layout.set_open(self.cursor, raw, not all(map(layout.is_open, [*calls, *raw])))
        layout.set_open(self.cursor, calls, True)
        layout.open_series_at(self.cursor)
        self.point_at(Place(self.cursor, 2**31))
        self._after_folding(layout, calls)

    def _after_folding(self, layout: "TranscriptLayout", folds: Sequence[Fold]) -> None:
        """Bring the first fold's line into view, and then as much of the message as fits."""
        numbers = (at for at, piece in enumerate(layout.pieces(self.cursor)) if piece.fold in folds)
        first = Place(self.cursor, next(numbers, 0))
        self.top, self.follows_end, self._selection = min(self.top, first), False, None
        if any(map(layout.is_open, folds)):
            last_item = layout.series_end(self.cursor) if any(fold.is_series for fold in folds) else self.cursor
            *_above, (last, _line) = takewhile(
                lambda each: each[0].item <= last_item, islice(layout.walk(first), self.height)
            )
            self.top = max(self.top, layout.moved(last, 1 - self.height))
        self.redraw()

    def set_options(self, options: DrawOptions) -> None:
        if self.shown:
            self.shown.options = self.fitted(options)
            self.top, self._selection = Place(self.top.item), None
            self.redraw()

    def _point_under(self, event: events.MouseEvent) -> Point:
        x, y = event.screen_offset - self.region.offset
        place, line = self._frame[max(0, min(y, len(self._frame) - 1))]
        return place, fitting(text_of(line.spans), max(0, x - GUTTER - width_of(line.indent)))

    def _selected_extent(self, place: Place, line: "Line") -> tuple[int, int] | None:
        if not self._selection or not self._selection[0][0] <= place <= self._selection[1][0]:
            return None
        (first, start), (last, end) = self._selection
        return start if place == first else 0, end + 1 if place == last else len(text_of(line.spans))

    def selected_text(self) -> str:
        if not (self._selection and self.shown):
            return ""
        parts = []
        for place, line in self.shown.walk(self._selection[0][0]):
            if (extent := self._selected_extent(place, line)) is None:
                break
            parts += [text_of(line.spans)[slice(*extent)], line.joiner]
        return "".join(parts[:-1])

    def action_range(self) -> None:
        self.range_start = self.cursor if self.range_start is None else None
        self.post_message(self.RangeToggled())
        self.refresh()

    def drop_selection(self) -> bool:
        """Drop the selected text and the range, and return whether there was any."""
        had = self._selection is not None or self.range_start is not None
        self._selection = self.range_start = None
        self.post_message(self.RangeToggled())
        self.refresh()
        return had

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if self._frame and event.button == 1 and event.screen_x < self.region.right - 1:
            self._anchor, self._selection = self._point_under(event), None
            self.capture_mouse()
            self.refresh()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._anchor is None:
            return
        y = event.screen_y - self.region.y
        if not 0 <= y < self.height:
            self.scroll_lines(-1 if y < 0 else 1)
        if self._frame and (point := self._point_under(event)) != self._anchor:
            self._selection = min(self._anchor, point), max(self._anchor, point)
            self.refresh()

    def scroll_to_share(self, share: float) -> None:
        if self.shown:
            self.show(self.shown, Place(int(share * self.shown.tail_index)) if share < 1 else None)

    def on_mouse_up(self, event: events.MouseUp) -> None:
        anchor, self._anchor = self._anchor, None
        if anchor is None or self.shown is None or self._selection:
            return
        place = anchor[0]
        target = next((line.target for shown, line in self._frame if shown == place), None)
        with self.retrying_if_locked():
            self.point_at(place)
            if isinstance(target, SubagentLink | PictureLink):
                self.post_message(self.LinkClicked(target))
            elif target:
                self.shown.set_open(place.item, [target], not self.shown.is_open(target))
                self.follows_end = False
        self.redraw()
