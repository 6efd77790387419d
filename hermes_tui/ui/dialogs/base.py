"""What the dialogs share."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widget import Widget

from hermes_tui.text.safe import one_line
from hermes_tui.ui.base import BaseScreen
from hermes_tui.ui.spans import Spans
from hermes_tui.ui.widgets.bars import KeyBar
from hermes_tui.ui.widgets.rows import Rows
from hermes_tui.ui.widgets.text import TextView

_FRAME_LINES = 3  # The border and the footer.
_MARGINS_FROM = 32
T = TypeVar("T")


class Closable(BaseScreen[T | None]):
    """A screen above the browser. It closes with an answer, or with None."""

    def answer(self, result: T | None) -> None:
        if self.app.screen is self:  # The second click of a pair would close the screen below.
            self.dismiss(result)

    def action_back(self) -> None:
        self.answer(None)

    def action_quit(self) -> None:
        self.answer(None)


class Dialog(Closable[T]):
    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = title

    def body(self) -> Iterable[Widget]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        box = Vertical(*self.body(), id="box")
        box.border_title = Content(one_line(self._title))
        yield box
        yield KeyBar()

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
            self.action_back()


class TextDialog(Dialog[None]):
    def __init__(self, title: str, content: Callable[[int], Sequence[Spans]]) -> None:
        super().__init__(title)
        self._content = content

    def body(self) -> Iterable[Widget]:
        yield TextView(self._content)
