"""Kept conversations are read like any other, whatever becomes of Hermes' database."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from hermes_tui.api.archive import Archive
from hermes_tui.config.profiles import Profile
from hermes_tui.export.batch import Batch
from hermes_tui.export.document import ExportItem, ExportOptions
from tests.keeping.hermes import (
    archive_path,
    everything,
    ids,
    keep,
    prune,
    remove,
    replace,
    rewrite,
    snapshot,
    spent,
    status,
    trashed,
)
from tests.support.commands import cli
from tests.support.damage import found, leaf_pages, listed, run_everything, texts, zero_page
from tests.support.platforms import WINDOWS

SUMMARY = "[CONTEXT SUMMARY]: earlier talk"


@pytest.fixture
def family(history):
    """A chain of three with a sub-agent, and a chat beside it."""
    spent = {"input_tokens": 100, "estimated_cost_usd": 0.25, "cost_status": "estimated", "model": "m"}
    history.session("one", "a walnut", "yes", end_reason="compression", ended_at=history.clock + 350, **spent)
    history.session("two", "a pecan", "ok", parent_session_id="one", end_reason="compression", **spent)
    history.session("three", "a hazelnut", "fine", parent_session_id="two", title="Nuts", **spent)
    marker = json.dumps({"_delegate_from": "three"})
    delegated = {"parent_session_id": "three", "model_config": marker, "source": "subagent"}
    history.session("helper", "count the almonds", "nine", **delegated, **spent)
    history.insert("session_model_usage", session_id="one", model="small", task="compression", input_tokens=7)
    history.session("other", "a plum", "good", title="Fruit")
    return history


@pytest.mark.quick_cases("one+two+three+helper")
@pytest.mark.parametrize("pruned", [["one"], ["helper"], ["one", "two", "three", "helper"]], ids="+".join)
def test_pruning_changes_nothing_but_the_mark(family, pruned):
    cli("edit", "one", "--pin", "--tag", "food")
    before = everything("walnut", "almonds")
    keep()
    assert not found("is:kept")
    prune(family, *pruned)
    for _copied_since in range(2):
        assert everything("walnut", "almonds") == before
        assert found("is:kept") == ["one"] and listed()["one"]["kept"]
        keep()
    assert cli("keep", "status", "--json").json.items() >= {"on": True, "conversations": 2, "only_kept": 1}.items()


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["v11", "v16", "v22", "v31", "head"])
def test_real_homes_read_the_same_from_the_copy_alone(sample_home, name):
    database = sample_home(name) / "state.db"
    before = everything("the")
    keep()
    for path in database.parent.glob("state.db*"):
        path.unlink()
    assert everything("the") == before


@pytest.mark.quick_cases("overwritten")
@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100], ids=["missing", "empty", "overwritten"])
def test_the_copy_opens_without_a_database(family, content):
    before = everything("walnut")
    keep()
    remove(family)
    if content is not None:
        family.path.write_bytes(content)
    assert everything("walnut") == before
    if content is None:
        run_everything("walnut")
    assert "Only what the archive holds" in cli("list").err and "Keeping is on" in cli("doctor").out
    assert not trashed()
    assert cli("keep").status == cli("keep", "restore", "one").status == cli("send", "one", "hi", "--yes").status == 1


@pytest.mark.thorough
@pytest.mark.parametrize("damaged", ["messages", "sessions", "idx_messages_session"])
def test_the_copy_stands_in_for_damaged_pages(history, damaged):
    turns = {f"s{n}": [f"walnut {n} {at} " + "x" * 300 for at in range(6)] for n in range(12)}
    for key, words in turns.items():
        history.session(key, *words, system_prompt="p" * 900)
    keep()
    history.close()
    zero_page(history.path, leaf_pages(history.path, damaged)[-1])
    for _copied_since in range(2):
        assert {key: texts(key) for key in listed()} == turns and len(found("walnut")) == 12
        cli("keep")
    remove(history)
    assert {key: texts(key) for key in listed()} == turns


def test_a_database_that_starts_again_shares_no_id_with_the_old_one(history):
    old = history.session("old", "a walnut", "yes")
    keep()
    with history.archive() as archive:
        archive.notes.put("position", "old", [old[1], 0])
    replace(history)
    new = history.session("new", "a pecan", "no", "a plum")
    with history.archive() as archive:
        archive.notes.put("position", "new", [new[1], 0])
    for _copied_since in range(2):
        assert (texts("old"), found("walnut"), found("pecan")) == (["a walnut", "yes"], ["old"], ["new"])
        assert ids("new") == new and not {*ids("old")} & {*new}
        keep()
    with history.archive() as archive:
        assert archive.notes.get("position", "old") == [ids("old")[1], 0]
        assert archive.notes.get("position", "new") == [new[1], 0]


def test_a_snapshot_that_is_put_back_shortens_nothing(history, tmp_path):
    history.session("a", "go on", "one", input_tokens=10)
    keep()
    earlier = snapshot(history, tmp_path / "earlier.db")
    history.message("a", "user", "go on"), history.message("a", "assistant", "two")
    history.sql("UPDATE sessions SET input_tokens = 30")
    keep()
    replace(history, earlier)
    history.message("a", "user", "go on"), history.message("a", "assistant", "three")
    history.sql("UPDATE sessions SET input_tokens = 15")
    for _copied_since in range(2):
        shown = cli("show", "a", "--json").json
        assert [each["text"] for each in shown["messages"]] == ["go on", "one", "go on", "two", "go on", "three"]
        assert [each["in_context"] for each in shown["messages"]] == [True, True, False, False, True, True]
        assert shown["kept"] and shown["usage"]["input_tokens"] == 35
        keep()


@pytest.mark.parametrize(
    ("rewritten", "shown", "kept"),
    [
        ("u1 a1 u2 a2 u3 a3", "u1 a1 u2 a2 u3 a3", False),
        ("u1 a1 u2 a2", "u1 a1 u2 a2", False),
        ("u1 a1 u2 a2 u3 again", "u1 a1 u2 a2 u3 again", False),
        ("u1 a1 summary u3 a3", "u1 a1 u2 a2 summary u3 a3", True),
        ("u1 a1 summary", "u1 a1 u2 a2 u3 a3 summary", True),
    ],
    ids=["same", "undo", "retry", "compress", "compress without a tail"],
)
def test_rows_that_are_written_anew_double_nothing(history, rewritten, shown, kept):
    history.session("a", "u1", "a1", "u2", "a2", "u3", "a3")
    keep()
    words = [SUMMARY if word == "summary" else word for word in rewritten.split()]
    rewrite(history, "a", [("assistant" if word[0] == "a" else "user", word) for word in words])
    expected = shown.replace("summary", "earlier_talk").split()
    for step in (keep, lambda: prune(history, "a")):
        assert [text.replace(" ", "_") for text in texts("a")] == expected and listed()["a"]["kept"] == kept
        step()
    assert [text.replace(" ", "_") for text in texts("a")] == expected


def test_rows_that_merely_vanish_are_shown(history):
    *_first, prompt, _reply = history.session("a", "u1", "a1", "u2", "a2")
    keep()
    assert not listed()["a"]["kept"]
    history.sql("DELETE FROM messages WHERE id >= ?", prompt)
    assert texts("a") == ["u1", "a1", "u2", "a2"] and found("u2 is:kept") == ["a"]


def test_what_only_the_copy_holds_can_be_renamed_pinned_and_archived(family):
    keep()
    prune(family, "one", "other")
    assert cli("edit", "other", "--title", "Plums", "--pin").status == cli("edit", "one", "--archive").status == 0
    assert cli("show", "Plums", "--json").json["pinned"] and listed()["one"]["archived"]
    cli("edit", "other", "one", "--unpin", "--unarchive")
    assert not found("is:pinned,archived")


def test_records_are_held_as_they_were_stored_and_a_newer_archive_is_refused(family):
    family.sql("ALTER TABLE messages ADD COLUMN mood BLOB")
    family.sql("UPDATE messages SET mood = x'00ff', reasoning = CAST(x'61ff' AS TEXT) WHERE content = 'a plum'")
    select = "SELECT id, mood, typeof(reasoning), hex(reasoning), timestamp FROM messages WHERE session_id = 'other'"
    before = family.sql(select)
    keep()
    prune(family, "other")
    keep("restore", "other")
    assert family.sql(select) == before
    assert WINDOWS or archive_path().stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(archive_path())) as connection, connection:
        connection.execute("UPDATE archive_version SET version = version + 1")
    assert cli("keep").status == 1 and "newer hermes-tui" in cli("list").err


@pytest.mark.quick_cases("recovered", "fresh")
@pytest.mark.parametrize("loss", ["recovered", "recovered in place", "fresh"])
def test_a_stand_in_for_a_session_replaces_nothing(current, loss):
    own = {
        "title": "Nuts",
        "source": "telegram",
        "model": "m",
        "cwd": "/nuts",
        "pinned": 1,
        "system_prompt": "Be brief",
    }
    current.session("a", "a walnut", "yes", estimated_cost_usd=5, input_tokens=50, cost_status="estimated", **own)
    before = listed()["a"]
    if loss == "fresh":
        replace(current)
        current.session("a", "and on", "fine", estimated_cost_usd=1, input_tokens=10, cost_status="estimated")
    else:
        current.sql("DELETE FROM sessions")
        title = "[recovered 3] session metadata was unreadable"
        current.insert("sessions", id="a", source="recovered", title=title, started_at=current.clock)
        if loss == "recovered":
            replace(current, snapshot(current, current.home / "recovered.db"))
    for _again in range(2):
        after = listed()["a"]
        assert all(after[key] == before[key] for key in ("title", "source", "model", "cwd", "pinned", "started_at"))
        assert "Be brief" in cli("export", "a", "--system-prompt", "-o", "-").out
        assert (spent(), len(texts("a"))) == ((6, 4) if loss == "fresh" else (5, 2))
        keep("--thorough")


def test_a_zeroed_end_of_a_long_text_is_no_edit(history):
    history.session("a", text := "a walnut " * 2000 + "the very end", "yes")
    keep()
    history.close()
    zero_page(history.path, history.path.read_bytes().index(b"the very end") // 4096 + 1)
    for _again in range(2):
        cli("keep", "--thorough")
        assert texts("a") == [text, "yes"]


@pytest.mark.parametrize("lost", ["the middle", "the very end"])
@pytest.mark.parametrize("command", ["keep", "list"])
def test_a_long_text_that_was_damaged_before_the_first_sync_is_reported(history, tmp_path, lost, command):
    history.session(
        "a", "hello", "yes", text := "核桃 " * 2000 + "the middle" + " a walnut" * 2000 + "the very end", "ok"
    )
    history.session("b", *["later"] * 320)  # The scan itself reads the latest rows.
    sound = snapshot(history, tmp_path / "sound.db")
    history.close()
    zero_page(history.path, history.path.read_bytes().index(lost.encode()) // 4096 + 1)
    done = cli(command)
    assert "is damaged" in done.err and done.status == (command == "keep")
    assert status()["incomplete"] == 1
    keep("import", sound)
    assert texts("a") == ["hello", "yes", text, "ok"] and set(listed()) == {"a", "b"}
    assert not status()["incomplete"]


def test_a_damaged_database_overwrites_no_good_row(history):
    for number in range(4):
        history.session(f"s{number}", *[f"walnut {number} {at} " + "x" * 300 for at in range(6)], title=f"t{number}")
    before = {key: (each["title"], texts(key)) for key, each in listed().items()}
    history.sql("UPDATE messages SET content = 'garbage' WHERE id = 1")
    history.sql("UPDATE sessions SET title = NULL WHERE id = 's0'")
    history.close()
    zero_page(history.path, leaf_pages(history.path, "messages")[-1])
    for _again in range(2):
        assert "damaged" in cli("keep", "--thorough").err
        assert {key: (each["title"], texts(key)) for key, each in listed().items()} == before and not trashed()


def test_a_rollback_past_a_compaction_in_place_shows_each_message_once(history, tmp_path):
    history.session("a", "u1", "a1", "u2", "a2")
    earlier = snapshot(history, tmp_path / "earlier.db")
    history.sql("UPDATE messages SET active = 0, compacted = 1")
    for role, text in (("user", SUMMARY), ("user", "u2"), ("assistant", "a2"), ("user", "u3"), ("assistant", "a3")):
        history.message("a", role, text)
    before = texts("a")
    assert before.count("u2") == 1
    replace(history, earlier)
    assert texts("a") == before
    history.message("a", "user", "u4")
    assert texts("a") == [*before, "u4"]


def test_a_rollback_within_the_file_is_no_deletion(history, tmp_path):
    history.clock = time.time() - 3600
    history.session("a", "one")
    earlier = snapshot(history, tmp_path / "earlier.db")
    history.session("b", "two", "three")
    keep()
    with closing(sqlite3.connect(earlier)) as source:
        source.backup(history.db)
    history.session("c", "four", "five", "six")
    assert {key: len(texts(key)) for key in listed()} == {"a": 1, "b": 2, "c": 3} and not trashed()


def test_what_went_before_its_messages_were_copied_does_not_pass_for_whole(history):
    history.session("a", "a walnut", "yes", title="Nuts")
    with closing(Archive(Profile("default", history.path, "hermes"))) as archive:
        archive.syncer.refresh(backlog=0)
    prune(history, "a")
    keep()
    assert listed()["a"]["title"] == "Nuts" and "lacks messages" in cli("doctor").out
    assert cli("keep", "restore", "a").status == 1 and not history.sql("SELECT 1 FROM sessions")


@pytest.mark.parametrize("kind", ["md", "jsonl"])
def test_an_exported_range_follows_the_reading_order(history, tmp_path, kind):
    history.session("a", "almond", "beech")
    earlier = snapshot(history, tmp_path / "earlier.db")
    history.message("a", "user", "cherry"), history.message("a", "assistant", "damson")
    keep()
    replace(history, earlier)
    history.message("a", "user", "elder"), history.message("a", "assistant", "feijoa")
    order = ids("a")
    assert order[3] > order[4]
    with history.archive() as archive:
        item = ExportItem(archive, "a", message_range=(order[3], order[4]))
        text = "".join(Batch([item], ExportOptions(kind)).text())
    assert [word for word in ("beech", "cherry", "damson", "elder", "feijoa") if word in text] == ["damson", "elder"]


def test_finding_relatives_does_not_go_through_every_session(history):
    history.sql("BEGIN")
    for number in range(300):
        history.session(f"s{number}")
    history.sql("COMMIT")
    with history.archive() as archive:
        archive.refresh()
        steps = []
        with archive.syncer.file.transaction() as connection:
            connection.set_progress_handler(lambda: steps.append(1), 1)
            assert archive.records.relatives(["s7"]) == {"s7"}
            connection.set_progress_handler(None, 1)
    assert 0 < len(steps) < 300


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize("loss", ["rollback", "recovery"])
def test_spending_counts_once_when_the_good_file_is_put_back(history, tmp_path, loss, goes_on, in_place):
    def put_back(source):
        if in_place:
            with closing(sqlite3.connect(source)) as saved:
                saved.backup(history.db)
        else:
            replace(history, source)

    history.session("a", "u1", "a1", estimated_cost_usd=1, input_tokens=10)
    older = snapshot(history, tmp_path / "older.db")
    history.message("a", "user", "u2"), history.message("a", "assistant", "a2")
    history.sql("UPDATE sessions SET estimated_cost_usd = 5, input_tokens = 50")
    good = snapshot(history, tmp_path / "good.db")
    assert spent() == 5
    if loss == "recovery":
        history.sql("UPDATE sessions SET source = 'recovered', estimated_cost_usd = NULL, input_tokens = 0")
    else:
        put_back(older)
    assert spent() == 5
    put_back(good)
    if goes_on:
        history.message("a", "user", "u3"), history.message("a", "assistant", "a3")
        history.sql("UPDATE sessions SET estimated_cost_usd = 7, input_tokens = 70")
    assert (spent(), len(texts("a"))) == ((7, 6) if goes_on else (5, 4))
    history.message("a", "assistant", "more")
    history.sql("UPDATE sessions SET estimated_cost_usd = estimated_cost_usd + 1, input_tokens = input_tokens + 10")
    assert spent() == (8 if goes_on else 6)
