"""A question in a dialog: a line of text, a choice, or yes or no."""

from collections.abc import Callable, Iterable

from textual.widget import Widget

from hermes_tui.agent.events import Question
from hermes_tui.text.i18n import _
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.dialogs.base import Dialog
from hermes_tui.ui.widgets.question_view import QuestionView


class QuestionDialog(Dialog[str]):
    def __init__(self, title: str, question: Question, initial: str = "", *, typing_replaces: bool = False) -> None:
        super().__init__(title)
        self._view = QuestionView(question, initial)
        self._typing_replaces = typing_replaces

    def body(self) -> Iterable[Widget]:
        yield self._view

    def on_resize(self) -> None:
        self._view.fit(self.room)

    def hints(self) -> dict[str, str]:
        return {} if self._view.question.choices else {"choose": _("done")}

    def on_mount(self) -> None:
        self._view.take_focus()
        if self._typing_replaces:
            self._view.box.select_all()

    def on_question_view_answered(self, event: QuestionView.Answered) -> None:
        self.answer(event.answer)


def text_prompt(title: str, text: str, initial: str = "", *, typing_replaces: bool = False) -> QuestionDialog:
    return QuestionDialog(title, Question(text, free_text=True), initial, typing_replaces=typing_replaces)


def yes_or_no(title: str, text: str, yes: str, no: str = "") -> QuestionDialog:
    return QuestionDialog(title, Question(text, (("yes", yes), ("no", no or _("Cancel")))))


def if_confirmed(app: BaseApp, question: QuestionDialog, then: Callable[[], object]) -> None:
    app.ask(question, lambda answer: then() if answer == "yes" else None)


async def confirm(app: BaseApp, title: str, text: str, yes: str, no: str = "") -> bool | None:
    """Ask from a worker. None means that the dialog was closed with no answer."""
    answer = await app.push_screen_wait(yes_or_no(title, text, yes, no))
    return None if answer is None else answer == "yes"
