"""Our own profiles and the notes: versions, migrations and privacy."""

import os
import sqlite3
from contextlib import closing

import pytest

from hermes_tui.errors import UserError
from hermes_tui.model.runs import RunRecord
from hermes_tui.model.usage import ModelUsage, Usage
from hermes_tui.notes import notes as notes_file
from hermes_tui.notes.notes import Notes
from hermes_tui.readers.hermes import own_profiles
from hermes_tui.system.folders import data_folder
from tests.support.commands import cli


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


class OwnFile:
    """A file at today's version with one row in it, and a way to open it as a release with more steps would."""

    def __init__(self, kind, monkeypatch):
        self.kind, self.monkeypatch = kind, monkeypatch
        self.path = data_folder() / "deep" / f"{kind}.db"
        is_profile = kind == "profile"
        self.steps = own_profiles.migrations() if is_profile else notes_file.MIGRATIONS
        self.table, self.versions = ("state_meta", "hermes_tui_version") if is_profile else ("memory", "notes_version")
        self.open()
        sql(self.path, f"INSERT INTO {self.table} VALUES ({'1, 2' if is_profile else '1, 2, 3, 4'})")

    def open(self, *later_steps):
        steps = [*self.steps, *later_steps]
        if self.kind == "profile":
            self.monkeypatch.setattr(own_profiles, "migrations", lambda hermes_search: steps)
            own_profiles.prepare_own_database(self.path)
        else:
            self.monkeypatch.setattr(notes_file, "MIGRATIONS", steps)
            with closing(notes_file.NotesFile(self.path)) as file:
                file.write()

    @property
    def steps_ahead(self):
        return sql(self.path, f"SELECT version FROM {self.versions}")[0][0] - len(self.steps)


@pytest.fixture(params=["profile", "notes"])
def own(request, monkeypatch):
    return OwnFile(request.param, monkeypatch)


def test_a_later_step_is_applied_once(own):
    for _start in range(2):
        own.open([f"ALTER TABLE {own.table} ADD COLUMN added DEFAULT 7"])
    assert (sql(own.path, f"SELECT added FROM {own.table}"), own.steps_ahead) == ([(7,)], 1)
    assert sql(own.path, "PRAGMA journal_mode") == [("wal",)]


def test_a_failed_step_leaves_no_trace(own):
    with pytest.raises(UserError):
        own.open([f"DELETE FROM {own.table}"], ["CREATE TABLE half (x)", "NOT SQL"])
    assert (len(sql(own.path, f"SELECT * FROM {own.table}")), own.steps_ahead) == (1, 0)
    assert sql(own.path, "SELECT 1 FROM sqlite_master WHERE name = 'half'") == []


def test_a_newer_file_is_refused(own):
    own.open(["CREATE TABLE future (x)"])
    with pytest.raises(UserError, match="newer"):
        own.open()
    assert own.steps_ahead == 1


def test_a_hermes_database_is_never_migrated(history):
    history.close()
    before = history.path.read_bytes()
    own_profiles.prepare_own_database(history.path)
    assert history.path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_everything_that_we_create_is_private(own, history, user_folders):
    history.session("s", "hello")
    cli("search", "hello")
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in user_folders.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_notes_are_kept_per_database(tmp_path):
    with closing(notes_file.NotesFile(tmp_path / "notes.db")) as file:
        one, other = Notes(file, "one"), Notes(file, "other")
        run = RunRecord("input", "s", "s", 3, 1.5, calls=(ModelUsage("model", "", Usage(1)),))
        one.put("draft", "s", "茶")
        one.save_run(run)
        assert (one.get("draft", "s"), one.run("input"), one.last_run("s")) == ("茶", run, run)
        assert (other.get("draft", "s"), other.run("input")) == (None, None)


def test_damaged_notes_stop_only_writing(history):
    history.session("s", "hello")
    data_folder().mkdir(parents=True)
    (data_folder() / "notes.db").write_text("not a database" * 100)
    assert len(cli("list", "--json").json) == 1
    with history.archive() as archive, pytest.raises(UserError, match="damaged"):
        archive.notes.put("draft", "s", "x")
