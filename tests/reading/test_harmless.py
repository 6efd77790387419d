"""Browsing beside a writer that cannot see our locks, and never writing to a file that is known to be damaged."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from hermes_tui.readers import database
from tests.support.commands import cli
from tests.support.damage import found, leaf_pages, listed, texts, zero_page

# Closing any handle on a file drops a process's POSIX locks on it, which is how a bind mount looks from outside.
_UNSEEN_WRITER = """
import sqlite3, sys
path = sys.argv[1]
db = sqlite3.connect(path, isolation_level=None)
for line in sys.stdin:
    if line.strip() != "look":
        db.execute("INSERT INTO messages (session_id, role, content, timestamp) VALUES ('s', 'user', ?, 1)", [line])
    files = [open(path + suffix, "rb") for suffix in ("", "-shm")]
    print(hash(files[1].read()), flush=True)
    [file.close() for file in files]
"""


@pytest.mark.skipif(os.name != "posix", reason="simulates with POSIX locks")
def test_a_writer_whose_locks_we_cannot_see_is_followed_and_left_alone(history):
    history.session("s", "hello")
    history.close()
    command = [sys.executable, "-c", _UNSEEN_WRITER, history.path]
    with (
        history.archive() as archive,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer,
    ):

        def tell(line):
            print(line, file=writer.stdin, flush=True)
            return writer.stdout.readline()

        assert [path.name for path in history.home.iterdir()] == ["state.db"]
        for number in range(1, 4):
            shared_memory = tell(f"word{number}")
            assert len(archive.transcript(archive.family("s").conversation.chain).entries) == 1 + number
            assert found(f"word{number}") == ["s"]
            assert tell("look") == shared_memory
        writer.stdin.close()
    assert (writer.returncode, len(texts("s"))) == (0, 4)


@pytest.mark.parametrize("code", [sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB])
def test_a_read_that_such_a_writer_tore_is_repeated_and_is_no_damage(history, monkeypatch, code):
    history.session("s", "hello")
    fetch, torn = database._fetch, iter(range(3))

    def tearing(*arguments):
        if next(torn, None) is None:
            return fetch(*arguments)
        history.message("s", "user", "more")
        error = sqlite3.DatabaseError("torn")
        error.sqlite_errorcode = code
        raise error

    monkeypatch.setattr(database, "_fetch", tearing)
    with closing(database.Database(history.path)) as file:
        assert file.query("SELECT count(*) FROM messages") == [(4,)]
        assert not file.is_damaged()


def test_we_can_write_after_reading_beside_leftover_files(history):
    history.session("s", "hello")
    history.close()
    for title in ("One", "Two"):
        assert cli("edit", "s", "--title", title).status == 0
        assert listed()["s"]["title"] == title


def hide_from_indexes(history, table, write, indexes="name LIKE 'idx_%'"):
    """Change the table while SQLite does not know of its indexes."""
    where = f"type = 'index' AND tbl_name = '{table}' AND {indexes}"
    entries = history.sql(f"SELECT * FROM sqlite_master WHERE {where}")
    history.sql("PRAGMA writable_schema = ON")
    history.sql(f"DELETE FROM sqlite_master WHERE {where}")
    history.sql("PRAGMA writable_schema = RESET")
    write()
    history.sql("PRAGMA writable_schema = ON")
    history.db.executemany("INSERT INTO sqlite_master VALUES (?, ?, ?, ?, ?)", entries)
    history.sql("PRAGMA writable_schema = RESET")
    assert "missing from index" in str(history.sql("PRAGMA integrity_check"))


@pytest.mark.parametrize("first", [("show", "s"), ("export", "s", "-o", "-"), ("search", "hidden")])
@pytest.mark.parametrize("apart", [False, True])
def test_rows_that_an_index_hides_are_read_and_the_damage_is_named(history, first, apart):
    history.session("s", "one", "two", message_count=3 * apart)
    history.session("other", *["between"] * apart)
    hide_from_indexes(history, "messages", lambda: history.message("s", "user", "hidden"))
    done = cli(*first)
    assert ("hidden" in done.out, "damaged" in done.err) == (True, True)
    assert (texts("s"), found("hidden"), listed()["s"]["stored_messages"]) == (["one", "two", "hidden"], ["s"], 3)


def test_a_continuation_that_an_index_hides(history):
    history.session("a", "one", end_reason="compression")
    hide_from_indexes(history, "sessions", lambda: history.session("b", "two", parent_session_id="a"))
    assert texts("a") == ["one", "two"]


@pytest.mark.parametrize("engine", ["builtin", "hermes"])
def test_nothing_is_written_to_a_damaged_file_until_it_is_repaired(history, server, engine):
    server.configure(history.home)
    history.session("hurt", *["filler " * 100] * 40)
    history.session("sound", "hello", "hi", ended_at=history.clock)
    history.close()
    sound = history.path.read_bytes()
    zero_page(history.path, leaf_pages(history.path, "messages")[1])
    assert "damaged" in cli("show", "hurt").err
    cli("index", "--clear")
    with closing(sqlite3.connect(history.path)) as hermes, hermes:
        hermes.execute("UPDATE sessions SET model = 'm'")
    damaged = history.path.read_bytes()
    for command in (("send", "sound", "go on", "--engine", engine, "--yes"), ("edit", "sound", "--title", "New")):
        done = cli(*command)
        assert (done.status, "damaged" in done.err) == (1, True)
    assert "hermes-tui's own profile" in cli("send", "sound", "go on", "--engine", engine).err
    assert (server.requests, history.path.read_bytes(), texts("sound")) == ([], damaged, ["hello", "hi"])
    history.path.write_bytes(sound)
    assert cli("edit", "sound", "--title", "New") == (0, "", "")
