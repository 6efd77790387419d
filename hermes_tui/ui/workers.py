"""What Textual's workers need in order to call the archive, which blocks."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from textual import work
from textual.dom import DOMNode

from hermes_tui.errors import CancelCheck, Cancelled, UserError
from hermes_tui.ui.base import BaseApp

FRAME_SECONDS = 0.03
"""How long work that can wait should: Python runs one thread at a time, and the screen is about to be drawn."""
P = ParamSpec("P")
T = TypeVar("T")
Node = TypeVar("Node", bound=DOMNode)


async def in_thread(job: Callable[[CancelCheck], T]) -> T:
    """Like `asyncio.to_thread`, but cancelling stops the job at its next checkpoint, and leaving never waits for it."""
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


def start_worker(node: DOMNode, job: Callable[[], Awaitable[None]], group: str, *, exclusive: bool = True) -> None:
    """Run `job` as a worker of `node`, and show a `UserError`. It is `@work` for an object that is no widget."""

    @work(group=group, exclusive=exclusive, description="")
    @shows_errors
    async def run(_node: DOMNode) -> None:
        await job()

    run(node)


def shows_errors(
    method: Callable[Concatenate[Node, P], Awaitable[None]],
) -> Callable[Concatenate[Node, P], Coroutine[Any, Any, None]]:
    """For a worker or a message handler, where a `UserError` would otherwise end the app."""

    @wraps(method)
    async def guarded(node: Node, /, *arguments: P.args, **keywords: P.kwargs) -> None:
        try:
            await method(node, *arguments, **keywords)
        except UserError as error:
            cast(BaseApp, node.app).show_error(error)

    return guarded
