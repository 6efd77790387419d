"""Mirrors that stay right while Hermes and their owner change things."""

import hashlib
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from hermes_tui.api.archive import Archive
from hermes_tui.archive.reading import Records
from hermes_tui.export.folder import Folder
from tests.export.test_folders import IMAGE, mirror, names
from tests.support.commands import cli
from tests.support.damage import leaf_pages, zero_page
from tests.support.history import History

KEY = "sk-proj-" + "Xw4Kp9Lm2" * 4


def note(name):
    return Path("out", name).read_text(encoding="utf-8")


def edit(name):
    Path("out", name).write_text(edited := note(name) + "\nmy thoughts\n", encoding="utf-8", newline="")
    return edited


def links(name):
    front = next(yaml.safe_load_all(note(name).partition("\n---\n")[0]))
    return front.get("parent"), front.get("children")


def test_a_clone_of_the_profile_replaces_no_note(history):
    history.session("a", "walnut", title="Mine")
    with closing(History(history.home / "profiles/work")) as clone:
        clone.session("a", "quince", title="Theirs")
    mirror()
    done = cli("-p", "work", "export", "--query", "", "-o", "out")
    assert (done.status, "“default”" in done.err) == (1, True)
    assert [path.name for path in Path("out").glob("*.md")] == ["Mine-a.md"] and mirror().status == 0


def test_a_mirror_follows_a_profile_that_is_renamed(history):
    with closing(History(history.home / "profiles/work")) as work:
        work.session("a", "quince", title="Mine")
    assert cli("-p", "work", "export", "--query", "", "-o", "out").status == 0
    work.home.rename(work.home.with_name("job"))
    assert cli("-p", "job", "export", "--query", "", "-o", "out").status == 0
    cli("-p", "job", "keep", "forget", "a", "--yes", "--mirrors")
    assert not [*Path("out").glob("*.md")]


def reset(history, name, parent, **columns):
    config = json.dumps({"_reset_from": parent})
    history.session(name, "hello", title=name.upper(), parent_session_id=parent, model_config=config, **columns)


def replace_rows(history, word):
    history.sql("BEGIN")
    history.sql("DELETE FROM messages WHERE session_id = 's'")
    for number in range(600):
        history.message("s", ("user", "assistant")[number % 2], f"{word}{number}")
    history.sql("COMMIT")


@pytest.fixture
def between_batches(history, monkeypatch):
    """Has Hermes act, and another process sync, after each batch of rows that is read."""

    def install(action):
        def interrupted(read):
            def reading(*arguments):
                for each in read(*arguments):
                    yield each
                    if threading.current_thread() is threading.main_thread() and action():
                        with ThreadPoolExecutor() as other:
                            other.submit(sync).result()

            return reading

        for name in ("batches", "message_columns"):
            monkeypatch.setattr(Records, name, interrupted(getattr(Records, name)))

    def sync():
        with history.archive():
            pass

    return install


@pytest.mark.parametrize(
    "command",
    [("export", "s", "--format", form, "-o", to) for form in ("md", "html", "jsonl") for to in ("-", "out")]
    + [("show", "s"), ("show", "s", "--json")],
    ids=" ".join,
)
def test_rows_that_are_replaced_meanwhile_come_out_whole(history, between_batches, command):
    history.session("s", title="T")
    replace_rows(history, "stale")
    words = ["fresh"]
    between_batches(lambda: words and not replace_rows(history, words.pop()))
    done = cli(*command)
    text = note(*names()) if "out" in command else done.out
    assert (done.status, words, text.count("fresh"), len(set(re.findall(r"stale\d+", text)))) == (0, [], 0, 600)


@pytest.mark.parametrize("victim", ["a", "b"])
def test_a_conversation_that_is_deleted_meanwhile_costs_only_itself(history, between_batches, victim):
    history.session("a", "hello", title="A")
    reset(history, "b", "a")
    reset(history, "c", "b")
    history.sql("PRAGMA foreign_keys = OFF")

    def delete():
        history.sql("DELETE FROM messages WHERE session_id = ?", victim)
        return history.sql("DELETE FROM sessions WHERE id = ? RETURNING id", victim)

    history.sql("ALTER TABLE sessions ADD COLUMN pinned INTEGER DEFAULT 1")  # So that age cannot have taken it.
    between_batches(delete)
    done = mirror()
    assert (done.status, f"“{victim}” was deleted" in done.err) == (0, True)
    assert names() == [f"{name.upper()}-{name}.md" for name in "abc" if name != victim]


def test_a_conversation_that_is_deleted_once_it_was_found_does_not_empty_its_note(history, monkeypatch):
    history.session("a", "hello", title="A")
    mirror()
    family = Archive.family

    def then_deleted(*arguments, **options):
        found = family(*arguments, **options)
        history.sql("DELETE FROM messages")
        history.sql("DELETE FROM sessions")
        return found

    monkeypatch.setattr(Archive, "family", then_deleted)
    mirror()
    assert "hello" in note("A-a.md")


def test_an_edited_note_is_not_written_again_under_a_new_title(history):
    history.session("a", "hello", title="Old")
    mirror()
    edited = edit("Old-a.md")
    history.sql("UPDATE sessions SET title = 'New'")
    for _run in range(2):
        done = mirror()
        assert (done.status, "Old-a.md was edited" in done.err) == (1, True)
        assert (names(), note("Old-a.md")) == (["Old-a.md"], edited)
    assert (mirror("--force").status, names()) == (0, ["New-a.md"])


def test_a_password_goes_once_it_is_known_or_scrubbed(history):
    history.session("a", "try correct-horse", "x" * 3000 + " tr0ub4dor", "thanks", title="A")
    history.session("b", "hello", title="B")
    mirror("--redact")
    edit("B-b.md")
    (history.home / ".env").write_text("DB_PASSWORD=correct-horse\n")
    done = mirror("--redact")
    assert (done.status, "1 written, 1 unchanged" in done.err) == (0, True)
    assert "correct-horse" not in note("A-a.md")
    history.sql("UPDATE messages SET content = replace(content, 'tr0ub4dor', '*********')")
    mirror("--redact")
    assert "tr0ub4dor" not in note("A-a.md")


@pytest.mark.thorough
def test_a_chat_that_is_reset_daily_is_resolved_once(history, monkeypatch):
    history.session("day0", "hello")
    for day in range(1, 20):
        reset(history, f"day{day}", f"day{day - 1}")
    cli("list")
    resolved, lineage = [], Records.lineage
    monkeypatch.setattr(Records, "lineage", lambda self, ids: resolved.append(ids) or lineage(self, ids))
    assert ("20 written" in mirror().err, len(resolved)) == (True, 1)


def test_links_follow_renames_also_in_notes_whose_conversation_is_gone(history):
    history.session("a", "hello", title="A")
    reset(history, "b", "a")
    mirror()
    reset(history, "c", "b")
    reset(history, "d", "b")
    assert "3 written, 1 unchanged" in mirror().err
    assert [links(name) for name in names()] == [
        (None, ["[[B-b]]"]),
        ("[[A-a]]", ["[[C-c]]", "[[D-d]]"]),
        ("[[B-b]]", None),
        ("[[B-b]]", None),
    ]
    history.sql("UPDATE sessions SET title = '新 名', parent_session_id = NULL WHERE id = 'b'")
    history.sql("DELETE FROM messages WHERE session_id = 'a'")
    history.sql("DELETE FROM sessions WHERE id = 'a'")
    cli("keep", "forget", "a", "--yes")
    assert mirror().status == 0
    assert (links("A-a.md")[1], links("新-名-b.md")[0], links("C-c.md")[0]) == (
        ["[[新-名-b]]"],
        "[[A-a]]",
        "[[新-名-b]]",
    )
    assert "0 written, 3 unchanged" in mirror().err


def test_a_note_keeps_its_name_while_an_edited_note_links_to_it(history):
    history.session("a", "hello", title="A")
    reset(history, "b", "a")
    mirror()
    edited = edit("B-b.md")
    history.sql("UPDATE sessions SET title = 'New' WHERE id = 'a'")
    assert (mirror().status, names(), note("B-b.md")) == (0, ["A-a.md", "B-b.md"], edited)
    assert "# New" in note("A-a.md")
    Path("out/B-b.md").unlink()
    mirror()
    assert (names(), links("B-b.md")[0]) == (["B-b.md", "New-a.md"], "[[New-a]]")


def test_a_link_that_the_owner_added_is_an_edit(history):
    history.session("a", "hello", title="A")
    mirror()
    Path("out/A-a.md").write_text(
        note("A-a.md").replace("---\n", '---\nparent: "[[Projects]]"\n', 1), "utf-8", newline=""
    )
    history.message("a", "user", "more")
    assert (mirror().status, links("A-a.md")[0]) == (1, "[[Projects]]")


def test_a_masked_note_names_no_edited_file_whose_name_holds_a_secret(history):
    history.session("a", "hello", title=KEY)
    reset(history, "b", "a")
    old_mirror({"a": (f"{KEY}-a.md", "old")}, parent="")
    edit(f"{KEY}-a.md")
    assert mirror().status == 0
    assert "Kp9" not in note("B-b.md")


def old_mirror(notes, **details):
    """As 0.2.0 recorded it, or without details as 0.1.0 did."""
    Path("out").mkdir()
    with open("out/.hermes-tui-export", "w") as manifest:
        for key, (name, text) in notes.items():
            Path("out", name).write_bytes(text.encode())
            record = [f"{key}.md", name, hashlib.sha256(text.encode()).hexdigest(), details or "76a8729e"]
            print(json.dumps(record), file=manifest)


@pytest.mark.parametrize("details", [{}, {"inputs": "76a8729e", "rendering": "a23f7808", "redacted": False}])
def test_a_mirror_of_an_earlier_release_is_masked_and_its_edited_notes_are_named_once(history, details):
    for name in "ab":
        history.session(name, f"use {KEY}", title=name.upper())
    gone = "---\ntitle: x\n---\nmy password is Hunter2024!x\n![image](is-Hunter2024-x-c_files/1.png) Hunter2024!x\n"
    notes = {"a": ("A-a.md", KEY), "b": ("B-b.md", KEY), "c": ("is-Hunter2024-x-c.md", gone), "d": ("D-d.md", KEY)}
    old_mirror(notes, **details)
    Path("out/is-Hunter2024-x-c_files").mkdir()
    Path("out/is-Hunter2024-x-c_files/1.png").write_bytes(b"picture")
    edited = [edit("B-b.md"), edit("D-d.md")]
    first = mirror()
    assert (first.status, first.err.count("B-b.md was edited"), first.err.count("D-d.md was edited")) == (0, 1, 1)
    assert names() == ["A-a.md", "B-b.md", "D-d.md", "REDACTED-c.md", "REDACTED-c_files"]
    assert KEY not in note("A-a.md")
    assert note("REDACTED-c.md").endswith("is [REDACTED]\n![image](REDACTED-c_files/1.png) [REDACTED]\n")
    (history.home / ".env").write_text("DB_PASSWORD=correct-horse\n")
    second = mirror()
    assert (second.status, second.out, "edited" in second.err) == (0, "", False)
    history.message("b", "user", "more")
    assert (mirror().status, [note("B-b.md"), note("D-d.md")]) == (1, edited)


@pytest.mark.parametrize(
    ("form", "flags", "masked"),
    [
        ("md", [[]], True),
        ("md", [["--no-redact"]], False),
        ("html", [["--no-redact"], ["--redact"]], True),
        ("jsonl", [[]], False),
        ("jsonl", [["--redact"]], True),
        ("md", [["--format", "jsonl", "--no-redact"]], True),
    ],
)
def test_a_mirror_remembers_its_choice_of_masking(history, form, flags, masked):
    history.session("a", "hello", title="A")
    for earlier in flags:
        mirror("--format", form, *earlier)
    history.message("a", "user", KEY)
    assert (mirror("--format", form).status, KEY not in note(f"A-a.{form}")) == (0, masked)


@pytest.mark.parametrize("part", ["rows", "session", "end of a text"])
def test_a_note_outlasts_damage_to_its_conversation(history, part):
    history.session("a", *(f"{number} {'x' * 500}" for number in range(60)), title="A")
    history.message("a", "user", "y" * 9000 + "the end")
    for number in range(200):
        history.session(f"other{number}", source="cron", title=f"{number} {'z' * 100}")
    history.session("b", "hello", title="B")
    mirror()
    before = note("A-a.md")
    history.message("b", "user", "more")
    history.close()
    if part == "end of a text":
        zero_page(history.path, history.path.read_bytes().index(b"the end") // 4096 + 1)
    else:
        zero_page(history.path, leaf_pages(history.path, "messages" if part == "rows" else "sessions")[0])
    status = int(part != "end of a text")  # SQLite does not notice that one, and the archive has the text whole.
    for flags in ((), ("--force",)):
        assert (mirror(*flags).status, note("A-a.md"), names()) == (status, before, ["A-a.md", "B-b.md"])
    assert "more" in note("B-b.md")


def test_a_text_whose_end_was_zeroed_before_the_first_sync_is_reported(history):
    history.session("a", title="A")
    history.message("a", "user", "cut here\0\0\0", timestamp=0.0)  # In Hermes' rows the time lies after the text.
    assert (mirror().status, names()) == (1, ["A-a.md"])


def test_a_second_run_waits_for_the_first(history):
    history.session("a", "hello", title="A")
    first, is_waiting = Folder(Path("out"), mirror=True, on_wait=pytest.fail), threading.Event()
    second = threading.Thread(target=lambda: Folder(Path("out"), mirror=True, on_wait=is_waiting.set).close())
    second.start()
    try:
        assert is_waiting.wait(10)
    finally:
        first.close()
        second.join()
    assert mirror().status == 0


_KILLED = """
import os, pathlib, sys
from hermes_tui.cli.main import main
steps, replace = int(sys.argv[1]), pathlib.Path.replace
def step():
    global steps
    if (steps := steps - 1) < 0:
        os._exit(9)
def replacing(path, target):
    step()
    replace(path, target)
    step()
pathlib.Path.replace = replacing
main(["export", "--query", "source:cli", "-o", "out"])
"""


@pytest.mark.quick_cases("1", "5")
@pytest.mark.parametrize("steps", range(8))
def test_the_run_after_a_kill_brings_every_note_up_to_date(history, monkeypatch, steps):
    history.session("a", IMAGE, title="Old")
    history.session("b", "hello", title="B")
    mirror()
    history.sql("UPDATE sessions SET title = 'New' WHERE id = 'a'")
    history.message("b", "user", "more")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    assert subprocess.run([sys.executable, "-c", _KILLED, str(steps)], check=False).returncode == 9
    with open("out/.hermes-tui-export", "a") as manifest:
        manifest.write('\n{"key": "a line that was cut')
    for name in "ab":
        history.message(name, "user", "latest")
    done = mirror()
    assert (done.status, names()) == (0, ["B-b.md", "New-a.md", "New-a_files"]), done.err
    assert all("latest" in note(name) for name in names()[:2])
    assert not list(Path("out").rglob("*.tmp"))
