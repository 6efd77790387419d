"""A one-line text box, and what it shares with the writer's."""

from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

from textual import events
from textual.actions import SkipAction
from textual.binding import Binding, BindingType
from textual.widgets import Input

from hermes_tui.query.language import MAX_QUERY_LENGTH
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.base import BaseApp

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
