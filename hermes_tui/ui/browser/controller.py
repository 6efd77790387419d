"""What the browser's controllers share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, sentences
from hermes_tui.ui.workers import background

if TYPE_CHECKING:
    from hermes_tui.ui.browser.screen import BrowserScreen

T = TypeVar("T")


class Controller:
    """Carries out the browser's actions on one subject. It is imported and made when the first of them is wanted."""

    def __init__(self, screen: "BrowserScreen") -> None:
        self.screen = screen
        self.app = screen.app
        self.list = screen.list
        self.reader = screen.reader


class JobThread:
    """Runs jobs in order and reports each one's end. Unlike a worker, it finishes them when the app is left."""

    def __init__(self, screen: "BrowserScreen") -> None:
        self.screen = screen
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
        self.screen.status.show_activity("")
        then(future.result())

    def close(self) -> None:
        """Wait for the jobs, and leave a message for the terminal about each that failed unseen."""
        self._thread.shutdown()
        for future in self.unreported:
            if isinstance(error := future.exception(), UserError):
                self._exit_messages.append(sentences(error, _("Your last change or export was not saved.")))
