"""Asking the archive what was typed into the search box, and the dialog with the answer and its sources."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import ClassVar, Literal

from textual.binding import BindingType
from textual.widget import Widget
from textual.worker import Worker

from hermes_tui.agent.asking import Answer, Asker
from hermes_tui.agent.events import Event, Notice, Progress, Question, TextDelta, ToolStarted
from hermes_tui.agent.request import Refused
from hermes_tui.api.archive import Archive
from hermes_tui.api.evidence import Passage
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.browser.screen import BrowserScreen, Controller
from hermes_tui.ui.dialogs import Dialog
from hermes_tui.ui.keys import Movement, bindings
from hermes_tui.ui.questions import QuestionDialog
from hermes_tui.ui.spans import Spans, clipped, span
from hermes_tui.ui.widgets.canvas import Rows
from hermes_tui.ui.widgets.text import TextView
from hermes_tui.ui.workers import background, in_thread

Chosen = Passage | Literal["go on", "again"]
_REDRAW_SECONDS = 0.1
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
        self.redraw_bars()

    def action_move(self, movement: Movement) -> None:
        """The arrows choose a source, and the other keys scroll the answer."""
        (self._rows if movement in ("up", "down") else self._text).action_move(movement)

    def on_rows_clicked(self) -> None:
        self.action_choose()

    def action_choose(self) -> None:
        if self._answer:
            self.answer(self._choices[self._rows.cursor])


class _DialogHost:
    """Shows the asker's events in the answer's dialog, and puts its questions to the user."""

    def __init__(self, app: BaseApp, asker: Asker, question: str) -> None:
        self._app, self._asker, self._question = app, asker, question
        self.dialog = AnswerDialog(question)
        self._streamed: list[str] = []
        self._drawn_at = 0.0

    def emit(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._streamed.append(event.text)
            if time.monotonic() - self._drawn_at > _REDRAW_SECONDS:
                self._drawn_at = time.monotonic()
                self.dialog.show_text(partial(self._asker.unfinished, "".join(self._streamed)))
        elif isinstance(event, ToolStarted):
            self._streamed = []
            self.dialog.show_remark(f"▸ {event.name} {event.about}")
        elif isinstance(event, Notice | Progress):
            self.dialog.show_remark(event.text)

    async def ask(self, question: Question) -> str | None:
        return await self._app.push_screen_wait(QuestionDialog(self._question, question))


class Asking(Controller):
    """Holds the last answer, so that its other sources can be opened without paying again."""

    def __init__(self, screen: BrowserScreen) -> None:
        super().__init__(screen)
        self._asked: tuple[str, tuple[Archive, ...]] = ("", ())
        self._answer: Answer | None = None
        self._worker: Worker[None] | None = None

    def ask(self, question: str) -> None:
        asked = question, tuple(self.list.archives)
        if asked == self._asked and self._answer:
            self.app.push_screen(AnswerDialog(question, self._answer), self._closed)
        else:
            self._asked, self._answer = asked, None
            self._worker = self._run(*asked)

    @background()
    async def _run(self, question: str, archives: tuple[Archive, ...]) -> None:
        app, host = self.app, None
        try:
            asker = await asyncio.to_thread(Asker, self.screen.archive, archives, app.settings)
            host = _DialogHost(app, asker, question)
            await asker.confirm(host, always=True)
            await app.push_screen(host.dialog, self._closed)
            evidence = await in_thread(
                lambda check_cancelled: asker.gather(question, lambda _done, _total: check_cancelled())
            )
            for notice in evidence.notices:
                host.dialog.show_remark(notice)
            self._answer = await asker.answer(evidence, host)
            host.dialog.show_answer(self._answer)
        except Refused as error:
            handled(error)
        except UserError as error:
            app.show_error(error)
            if host:
                host.dialog.answer(None)

    async def _closed(self, chosen: Chosen | None) -> None:
        if self._worker:
            self._worker.cancel()
        if chosen == "again":
            self._answer = None
            self.ask(self._asked[0])
        elif chosen == "go on" and self._answer:
            await self.screen.action_dispatch("new_chat")
            (await self.screen.conversation.need_writer()).attachments.hold([self._answer.as_attachment()])
        elif chosen and not isinstance(chosen, str):
            self.screen.read(ConversationKey(chosen.archive, chosen.conversation), chosen.hit)
            how = _("{search} and then {ask} show the answer again.")
            self.app.say(how.format(search=self.app.keymap.shown("search"), ask=self.app.keymap.shown("ask")))
