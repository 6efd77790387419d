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
from hermes_tui.ui.dialogs.answer import AnswerDialog, Chosen
from hermes_tui.ui.dialogs.ask import QuestionDialog
from hermes_tui.ui.panes.reader.loading import Visit
from hermes_tui.ui.workers import in_thread

if TYPE_CHECKING:
    from hermes_tui.ui.screens.panes import PanesScreen

_REDRAW_SECONDS = 0.1


class _DialogHost:
    def __init__(self, screen: "PanesScreen", asker: Asker, question: str) -> None:
        self._app, self._asker, self._question = screen.app, asker, question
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


class Asking:
    """It holds the last answer, so that its other sources can be opened without paying again."""

    def __init__(self, screen: "PanesScreen") -> None:
        self._screen = screen
        self._asked: tuple[str, tuple[Archive, ...]] = ("", ())
        self._answer: Answer | None = None
        self._worker: Worker[None] | None = None

    def ask(self, question: str) -> None:
        asked = question, tuple(self._screen.list.archives)
        if asked == self._asked and self._answer:
            self._screen.app.push_screen(AnswerDialog(question, self._answer), self._closed)
        else:
            self._asked, self._answer = asked, None
            self._worker = self._screen.run_worker(self._run(*asked), group="asking", exclusive=True, description="")

    async def _run(self, question: str, archives: tuple[Archive, ...]) -> None:
        app, host = self._screen.app, None
        try:
            asker = await asyncio.to_thread(Asker, self._screen.archive, archives, app.settings)
            host = _DialogHost(self._screen, asker, question)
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
        screen = self._screen
        if self._worker:
            self._worker.cancel()
        if chosen == "again":
            self._answer = None
            self.ask(self._asked[0])
        elif chosen == "go on" and self._answer:
            screen.focus_pane(reader=True)
            await screen.run_action("new_chat")
            (await screen.need_writer()).attachments.hold([self._answer.as_attachment()])
        elif chosen and not isinstance(chosen, str):
            screen.focus_pane(reader=True)
            screen.list.select(ConversationKey(chosen.archive, chosen.conversation))
            screen.reader.open(Visit(chosen.archive, chosen.conversation, hit=chosen.hit))
            how = _("{search} and then {ask} show the answer again.")
            screen.app.say(how.format(search=screen.app.keymap.shown("search"), ask=screen.app.keymap.shown("ask")))
