"""Runs, on an event loop of their own: they go on whatever the screen does, and never hold it up."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from hermes_tui.agent import events
from hermes_tui.agent.engines import Engines
from hermes_tui.agent.events import Event, Question
from hermes_tui.agent.request import EngineName, Request
from hermes_tui.archive.archive import Archive
from hermes_tui.errors import UserError
from hermes_tui.history.usage import Usage, total
from hermes_tui.system.log import tolerating
from hermes_tui.ui.shell import Shell

Key = tuple[Archive, str]
"""A conversation; the empty id is one that has not begun."""
_CLOSE_SECONDS = 20


class Run:
    """A run's state as the screen sees it. The engine calls `emit` and `ask`; all else is for the UI thread."""

    def __init__(
        self, shell: Shell, archive: Archive, request: Request, on_event: Callable[["Run", Event | None], object]
    ) -> None:
        self._shell = shell
        self._on_event = on_event
        self._waiting: deque[Event] = deque()
        self._handing_over = False
        self.request = request
        self.archive = archive
        self.conversation = request.session or ""
        self.draft_key = self.key
        self.highest_id = 0
        self.input_stored = False
        self.usage = Usage()
        self.text = self.reasoning = self.status = ""
        self.waiting: events.Waiting | None = None
        """Set while the run only waits for sub-agents."""
        self.stored_text = ""
        """Streamed text that is in the database now, shown until the transcript has been read again."""
        self.question: tuple[Question, Callable[[str | None], object]] | None = None
        self.cancel: Callable[[], object] = tuple

    @property
    def key(self) -> Key:
        return self.archive, self.conversation

    def take(self, event: Event | None) -> None:
        if isinstance(event, events.TextDelta | events.ReasoningDelta | events.ToolStarted):
            self.waiting = None
        if isinstance(event, events.TextDelta):
            self.text, self.status = self.text + event.text, ""
        elif isinstance(event, events.ReasoningDelta):
            self.reasoning += event.text
        elif isinstance(event, events.ToolStarted):
            self.status = f"{event.name} {event.about}"
        elif isinstance(event, events.ToolFinished):
            self.status = ""
        elif isinstance(event, events.Progress):
            self.status = event.text
        elif isinstance(event, events.Waiting):
            self.waiting, self.status = event if event.goals else None, ""
        elif isinstance(event, events.CallFinished):
            self.usage = total([self.usage, event.usage])
        elif isinstance(event, events.InputStored):
            self.input_stored = True
        elif isinstance(event, events.StepStored):
            self.stored_text, self.text, self.reasoning = self.text or self.stored_text, "", ""

    def emit(self, event: Event) -> None:
        """A fast stream is handed over in batches, so that it cannot queue up in front of a key."""
        self._waiting.append(event)
        if not self._handing_over:
            self._handing_over = True
            self._shell.post(self._hand_over)

    async def _hand_over(self) -> None:
        self._handing_over = False
        for _event in range(len(self._waiting)):
            await self._shell.attempt(partial(self._on_event, self, self._waiting.popleft()))

    def _set_question(self, question: tuple[Question, Callable[[str | None], object]] | None) -> object:
        self.question = question
        return self._on_event(self, None)

    async def ask(self, question: Question) -> str | None:
        loop, answers = asyncio.get_running_loop(), asyncio.Queue[str | None]()

        def answer(text: str | None) -> None:
            loop.call_soon_threadsafe(answers.put_nowait, text)

        self._shell.post(lambda: self._set_question((question, answer)))
        try:
            return await answers.get()
        finally:
            self._shell.post(lambda: self._set_question(None))


class Runner:
    def __init__(self, shell: Shell, on_work: Callable[[Key], object]) -> None:
        """`on_work` is told, on the UI thread, where Hermes is at work by itself."""
        self._shell = shell
        self._on_work = on_work
        self._loop = asyncio.new_event_loop()
        self._engines: dict[Archive, Engines] = {}
        self._thread = threading.Thread(target=self._loop.run_forever, name="runs", daemon=True)
        self._tasks: set[asyncio.Task[Any]] = set()

    def engines(self, archive: Archive) -> Engines:
        def on_work(conversation: str) -> None:
            self._shell.post(partial(self._on_work, (archive, conversation)))

        if archive not in self._engines:
            self._engines[archive] = Engines(archive, self._shell.settings, on_work)
        return self._engines[archive]

    def submit(
        self, work: Coroutine[Any, Any, Any], then: Callable[[Any], object] | None = None
    ) -> Callable[[], object]:
        """`then` gets the result or a UserError, on the UI thread. Returns a way to cancel."""
        started: list[asyncio.Task[Any]] = []

        def finished(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            if task.cancelled():
                return
            if isinstance(error := task.exception(), UserError | None):
                if then:
                    self._shell.post(lambda: then(error or task.result()))
            else:
                self._shell.post(task.result)  # Raises there, for the error log.

        def start() -> None:
            started.append(self._loop.create_task(work))
            self._tasks.add(started[0])
            started[0].add_done_callback(finished)

        if not self._thread.is_alive():
            self._thread.start()
        self._loop.call_soon_threadsafe(start)
        # Twice deferred, so that the task has begun and can say how it ended.
        return lambda: self._loop.call_soon_threadsafe(self._loop.call_soon, lambda: started[0].cancel())

    def start(self, run: Run, engine: EngineName) -> None:
        run.cancel = self.submit(self.engines(run.archive).run(run.request, engine, run))

    def close(self) -> None:
        """Cancel every run, and wait until each has stored what it has."""

        async def wind_down() -> None:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for engines in self._engines.values():
                await engines.close()

        if self._thread.is_alive():
            with tolerating(TimeoutError):
                asyncio.run_coroutine_threadsafe(wind_down(), self._loop).result(_CLOSE_SECONDS)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(2)
        if not self._loop.is_running():
            self._loop.close()
