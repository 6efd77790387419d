"""A one-line text box."""

from collections.abc import Callable

from textual import events
from textual.widgets import Input

from hermes_tui.index.query import MAX_QUERY_LENGTH
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.shell import shell_of

_LONGEST_PASTE = 10 * MAX_QUERY_LENGTH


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
            shell_of(self).say(
                _("That is too long to paste here (over {limit} characters).").format(limit=f"{_LONGEST_PASTE:,}"),
                "warning",
            )
            event.text = ""
        event.text = one_line(event.text, _LONGEST_PASTE)
