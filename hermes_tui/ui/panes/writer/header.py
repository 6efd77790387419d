"""The lines above the draft: where the message goes, what goes along, what is queued, and any warning."""

from collections.abc import Callable

from textual.message import Message
from textual.widget import Widget

from hermes_tui.text.i18n import _
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.widgets.text_view import TextView


class HintsChanged(Message, namespace="writer_pane"):
    """The footer should name other keys."""


class WriterHeader(TextView):
    def __init__(self, pane: Widget, facts: Callable[[int], list[Spans]], fit: Callable[[], None]) -> None:
        """Show `facts` for a width, then the problem and the remark. `fit` is called when the height may change."""
        super().__init__(lambda cells: [*facts(cells), *self._notices()], "header", focusable=False)
        self._pane, self._fit = pane, fit
        self.problem = self.remark = ""

    def _notices(self) -> list[Spans]:
        told = ((self.problem, self.app.colours.warning), (self.remark, self.app.colours.accent))
        return [[span(line, style)] for text, style in told for line in sanitise(text).split("\n") if line]

    def show_problem(self, problem: str, *, offer_builtin: bool = False) -> None:
        """Show a problem here, or in a toast while the writer is closed."""
        offer = _("{key} switches the engine.").format(key=self.app.keymap.shown("engine"))
        if self._pane.display:
            self.redraw(f"{problem}\n{offer}" if offer_builtin else problem)
        elif problem:
            self.app.say(problem, "warning")

    def show_remark(self, text: str) -> None:
        """Show a remark, which stays until the draft changes."""
        if text != self.remark:
            self.remark = text
            self.redraw()

    def redraw(self, problem: str | None = None) -> None:
        self.problem = self.problem if problem is None else problem
        self.reload()
        self._fit()
        self.call_after_refresh(self.action_move, "bottom" if self.problem or self.remark else "top")
