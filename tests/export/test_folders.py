"""File names, replacing nothing, and mirrors."""

import errno
import json
import os
from pathlib import Path

import pytest

from tests.support.commands import cli

IMAGE = "\0json:" + json.dumps([{"type": "image", "url": "data:image/png;base64,QUJD"}])


def names(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir() if not path.name.startswith(".hermes-tui-export"))


def mirror(*more):
    return cli("export", "--query", "source:cli", "-o", "out", *more)


@pytest.mark.parametrize(
    ("title", "start"),
    [
        ("../../x", "x-"),
        ("CON", "CON-"),
        ("茶" * 100, "茶" * 40),
        ("a:b*c?.", "a-b-c-"),
        ("🍵", "untitled"),
        ("हिन्दी", "हिन्दी"),
    ],
)
@pytest.mark.parametrize("session_id", ["s", "../" * 100])
def test_names_are_safe_and_readable(history, title, start, session_id):
    history.session(session_id, "hello", title=title)
    path = Path(cli("export", session_id, "-o", "deep/out").out.strip())
    assert (path.parent, names("deep/out")) == (Path("deep/out"), [path.name])
    assert path.name.startswith(start)
    assert len(path.name.encode()) < 200


def test_ids_that_a_file_system_would_confuse_get_their_own_files(history):
    for session_id in ("a", "A", "a/", "x" * 60, "x" * 61):
        history.session(session_id, "same")
    mirror()
    assert len({name.lower() for name in names()}) == 5


def test_nothing_is_replaced_without_force(history):
    history.session("s", "hello", title="T")
    path = Path(cli("export", "s").out.strip())
    path.write_text("mine")
    refused = cli("export", "s")
    assert (refused.status, path.read_text()) == (1, "mine")
    assert "--force" in refused.err
    assert cli("export", "s", "--force").status == 0
    assert "hello" in path.read_text(encoding="utf-8")
    assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o600


def test_a_full_disk_leaves_the_old_file_and_no_scraps(history, monkeypatch):
    history.session("s", "hello", title="T")
    path = Path(cli("export", "s", "-o", "out").out.strip())
    path.write_text("mine")

    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    done = cli("export", "s", "-o", "out", "--force")
    assert (done.status, names(), path.read_text()) == (1, [path.name], "mine")
    assert "space" in done.err


def test_a_file_where_the_folder_should_be(history):
    history.session("s", "hello")
    Path("out").touch()
    done = cli("export", "s", "-o", "out")
    assert (done.status, "Cannot write out" in done.err) == (1, True)


def test_a_mirror_rewrites_only_what_changed(history):
    for name in ("a", "b"):
        history.session(name, "hello", title=name.upper())
    assert "2 written, 0 unchanged" in mirror().err
    untouched = Path("out/B-b.md").stat()
    assert "0 written, 2 unchanged" in mirror().err
    history.message("a", "user", "more")
    history.session("c", "new", title="C")
    done = mirror()
    assert (done.status, sorted(done.out.split())) == (0, [str(Path("out/A-a.md")), str(Path("out/C-c.md"))])
    assert "more" in Path("out/A-a.md").read_text(encoding="utf-8")
    assert Path("out/B-b.md").stat().st_ino == untouched.st_ino
    history.sql("UPDATE messages SET active = 0 WHERE content = 'more'")
    Path("out/B-b.md").unlink()
    assert "2 written, 1 unchanged" in mirror().err


def test_a_mirror_follows_a_rename(history):
    history.session("a", IMAGE, title="Old")
    mirror()
    history.sql("UPDATE sessions SET title = 'New'")
    assert mirror().status == 0
    assert names() == ["New-a.md", "New-a_files"]


def test_a_mirror_keeps_a_file_that_was_edited_and_goes_on(history):
    for name in ("a", "b"):
        history.session(name, "hello", title=name.upper())
    mirror()
    Path("out/B-b.md").write_text("my notes")
    for name in ("a", "b"):
        history.message(name, "user", "more")
    assert mirror().status == 1
    assert Path("out/B-b.md").read_text() == "my notes"
    assert "more" in Path("out/A-a.md").read_text(encoding="utf-8")
    assert mirror("--force").status == 0


@pytest.mark.parametrize("flags", [(), ("--no-redact",), ("--format", "jsonl")])
def test_a_name_follows_the_preview_and_holds_no_secret(history, flags):
    history.session("a", "hi", "Hello", "sk-" + "a1" * 12 + " fails", "It has expired")
    history.session("b", "try Tr0ub4dor33", "mysql://ann:Tr0ub4dor33@db")
    mirror(*flags)
    assert [Path(name).stem for name in names()] == ["REDACTED-fails-a", "try-REDACTED-b"]
