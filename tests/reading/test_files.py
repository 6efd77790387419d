"""Databases that are damaged, foreign, unwritable or busy."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from hermes_tui.readers.hermes.own_profiles import hermes_search_tables
from tests.support.commands import cli
from tests.support.damage import found, leaf_pages, listed, run_everything, strict_json, texts, zero_page


def fill(history, sessions=8, turns=12):
    history.sql("BEGIN")
    for number in range(sessions):
        lines = [f"the word{number} line {turn} " + "filler " * 40 for turn in range(turns)]
        history.session(f"s{number}", *lines, system_prompt="p" * 1500, input_tokens=10)
    history.sql("COMMIT")
    history.close()


@pytest.mark.quick_cases("5")
@pytest.mark.parametrize("position", [0, 5, -1])
def test_a_zeroed_leaf_of_messages(history, position):
    fill(history)
    zero_page(history.path, leaf_pages(history.path, "messages")[position])
    before = history.path.read_bytes()
    assert len(listed()) == 8
    readable = {key: len(texts(key)) for key in listed()}
    assert 96 - 13 <= sum(readable.values()) < 96
    assert set(found("filler")) == {key for key, count in readable.items() if count}
    hurt = min(readable, key=readable.get)
    for command in (("show", hurt), ("export", hurt, "-o", "-"), ("search", "filler"), ("list",)):
        assert "damaged" in cli(*command).err
    run_everything()
    assert history.path.read_bytes() == before


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name",
    [
        "sessions",
        "session_model_usage",
        "idx_messages_session",
        "idx_messages_session_active",
        "idx_sessions_parent",
        "idx_sessions_title_unique",
        "sqlite_autoindex_sessions_1",
        "sqlite_autoindex_session_model_usage_1",
    ],
)
def test_a_zeroed_leaf_elsewhere_loses_no_message(history, name):
    fill(history)
    zero_page(history.path, leaf_pages(history.path, name)[-1])
    assert [len(texts(key)) for key in listed()] == [12] * 8
    assert found("word7") == ["s7"]
    assert cli("list", "on:2026-05-28").status == 0
    assert "no session" in cli("show", "nothing").err
    run_everything()


@pytest.mark.parametrize(
    "harm",
    [
        "DROP TABLE messages_fts_data",
        "UPDATE messages_fts_data SET block = x'ffffffff'",
        "DELETE FROM sqlite_master WHERE name = 'messages_fts'",
        "UPDATE sqlite_master SET sql = replace(sql, '(content', '(tokenize=no, content') WHERE name = 'messages_fts'",
        "UPDATE sqlite_master SET sql = 'CREATE VIRTUAL garbage' WHERE name = 'messages_fts'",
        "UPDATE sqlite_master SET sql = CAST(x'43524541544520ff' AS TEXT) WHERE name = 'messages_fts'",
        "INSERT INTO sqlite_master SELECT * FROM sqlite_master WHERE name = 'messages_fts'",
    ],
)
def test_hermes_own_index_does_not_matter(history, harm):
    for statement in hermes_search_tables() or pytest.skip("this SQLite has no FTS5"):
        history.sql(statement)
    history.session("s", "quince", "jelly")
    history.sql("PRAGMA writable_schema = ON")
    history.sql(harm)
    history.close()
    before = history.path.read_bytes()
    assert (list(listed()), texts("s"), found("jelly")) == (["s"], ["quince", "jelly"], ["s"])
    assert history.path.read_bytes() == before


# Root may write anywhere. It gives up its rights after a first run has imported all that is needed.
_AS_NOBODY = """
import contextlib, io, os, sys, tempfile
from hermes_tui.cli.main import main
with contextlib.redirect_stdout(io.StringIO()):
    main(["search", "quince", "--json"])
if os.getuid() == 0:
    os.environ.update(dict.fromkeys(["HOME", "HERMES_HOME", "XDG_CONFIG_HOME"], os.path.dirname(sys.argv[1])))
    os.setgid(65534)
    os.setuid(65534)
sys.exit(main(["search", "quince", "--json", "--db", sys.argv[1]]))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("sidecars", [(), ("-wal",), ("-wal", "-shm")])
def test_a_wal_database_in_a_folder_that_we_cannot_write(history, sidecars):
    history.session("saved", "quince")
    history.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    history.session("in_wal", "quince")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for suffix in ("", *sidecars):
            Path(shutil.copy(f"{history.path}{suffix}", folder)).chmod(0o444)
        folder.chmod(0o555)
        before = {path: path.read_bytes() for path in folder.iterdir()}
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
        command = [sys.executable, "-c", _AS_NOBODY, folder / "state.db"]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        assert done.returncode == 0, done.stderr
        assert {each["id"] for each in strict_json(done.stdout)} == ({"saved", "in_wal"} if sidecars else {"saved"})
        assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_appends_appear_and_the_wal_does_not_grow_because_of_us(history):
    history.session("s", "hello")
    history.sql("PRAGMA wal_autocheckpoint = 20")
    with history.archive() as archive:
        for number in range(600):
            history.message("s", "user", f"line {number}")
            if number % 50 == 0:
                archive.refresh()
                next(archive.transcript(["s"]).messages())
        archive.refresh()
        assert archive.conversations(["s"])[0].size == 601
        assert Path(f"{history.path}-wal").stat().st_size < 60 * 4096
        assert history.sql("PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)]


def _foreign(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE sessions (token)")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Path.touch, "is empty"),
        (lambda path: path.write_text("shopping list\n" * 100), "not an SQLite database"),
        (lambda path: path.write_text("x"), "not a"),
        (_foreign, "not a Hermes database"),
        (lambda path: None, "does not exist"),
    ],
)
def test_files_that_are_no_hermes_database(tmp_path, make, cause):
    folder = tmp_path / "other"
    folder.mkdir()
    make(folder / "x.db")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for command in (("list",), ("search", "x"), ("show", "x"), ("export", "x"), ("stats",), ("index",)):
        done = cli("--db", folder / "x.db", *command)
        assert (done.status, done.out, done.err.count("\n")) == (1, "", 1)
        assert cause in done.err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_locked_database_is_named_and_read_again_afterwards(history, monkeypatch):
    monkeypatch.setattr("hermes_tui.readers.database._TIMEOUT_MS", 20)
    history.session("s", "hello")
    history.sql("PRAGMA journal_mode = DELETE")
    with history.archive() as archive:
        history.sql("BEGIN EXCLUSIVE")
        os.utime(history.path)
        archive.refresh()
        assert "is locked" in archive.damage_report() and len(archive.transcript(["s"]).entries) == 1
        history.message("s", "user", "later")
        history.sql("COMMIT")
        archive.refresh()
        assert not archive.damage_report() and len(archive.transcript(["s"]).entries) == 2


def test_the_fewest_columns_and_unknown_ones(tmp_path):
    (tmp_path / "hermes").mkdir()
    with closing(sqlite3.connect(tmp_path / "hermes" / "state.db")) as connection:
        connection.executescript(
            """CREATE TABLE sessions (id TEXT PRIMARY KEY, "odd ""name" TEXT);
            CREATE TABLE messages ("order", content, role, session_id, id INTEGER PRIMARY KEY);
            CREATE TABLE session_model_usage (session_id, task);
            INSERT INTO sessions (id) VALUES ('s');
            INSERT INTO messages VALUES (1, 'the quince', 'user', 's', 1);"""
        )
    assert texts("s") == ["the quince"]
    assert found("quince") == ["s"]
    run_everything()
