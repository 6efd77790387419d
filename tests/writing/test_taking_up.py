"""Continuing a chat that is in an odd state."""

import sqlite3
from contextlib import closing

import pytest

from hermes_tui.model.wrappers import summary_content
from tests.continuing.driver import texts
from tests.support.commands import cli


def send(*arguments):
    return cli("send", "a", *arguments, "--engine", "builtin")


@pytest.mark.parametrize(("root_by_sweep", "comes_back"), [(1, True), (0, False)])
def test_a_chat_comes_back_unless_a_person_archived_part_of_it(chat, root_by_sweep, comes_back):
    chat.sql("ALTER TABLE sessions ADD COLUMN auto_archived INTEGER NOT NULL DEFAULT 0")
    chat.sql("UPDATE sessions SET ended_at = ?, end_reason = 'compression'", chat.tick())
    chat.session("tip", summary_content("so far"), "noted", parent_session_id="a")
    chat.sql("UPDATE sessions SET archived = 1, auto_archived = id = 'tip' OR ?", root_by_sweep)
    assert cli("list", "--json").json == []
    assert send("go on").status == 0
    assert [row["id"] for row in cli("list", "--json").json] == ["a"] * comes_back
    assert chat.sql("SELECT DISTINCT archived FROM sessions") == [(not comes_back,)]


@pytest.mark.quick_cases("False-[CONTEXT SUMMARY]: what is this?", "True-[CONTEXT SUMMARY]: what is this?")
@pytest.mark.parametrize("typed", ["[CONTEXT SUMMARY]: what is this?", "[CONTEXT COMPACTION — REFERENCE ONLY] eh?"])
@pytest.mark.parametrize("compacted_before", [False, True])
def test_a_prompt_that_begins_like_a_summary_is_the_one_sent_again(chat, server, typed, compacted_before):
    if compacted_before:
        chat.sql("UPDATE messages SET active = 0, compacted = 1")
        chat.message("a", "user", "[CONTEXT SUMMARY]: greetings")
        chat.message("a", "assistant", "noted")
    chat.message("a", "user", typed)
    chat.message("a", "assistant", "a label")
    assert send("--regenerate").status == 0
    assert texts(server.requests[0])[-2:] == ["noted" if compacted_before else "hi", typed]


@pytest.mark.parametrize("typed", ["[System: down] why?", "Review the conversation above and list the risks"])
def test_a_prompt_that_begins_like_a_notice_is_sent_and_sent_again(chat, server, typed):
    assert send(typed).status == send("--regenerate").status == 0
    assert [texts(body)[-1] for body in server.requests] == [typed, typed]


def test_a_real_summary_is_never_sent_as_the_prompt(chat, server):
    chat.sql("UPDATE messages SET active = 0, compacted = 1")
    chat.message("a", "user", "[CONTEXT SUMMARY]: greetings")
    chat.message("a", "assistant", "anything else?")
    assert send("--regenerate").status == 0
    assert texts(server.requests[0]) == ["hello"]


def test_a_journal_that_a_crash_left_is_named_and_left_alone(chat):
    chat.close()
    with closing(sqlite3.connect(chat.path, isolation_level=None)) as writer:
        for statement in ("PRAGMA journal_mode = DELETE", "PRAGMA cache_size = 1", "BEGIN"):
            writer.execute(statement)
        writer.execute("UPDATE messages SET content = hex(zeroblob(200000))")
        left = {path: path.read_bytes() for path in chat.home.glob("state.db*")}
    for path, data in left.items():
        path.write_bytes(data)
    for done in (cli("list"), cli("show", "a"), send("go on")):
        assert done.status == 1 and "state.db-journal" in done.err and "read-only" not in done.err
    assert {path: path.read_bytes() for path in left} == left
