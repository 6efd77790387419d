"""Mirrors that stay right while Hermes and their owner change things."""

import hashlib
import json
import re
from pathlib import Path

import pytest
import yaml

from hermes_tui.api.archive import Archive
from hermes_tui.store.messages import Messages
from tests.export.test_folders import mirror, names
from tests.support.commands import cli

OLD_DIGEST = hashlib.sha256(b"old").hexdigest()
OLD_INPUTS = [
    "76a8729e13a9bdaa37a06c65",
    "a23f78087ad22b80231a310b",
    "e9da0b7752cc3c583a157e55",
    "71bb58956a8a2862fedbb86e",
]
"""What 0.1.0 recorded for the conversations of the last test."""


def note(name):
    return Path("out", name).read_text(encoding="utf-8")


def edit(name):
    Path("out", name).write_text(edited := note(name) + "\nmy thoughts\n", encoding="utf-8", newline="")
    return edited


def links(name):
    front = next(yaml.safe_load_all(note(name).partition("\n---\n")[0]))
    return front.get("parent"), front.get("children")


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
def between_batches(monkeypatch):
    """Has Hermes act after each batch of rows that is read."""

    def install(action):
        batches = Messages.batches

        def interrupted(*arguments):
            for batch in batches(*arguments):
                yield batch
                action()

        monkeypatch.setattr(Messages, "batches", interrupted)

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
    between_batches(lambda: words and replace_rows(history, words.pop()))
    done = cli(*command)
    text = note(*names()) if "out" in command else done.out
    assert (done.status, text.count("stale"), len(set(re.findall(r"fresh\d+", text)))) == (0, 0, 600)


def test_rows_that_never_hold_still_are_a_failure_and_appends_are_not(history, between_batches):
    history.session("s", "hello", title="T")
    history.session("other", "hello", title="O")
    between_batches(lambda: history.message("s", "user", "more"))
    assert mirror().status == 0
    before = note("T-s.md")
    between_batches(lambda: history.sql("UPDATE messages SET id = id + 1000 WHERE session_id = 's'"))
    done = mirror()
    assert (done.status, "kept changing" in done.err, note("T-s.md")) == (1, True, before)


@pytest.mark.parametrize("victim", ["a", "b", "c"])
def test_a_conversation_that_is_deleted_meanwhile_costs_only_itself(history, between_batches, victim):
    history.session("a", "hello", title="A")
    reset(history, "b", "a")
    reset(history, "c", "b")
    history.sql("PRAGMA foreign_keys = OFF")

    def delete():
        history.sql("DELETE FROM messages WHERE session_id = ?", victim)
        history.sql("DELETE FROM sessions WHERE id = ?", victim)

    between_batches(delete)
    done = mirror()
    assert (done.status, f"“{victim}” was deleted" in done.err) == (0, True)
    assert names() == [f"{name.upper()}-{name}.md" for name in "abc" if name != victim]


def test_a_conversation_that_is_deleted_once_it_was_found_does_not_empty_its_note(history, monkeypatch):
    history.session("a", "hello", title="A")
    mirror()
    family = Archive.family

    def then_deleted(*arguments):
        found = family(*arguments)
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


def test_a_chat_that_is_reset_daily_is_resolved_once(history, monkeypatch):
    history.session("day0", "hello")
    for day in range(1, 20):
        reset(history, f"day{day}", f"day{day - 1}")
    resolved, family = [], Archive.family
    monkeypatch.setattr(Archive, "family", lambda self, key: resolved.append(key) or family(self, key))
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


def test_a_masked_note_names_no_file_that_is_not_masked(history):
    history.session("a", "hello", title="sk-" + "a1" * 12)
    reset(history, "b", "a")
    mirror()
    cli("export", "--query", "id:b", "-o", "out", "--redact")
    assert "sk-" not in note("B-b.md")


def test_a_mirror_of_the_first_release_is_brought_up_to_date(history, monkeypatch):
    monkeypatch.setattr("time.tzname", ("UTC", "UTC"))  # As when it was recorded. Windows ignores our TZ.
    for name in "abcd":
        history.session(name, "hello", title=name.upper())
    Path("out").mkdir()
    Path("out/.hermes-tui-export").write_text(
        "".join(
            json.dumps([f"{name}.md", f"{name.upper()}-{name}.md", OLD_DIGEST, inputs]) + "\n"
            for name, inputs in zip("abcd", OLD_INPUTS, strict=True)
        )
    )
    for name, text in {"A-a.md": "old", "B-b.md": "mine", "C-c.md": "mine", "D-d.md": "old"}.items():
        Path("out", name).write_text(text, "utf-8", newline="")
    history.sql("UPDATE sessions SET title = 'New' WHERE id = 'd'")
    assert (mirror().status, names()) == (0, ["A-a.md", "B-b.md", "C-c.md", "New-d.md"])
    assert ("hello" in note("A-a.md"), note("B-b.md")) == (True, "mine")
    history.message("c", "user", "more")
    done = mirror()
    assert (done.status, "C-c.md" in done.err, "B-b.md" in done.err, note("C-c.md")) == (1, True, False, "mine")
