"""The background thread, beside a writer that it must never get in the way of."""

import os
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import pytest

from hermes_tui.api import watcher
from hermes_tui.api.start_builder import builder_command
from hermes_tui.api.watcher import Watcher
from hermes_tui.index.text.indexer import Indexer
from hermes_tui.readers import files
from hermes_tui.system.sqlite import FileFailure, SharedFile
from tests.search.asking import cache_files, delete_session, matched, wait_until
from tests.support.history import History


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(watcher, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(watcher, "_RETRY_SECONDS", 0.5)


@contextmanager
def kept(history):
    statuses = []
    with history.archive() as archive:
        running = Watcher(archive, statuses.append)
        running.start()
        try:
            wait_until(lambda: statuses)
            yield archive, statuses
        finally:
            running.stop()


def is_indexed(archive, messages):
    """Without refreshing anything: only the watcher may have done that."""
    if sum(chain.rows for chain in archive.catalogue.chains()) != messages:
        return False
    return not archive.is_indexing()


def append_600(history):
    """Returns the largest size that the WAL reached."""
    history.sql("PRAGMA wal_autocheckpoint = 200")
    for number in range(600):
        history.message("s", "user", f"live n{number}")
        time.sleep(0.0005)
    return os.path.getsize(f"{history.path}-wal")


@pytest.mark.quick_cases("fts5")
def test_appended_messages_appear_and_the_wal_still_starts_over(history, engine, tmp_path):
    with closing(History(tmp_path / "alone")) as alone:
        alone.session("s")
        without_us = append_600(alone)
    history.session("s")
    with kept(history) as (archive, statuses):
        with_us = append_600(history)
        wait_until(lambda: is_indexed(archive, 600))
        assert matched(archive, "n0 n599") == {"s"}
    assert len({status.version for status in statuses}) > 1
    # A checkpoint that meets a reader is put off to a later commit. One held snapshot would make this 12 times.
    assert with_us <= without_us * 3


def test_an_index_that_was_locked_for_a_while_catches_up_and_stops_complaining(history, monkeypatch):
    history.session("s", "word")
    locked, run = [True], Indexer.run

    def run_unless_locked(indexer, *given, **named):
        if not locked:
            return run(indexer, *given, **named)
        busy = sqlite3.OperationalError("database is locked")
        busy.sqlite_errorcode = sqlite3.SQLITE_BUSY
        raise FileFailure(SharedFile(history.path, print), busy) from busy

    monkeypatch.setattr(Indexer, "run", run_unless_locked)
    monkeypatch.setattr(files, "SETTLING_SECONDS", 0)
    with kept(history) as (archive, statuses):
        wait_until(lambda: statuses[-1].problem)
        locked.clear()
        wait_until(lambda: is_indexed(archive, 1) and not statuses[-1].problem)


def test_other_changes_are_seen_while_messages_keep_coming(history):
    history.session("s", "word")
    history.session("quiet", "word")
    with kept(history) as (archive, _statuses):
        history.sql("BEGIN")
        history.message("s", "user", "more")
        history.sql("UPDATE sessions SET title = 'Renamed' WHERE id = 'quiet'")
        history.sql("COMMIT")
        wait_until(lambda: history.message("s", "user", "more") and matched(archive, "renamed") == {"quiet"})


def test_an_idle_app_holds_no_connection(history):
    history.session("s", "word")
    with kept(history) as (archive, _statuses):
        wait_until(lambda: is_indexed(archive, 1))
        history.close()
        history.db = sqlite3.connect(history.path, timeout=0)

        def can_leave_wal():
            """SQLite allows that only to the file's sole user."""
            try:
                return history.sql("PRAGMA journal_mode = DELETE") == [("delete",)]
            except sqlite3.OperationalError:
                return False

        wait_until(can_leave_wal)


def test_a_lock_is_reported_and_outlasted(history, monkeypatch):
    monkeypatch.setattr("hermes_tui.readers.database._TIMEOUT_MS", 20)
    history.sql("PRAGMA journal_mode = DELETE")
    history.session("s", "word")
    with kept(history) as (archive, statuses):
        history.sql("BEGIN EXCLUSIVE")
        history.message("s", "user", "later")
        os.utime(history.path)
        wait_until(lambda: "locked" in (statuses[-1].problem or ""))
        history.sql("COMMIT")
        wait_until(lambda: statuses[-1].problem is None and is_indexed(archive, 2))
        assert matched(archive, "later") == {"s"}


def test_a_vacuum_changes_nothing(history, indexed):
    history.session("gap", "deleted")
    history.session("s", "word")
    delete_session(history, "gap")
    with kept(history) as (archive, statuses):
        wait_until(lambda: is_indexed(archive, 1))
        history.sql("VACUUM")
        history.message("s", "user", "later")
        wait_until(lambda: is_indexed(archive, 2))
        assert matched(archive, "word later") == {"s"}
    assert len({status.version[1] for status in statuses}) == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows does not let go of an open file")
def test_a_removed_database_is_reported_and_its_successor_is_read(history, engine, tmp_path):
    history.session("old", "apples")
    history.close()
    with closing(History(tmp_path / "other")) as other:
        other.session("new", "pears", "plums")
    with kept(history) as (archive, statuses):
        wait_until(lambda: is_indexed(archive, 1))
        for path in history.home.glob("state.db*"):
            path.unlink()
        wait_until(lambda: "does not exist" in (statuses[-1].problem or ""))
        os.replace(other.path, history.path)
        wait_until(lambda: statuses[-1].problem is None and is_indexed(archive, 3))
        assert (matched(archive, "apples"), matched(archive, "pears")) == ({"old"}, {"new"})


def test_large_work_and_purges_go_to_another_process(history, monkeypatch):
    monkeypatch.setattr(watcher, "_INDEX_HERE_BELOW", 10)
    monkeypatch.setattr(
        "hermes_tui.index.text.indexer.Indexer._catch_up", lambda *_: pytest.fail("built in this process")
    )
    with kept(history) as (archive, statuses):
        history.sql("BEGIN")
        history.session("s", *(f"word {number}" for number in range(50)))
        history.sql("COMMIT")
        wait_until(lambda: is_indexed(archive, 50) and statuses[-1].progress is None)
        assert any(status.progress for status in statuses)
    assert cache_files()


def test_the_work_is_done_here_when_no_process_can_be_started(history, monkeypatch):
    monkeypatch.setattr(watcher, "_INDEX_HERE_BELOW", 10)
    monkeypatch.setattr("hermes_tui.api.start_builder.helper_command", lambda module: [str(history.home / "missing")])
    history.session("s", *(f"word {number}" for number in range(50)))
    history.session("gone", "deleted")
    with kept(history) as (archive, _statuses):
        wait_until(lambda: is_indexed(archive, 51))
        delete_session(history, "gone")
        wait_until(lambda: is_indexed(archive, 50) and not archive.text_index(wait=False).holds_deleted_text())
        assert matched(archive, "word OR deleted") == {"s"}


def test_an_unexpected_error_is_reported_and_does_not_end_the_thread(history, monkeypatch):
    history.session("s", "word")
    with kept(history) as (archive, statuses):
        with monkeypatch.context() as broken:
            broken.setattr(archive.syncer, "has_changed", lambda: 1 / 0)
            history.message("s", "user", "later")
            wait_until(lambda: "unexpected error" in (statuses[-1].problem or ""))
        history.message("s", "user", "again")
        wait_until(lambda: statuses[-1].problem is None and is_indexed(archive, 3))


def test_the_builders_command_leaves_nothing_to_index(history):
    history.session("a", "a quince")
    with history.archive() as archive:
        subprocess.run(builder_command(archive.profile, archive.folders), check=True, capture_output=True)
        assert archive.size() == 1 and not archive.is_indexing()


def test_a_chat_that_has_just_begun_is_waited_for_while_another_sync_holds_the_archive(history):
    history.session("old", "a walnut")
    with history.archive() as archive, ThreadPoolExecutor(1) as pool:
        archive.syncer.timeout = 0.01  # As in the app, which otherwise shows what the archive has.
        history.session("new", "a quince")
        with archive.syncer.file.locked():
            assert archive.family("old").conversation.id == "old"
            opening = pool.submit(archive.family, "new")
            wait([opening], timeout=0.5)
        assert opening.result().conversation.id == "new"
