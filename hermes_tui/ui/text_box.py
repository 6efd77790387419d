"""A one-line text box."""

from collections.abc import Callable

from textual import events
from textual.widget import Widget
from textual.widgets import Input

from hermes_tui.query.language import MAX_QUERY_LENGTH
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.shell import shell_of

_LONGEST_PASTE = 10 * MAX_QUERY_LENGTH


def refuse_paste(box: Widget, paste: events.Paste, limit: int) -> None:
    message = _("That is too long to paste here (over {limit} characters).")
    shell_of(box).say(message.format(limit=f"{limit:,}"), "warning")
    paste.text = ""


class TextBox(Input):
    takes_text = True

    def __init__(
        self,
        value: str = "",
        placeholder: str = "",
        *,
        password: bool = False,
        changed: Callable[[], object] = tuple,
        id: str | None = None,
    ) -> None:
        super().__init__(value, placeholder, password=password, id=id, compact=True, select_on_focus=False)
        self.cursor_blink = False
        self._changed = changed

    def on_input_changed(self) -> None:
        self._changed()

    def on_mount(self) -> None:
        self.cursor_position = len(self.value)

    def replace_all(self, text: str) -> None:
        self.value = sanitise(text)
        self.cursor_position = len(text)

    def _on_paste(self, event: events.Paste) -> None:
        if len(event.text) > _LONGEST_PASTE:
            refuse_paste(self, event, _LONGEST_PASTE)
        event.text = one_line(event.text, _LONGEST_PASTE)
