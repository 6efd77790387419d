"""The thread that keeps an open archive current while Hermes writes."""

import subprocess
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.background_copy import BackgroundCopy
from hermes_tui.errors import UserError
from hermes_tui.index.cache_file import remove_orphans
from hermes_tui.readers.hermes.union import UnionStamp
from hermes_tui.system.crash import report_crash
from hermes_tui.system.log import handled
from hermes_tui.system.processes import helper_command

_POLL_SECONDS = 0.25
_CLOSE_AFTER_SECONDS = 5
_INDEX_HERE_BELOW = 1000
_CATALOGUE_HERE_BELOW_BYTES = 50_000_000
_LEDGER_AHEAD_ABOVE_BYTES = 5_000_000
_RETRY_SECONDS = 30
_COMPARE_WITHIN_SECONDS = 0.4


class WatchStatus(NamedTuple):
    version: object = None
    """Differs whenever the conversations do."""
    progress: tuple[int, int] | None = None
    """Messages done and to do, while the index is being built."""
    problem: str | None = None


class Watcher:
    """While nothing changes it only calls `stat`, and holds neither transaction nor connection on the database."""

    def __init__(self, archive: Archive, report: Callable[[WatchStatus], object]) -> None:
        self._archive = archive
        self._report = report
        self._status = WatchStatus()
        self._reporting = threading.Lock()
        self._wake = threading.Event()
        self._catalogued = threading.Event()
        self._stopping = False
        self._seen: object = None
        self._indexed = self._has_built = False
        self._appending_since: float | None = None
        self._builder: subprocess.Popen[str] | None = None
        self._builder_failed_at = -float("inf")
        self._copying = BackgroundCopy(archive, self.look_now)
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def look_now(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        self._catalogued.set()
        if builder := self._builder:
            builder.kill()
        self._copying.stop()
        if self._thread.is_alive():
            self._thread.join(1)

    def _update(self, change: Callable[[WatchStatus], WatchStatus]) -> None:
        with self._reporting:
            before, self._status = self._status, change(self._status)
            if self._status != before and not self._stopping:
                self._report(self._status)

    def _run(self) -> None:
        remove_orphans()
        woken = False
        while not self._stopping:
            try:
                self._look(thoroughly=woken)
                pause = _POLL_SECONDS
            except UserError as error:
                self._fail(str(error))
                pause = _POLL_SECONDS
            except Exception as error:
                self._fail(report_crash(error))
                pause = _RETRY_SECONDS
            self._archive.union.close_if_idle(_CLOSE_AFTER_SECONDS)
            woken = self._wake.wait(pause)
            self._wake.clear()

    def _fail(self, problem: str) -> None:
        self._seen = None
        self._update(lambda status: status._replace(problem=problem))

    def _look(self, *, thoroughly: bool) -> None:
        stamp, index = self._archive.union.stamp(), self._archive.cache.index
        # A stamp is looked at again once it has settled, and so is an index that somebody has deleted.
        now = (stamp, stamp.settled, index and index.file.inode())
        if thoroughly or now != self._seen:
            if thoroughly or not self._appends_first():
                self._refresh(stamp)
                self._seen, self._appending_since = now, None
            self._publish()
            self._indexed = False
        self._copying.look(stamp.hermes)
        self._indexed = self._indexed or self._index()
        if (
            self._indexed
            and not self._has_built
            and max(stamp.hermes.size, stamp.kept.size) > _LEDGER_AHEAD_ABOVE_BYTES
        ):
            self._start_builder()  # It brings the ledger up to date, so that the stats open at once.

    def _appends_first(self) -> bool:
        """New messages need not wait for the comparison of every session, which follows within a poll or two."""
        self._appending_since = self._appending_since or time.monotonic()
        in_time = time.monotonic() - self._appending_since < _COMPARE_WITHIN_SECONDS
        return self._seen is not None and in_time and self._archive.cache.take_in_appends()

    def _is_large_and_uncatalogued(self, stamp: UnionStamp) -> bool:
        archive = self._archive
        size = max(stamp.hermes.size, stamp.kept.size)
        if self._status.version is not None or size <= _CATALOGUE_HERE_BELOW_BYTES or not archive.cache.index:
            return False
        return archive.cache.run(lambda: archive.cache.catalogue.meta()).get("inode") != stamp.hermes.inode

    def _refresh(self, stamp: UnionStamp) -> None:
        archive = self._archive
        if self._is_large_and_uncatalogued(stamp):
            # Resolving every session takes seconds and memory that this process would keep.
            self._start_builder()
            self._catalogued.wait()
        archive.refresh()

    def _publish(self) -> None:
        archive = self._archive
        meta = archive.cache.run(lambda: archive.cache.catalogue.meta())
        problem = archive.damage_report() or self._copying.problem
        self._update(lambda status: status._replace(version=(meta.get("epoch"), meta.get("version")), problem=problem))

    def _index(self) -> bool:
        """Whether the index needs no more attention until the next change."""
        archive = self._archive

        def outstanding() -> tuple[int, bool]:
            index = archive.cache.index
            return (
                (index.current_backlog(archive.cache.catalogue).rows, index.holds_deleted_text())
                if index
                else (0, False)
            )

        if self._builder is not None:
            return False
        rows, tainted = archive.cache.run(outstanding)
        builder_works = time.monotonic() - self._builder_failed_at > _RETRY_SECONDS
        if builder_works and (rows >= _INDEX_HERE_BELOW or tainted):
            self._update(lambda status: status._replace(progress=(0, rows) if rows else None))
            self._start_builder()
            return False
        done = archive.cache.update_index(self._progress, wait=False, purge=not builder_works)
        self._update(lambda status: status._replace(progress=None))
        return done and not archive.cache.run(outstanding)[1]

    def _progress(self, done: int, total: int) -> None:
        if total:
            self._update(lambda status: status._replace(progress=(done, total)))

    def _start_builder(self) -> None:
        if self._builder is not None or self._stopping:
            return
        self._has_built = True
        command = [*helper_command("hermes_tui.api.builder"), str(self._archive.profile.database)]
        try:
            self._builder = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            )
        except OSError as error:
            handled(error)
            self._builder_failed_at = time.monotonic()
            self._catalogued.set()
            return
        threading.Thread(target=self._follow, args=(self._builder,), name="builder", daemon=True).start()

    def _follow(self, builder: "subprocess.Popen[str]") -> None:
        with builder:
            for line in builder.stdout or ():
                self._catalogued.set()
                self._progress(*map(int, line.split()))
        if builder.returncode:
            self._builder_failed_at = time.monotonic()
        self._builder = None
        self._catalogued.set()
        self._wake.set()
