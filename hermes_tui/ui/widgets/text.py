"""The widgets for text that is not a transcript: a view that scrolls it, and a box to type one line in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

from textual import events
from textual.actions import SkipAction
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input

from hermes_tui.query.language import MAX_QUERY_LENGTH
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.keys import Movement, bindings, lines_moved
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
    def lines_below(self) -> int:
        return max(0, len(self._lines) - self.scroll_offset.y - self.size.height)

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


EDITING_KEYS = ("home", "end", "ctrl+u", "ctrl+d")
"""A text box keeps these, although they also move a list."""
_LONGEST_PASTE = 10 * MAX_QUERY_LENGTH


def with_priority(stock: Iterable[BindingType]) -> list[BindingType]:
    """Give stock keys priority, or letters overtake Backspace. Enter, F6 and F7 are left to our actions."""
    return [
        replace(binding, priority=binding.key not in ("enter", "f6", "f7")) for binding in Binding.make_bindings(stock)
    ]


def refuse_paste(app: BaseApp, paste: events.Paste, limit: int) -> None:
    message = _("That is too long to paste here (over {limit} characters).")
    app.say(message.format(limit=f"{limit:,}"), "warning")
    paste.text = ""


def copy_selection(app: BaseApp, text: str) -> None:
    if not text:
        raise SkipAction
    app.copy(text)


class TextBox(Input):
    BINDINGS: ClassVar[list[BindingType]] = with_priority(Input.BINDINGS)
    app: BaseApp

    def __init__(self, value: str = "", placeholder: str = "", *, password: bool = False) -> None:
        super().__init__(value, placeholder, password=password, compact=True, select_on_focus=False)
        self.cursor_blink = False

    def on_mount(self) -> None:
        self.cursor_position = len(self.value)

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return key in EDITING_KEYS or super().check_consume_key(key, character)

    def replace_all(self, text: str) -> None:
        self.value = sanitise(text)
        self.cursor_position = len(text)

    def action_copy(self) -> None:
        copy_selection(self.app, self.selected_text)

    def _on_paste(self, event: events.Paste) -> None:
        if len(event.text) > _LONGEST_PASTE:
            refuse_paste(self.app, event, _LONGEST_PASTE)
        event.text = one_line(event.text, _LONGEST_PASTE)
