"""A widget that draws lines of spans, with a scroll bar in its last column."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import BindingType
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from hermes_tui.ui.actions import Movement, bindings
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.spans import clipped, span, width_of

_STRIPS_KEPT = 200
_WHEEL_LINES = 3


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
