"""Work in the background: Textual's workers, and threads for calling the archive, which blocks."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

from textual.dom import DOMNode
from textual.message_pump import MessagePump
from textual.worker import Worker

from hermes_tui.errors import CancelCheck, Cancelled, UserError
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _, sentences
from hermes_tui.ui.base import BaseApp, BaseScreen

FRAME_SECONDS = 0.03
"""How long work that can wait should: Python runs one thread at a time, and the screen is about to be drawn."""
_BRIEF_SECONDS = 0.5
P = ParamSpec("P")
T = TypeVar("T")
Node = TypeVar("Node", bound=DOMNode)


class OnScreen(Protocol):
    """A widget, or an object that works for a screen."""

    @property
    def screen(self) -> DOMNode: ...


Owner = TypeVar("Owner", bound=OnScreen)


async def in_thread(job: Callable[[CancelCheck], T]) -> T:
    """Run a job in a thread. Cancelling stops it at its next check, and leaving the app never waits for it."""
    outcome: Future[T] = Future()
    unwanted = threading.Event()

    def check_cancelled() -> None:
        if unwanted.is_set():
            raise Cancelled

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(job(check_cancelled))
            except Cancelled as error:
                # With its traceback it would close a cycle around all that the job had found.
                outcome.set_exception(error.with_traceback(None))
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return await asyncio.wrap_future(outcome)
    finally:
        unwanted.set()


async def run_blocking(function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    """Call a function in a thread that leaving the app never waits for."""
    return await in_thread(lambda _check_cancelled: function(*arguments, **keywords))


async def wait_briefly(awaited: Awaitable[object]) -> None:
    """Wait for what the next key or frame needs, but not so long that the app seems stuck."""
    with suppress_and_log(TimeoutError):
        async with asyncio.timeout(_BRIEF_SECONDS):
            await awaited


def start_worker(
    node: DOMNode, job: Callable[[], Awaitable[None]], group: str, *, exclusive: bool = True, quiet: bool = False
) -> Worker[None]:
    """Run `job` as a worker of `node`. A `UserError` is shown, or with `quiet` only logged."""
    # An ended worker is in a reference cycle with its task. Through the job, or the frames of its cancellation, it
    # would keep whole conversations in memory until the next full collection.
    waiting = [job]

    async def run() -> None:
        try:
            await waiting.pop()()
        except asyncio.CancelledError as error:
            raise error.with_traceback(None) from None
        except UserError as error:
            handled(error) if quiet else cast(BaseApp, node.app).show_error(error)

    return node.run_worker(run, group=group, exclusive=exclusive)


def background(
    *, exclusive: bool = True, quiet: bool = False
) -> Callable[[Callable[Concatenate[Owner, P], Awaitable[None]]], Callable[Concatenate[Owner, P], Worker[None]]]:
    """Make calling an async method start a worker. If it is `exclusive`, that cancels the call before."""

    def decorate(
        method: Callable[Concatenate[Owner, P], Awaitable[None]],
    ) -> Callable[Concatenate[Owner, P], Worker[None]]:
        @wraps(method)
        def start(owner: Owner, /, *arguments: P.args, **keywords: P.kwargs) -> Worker[None]:
            node = owner if isinstance(owner, DOMNode) else owner.screen
            job = partial(method, owner, *arguments, **keywords)
            return start_worker(node, job, method.__qualname__, exclusive=exclusive, quiet=quiet)

        return start

    return decorate


def shows_errors(
    method: Callable[Concatenate[Node, P], Awaitable[None]],
) -> Callable[Concatenate[Node, P], Coroutine[Any, Any, None]]:
    """Show a `UserError` that a message handler raises, which would otherwise end the app."""

    @wraps(method)
    async def guarded(node: Node, /, *arguments: P.args, **keywords: P.kwargs) -> None:
        try:
            await method(node, *arguments, **keywords)
        except UserError as error:
            cast(BaseApp, node.app).show_error(error)

    return guarded


class Throttled:
    """Calling it has `action` done a little later, once for all the calls until then."""

    def __init__(self, node: MessagePump, seconds: float, action: Callable[[], object]) -> None:
        self._node, self._seconds, self._action = node, seconds, action
        self._is_due = False

    def __call__(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._node.set_timer(self._seconds, self._fire)

    def _fire(self) -> None:
        self._is_due = False
        self._action()


class JobThread:
    """Runs jobs in order and reports each one's end. Unlike a worker, it finishes them when the app is left."""

    def __init__(self, screen: BaseScreen[Any], on_end: Callable[[], object]) -> None:
        """`on_end` is called after each job, also one that failed."""
        self.screen = screen
        self._on_end = on_end
        self._exit_messages = screen.app.exit_messages
        self._thread = ThreadPoolExecutor(1, "jobs")
        self.unreported: set[Future[Any]] = set()

    def run(self, job: Callable[[], T], then: Callable[[T], object]) -> None:
        self.unreported.add(future := self._thread.submit(job))
        self._report(future, then)

    @background(exclusive=False)
    async def _report(self, future: Future[Any], then: Callable[[Any], object]) -> None:
        with suppress_and_log(UserError):  # It is raised again below.
            await asyncio.shield(asyncio.wrap_future(future))
        self.unreported.remove(future)
        self._on_end()
        then(future.result())

    def close(self) -> None:
        """Wait for the jobs, and leave a message for the terminal about each that failed unseen."""
        self._thread.shutdown()
        for future in self.unreported:
            if isinstance(error := future.exception(), UserError):
                self._exit_messages.append(sentences(error, _("Your last change or export was not saved.")))
