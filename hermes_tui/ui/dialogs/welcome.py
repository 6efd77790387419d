"""The first screen on a machine with no history."""

from collections.abc import Callable, Iterable, Sequence

from textual.widget import Widget

from hermes_tui.config.profiles import Profile
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.spans import span
from hermes_tui.ui.widgets.text_view import TextView


class Welcome(Picker[Callable[[], Profile]]):
    def __init__(self, reason: str, choices: Sequence[Choice[Callable[[], Profile]]]) -> None:
        super().__init__(_("Welcome to hermes-tui"), choices)
        self._reason = reason

    def body(self) -> Iterable[Widget]:
        text = TextView(lambda cells: [[], [span(one_line(self._reason))], []], focusable=False)
        yield text
        yield from super().body()

    def hints(self) -> dict[str, str]:
        return {"back": _("quit")}

    def answer(self, result: Callable[[], Profile] | None) -> None:
        if result is None:
            self.app.exit()
        else:
            super().answer(result)
