"""A process that is killed, or a disk that fills up, at any point."""

import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
import traceback
from contextlib import closing

import pytest

from hermes_tui.system.folders import data_folder
from tests.keeping.hermes import (
    archive_path,
    files_holding,
    keep,
    merge_file,
    prune,
    remove,
    rewrite,
    snapshot,
    status,
    trashed,
)
from tests.support.commands import PROGRAM, cli
from tests.support.damage import found, listed, texts, zero_page

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
TEXTS = {"grown": ["u1", "a1", "u2"], "rewritten": ["u1", "a1"], "pruned": ["quince " * 3000 + "jam", "a1"]}
# Between two of these, a killed process leaves the same files behind.
_POINTS = ("COMMIT", "VACUUM", "PRAGMA wal_checkpoint")
_WRITES = ("INSERT", "REPLACE", "UPDATE", "DELETE", "CREATE", *_POINTS[1:])


def killed_at(point):
    connect, counter, written = sqlite3.connect, itertools.count(), []

    def trace(statement):
        written.extend(statement.startswith(_WRITES) * [statement])
        if written and statement.startswith(_POINTS):
            written.clear()
            if next(counter) == point:
                os.kill(os.getpid(), signal.SIGKILL)

    def traced(target, *arguments, **options):
        connection = connect(target, *arguments, **options)
        connection.set_trace_callback(trace)
        return connection

    sqlite3.connect = traced


def full_at(point):
    sys.dont_write_bytecode = True  # Python would leave a cut .pyc, and every later import of it would fail.
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(12_000 * 2**point),) * 2)


def finishes(job, hindrance, point):
    if (child := os.fork()) == 0:
        try:
            hindrance(point)
            job()
            os._exit(0)
        except BaseException:
            print(traceback.format_exc(), file=sys.__stderr__, flush=True)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.quick_cases("copy-killed_at")
@pytest.mark.parametrize("hindrance", [killed_at, full_at])
@pytest.mark.parametrize("name", ["first copy", "copy", "import", "restore", "forget", "repair"])
def test_nothing_is_lost_or_doubled(history, tmp_path, user_folders, name, hindrance):
    history.session("imported", "u1", "a1")
    backup = snapshot(history, tmp_path / "backup.db")
    prune(history, "imported")
    for key, words in TEXTS.items():
        history.session(key, *words[:2])
    if name != "first copy":
        keep()
        prune(history, "pruned")
    history.message("grown", "user", "u2")
    rewrite(history, "rewritten", history.rows("rewritten"))
    history.close()
    if name == "repair":
        zero_page(archive_path(), 1)
    job = {
        "import": lambda: merge_file(history, backup),
        "restore": lambda: keep("restore", "pruned"),
        "forget": lambda: keep("forget", "pruned", "--yes") if "pruned" in listed() else keep(),
    }.get(name, keep)
    done = TEXTS | ({"imported": ["u1", "a1"]} if name == "import" else {})
    done = {key: words for key, words in done.items() if (name, key) != ("forget", "pruned")}
    saved = {
        folder: shutil.copytree(folder, tmp_path / f"{folder.name}.saved") for folder in (history.home, user_folders)
    }
    for point in itertools.count():
        finished = finishes(job, hindrance, point)
        assert {key: texts(key) for key in listed()} in ((done,) if finished else (TEXTS, done)), point
        if not finished:
            job()
        assert {key: texts(key) for key in listed()} == done, point
        if name == "restore":
            with closing(sqlite3.connect(history.path)) as hermes:
                assert hermes.execute("SELECT count(*) FROM messages WHERE session_id = 'pruned'").fetchone() == (2,)
        assert name != "forget" or not files_holding(user_folders, "quince")
        assert cli("keep", "status").err == ""
        if finished:
            break
        for folder, copy in saved.items():
            shutil.rmtree(folder)
            shutil.copytree(copy, folder)
    assert point > 0


def test_with_a_full_disk_the_archive_is_shown_and_called_behind(history):
    history.session("a", "a walnut")
    assert found("walnut") == ["a"]
    history.session("b", os.urandom(200_000).hex())
    history.close()

    def look():
        done = cli("list")
        assert "a walnut" in done.out and "behind" in done.err and cli("keep").status == 1
        assert "a walnut" in cli("show", "a").out and "a walnut" in cli("search", "walnut").out

    assert finishes(look, full_at, 0) and finishes(look, full_at, 3)
    assert len(texts("b")[0]) == 400_000


def test_without_a_data_folder_it_works_and_says_that_nothing_is_kept(history, monkeypatch, tmp_path):
    history.session("a", "a walnut")
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "file"))
    done = cli("search", "walnut")
    assert "a walnut" in done.out and "Nothing is being kept" in done.err and "Keeping is on" not in done.err
    assert cli("keep").status == cli("keep", "--auto").status == 1 and not status()["on"]
    assert not status()["conversations"] and "Nothing is being kept" in cli("doctor").out


def test_an_archive_that_cannot_be_written_is_read_and_claims_no_change(history, monkeypatch):
    history.clock = time.time() - 3600
    history.session("a", "a walnut")
    history.session("b", "a plum")
    keep()
    prune(history, "a")
    keep()
    with monkeypatch.context() as patch:
        access = os.access  # Permissions do not hold root back.
        patch.setattr(os, "access", lambda path, mode: path != data_folder() and access(path, mode))
        assert texts("a") == ["a walnut"]
        for action in (["forget", "a", "--yes"], ["forget", "--everything", "--yes"], ["undelete", "a"], ["off"]):
            assert cli("keep", *action).status == 1, action
    assert trashed() == {"a"}


@pytest.mark.quick_cases("2")
@pytest.mark.parametrize("processes", [2, 5])
def test_processes_that_sync_at_once_lose_and_double_nothing(history, processes):
    turns = {f"s{number}": [f"start {number}"] for number in range(10)}
    for key, words in turns.items():
        history.session(key, *words)
    commands = [("keep",), ("search", "start"), ("keep", "--thorough"), ("list",), ("stats",)][:processes]
    running = [subprocess.Popen([*PROGRAM, *each], stdout=subprocess.DEVNULL) for each in commands * (processes // 2)]
    for number, key in enumerate(itertools.cycle(turns)):
        if all(each.poll() is not None for each in running):
            break
        turns[key].append(f"turn {number}")
        history.message(key, "user", turns[key][-1])
        time.sleep(0.01)
    assert not any(each.returncode for each in running)
    keep()
    remove(history)
    assert {key: texts(key) for key in listed()} == turns and "damaged" not in cli("doctor").out
