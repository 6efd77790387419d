"""Garbage collection that never stalls a frame.

A pass holds every thread up. Over the whole heap, with a model's SDK loaded or a large result listed, it takes
200 ms, so that pass waits until nobody is looking. The young generations are kept small enough for a few milliseconds.
"""

import gc
import time
from collections.abc import Callable

from textual._styles_cache import StylesCache

START_UP_SECONDS = 0.5
IDLE_SECONDS = 20
_CLOSED_SCREENS_PER_FULL = 20
_NEVER = 2**30
_YOUNG_PASSES_PER_FULL = 5


def keep_passes_short() -> None:
    """Call it after start-up, which makes little garbage and much that lasts."""
    gc.freeze()
    gc.set_threshold(5000, 3, _NEVER)
    gc.enable()


class IdleCollector:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self._last_active = time.monotonic()
        self._closed_screens = 0

    def note_activity(self) -> None:
        self._last_active = time.monotonic()

    def collect_if_idle(self) -> None:
        is_idle = time.monotonic() - self._last_active >= IDLE_SECONDS and not self._is_busy()
        if is_idle and gc.get_count()[2] >= _YOUNG_PASSES_PER_FULL:
            self._collect()

    def note_closed_screen(self) -> None:
        """Each is up to a megabyte of cycles, so they do not all wait for a pause that may never come."""
        self._closed_screens += 1
        if self._closed_screens >= _CLOSED_SCREENS_PER_FULL and not self._is_busy():
            self._collect()

    def _collect(self) -> None:
        # Textual keys this cache by the object that holds a widget's lines, and so keeps a thousand of them alive.
        StylesCache.get_inner_outer.cache_clear()
        self._closed_screens = 0
        gc.collect()
