"""The lines above the draft: the base of the widgets that draw them, and the widget for problems and remarks."""

from textual.message import Message
from textual.widget import Widget

from hermes_tui.text.i18n import _
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.widgets.text import TextView


class HintsChanged(Message, namespace="writer_pane"):
    """The footer should name other keys."""


class HeaderPart(TextView):
    """Some lines of the writer's header. It is as high as they are."""

    def __init__(self, pane: Widget) -> None:
        super().__init__(self.lines, focusable=False)
        self.pane = pane
        self.styles.height, self.styles.overflow_y = "auto", "hidden"

    def lines(self, cells: int) -> list[Spans]:
        raise NotImplementedError

    def announce(self, message: Message) -> None:
        """Post a message that goes all the way up. Textual would stop it at the ancestor whose handler is running."""
        self.post_message(message.set_sender(self))


class Notices(HeaderPart):
    """Shows a problem, which stays until it is solved, and a remark, which stays until the draft changes."""

    def __init__(self, pane: Widget) -> None:
        super().__init__(pane)
        self.problem = self.remark = ""
        self._warned: tuple[str, str] | None = None
        """An action that goes through only when it is repeated, and the draft at its first try."""

    def lines(self, cells: int) -> list[Spans]:
        told = ((self.problem, self.app.colours.warning), (self.remark, self.app.colours.accent))
        return [[span(line, style)] for text, style in told for line in sanitise(text).split("\n") if line]

    def _redraw(self) -> None:
        """Draw again, and scroll a header that is too low for all its lines to what matters most."""
        self.reload()
        if isinstance(header := self.parent, Widget):
            (header.scroll_end if self.problem or self.remark else header.scroll_home)(animate=False)

    def set_problem(self, problem: str) -> None:
        self.problem = problem
        self._redraw()

    def show_problem(self, problem: str, *, offer_builtin: bool = False) -> None:
        """Show a problem here, or in a toast while the writer is closed."""
        offer = _("{key} switches the engine.").format(key=self.app.keymap.shown("engine"))
        if self.pane.display:
            self.set_problem(f"{problem}\n{offer}" if offer_builtin else problem)
        elif problem:
            self.app.say(problem, "warning")

    def show_remark(self, text: str) -> None:
        if text != self.remark:
            self.remark = text
            self._redraw()

    def is_confirmed(self, action: str, draft: str, warning: str) -> bool:
        """Return whether the same action was just tried on the same draft. If not, show the warning."""
        is_repeated = self._warned == (action, draft)
        self._warned = None if is_repeated else (action, draft)
        self.show_remark("" if is_repeated else warning)
        return is_repeated

    def drop_remark(self, unless_about: str | None = None) -> None:
        """Take the remark away, unless it warns about this very draft."""
        if not self._warned or self._warned[1] != unless_about:
            self._warned = None
            self.show_remark("")
