"""The answer to a question: first what is going on, then its text and the sources to open."""

from collections.abc import Callable, Iterable
from typing import ClassVar, Literal

from textual.binding import BindingType
from textual.widget import Widget

from hermes_tui.agent.asking.asker import Answer
from hermes_tui.api.evidence import Passage
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.actions import Movement, bindings
from hermes_tui.ui.dialogs.base import Dialog
from hermes_tui.ui.spans import Spans, clipped, span
from hermes_tui.ui.widgets.rows import Rows
from hermes_tui.ui.widgets.text_view import TextView

Chosen = Passage | Literal["go on", "again"]
_MOST_ROW_LINES = 10


class AnswerDialog(Dialog[Chosen]):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("choose"), *bindings("move")]
    DEFAULT_CSS = "AnswerDialog Rows { margin-top: 1; }"

    def __init__(self, question: str, answer: Answer | None = None) -> None:
        super().__init__(question)
        self._answer = answer
        self._so_far: Callable[[], str] = str
        self._remarks: list[str] = []
        self._text = TextView(self._paragraphs, focusable=False)
        self._rows = Rows(self._draw, one_click=True)
        self._rows.always_active, self._rows.can_focus = True, False

    def body(self) -> Iterable[Widget]:
        return self._text, self._rows

    def hints(self) -> dict[str, str]:
        return {"choose": _("open") if self._answer else ""}

    @property
    def _choices(self) -> list[Chosen]:
        return [*(each.passage for each in self._answer.citations), "go on", "again"] if self._answer else []

    def _paragraphs(self, cells: int) -> list[Spans]:
        text = self._answer.text if self._answer else self._so_far() or _("Asking…")
        remarks = [*self._remarks, *([self._answer.cost] if self._answer else [])]
        said = [[span(line)] for line in sanitise(text).expandtabs(4).split("\n")]
        return [*said, *[[]] * bool(remarks), *([span(one_line(each), self.app.colours.quiet)] for each in remarks)]

    def _draw(self, row: int, line: int, cells: int) -> Spans:
        choice, colours = self._choices[row], self.app.colours
        if isinstance(choice, str):
            label, about = {
                "go on": (_("Continue from this answer"), _("This starts a new conversation, which is stored.")),
                "again": (_("Ask again"), _("This answer is not stored.")),
            }[choice]
            return clipped([span(about, colours.quiet) if line else span(label, colours.primary)], cells)
        if line:
            return clipped([span(one_line(choice.text), colours.quiet)], cells)
        number = self._answer.citations[row].number if self._answer else 0
        return clipped(
            [span(f"[{number}] ", colours.primary), span(f"{local_time(choice.timestamp)}  {choice.title}")], cells
        )

    def on_mount(self) -> None:
        self._redraw()

    def on_resize(self) -> None:
        lines = min(2 * len(self._choices), _MOST_ROW_LINES, self.room // 2)
        self._rows.display, self._rows.styles.height = bool(lines), lines
        self._text.styles.max_height = max(1, self.room - lines - 1)

    def _redraw(self) -> None:
        if self.is_attached and self.is_current:
            self.on_resize()
            self._rows.show(len(self._choices), row_height=2)
            self._text.reload()

    def show_remark(self, text: str) -> None:
        self._remarks.append(text)
        self._redraw()

    def show_text(self, so_far: Callable[[], str]) -> None:
        self._so_far = so_far
        self._redraw()

    def show_answer(self, answer: Answer) -> None:
        self._answer = answer
        self._redraw()
        self.redraw_hints()

    def action_move(self, movement: Movement) -> None:
        """The arrows choose a source, and the other keys scroll the answer."""
        (self._rows if movement in ("up", "down") else self._text).action_move(movement)

    def on_rows_clicked(self) -> None:
        self.action_choose()

    def action_choose(self) -> None:
        if self._answer:
            self.answer(self._choices[self._rows.cursor])
