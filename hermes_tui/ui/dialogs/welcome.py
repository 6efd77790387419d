"""The first screen on a machine with no history."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from textual.widget import Widget

from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.widgets.text_view import TextView

T = TypeVar("T")


class Welcome(Picker[T]):
    def __init__(self, reason: str, choices: Sequence[Choice[T]]) -> None:
        super().__init__(_("Welcome to hermes-tui"), choices)
        self._reason = reason

    def _introduction(self, cells: int) -> list[Spans]:
        colours, purpose = self.app.colours, _("Find, read, keep and continue your conversations with Hermes Agent.")
        return [[], [span(purpose, colours.strong)], [span(one_line(self._reason), colours.quiet)], []]

    def body(self) -> Iterable[Widget]:
        yield TextView(self._introduction, focusable=False)
        yield from super().body()

    def hints(self) -> dict[str, str]:
        return {"back": "", "quit": _("quit")} if "page" in self.active_scopes() else {"back": _("quit")}

    def answer(self, result: T | None) -> None:
        if result is None:
            self.app.exit()
        else:
            super().answer(result)
