"""Copying in the background while the app is open."""

import threading
import time
from collections.abc import Callable

from hermes_tui.api.archive import Archive
from hermes_tui.config.settings import load_settings
from hermes_tui.errors import Superseded, UserError
from hermes_tui.readers.connections import Stamp
from hermes_tui.readers.database import Busy
from hermes_tui.system.crash import report_crash
from hermes_tui.system.log import handled
from hermes_tui.text.i18n import _, sentences

_PAUSE_SECONDS = 10


class BackgroundCopy:
    """It has a thread of its own, so that a first copy does not hold back the list."""

    def __init__(self, archive: Archive, on_problem: Callable[[], None]) -> None:
        self.problem: str | None = None
        self._archive = archive
        self._on_problem = on_problem
        self._copied: Stamp | None = None
        self._not_before = 0.0
        self._stopping = False
        self._thread: threading.Thread | None = None

    def look(self, stamp: Stamp) -> None:
        """Start a copy if keeping is on and Hermes' database has changed."""
        union, is_busy = self._archive.union, self._thread and self._thread.is_alive()
        if not (union.state.keeping and union.hermes):
            self.problem = None
        elif stamp != self._copied and time.monotonic() > self._not_before and not (is_busy or self._stopping):
            self._thread = threading.Thread(target=self._copy, args=(stamp,), name="copy", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        if self._thread:
            self._thread.join(1)

    def _between_steps(self, done: int, total: int) -> None:
        if self._stopping:
            raise Superseded

    def _copy(self, stamp: Stamp) -> None:
        from hermes_tui.api.keeping import copy_new  # Off the start-up path.

        settled, reason = stamp.settled, None
        try:
            copy_new(self._archive.profile, load_settings().keep, self._between_steps, wait=False)
            self._copied = stamp if settled else None
        except (Busy, Superseded) as error:
            handled(error)
        except UserError as error:
            reason = str(error)
        except Exception as error:
            reason = report_crash(error)
        self._not_before = time.monotonic() + _PAUSE_SECONDS
        before, self.problem = self.problem, reason and sentences(_("New history could not be kept."), reason)
        if self.problem != before:
            self._on_problem()
