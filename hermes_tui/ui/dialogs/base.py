"""What the dialogs share."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widget import Widget

from hermes_tui.text.safe import one_line
from hermes_tui.ui.bars import key_bar
from hermes_tui.ui.rows import Rows
from hermes_tui.ui.shell import Page
from hermes_tui.ui.spans import Spans
from hermes_tui.ui.text_view import TextView

_FRAME_LINES = 3  # The border and the footer.
_MARGINS_FROM = 32


class Closable(Page):
    def do_back(self) -> None:
        self.finish(tuple)

    def do_quit(self) -> None:
        self.do_back()

    def finish(self, then: Callable[[], object]) -> None:
        """Close, and go on in the screen below."""
        if self.app.screen is self:  # The second click of a pair would close the screen below.
            self.dismiss()
            self.shell.call_later(self.shell.attempt, then)


class Dialog(Closable):
    SCOPES: ClassVar[tuple[str, ...]] = ("choose",)

    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = title

    def scopes(self) -> tuple[str, ...]:
        # Letters go to a text box before any key is looked up, so the arrows can still move the list beside it.
        return (*self.SCOPES, "move", "global") if self.typing else super().scopes()

    def body(self) -> Iterable[Widget]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        box = Vertical(*self.body(), id="box")
        box.border_title = Content(one_line(self._title))
        yield box
        yield key_bar(self)

    def redraw_hints(self) -> None:
        self.query_one("#keys").refresh()

    @property
    def room(self) -> int:
        """The most lines that the box can hold."""
        return self.size.height - _FRAME_LINES - (0 if self.size.height < _MARGINS_FROM else 4)

    def on_resize(self) -> None:
        """A long list or text takes the height that the box's other lines leave."""
        *others, last = self.query_one("#box").children
        if isinstance(last, Rows | TextView):
            last.styles.max_height = max(1, self.room - len(others))

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.do_back()


class TextDialog(Dialog):
    SCOPES = ()

    def __init__(self, title: str, content: Callable[[int], Sequence[Spans]]) -> None:
        super().__init__(title)
        self._content = content

    def body(self) -> Iterable[Widget]:
        yield TextView(self._content)
