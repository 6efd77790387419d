"""Asking the archive what was typed into the search box."""

import asyncio
import time
from functools import partial
from typing import TYPE_CHECKING

from textual.worker import Worker

from hermes_tui.agent.asking.asker import Answer, Asker
from hermes_tui.agent.events import Event, Notice, Progress, Question, TextDelta, ToolStarted
from hermes_tui.agent.request import Refused
from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled
from hermes_tui.text.i18n import _
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.browser.controller import Controller
from hermes_tui.ui.dialogs.answer import AnswerDialog, Chosen
from hermes_tui.ui.dialogs.ask import QuestionDialog
from hermes_tui.ui.workers import background, in_thread

if TYPE_CHECKING:
    from hermes_tui.ui.browser.screen import BrowserScreen

_REDRAW_SECONDS = 0.1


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

    def __init__(self, screen: "BrowserScreen") -> None:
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
