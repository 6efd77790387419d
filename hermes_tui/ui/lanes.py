"""Work off the UI thread, where only the newest request matters."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from hermes_tui.errors import Checkpoint, Superseded, UserError

_FRAME_SECONDS = 0.03
Result = TypeVar("Result")
Post = Callable[[Callable[[], object]], None]
"""Runs a function on the UI thread."""


def let_frame_pass() -> None:
    """For a worker whose result can wait: Python runs one thread at a time, and the screen is about to be drawn."""
    time.sleep(_FRAME_SECONDS)


def _raise(error: Exception) -> None:
    raise error


class Lane:
    """One job at a time. A new job supersedes those before it, unless the lane `keeps_all`."""

    def __init__(self, post: Post, on_error: Callable[[UserError], object], *, keeps_all: bool = False) -> None:
        self._post = post
        self._on_error = on_error
        self._keeps_all = keeps_all
        self._jobs: deque[tuple[int, Callable[[Checkpoint], Any], Callable[[Any], object] | None]] = deque()
        self._ticket = 0
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return self._thread is not None

    def run(self, work: Callable[[Checkpoint], Result], then: Callable[[Result], object] | None = None) -> None:
        """`work` should call its argument now and then; `then` gets the result on the UI thread."""
        with self._lock:
            self._ticket += not self._keeps_all
            self._jobs.append((self._ticket, work, then))
            if self._thread is None:
                self._thread = threading.Thread(target=self._drain, daemon=True)
                self._thread.start()

    def cancel(self) -> None:
        self._ticket += 1

    def wait(self, seconds: float) -> None:
        if thread := self._thread:
            thread.join(seconds)

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._thread = None
                    return
                job = self._jobs.popleft()
            self._perform(*job)

    def _perform(self, ticket: int, work: Callable[[Checkpoint], Any], then: Callable[[Any], object] | None) -> None:
        def checkpoint() -> None:
            if ticket != self._ticket:
                raise Superseded

        def deliver(receiver: Callable[[Any], object] | None, value: object) -> None:
            if receiver:
                self._post(lambda: receiver(value) if ticket == self._ticket else None)

        try:
            checkpoint()
            deliver(then, work(checkpoint))
        except Superseded:
            pass
        except UserError as error:
            deliver(self._on_error, error)
        except Exception as error:
            deliver(_raise, error)
