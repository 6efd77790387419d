"""The first screen on a machine with no history."""

from collections.abc import Iterable, Sequence

from textual.widget import Widget

from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.spans import span
from hermes_tui.ui.text_view import TextView


class Welcome(Picker):
    def __init__(self, reason: str, choices: Sequence[Choice]) -> None:
        super().__init__(_("Welcome to hermes-tui"), choices)
        self._reason = reason

    def body(self) -> Iterable[Widget]:
        text = TextView(lambda cells: [[], [span(one_line(self._reason))], []], focusable=False)
        yield text
        yield from super().body()

    def hints(self) -> dict[str, str]:
        return {"back": _("quit")}

    def do_choose(self) -> None:
        self.shell.call_later(self.shell.attempt, self._shown[self._rows.cursor].act)

    def do_back(self) -> None:
        self.app.exit()
