"""Runs, on an event loop of their own: they go on whatever the screen does, and never hold it up."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass, field
from io import StringIO
from typing import Any, TypeVar

from textual.message import Message

from hermes_tui.agent import events
from hermes_tui.agent.events import Event, Question
from hermes_tui.agent.request import EngineName, Request
from hermes_tui.agent.sending import Engines
from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ConversationKey
from hermes_tui.config.settings import Settings
from hermes_tui.model.usage import Usage, total
from hermes_tui.system.log import suppress_and_log

_CLOSE_SECONDS = 20
T = TypeVar("T")
PostMessage = Callable[[Message], object]


@dataclass(eq=False)
class RunState:
    """A run as the screen sees it. The writer keeps it up to date; the reader and the list show it."""

    request: Request
    key: ConversationKey
    """Where its rows go. The empty id is a conversation that has not begun."""
    draft_key: ConversationKey
    """Where it was typed."""
    highest_id: int | None = None
    """Of the messages that were shown when it began."""
    input_stored: bool = False
    usage: Usage = field(default_factory=Usage)
    _text: StringIO = field(default_factory=StringIO, init=False)
    _reasoning: StringIO = field(default_factory=StringIO, init=False)
    status: str = ""
    status_is_call: bool = False
    stored_text: str = ""
    """Streamed text that is in the database now, shown until the transcript has been read again."""
    waiting: events.Waiting | None = None
    """Set while the run only waits for sub-agents."""
    question: Question | None = None
    place: events.Located | None = None
    is_typed: bool = True
    """False for a prompt that is sent again: that is no draft."""

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def reasoning(self) -> str:
        return self._reasoning.getvalue()

    @property
    def unsent(self) -> list[str]:
        """What was typed for this run or during it, and is not in the database."""
        own = [self.request.text] if self.is_typed and not self.input_stored else []
        return own + [each.text for each in self.request.follow_ups.pending]

    def take(self, event: Event) -> None:
        """Bring the state up to date with one of the run's events."""
        if isinstance(event, events.TextDelta | events.ReasoningDelta | events.ToolStarted):
            self.waiting = None
        match event:
            case events.TextDelta():
                self._text.write(event.text)
                self.status = ""
            case events.ReasoningDelta():
                self._reasoning.write(event.text)
            case events.ToolStarted():
                self.status, self.status_is_call = f"{event.name} {event.about}", True
            case events.ToolFinished():
                self.status = ""
            case events.Progress():
                self.status, self.status_is_call = event.text, False
            case events.Waiting():
                self.waiting, self.status = event if event.goals else None, ""
            case events.CallFinished():
                self.usage = total([self.usage, event.usage])
            case events.Located():
                self.place = event
            case events.InputStored():
                self.input_stored = True
            case events.StepStored():
                self.stored_text, self._text, self._reasoning = self.text or self.stored_text, StringIO(), StringIO()


@dataclass
class EventsArrived(Message, bubble=False):
    host: "RunHost"


@dataclass
class QuestionChanged(Message):
    run: RunState
    question: Question | None


@dataclass
class HermesWentOn(Message, bubble=False):
    """Hermes is at work in a conversation by itself."""

    key: ConversationKey


class RunHost:
    """What an engine talks to. `emit` and `ask` are called on the run loop, and the rest on the UI thread."""

    def __init__(self, run: RunState, engine: EngineName, loop: asyncio.AbstractEventLoop, post: PostMessage) -> None:
        self.run = run
        self.engine = engine
        self._loop = loop
        self._post = post
        self._events: deque[Event] = deque()
        self._has_posted = self._is_cancelled = False
        self._answers: asyncio.Queue[tuple[Question, str | None]] = asyncio.Queue()
        self._task: asyncio.Task[Any] | None = None

    async def perform(self, engines: Engines) -> None:
        self._task = asyncio.current_task()
        if self._is_cancelled:  # Before it began. It still has to start, in order to say how it ended.
            self._loop.call_soon(self._cancel)
        await engines.run(self.run.request, self.engine, self)

    def emit(self, event: Event) -> None:
        """Hand events to the UI in batches, so that a fast stream cannot queue up in front of a key."""
        self._events.append(event)
        if not self._has_posted:
            self._has_posted = True
            self._post(EventsArrived(self))

    async def ask(self, question: Question) -> str | None:
        self._post(QuestionChanged(self.run, question))
        try:
            while True:
                answered, answer = await self._answers.get()
                if answered is question:  # A second Enter must not approve the next question.
                    return answer
        finally:
            self._post(QuestionChanged(self.run, None))

    def take_events(self) -> list[Event]:
        self._has_posted = False
        return [self._events.popleft() for _event in range(len(self._events))]

    def answer(self, question: Question, answer: str | None) -> None:
        self._loop.call_soon_threadsafe(self._answers.put_nowait, (question, answer))

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        self._is_cancelled = True
        if self._task:
            self._task.cancel()


class RunLoop:
    """The thread on which all runs go on, and each profile's engines."""

    def __init__(self, settings: Settings, post: PostMessage) -> None:
        self._settings = settings
        self._post = post
        self._loop = asyncio.new_event_loop()
        self._engines: dict[Archive, Engines] = {}
        self.hosts: dict[RunState, RunHost] = {}
        """The runs that are going on, oldest first."""
        self._tasks: set[asyncio.Future[Any]] = set()
        self._thread = threading.Thread(target=self._loop.run_forever, name="runs", daemon=True)
        self._thread.start()

    def engines(self, archive: Archive) -> Engines:
        def on_work(conversation: str) -> None:
            self._post(HermesWentOn(ConversationKey(archive, conversation)))

        if archive not in self._engines:
            self._engines[archive] = Engines(archive, self._settings, on_work)
        return self._engines[archive]

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Run a coroutine on the loop. Only `close` cancels it."""

        async def tracked() -> T:
            self._tasks.add(task := asyncio.ensure_future(work))
            task.add_done_callback(self._tasks.discard)
            return await asyncio.shield(task)  # Leaving cancels the worker that waits, before `close` has had its turn.

        return asyncio.run_coroutine_threadsafe(tracked(), self._loop)

    def start(self, run: RunState, engine: EngineName) -> Future[None]:
        host = self.hosts[run] = RunHost(run, engine, self._loop, self._post)
        return self.submit(host.perform(self.engines(run.key.archive)))

    def close(self) -> None:
        """Cancel every run, and wait until each has stored what it has."""

        async def wind_down() -> None:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for engines in self._engines.values():
                await engines.close()

        with suppress_and_log(TimeoutError):
            asyncio.run_coroutine_threadsafe(wind_down(), self._loop).result(_CLOSE_SECONDS)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(2)
        if not self._loop.is_running():
            self._loop.close()
