"""Paths, open files, pipes and times. Each of these went wrong on Windows; most run everywhere."""

import os
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from hermes_tui.api.reading import read_picture
from hermes_tui.config.profiles import hermes_root
from hermes_tui.errors import UserError
from hermes_tui.readers.hermes.transaction import shared_file_system
from hermes_tui.system.folders import cache_folder, data_folder, settings_file
from hermes_tui.system.sqlite import sqlite_uri
from tests.support.commands import PROGRAM, cli
from tests.support.platforms import WINDOWS, windows_only


def ids(*arguments):
    return [each["id"] for each in cli(*arguments, "--json").json]


def test_no_test_has_the_real_users_folders(tmp_path, monkeypatch):
    monkeypatch.delenv("HERMES_HOME")
    for folder in (cache_folder(), data_folder(), settings_file(), hermes_root(), Path.home()):
        assert folder.is_relative_to(tmp_path)


def on_a_share(path):
    shared = Path(f"\\\\localhost\\{path.drive[0]}$", *path.parts[1:])
    return shared if os.path.exists(shared) else pytest.skip("this machine does not share its drives with itself")


@windows_only
@pytest.mark.parametrize("spelled", [on_a_share, lambda path: f"\\\\?\\{path}"], ids=["share", "long"])
def test_a_database_and_our_folders_open_by_a_unc_path(history, monkeypatch, user_folders, spelled):
    history.session("a", "a lighthouse", "hi")
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(spelled(user_folders)))
    monkeypatch.setenv("HERMES_HOME", str(spelled(history.home)))
    assert cli("index").status == cli("keep").status == 0
    assert ids("search", "lighthouse") == ["a"]


def test_a_share_is_not_written_to():
    paths = (r"\\localhost\C$\a", r"\\?\UNC\localhost\C$\a", r"\\?\C:\a", r"C:\a")
    assert [shared_file_system(path, os.devnull) for path in paths] == ["smb", "smb", None, None]


@windows_only
def test_a_device_is_no_profile():
    assert "for a device" in cli("--profile", "own:nul", "send", "--new", "hello").err


def test_any_file_name_reaches_sqlite_as_it_is(tmp_path):
    path = tmp_path / ("%41 #中&.db" if WINDOWS else "\\\\?%41 #中&.db")
    with closing(sqlite3.connect(f"{sqlite_uri(path)}?mode=rwc", uri=True)) as connection:
        connection.execute("CREATE TABLE made (one)")
    assert path.stat().st_size


def held_open(path, monkeypatch):
    if WINDOWS:
        return path.open("rb")
    unlink, holding = Path.unlink, ExitStack()

    def refuse(self, **options):
        if self == path:
            raise PermissionError(13, "In use", str(self))
        unlink(self, **options)

    holding.enter_context(monkeypatch.context()).setattr(Path, "unlink", refuse)
    return holding


def test_an_index_that_cannot_be_deleted_is_not_said_to_be(history, monkeypatch):
    history.session("a", "a lighthouse", "hi")
    cli("index")
    stuck = cache_folder() / "index.db"
    with held_open(stuck, monkeypatch):
        done = cli("index", "--clear")
        assert done.status == 1 and stuck.name in done.err and "was deleted" not in done.err
    assert ids("search", "lighthouse") == ["a"]
    assert cli("index", "--clear").status == 0 and not stuck.exists()


def test_a_pipe_gets_the_bytes_that_a_file_would_and_may_be_closed(history):
    history.session("a", "中文 é", "line\nline")
    command = [*PROGRAM, "export", "a", "--output", "-"]
    piped = subprocess.run(command, capture_output=True, check=True).stdout
    assert "中文 é".encode() in piped and b"line\nline" in piped and b"\r" not in piped
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as unread:
        done = subprocess.run(command, stdout=unread, stderr=subprocess.PIPE, check=False)
    assert (done.stderr, done.returncode) == (b"", 0)


def test_times_at_the_ends_of_the_calendar(history):
    history.session("now", "a lighthouse", "hi")
    history.clock = -99
    history.session("dawn", "a lighthouse", "hi")
    for wanted in ("after:1950", "after:99y", "before:9000-01-01", "after:1969-12-31T10:00", "-on:99y"):
        assert ids("search", f"lighthouse {wanted}") == ["now", "dawn"], wanted
    assert ids("search", "lighthouse on:1970") == ["dawn"]
    assert sorted(ids("recall", "the lighthouse in January 1970")) == ["dawn", "now"]
    for command in (
        ("export", "dawn", "--output", "-"),
        ("show", "dawn"),
        ("stats", "--by", "week"),
        ("review", "1970-01-01"),
    ):
        assert (done := cli(*command)).status == 0 and done.out, done.err


@windows_only
def test_a_picture_opens_by_a_file_address_and_only_from_a_drive(history, tmp_path):
    history.session("a", "hello")
    (picture := tmp_path / "a.png").write_bytes(b"picture")
    with history.archive() as archive:
        family, _session = archive.find("a")
        assert read_picture(archive, family, f"/{picture.as_posix()}") == b"picture"
        for path in (f"\\??\\{picture}", f"\\\\?\\{picture}"):  # Either form can name another host.
            with pytest.raises(UserError, match="not on this machine"):
                read_picture(archive, family, path)
