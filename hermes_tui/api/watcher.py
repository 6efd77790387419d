"""The thread that keeps an open archive current while Hermes writes."""

import subprocess
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.start_builder import start_builder
from hermes_tui.api.storage import remove_orphans
from hermes_tui.errors import UserError
from hermes_tui.index.catalogue import Condition
from hermes_tui.readers.agents import stamp_of
from hermes_tui.system.log import report_crash

_POLL_SECONDS = 0.25
_INDEX_HERE_BELOW = 1000
_SCAN_HERE_BELOW_BYTES = 50_000_000
_RETRY_SECONDS = 30
_SCAN_WITHIN_SECONDS = 0.4
_COMPARE_EVERY_SECONDS = 60
_WAIT_FOR_OTHER_SYNC_SECONDS = 0.5


class WatchStatus(NamedTuple):
    version: object = None
    """Differs whenever the conversations do."""
    progress: tuple[int, int] | None = None
    """Messages done and to do, while the index is being built."""
    problem: str | None = None
    deleted: int = 0
    """How many conversations are in the trash."""


class Watcher:
    """Syncs in a thread whenever the agent's files change, and reports how far it has come.

    While nothing changes it only calls `stat`, and holds neither transaction nor connection on the database.
    """

    def __init__(self, archive: Archive, report: Callable[[WatchStatus], object]) -> None:
        self._archive = archive
        self._report = report
        self._status = WatchStatus()
        self._reporting = threading.Lock()
        self._wake = threading.Event()
        self._listed = threading.Event()
        self._stopping = False
        self._seen: object = None
        self._indexed = False
        self._compared_at = time.monotonic()
        self._appending_since: float | None = None
        self._builder: subprocess.Popen[str] | None = None
        self._builder_failed_at = -float("inf")
        archive.syncer.timeout = _WAIT_FOR_OTHER_SYNC_SECONDS
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def look_now(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        self._listed.set()
        if builder := self._builder:
            builder.kill()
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
            self._archive.syncer.release()
            woken = self._wake.wait(pause)
            self._wake.clear()

    def _fail(self, problem: str) -> None:
        self._seen = None
        self._update(lambda status: status._replace(problem=problem))

    def _look(self, *, thoroughly: bool) -> None:
        syncer = self._archive.syncer
        # The files are looked at again once they have settled. Another process may have synced, or deleted the index.
        now = stamp_of(self._archive.profile), syncer.file.stamp(), syncer.index_file.inode()
        if thoroughly or now != self._seen:
            if thoroughly or not self._appends_first():
                self._refresh()
                self._seen, self._appending_since = (now if not syncer.was_put_off else None), None
            self._indexed = self._index()
            self._publish()
        if not self._indexed and self._index():
            self._indexed = True
            self._publish()
        if self._indexed and time.monotonic() - self._compared_at > _COMPARE_EVERY_SECONDS:
            self._compared_at = time.monotonic()
            syncer.compare_share()

    def _appends_first(self) -> bool:
        """Take in new messages ahead of the comparison of every session, which follows within a poll or two."""
        self._appending_since = self._appending_since or time.monotonic()
        in_time = time.monotonic() - self._appending_since < _SCAN_WITHIN_SECONDS
        return self._seen is not None and in_time and self._archive.syncer.refresh_newest()

    def _refresh(self) -> None:
        syncer, database = self._archive.syncer, self._archive.profile.database
        is_first = self._status.version is None and syncer.state().last_run is None
        if is_first and database.exists() and (database.is_dir() or database.stat().st_size > _SCAN_HERE_BELOW_BYTES):
            # Reading every session takes seconds, and memory that this process would keep.
            syncer.copy_listed()
            self._archive.run(lambda: self._archive.index_text(wait=False))
            self._start_builder()
            self._listed.wait()
        syncer.refresh(backlog=0 if self._builder else _INDEX_HERE_BELOW)

    def _publish(self) -> None:
        archive = self._archive
        version, deleted = archive.run(
            lambda: (archive.catalogue.version(), archive.catalogue.count(Condition("deleted")))
        )
        problem = archive.damage_report()
        self._update(lambda status: status._replace(version=version, problem=problem, deleted=deleted))

    def _index(self) -> bool:
        """Index what is new, here or in the builder. True if nothing is left to do until the next change."""
        archive, text = self._archive, self._archive.text_index(wait=False)
        if self._builder is not None:
            return False
        rows = archive.syncer.uncopied() + archive.run(text.backlog)
        builder_works = time.monotonic() - self._builder_failed_at > _RETRY_SECONDS
        if builder_works and rows >= _INDEX_HERE_BELOW:
            self._update(lambda status: status._replace(progress=(0, rows)))
            self._start_builder()
            return False
        archive.copy_everything(self._progress)
        done = archive.run(lambda: archive.index_text(self._progress, wait=False, purge=not builder_works))
        self._update(lambda status: status._replace(progress=None))
        if done and archive.run(text.holds_deleted_text):
            self._start_builder()
            return False
        return done or bool(archive.syncer.behind and not archive.syncer.was_put_off)

    def _progress(self, done: int, total: int) -> None:
        if total:
            self._update(lambda status: status._replace(progress=(done, total)))

    def _start_builder(self) -> None:
        if self._builder is not None or self._stopping:
            return
        if (builder := start_builder(self._archive.syncer)) is None:
            self._builder_failed_at = time.monotonic()
            self._listed.set()
            return
        self._builder = builder
        threading.Thread(target=self._follow, args=(builder,), name="builder", daemon=True).start()

    def _follow(self, builder: "subprocess.Popen[str]") -> None:
        with builder:
            for line in builder.stdout or ():
                self._listed.set()
                self._progress(*map(int, line.split()))
        if builder.returncode:
            self._builder_failed_at = time.monotonic()
        self._builder = None
        self._listed.set()
        self._wake.set()
