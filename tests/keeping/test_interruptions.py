"""A process that is killed, or a disk that fills up, at any point."""

import itertools
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from hermes_tui.system.folders import kept_file
from tests.keeping.hermes import files_holding, keep, merge_file, prune, rewrite, snapshot
from tests.support.commands import cli
from tests.support.damage import listed, texts

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
TEXTS = {"grown": ["u1", "a1", "u2"], "rewritten": ["u1", "a1"], "pruned": ["quince " * 3000 + "jam", "a1"]}
# Between two of these, a killed process leaves the same files behind.
_POINTS = ("COMMIT", "VACUUM", "PRAGMA main.wal_checkpoint")


def killed_at(point):
    connect, counter = sqlite3.connect, itertools.count()

    def trace(statement):
        if statement.startswith(_POINTS) and next(counter) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(target, *arguments, **options):
        connection = connect(target, *arguments, **options)
        if "cache" not in str(target):
            connection.set_trace_callback(trace)
        return connection

    sqlite3.connect = traced


def full_at(point):
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(12_000 * 2**point),) * 2)


def finishes(job, hindrance, point):
    if (child := os.fork()) == 0:
        try:
            hindrance(point)
            job()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.quick_cases(
    "first copy-full_at", "copy-killed_at", "import-full_at", "restore-killed_at", "forget-full_at"
)
@pytest.mark.parametrize("hindrance", [killed_at, full_at])
@pytest.mark.parametrize("name", ["first copy", "copy", "import", "restore", "forget"])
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
        job()
        assert {key: texts(key) for key in listed()} == done, point
        if name == "restore":
            with closing(sqlite3.connect(history.path)) as hermes:
                assert hermes.execute("SELECT count(*) FROM messages WHERE session_id = 'pruned'").fetchone() == (2,)
        assert name != "forget" or not files_holding(kept_file(history.path).parent, "quince")
        assert cli("keep", "status").err == ""
        if finished:
            break
        for folder, copy in saved.items():
            shutil.rmtree(folder)
            shutil.copytree(copy, folder)
    assert point > 0
