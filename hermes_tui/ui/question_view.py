"""A question with its choices, in the writer or in a dialog."""

from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import Vertical

from hermes_tui.agent.events import Question
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.reader.code import highlighted
from hermes_tui.ui.rows import Rows
from hermes_tui.ui.shell import shell_of
from hermes_tui.ui.spans import Spans, clipped, span, wrapped
from hermes_tui.ui.text_box import TextBox
from hermes_tui.ui.text_view import TextView

_LONGEST_DETAIL = 200_000


class QuestionView(Vertical):
    """The cursor starts on the choice that declines, so that a key meant for something else approves nothing."""

    def __init__(self, question: Question, answered: Callable[[str | None], object], initial: str = "") -> None:
        super().__init__()
        self.question = question
        self._answered = answered
        self._detail_room = 0
        self._detail = TextView(self._paragraphs, focusable=False)
        self._choices = Rows(self._choice, chosen=self._choose_row, one_click=True)
        self._choices.always_active = True
        self._box = TextBox(initial, _("Type an answer"), password=question.secret)

    def compose(self) -> ComposeResult:
        yield self._detail
        yield from [self._choices] if self.question.choices else ()
        yield from [self._box] if self.question.free_text else ()

    def on_mount(self) -> None:
        self._choices.styles.height = len(self.question.choices)
        self._choices.show(len(self.question.choices), len(self.question.choices) - 1, keep_place=False)

    def take_focus(self) -> None:
        self.screen.set_focus(self._box if self.question.free_text else self._choices)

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
        colours, question = shell_of(self).colours, self.question
        lines = [[span(line, colours.strong)] for line in sanitise(question.text).expandtabs(4).split("\n")]
        if len(question.detail) > _LONGEST_DETAIL:
            clipped_note = _("Only the first {n} characters are shown.").format(n=f"{_LONGEST_DETAIL:,}")
            lines.append([span(clipped_note, colours.error)])
        if question.detail:
            detail = highlighted(sanitise(question.detail[:_LONGEST_DETAIL]), question.detail_language, colours)
            lines += [[span("  "), *line] for line in detail]
        # Nobody should approve what they did not know to be hidden.
        if (count := sum(1 for line in lines for _part in wrapped(line, cells))) > self._detail_room:
            key = shell_of(self).keymap.shown("page_down")
            lines.insert(0, [span(_("{n} lines; {key} scrolls.").format(n=count, key=key), colours.warning)])
        return lines

    def _choice(self, row: int, line: int, cells: int) -> Spans:
        return clipped([span(one_line(self.question.choices[row][1]))], cells)

    def _choose_row(self) -> None:
        self._answered(self.question.choices[self._choices.cursor][0])

    def do_choose(self) -> None:
        if self._box.value or not self.question.choices:
            self._answered(self._box.value)
        else:
            self._choose_row()

    def do_back(self) -> None:
        self._answered(None)

    def do_down(self) -> None:
        self._choices.do_down()

    def do_up(self) -> None:
        self._choices.do_up()

    def do_page_down(self) -> None:
        self._detail.do_page_down()

    def do_page_up(self) -> None:
        self._detail.do_page_up()
