"""Widgets that draw only the lines in view: a canvas with a scroll bar, and a list of any number of rows on it."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import BindingType
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.keys import Movement, bindings, lines_moved
from hermes_tui.ui.spans import Spans, clipped, span, width_of, wrapped

_STRIPS_KEPT = 200
_WHEEL_LINES = 3
Draw = Callable[[int, int, int], Sequence[Segment]]
"""(row, line within it, width) to what is shown."""
HEADING = -1
"""The line of a row that its heading takes."""


class _KeptStrip(Strip):
    __slots__ = ()

    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        """Divide without caching an undivided strip in itself: only a full garbage collection frees such a cycle."""
        inside = [cut for cut in cuts if cut <= self.cell_length]
        return [self] if inside == [self.cell_length] else super().divide(inside)


class Canvas(Widget, can_focus=True):
    """Draws what `line` returns, and draws again only after a `refresh`.

    Textual asks every widget for all its lines in every frame, and builds five strips for each bordered line.
    """

    BINDINGS: ClassVar[list[BindingType]] = bindings("move")
    app: BaseApp

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._strips: dict[object, Strip] = {}
        self._drawn: tuple[object, list[Strip]] = None, []
        self.dragging_bar = False

    def refresh(self, *regions: Region, **options: Any) -> Self:
        self._drawn = None, []
        return super().refresh(*regions, **options)

    @property
    def takes_keys(self) -> bool:
        """Whether it has the focus. Textual's `has_focus` follows later, maybe after the next key."""
        return self.screen.focused is self

    def line(self, y: int, cells: int) -> tuple[Sequence[Segment], Style]:
        """Return what line `y` shows, and the style beneath it."""
        raise NotImplementedError

    def thumb(self) -> range:
        """Return the lines that the scroll bar's thumb covers."""
        return range(0)

    def action_move(self, movement: Movement) -> None:
        """Move the cursor or the view, for the arrow and page keys."""

    def scroll_lines(self, lines: int) -> None:
        """Scroll down by so many lines, for the mouse wheel."""

    def scroll_to_share(self, share: float) -> None:
        """Scroll to a place between 0 and 1, for the scroll bar."""

    def top_border(self, cells: int, style: Style) -> Sequence[Segment]:
        """Draw the top border, in a widget that has more to say there than a title."""
        return ()

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._drawn[0] != (state := (crop, self.outer_size, self.app.colours, self.styles.border_left)):
            self._drawn = state, self._draw_lines(crop)
        return self._drawn[1]

    def _draw_lines(self, crop: Region) -> list[Strip]:
        width, height = self.outer_size
        framed, colours, thumb = self.styles.gutter.top, self.app.colours, self.thumb()
        self._background = self.background_colors[1]
        border = colours.plain + Style(color=(self._background + self.styles.border_left[1]).rich_color)
        edge = (span("│", border),) if framed else ()
        cells, strips = max(0, width - 2 * framed - 1), []
        if len(self._strips) > _STRIPS_KEPT:
            self._strips.clear()
        for y in crop.line_range:
            if framed and y == 0 and (top := self.top_border(width, border)):
                strips.append(self._strip((), top, (), width, colours.plain).crop(crop.x, crop.right))
                continue
            if framed and y in (0, height - 1):
                strips += super().render_lines(Region(crop.x, y, crop.width, 1))
                continue
            spans, base = self.line(y - framed, cells)
            ends = (span("▐" if y - framed in thumb else " ", colours.plain + colours.faint), *edge)
            key = (*spans, base, cells, *ends)
            strip = self._strips.get(key) or self._strips.setdefault(key, self._strip(edge, spans, ends, cells, base))
            strips.append(strip.crop(crop.x, crop.right))
        return strips

    def _strip(
        self, start: Sequence[Segment], spans: Sequence[Segment], end: Sequence[Segment], cells: int, base: Style
    ) -> Strip:
        shown = [Segment(each.text, base + each.style) for each in clipped(spans, cells) if each.text]
        segments = [*start, *shown, Segment(" " * (cells - width_of(shown)), base), *end]
        for line_filter in self.get_line_filters():
            segments = line_filter.apply(segments, self._background)
        return _KeptStrip(segments, cells + len(start) + len(end))

    def _drag_to(self, event: events.MouseEvent) -> None:
        self.scroll_to_share(max(0, min(1, (event.screen_y - self.content_region.y) / max(1, self.size.height - 1))))

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self.dragging_bar = event.screen_x == self.content_region.right - 1 and bool(self.thumb())
        if self.dragging_bar:
            self.capture_mouse()
            self._drag_to(event)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self.dragging_bar:
            self._drag_to(event)

    def on_mouse_up(self, event: events.MouseUp) -> None:
        self.dragging_bar = False
        self.release_mouse()

    def on_mouse_scroll_down(self) -> None:
        self.scroll_lines(_WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_lines(-_WHEEL_LINES)


class Rows(Canvas):
    """A list with a cursor. `draw` is asked only for the rows in view."""

    MARGIN: ClassVar[int] = 1
    """Cells between a row and the scroll bar."""

    class Moved(Message):
        """The cursor is on another row."""

    class Clicked(Message):
        """The cursor's row was chosen with the mouse."""

    def __init__(self, draw: Draw, *, one_click: bool = False, id: str | None = None) -> None:
        super().__init__(id=id)
        self._draw = draw
        self._one_click = one_click
        self.count = 0
        self.cursor = 0
        self.top_line = 0
        self.row_height = 1
        self.headings: Sequence[int] = ()
        """The rows that have a heading above them, in order. The cursor passes over it."""
        self.empty_text = ""
        self.always_active = False
        """Whether the cursor looks focused even while a text box beside it has the focus."""

    @property
    def page(self) -> int:
        return max(1, self.size.height // self.row_height)

    def show(
        self,
        count: int,
        cursor: int = 0,
        *,
        row_height: int = 1,
        keep_place: bool = False,
        headings: Sequence[int] = (),
    ) -> None:
        """With `keep_place`, the cursor stays on the same line of the screen."""
        offset = self._line_of(self.cursor) - self.top_line
        self.count, self.row_height, self.cursor = count, row_height, max(0, min(cursor, count - 1))
        self.headings = headings
        line = self._line_of(self.cursor)
        if keep_place:
            self._scroll(line - offset if self.cursor else 0)
        else:
            self._scroll(0 if line < self.page * row_height else line - self.page // 2 * row_height)

    def _line_of(self, row: int) -> int:
        return row * self.row_height + bisect_right(self.headings, row)

    def row_at(self, line: int) -> tuple[int, int]:
        """The row that this line of the whole list belongs to, and which of its lines it is."""
        headings, height = self.headings, self.row_height
        above = bisect_right(range(len(headings)), line, key=lambda at: headings[at] * height + at)
        if above and headings[above - 1] * height + above - 1 == line:
            return headings[above - 1], HEADING
        return divmod(line - above, height)

    def _scroll(self, line: int) -> None:
        self.top_line = max(0, min(line, self._last_top_line))
        self.refresh()

    @property
    def _last_top_line(self) -> int:
        return max(0, self._line_of(self.count) - self.size.height)

    def scroll_lines(self, lines: int) -> None:
        self._scroll(self.top_line + lines)

    def scroll_to_share(self, share: float) -> None:
        self._scroll(round(share * self._last_top_line))

    def thumb(self) -> range:
        if not self._last_top_line:
            return range(0)
        height = self.size.height
        size = max(1, height * height // self._line_of(self.count))
        start = round((height - size) * self.top_line / self._last_top_line)
        return range(start, start + size)

    def move_to(self, row: int) -> None:
        before, self.cursor = self.cursor, max(0, min(row, self.count - 1))
        self._reveal_cursor()
        if self.cursor != before:
            self.redraw_row(before)
            self.redraw_row(self.cursor)
            self.cursor_moved()

    def cursor_moved(self) -> None:
        self.post_message(self.Moved())

    def _reveal_cursor(self) -> None:
        top, line = self.top_line, self._line_of(self.cursor)
        first = line if self.cursor else 0
        if self.size.height and (first < top or line > top + self.size.height - self.row_height):
            self._scroll(first if first < top else line + self.row_height - self.size.height)

    def redraw_row(self, row: int) -> None:
        self.refresh(Region(0, self._line_of(row) - self.top_line, self.size.width, self.row_height))

    def on_resize(self) -> None:
        self._scroll(self.top_line)
        self._reveal_cursor()

    def line(self, y: int, cells: int) -> tuple[Sequence[Segment], Style]:
        colours = self.app.colours
        if not self.count:
            return centred_line(self.empty_text, y, cells, self.size.height), colours.plain + colours.quiet
        row, line = self.row_at(y + self.top_line)
        spans = self._draw(row, line, cells - 1 - self.MARGIN) if row < self.count else []
        if row != self.cursor or line == HEADING:
            return [span(" "), *spans], colours.plain
        # Quiet text would be too faint on the cursor's tint.
        spans = [span(each.text) if each.style == colours.quiet else each for each in spans]
        if self.has_focus or self.always_active:
            return [span("▌", colours.primary), *spans], colours.plain + colours.cursor
        return [span("▏", colours.quiet), *spans], colours.plain + colours.idle_cursor

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or offset.x >= self.size.width - 1:
            return
        row, line = self.row_at(offset.y + self.top_line)
        if row < self.count and line != HEADING:
            self.move_to(row)
            if self._one_click or event.chain > 1:
                self.post_message(self.Clicked())

    def action_move(self, movement: Movement) -> None:
        rows = lines_moved(movement, self.page, self.count)
        if movement in ("page_down", "page_up"):
            target = self.row_at(max(0, self._line_of(self.cursor) + rows * self.row_height))[0]
            self._scroll(self.top_line + rows * self.row_height)
            rows = target - self.cursor or rows
        self.move_to(self.cursor + rows)


def centred_line(text: str, y: int, cells: int, height: int) -> Spans:
    """Line `y` of a message that stands alone in a pane."""
    lines = [line for paragraph in text.split("\n") for line, _joiner in wrapped([span(paragraph)], max(1, cells - 4))]
    at = y - max(0, (height - len(lines)) // 3)
    return [span(" " * ((cells - width_of(lines[at])) // 2)), *lines[at]] if 0 <= at < len(lines) else []
