"""Waiting for other programs' locks, until this program is about to end."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import TypeVar

T = TypeVar("T")
_LEAVING_SECONDS = 2.0
_leaving_at = inf


@contextmanager
def leaving() -> Iterator[None]:
    """Give the waits of all threads, also those under way, two seconds between them."""
    global _leaving_at
    _leaving_at = time.monotonic() + _LEAVING_SECONDS
    try:
        yield
    finally:
        _leaving_at = inf


def time_left(timeout: float) -> float:
    """Shorten a timeout to what is left if the program is leaving. A wait cannot be cut short once it has begun."""
    return max(0.0, min(timeout, _leaving_at - time.monotonic()))


def retrying(
    attempt: Callable[[], T],
    is_locked: Callable[[Exception], bool],
    timeout: float,
    on_wait: Callable[[], None] = lambda: None,
) -> T:
    """Repeat `attempt` while it fails on a lock. After the first second, `on_wait` is called before each pause."""
    start = time.monotonic()
    while True:
        try:
            return attempt()
        except Exception as error:
            waited = time.monotonic() - start
            if not is_locked(error) or not time_left(timeout - waited):
                raise
        if waited > 1:
            on_wait()
        time.sleep(random.uniform(0.02, 0.15))
