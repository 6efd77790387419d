"""A question with its choices, in the writer or in a dialog."""

from dataclasses import dataclass
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.message import Message

from hermes_tui.agent.events import Question
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.actions import Movement, bindings
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.highlighting import highlighted
from hermes_tui.ui.spans import Spans, clipped, span, wrapped
from hermes_tui.ui.widgets.rows import Rows
from hermes_tui.ui.widgets.text_box import TextBox
from hermes_tui.ui.widgets.text_view import TextView

_LONGEST_DETAIL = 200_000


class _Answers(Rows, inherit_bindings=False):
    ignores_letters = False

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return self.ignores_letters and character is not None and character.isprintable()


class QuestionView(Vertical, inherit_bindings=False):
    """The cursor starts on the choice that declines, so that a key meant for something else approves nothing."""

    BINDINGS: ClassVar[list[BindingType]] = [*bindings("choose"), *bindings("move"), *bindings("global", "back")]
    app: BaseApp

    @dataclass
    class Answered(Message):
        question: Question
        answer: str | None

    def __init__(self, question: Question, initial: str = "", *, ignores_letters: bool = False) -> None:
        """`ignores_letters` is for a question that comes up unasked: someone may be in the middle of typing."""
        super().__init__()
        self.question = question
        self._detail_room = 0
        self._detail = TextView(self._paragraphs, focusable=False)
        self._choices = _Answers(self._choice, one_click=True)
        self._choices.always_active, self._choices.ignores_letters = True, ignores_letters
        self.box = TextBox(initial, _("Type an answer"), password=question.secret)

    def compose(self) -> ComposeResult:
        yield self._detail
        yield from [self._choices] if self.question.choices else ()
        yield from [self.box] if self.question.free_text else ()

    def on_mount(self) -> None:
        self._choices.styles.height = len(self.question.choices)
        self._choices.show(len(self.question.choices), len(self.question.choices) - 1, keep_place=False)

    def take_focus(self) -> None:
        self.screen.set_focus(self.box if self.question.free_text else self._choices)

    @property
    def answer_lines(self) -> int:
        return len(self.question.choices) + self.question.free_text

    def fit(self, lines: int) -> None:
        """The answers keep their lines, and the question scrolls in what is left."""
        self._choices.styles.max_height = max(1, lines - 1 - self.question.free_text)
        if (room := max(1, lines - self.answer_lines)) != self._detail_room:
            self._detail.styles.max_height = self._detail_room = room
            self._detail.reload()

    def _paragraphs(self, cells: int) -> list[Spans]:
        colours, question = self.app.colours, self.question
        lines = [[span(line, colours.strong)] for line in sanitise(question.text).expandtabs(4).split("\n")]
        if len(question.detail) > _LONGEST_DETAIL:
            clipped_note = _("Only the first {n} characters are shown.").format(n=f"{_LONGEST_DETAIL:,}")
            lines.append([span(clipped_note, colours.error)])
        if question.detail:
            detail = highlighted(sanitise(question.detail[:_LONGEST_DETAIL]), question.detail_language, colours)
            lines += [[span("  "), *line] for line in detail]
        # Nobody should approve what they did not know to be hidden.
        if (count := sum(1 for line in lines for _part in wrapped(line, cells))) > self._detail_room:
            key = self.app.keymap.shown("page_down")
            lines.insert(0, [span(_("{n} lines; {key} scrolls.").format(n=count, key=key), colours.warning)])
        return lines

    def _choice(self, row: int, line: int, cells: int) -> Spans:
        return clipped([span(one_line(self.question.choices[row][1]))], cells)

    def _answer(self, answer: str | None) -> None:
        self.post_message(self.Answered(self.question, answer))

    def on_rows_clicked(self) -> None:
        self._answer(self.question.choices[self._choices.cursor][0])

    def action_choose(self) -> None:
        if self.box.value or not self.question.choices:
            self._answer(self.box.value)
        else:
            self.on_rows_clicked()

    def action_back(self) -> None:
        self._answer(None)

    def action_move(self, movement: Movement) -> None:
        """The page keys scroll the question. No key jumps to the first answer, which approves."""
        if movement in ("down", "up"):
            self._choices.action_move(movement)
        elif movement in ("page_down", "page_up"):
            self._detail.action_move(movement)
