"""A question in a dialog."""

from collections.abc import Callable, Iterable

from textual.widget import Widget

from hermes_tui.agent.events import Question
from hermes_tui.text.i18n import _
from hermes_tui.ui.dialogs.base import Dialog
from hermes_tui.ui.question_view import QuestionView


class Ask(Dialog):
    def __init__(self, title: str, question: Question, then: Callable[[str], object], initial: str = "") -> None:
        super().__init__(title)
        self._then = then
        self._view = QuestionView(question, self._answered, initial)

    def body(self) -> Iterable[Widget]:
        yield self._view

    def owners(self) -> tuple[object, ...]:
        return self._view, self

    def on_resize(self) -> None:
        self._view.fit(self.room)

    def hints(self) -> dict[str, str]:
        return {} if self._view.question.choices else {"choose": _("done")}

    def on_mount(self) -> None:
        self._view.take_focus()

    def _answered(self, answer: str | None) -> None:
        self.finish(lambda: None if answer is None else self._then(answer))


def ask_text(title: str, text: str, then: Callable[[str], object], initial: str = "") -> Ask:
    return Ask(title, Question(text, free_text=True), then, initial)


def confirm(title: str, text: str, yes: str, no: str, then: Callable[[], object]) -> Ask:
    question = Question(text, (("yes", yes), ("no", no)))
    return Ask(title, question, lambda answer: then() if answer == "yes" else None)
