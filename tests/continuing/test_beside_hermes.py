"""Appending adds rows to Hermes' file and does nothing else to it, whatever Hermes does meanwhile."""

import asyncio
import json

import pytest

from hermes_tui.config.profiles import own_profile
from hermes_tui.readers.hermes.transaction import writing
from tests.continuing.driver import query, texts
from tests.support.commands import cli
from tests.support.damage import leaf_pages, listed, zero_page
from tests.support.model_server import Step

OPENING = [("user", "hello"), ("assistant", "hi")]
TURN = [("user", "go on"), ("assistant", "Understood.")]
FAR = 4e9


@pytest.fixture
def chat(history, server):
    history.session("a", "hello", "hi", model="test-model", system_prompt="Be brief.\n")
    server.configure(history.home)
    return history


def send(*arguments):
    done = cli("send", *arguments)
    assert done.status == 0, done.err


def forks(history):
    return [history.rows(key) for (key,) in history.sql("SELECT id FROM sessions WHERE id <> 'a'")]


def test_a_long_wal_is_left_for_hermes_to_checkpoint(chat):
    chat.sql("PRAGMA wal_autocheckpoint = 0")
    chat.session("large", "x" * 5_000_000)  # By default SQLite checkpoints from 1,000 pages on.
    chat.crash()
    before = chat.path.read_bytes()
    send("a", "go on")
    assert chat.path.stat().st_size == len(before) and chat.path.read_bytes() == before
    assert query(chat.path, "SELECT role, content FROM messages WHERE session_id = 'a'") == OPENING + TURN


def test_no_checkpoint_runs_when_everyone_else_closes_the_file_during_our_write(chat):
    before = chat.path.read_bytes()
    with chat.archive() as archive, writing(archive.store) as transaction:
        transaction.update_session("a", {"title": "Ours"})
        chat.close()
        archive.store.close()
    assert chat.path.read_bytes() == before


@pytest.mark.parametrize("journal", ["wal", "delete"])
@pytest.mark.parametrize("old_release", [False, True])
def test_the_layout_the_journal_mode_and_earlier_rows_stay(chat, journal, old_release):
    if old_release:
        chat.db.executescript(
            """DROP INDEX idx_messages_session_active; DROP TABLE session_model_usage; DROP TABLE compression_locks;
            ALTER TABLE messages DROP COLUMN active; ALTER TABLE messages DROP COLUMN compacted;
            ALTER TABLE sessions DROP COLUMN archived;"""
        )
    chat.sql(f"PRAGMA journal_mode = {journal}")
    chat.close()
    kept = ("SELECT sql FROM sqlite_master", "PRAGMA journal_mode", "SELECT * FROM messages WHERE id <= 2")
    before = [query(chat.path, sql) for sql in kept]
    send("a", "go on")
    assert [query(chat.path, sql) for sql in kept] == before
    assert query(chat.path, "SELECT role, content FROM messages") == OPENING + TURN
    assert query(chat.path, "SELECT message_count, output_tokens FROM sessions") == [(2, 50)]


def test_the_model_is_sent_what_hermes_would_send(chat, server):
    chat.db.executescript(
        """CREATE TABLE system_prompts AS SELECT 'h' AS hash, 'Stored once.' AS prompt;
        ALTER TABLE sessions ADD COLUMN system_prompt_hash DEFAULT 'h'; UPDATE sessions SET system_prompt = NULL;"""
    )
    chat.message("a", "user", "Review the conversation above and save what is worth keeping.")
    chat.message("a", "assistant", "Nothing to save.")
    chat.message("a", "user", "as typed", api_content="as sent")
    items = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "from Codex"}]}]
    chat.message("a", "assistant", "", codex_message_items=json.dumps(items))
    send("a", "go on")
    assert server.requests[0]["messages"][0]["content"] == "Stored once."
    assert texts(server.requests[0]) == ["hello", "hi", "as sent", "from Codex", "go on"]


def test_a_dry_run_shows_the_request_and_neither_sends_nor_writes(chat, server):
    before = list(chat.db.iterdump())
    body = cli("send", "a", "go on", "--dry-run").json
    assert (body["messages"][0]["content"], texts(body)) == ("Be brief.\n", ["hello", "hi", "go on"])
    assert (list(chat.db.iterdump()), server.requests) == (before, [])


@pytest.mark.parametrize(
    "meanwhile",
    [
        "UPDATE messages SET active = 0 WHERE content = 'go on'",
        "DELETE FROM messages WHERE content = 'go on'",
        "UPDATE sessions SET end_reason = 'compression'",
        f"INSERT INTO compression_locks VALUES ('a', 'hermes', 0, {FAR})",
    ],
)
def test_a_reply_goes_to_a_fork_if_hermes_undid_the_prompt_or_compresses(chat, server, meanwhile):
    server.script = [Step("Understood.", before=lambda: chat.sql(meanwhile))]
    send("a", "go on")
    assert (TURN[1] in chat.rows("a"), forks(chat)) == (False, [OPENING + TURN])


@pytest.mark.parametrize(
    ("table", "column"), [("session_admissions", "target_session_id"), ("worker_executions", "session_id")]
)
def test_a_turn_that_hermes_has_queued_goes_first(chat, table, column):
    chat.sql(f"CREATE TABLE {table} AS SELECT 'a' AS {column}, 'queued' AS status")
    assert cli("send", "a", "go on").status == 1
    assert chat.rows("a") == OPENING
    chat.sql(f"UPDATE {table} SET status = 'terminal'")
    send("a", "go on")
    assert chat.rows("a") == OPENING + TURN


def test_the_reason_for_which_hermes_ended_the_session_meanwhile_stays(chat, server):
    chat.sql("UPDATE sessions SET end_reason = 'cli_close', ended_at = ?", chat.tick())
    server.script = [Step("ok", before=lambda: chat.sql("UPDATE sessions SET end_reason = 'session_reset'"))]
    send("a", "go on")
    assert chat.sql("SELECT end_reason FROM sessions") == [("session_reset",)]


def test_a_damaged_file_is_not_written(chat):
    for role in ("user", "assistant") * 6:
        chat.message("a", role, "filler " * 130)
    chat.close()
    zero_page(chat.path, leaf_pages(chat.path, "messages")[1])
    before = chat.path.read_bytes()
    assert "damaged" in cli("send", "a", "go on").err
    assert chat.path.read_bytes() == before and not any(wal.stat().st_size for wal in chat.home.glob("*-wal"))


def test_a_fork_has_no_parent_where_hermes_would_hide_it_as_a_sub_agent(chat):
    chat.sql("ALTER TABLE sessions DROP COLUMN archived")
    send("a", "go on", "--fork")
    assert (chat.sql("SELECT DISTINCT parent_session_id FROM sessions"), len(listed())) == ([(None,)], 2)


@pytest.mark.parametrize("own", [False, True])
async def test_compression_never_hides_a_row_that_arrived_meanwhile(agent, history, driver_for, server, own):
    agent, path = (driver_for(own_profile()), own_profile().database) if own else (agent, history.path)
    await agent.send("first", session=None)
    session = agent.place.session
    for text in ("two", "three", "four"):
        await agent.send(text, session=session)
    late = f"INSERT INTO messages (session_id, role, content, timestamp) VALUES ('{session}', 'user', 'late', {FAR})"
    server.script = [Step("NOTES", before=lambda: query(path, late))]
    await agent.send("", session=session, action="compress")
    assert "late" in texts((await asyncio.to_thread(cli, "--db", path, "send", session, "next", "--dry-run")).json)[-1]
