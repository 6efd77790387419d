"""Scrolling text that is not a transcript: help, a diff, the inspector."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.binding import BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from hermes_tui.ui.actions import Movement, bindings, lines_moved
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.spans import Spans, strip_of, wrapped


class TextView(ScrollView, can_focus=True, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = bindings("move")
    app: BaseApp

    def __init__(
        self, content: Callable[[int], Sequence[Spans]], id: str | None = None, *, focusable: bool = True
    ) -> None:
        """`content` gives the paragraphs for a width; they are wrapped here."""
        super().__init__(id=id)
        self.can_focus = focusable
        self._content = content
        self._lines: list[Spans] = []
        self._laid_out_for = 0

    @property
    def line_count(self) -> int:
        return len(self._lines)

    def _lay_out(self, cells: int) -> None:
        if cells != self._laid_out_for:
            self._laid_out_for = cells
            self._lines = [line for paragraph in self._content(cells) for line, _joiner in wrapped(paragraph, cells)]

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        self._lay_out(max(1, width - 1))
        return len(self._lines)

    def on_resize(self) -> None:
        self._lay_out(max(1, self.size.width - 1))
        self.virtual_size = Size(0, len(self._lines))

    def reload(self) -> None:
        """Ask for the content again. The screen is laid out anew only if the number of lines has changed."""
        before, self._laid_out_for = len(self._lines), 0
        self.on_resize()
        self.refresh(layout=len(self._lines) != before)

    def render_line(self, y: int) -> Strip:
        line = y + self.scroll_offset.y
        spans = self._lines[line] if line < len(self._lines) else []
        return strip_of(spans, self.size.width, self.app.colours.plain)

    def action_move(self, movement: Movement) -> None:
        lines = lines_moved(movement, self.size.height, len(self._lines))
        self.scroll_to(y=self.scroll_offset.y + lines, animate=False, immediate=True)
