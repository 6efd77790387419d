"""`keep restore`, and continuing a conversation that is only kept."""

import json
import os
import time

import pytest

from tests.keeping.hermes import ids, keep, prune, replace, snapshot
from tests.support.commands import cli
from tests.support.damage import listed, texts
from tests.support.model_server import Step


@pytest.fixture
def pruned(history):
    history.session("a", "a walnut", "yes", end_reason="compression", ended_at=history.clock + 350, input_tokens=3)
    ended = {"end_reason": "cli_close", "ended_at": history.clock + 900}
    history.session("b", "a pecan", "ok", parent_session_id="a", title="Nuts", system_prompt="Be brief.", **ended)
    history.session("helper", "count", parent_session_id="b", model_config=json.dumps({"_delegate_from": "b"}))
    history.insert("session_model_usage", session_id="a", model="small", task="compression", input_tokens=7)
    keep()
    history.before = cli("show", "a", "--json").json
    prune(history, "a", "b", "helper")
    return history


def test_hermes_gets_it_back_whole_and_open(pruned):
    pruned.session("new", "hello", title="Nuts")
    assert cli("keep", "restore", "a", "--read-only").status == 1 and not pruned.rows("a")
    keep("restore", "a")
    assert "already" in keep("restore", "a").err
    assert pruned.sql("SELECT title, ended_at, system_prompt FROM sessions WHERE id = 'b'") == [
        ("Nuts #2", None, "Be brief.")
    ]
    alone = cli("show", "a", "--json", "--db", snapshot(pruned, pruned.home / "alone.db")).json
    assert all(alone[key] == pruned.before[key] for key in ("messages", "chain", "subagents", "usage_total"))
    assert not listed()["a"]["kept"]


def test_in_a_database_that_started_again_it_gets_new_ids_and_the_notes_follow(pruned):
    with pruned.archive() as archive:
        archive.notes.put("position", "a", [ids("a")[2], 0])
    replace(pruned)
    pruned.session("new", "one", "two", "three")
    keep("restore", "a")
    assert texts("a") == ["a walnut", "yes", "a pecan", "ok"] and ids("a") == [4, 5, 6, 7]
    with pruned.archive() as archive:
        assert archive.notes.get("position", "a") == [6, 0]


def test_a_large_one_fits_a_database_without_a_wal(history):
    history.session("a", *["x" * 1_000_000] * 9)
    keep()
    prune(history, "a")
    history.sql("PRAGMA journal_mode = DELETE")
    keep("restore", "a")
    assert len(history.rows("a")) == 9


def test_continuing_asks_first(pruned, server):
    server.configure(pruned.home)
    assert "a pecan" in cli("send", "a", "more", "--dry-run").out
    refused = cli("send", "a", "more")
    assert refused.status == 1 and "restored" in refused.err and not pruned.rows("b") and not server.requests
    server.script = [Step("Gladly.")]
    assert cli("send", "a", "more", "--yes").status == 0
    assert [content for _role, content in pruned.rows("b")] == ["a pecan", "ok", "more", "Gladly."]


def test_a_chain_whose_tip_hermes_has_goes_on_without_a_question(pruned, server):
    keep("restore", "a")
    prune(pruned, "a")
    server.configure(pruned.home)
    server.script = [Step("Gladly.")]
    assert cli("send", "a", "more").status == 0 and not pruned.rows("a")
    keep("restore", "a")
    assert pruned.sql("SELECT parent_session_id FROM sessions WHERE id = 'b'") == [("a",)]


def test_the_end_that_a_snapshot_lacks_is_put_back(history, tmp_path):
    history.session("a", "u1", "a1")
    earlier = snapshot(history, tmp_path / "earlier.db")
    history.message("a", "user", "u2")
    keep()
    replace(history, earlier)
    keep("restore", "a")
    assert [content for _role, content in history.rows("a")] == texts("a") == ["u1", "a1", "u2"]
    assert not listed()["a"]["kept"]


def test_a_turn_that_cannot_go_back_in_its_place_fails_the_command(history, tmp_path):
    history.session("a", "u1", "a1")
    earlier = snapshot(history, tmp_path / "earlier.db")
    history.message("a", "user", "lost"), history.message("a", "assistant", "also lost")
    keep()
    replace(history, earlier)
    history.message("a", "user", "u3"), history.message("a", "assistant", "a3")
    done = cli("keep", "restore", "a")
    assert done.status == 1 and "is back" not in done.err and len(history.rows("a")) == 4 and len(texts("a")) == 6


def test_nothing_is_restored_into_a_turn_that_hermes_is_taking(history, tmp_path):
    history.sql(
        "CREATE TABLE IF NOT EXISTS session_turn_leases"
        " (conversation_id TEXT PRIMARY KEY, holder TEXT, acquired_at REAL, expires_at REAL)"
    )
    history.session("a", "u1", "a1")
    earlier = snapshot(history, tmp_path / "earlier.db")
    history.message("a", "user", "u2")
    keep()
    replace(history, earlier)
    lease = {"holder": f"pid={os.getppid()}:turn=1", "acquired_at": time.time(), "expires_at": time.time() + 300}
    history.insert("session_turn_leases", conversation_id="a", **lease)
    assert cli("keep", "restore", "a").status == 1 and len(history.rows("a")) == 2
    history.sql("DELETE FROM session_turn_leases")
    keep("restore", "a")
    assert len(history.rows("a")) == 3


def test_a_picture_that_is_there_is_not_overwritten(history):
    (picture := history.home / "images" / "one.png").parent.mkdir()
    picture.write_text("the old one")
    history.session("a", f"see {picture}")
    keep()
    prune(history, "a")
    picture.write_text("another under its name")
    keep("restore", "a")
    assert picture.read_text() == "another under its name"
