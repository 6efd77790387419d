"""Where rows go: appends, forks, leases and locks."""

import asyncio
import json
import os
import re
import sys
import threading
import time
from pathlib import Path

import pytest

from hermes_tui.agent.events import InputStored, TextDelta
from hermes_tui.config.profiles import Profile, own_profile
from hermes_tui.model.records import Row
from hermes_tui.model.runs import NewSession
from hermes_tui.readers.hermes.transaction import lease_holder, shared_file_system
from hermes_tui.readers.hermes.writer import HermesWriter
from tests.continuing.driver import query, texts, until
from tests.support.commands import cli
from tests.support.history import call, list_as_open
from tests.support.model_server import Step
from tests.support.samples import HOMES, expected

TURN = [("user", "go on"), ("assistant", "Understood.")]
OPENING = [("user", "hello"), ("assistant", "hi")]
FAR = 4e9


async def test_a_turn_goes_to_the_tip_after_its_latest_time(agent, history, server):
    history.sql("UPDATE sessions SET end_reason = 'compression', ended_at = ?", history.tick())
    history.session("tip", "summary", parent_session_id="a")
    history.message("tip", "assistant", "from a fast clock", timestamp=FAR)
    agent.answers = ["go"]
    await agent.send()
    assert texts(server.requests[0]) == ["summary", "from a fast clock", "go on"]
    assert history.sql("SELECT role, content FROM messages WHERE timestamp > ? ORDER BY timestamp", FAR) == TURN
    assert history.rows("a") == OPENING


async def test_a_telegram_session_keeps_its_routing_and_warns_once(agent, history):
    routing = {"source": "telegram", "cwd": "/gone", "session_key": "k", "chat_id": "7", "end_reason": "session_reset"}
    history.session("t", "hello", "hi", **routing)
    assert (await agent.send(session="t")).outcome == "failed"
    agent.answers = ["go"]
    assert [(await agent.send(session="t")).outcome for _ in range(2)] == ["delivered"] * 2
    assert history.sql(f"SELECT {', '.join(routing)} FROM sessions WHERE id = 't'") == [tuple(routing.values())]
    assert (len(agent.questions), history.rows("t")) == (2, OPENING + TURN * 2)


async def test_a_session_that_we_start_is_open_only_while_it_runs(agent, history, server):
    during = []
    ending = "SELECT ended_at IS NOT NULL, end_reason FROM sessions WHERE id <> 'a'"
    server.answer = lambda body: Step("ok", before=lambda: during.extend(history.sql(ending)))
    await agent.send(session=None)
    await agent.send(session=agent.place.session)
    assert (during, history.sql(ending)) == ([(0, None)] * 2, [(1, "tui_close")])


async def test_forks_copy_the_history_up_to_a_message(agent, history):
    history.sql("UPDATE sessions SET title = 'Plan'")
    prompt = history.message("a", "user", "look")
    caller = history.message("a", "assistant", "", calls=[call("x")])
    history.message("a", "tool", "found", tool_call_id="c1")
    history.message("a", "assistant", "done")
    whole = history.rows("a")
    cases = [({"fork": True}, 6), ({"fork_after": caller}, 5), ({"fork_before": prompt}, 2), ({"fork_before": 1}, 0)]
    for request, kept in cases:
        await agent.send(**request)
        assert history.rows(agent.place.session) == whole[:kept] + TURN
        assert agent.archive.family(agent.place.session).conversation.chain == (agent.place.session,)
    forks = history.sql("SELECT DISTINCT parent_session_id, model_config, system_prompt FROM sessions WHERE id <> 'a'")
    assert forks == [("a", json.dumps({"_branched_from": "a"}), "Be brief.\n")]
    assert history.rows("a") == whole
    assert "no longer in this conversation" in (await agent.send(fork_after=999)).reason


async def test_a_compacted_message_forks_the_original_turns(agent, history, server):
    for text in ("two", "three", "four"):
        await agent.send(text)
    await agent.send("", action="compress")
    await agent.send("instead", fork_before=3)
    assert texts(server.requests[-1]) == ["hello", "hi", "instead"]


BLOCKERS = {
    "compression": "UPDATE sessions SET end_reason = 'compression'",
    "compressing": f"INSERT INTO compression_locks VALUES ('a', 'hermes', 0, {FAR})",
    "turn lease": f"INSERT INTO session_turn_leases VALUES ('a', 'pid={os.getpid()}:turn=1:platform=cli', 0, {FAR})",
    "handing": "UPDATE sessions SET handoff_state = 'pending'",
}


@pytest.mark.parametrize("reason", BLOCKERS)
async def test_an_unsafe_append_says_why_and_offers_a_fork(agent, history, server, leases, reason):
    history.sql(BLOCKERS[reason])
    assert (await agent.send()).outcome == "failed"
    assert (reason in agent.questions[0].text, server.requests) == (True, [])
    agent.answers = ["go"]
    await agent.send()
    assert (history.rows("a"), history.rows(agent.place.session)) == (OPENING, OPENING + TURN)


async def test_a_sub_agent_is_only_forked(agent, history):
    history.session("sub", "task", "done", parent_session_id="a", model_config='{"_delegate_from": "a"}')
    assert (await agent.send(session="sub")).outcome == "failed"
    assert "sub-agent" in agent.questions[0].text


async def test_a_file_that_we_cannot_write_forks_into_our_own_profile(agent, history):
    history.sql("CREATE TRIGGER messages_fts_cjk_insert AFTER INSERT ON messages BEGIN SELECT 1; END")
    agent.answers = ["go"]
    await agent.send()
    assert (agent.place.profile, history.sql("SELECT count(*) FROM messages")) == (own_profile(), [(2,)])
    assert (await asyncio.to_thread(cli, "-p", "own:default", "send", agent.place.session, "go on")).status == 0
    assert query(own_profile().database, "SELECT role, content FROM messages") == OPENING + TURN * 2


async def test_a_reply_goes_to_a_fork_if_someone_else_wrote_meanwhile(agent, history, server):
    server.script = [Step("Understood.", before=lambda: history.message("a", "user", "from Hermes"))]
    assert (await agent.send()).outcome == "delivered"
    assert history.rows("a")[2:] == [("user", "go on"), ("user", "from Hermes")]
    assert (history.rows(agent.place.session), "in a fork" in agent.notices) == (OPENING + TURN, True)


async def test_a_call_that_cannot_be_stored_does_not_run(agent, history, server):
    history.sql(
        "CREATE TRIGGER no BEFORE INSERT ON messages WHEN new.role <> 'user' BEGIN SELECT raise(FAIL, 'no'); END"
    )
    server.script, agent.answers = [Step("Paid for.", [("terminal", {"command": "echo > made"})])], ["once"]
    assert (await agent.send()).outcome == "failed"
    assert not Path("made").exists()
    assert query(own_profile().database, "SELECT content FROM messages")[-1] == ("Paid for.",)


async def test_the_turn_lease_is_held_for_the_run(agent, history, server, leases):
    history.sql("INSERT INTO session_turn_leases VALUES ('a', 'expired', 0, ?)", time.time() - 1)
    during = []
    server.script = [Step("ok", before=lambda: during.extend(leases()))]
    await agent.send()
    assert [(key, holder.endswith(":platform=hermes-tui")) for key, holder in during] == [("a", True)]
    assert leases() == []


async def test_a_lease_of_ours_counts_while_its_process_lives(agent, history, leases):
    history.sql("INSERT INTO session_turn_leases VALUES ('a', ?, 0, ?)", lease_holder(), FAR)
    assert (await agent.send()).outcome == "failed"


NO_PROCESS = 999_999_999


@pytest.mark.skipif(sys.platform != "linux", reason="pid namespaces")
@pytest.mark.parametrize("table", ["session_turn_leases", "compression_locks"])
async def test_a_dead_holder_blocks_only_if_its_pid_may_be_another_machines(agent, history, leases, table):
    namespace = re.search(":pidns=[0-9]+", lease_holder())[0]
    for holder, outcome in ((":pidns=1", "failed"), ("", "failed"), (namespace, "delivered")):
        history.sql(
            f"REPLACE INTO {table} VALUES ('a', ?, 0, ?)", f"pid={NO_PROCESS}{holder}:turn=a:b:platform=cli", FAR
        )
        assert (await agent.send()).outcome == outcome


@pytest.mark.parametrize(("roles", "forks"), [(["user"], False), (["user", "assistant"], True)])
async def test_a_prompt_that_waits_for_our_lease_is_no_reason_to_fork(agent, history, server, leases, roles, forks):
    history.sql("UPDATE sessions SET ended_at = 1, end_reason = 'cli_close'")
    theirs = [(role, "from Hermes") for role in roles]
    server.script = [Step("Understood.", before=lambda: [history.message("a", *row) for row in theirs])]
    assert (await agent.send()).outcome == "delivered"
    assert history.rows("a")[2:] == [TURN[0], *theirs, *([] if forks else TURN[1:])]
    assert (agent.place.session != "a") == forks
    assert history.sql("SELECT end_reason FROM sessions WHERE id = 'a'") == [(None,)]


async def test_a_waiting_prompt_is_not_compressed_away(agent, history, server, leases):
    for text in ("two", "three", "four"):
        await agent.send(text)
    server.script = [Step("Notes.", before=lambda: history.message("a", "user", "from Hermes"))]
    await agent.send("", action="compress")
    assert history.sql("SELECT session_id, active FROM messages WHERE content = 'from Hermes'") == [("a", 1)]
    assert agent.place.session != "a"


@pytest.mark.parametrize(
    ("entry", "warns"),
    [
        ({}, True),
        ({"surface": "tui"}, False),
        ({"session_id": "b"}, False),
        ({"pid": NO_PROCESS}, False),
        ({"pid": "soon"}, False),
        ({"process_start_time": 1.5}, False),
    ],
)
async def test_hermes_list_of_open_chats_decides_on_the_warning(agent, history, leases, entry, warns):
    history.message("a", "assistant", "just now", timestamp=time.time())
    list_as_open(history.home, **{"session_id": "a", "pid": os.getpid(), "surface": "cli", **entry})
    agent.answers = [None, "go"]
    assert [(await agent.send()).outcome for _ in range(3)] == ["failed" if warns else "delivered", *["delivered"] * 2]
    asked = [(f"(cli, process {os.getpid()})" in each.text, each.with_yes, each.unattended) for each in agent.questions]
    assert asked == [(True, "go", None)] * 2 * warns


async def test_one_run_does_not_release_anothers_lease(agent, history, server, leases):
    history.session("b", "hello", "hi")
    server.script = [Step("ok", hold=(hold := threading.Event()))]
    first = agent.start(input_id="a long shared prefix 1")
    await until(lambda: agent.seen(TextDelta))
    await agent.send(session="b", input_id="a long shared prefix 2")
    assert [key for key, _holder in leases()] == ["a"]
    hold.set()
    await first


@pytest.mark.quick_cases("WAL")
@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
async def test_a_held_write_lock_is_waited_out_and_the_reply_saved(agent, history, server, journal):
    agent.archive.store.close()
    history.sql(f"PRAGMA journal_mode = {journal}")
    server.script = [Step("Understood.", before=lambda: history.sql("BEGIN EXCLUSIVE"))]
    run = agent.start()
    await until(lambda: "is writing" in agent.notices)
    run.cancel()
    await asyncio.sleep(0)
    history.sql("COMMIT")
    await run
    assert history.rows("a") == OPENING + TURN


async def test_an_input_that_waits_for_the_write_lock_can_be_cancelled(agent, history):
    history.sql("BEGIN IMMEDIATE")
    run = agent.start()
    await until(lambda: "is writing" in agent.notices)
    run.cancel()
    assert (await run).outcome == "cancelled"
    assert (agent.seen(InputStored), history.rows("a")) == ([], OPENING)


@pytest.mark.thorough
@pytest.mark.parametrize("name", HOMES)
async def test_every_sample_conversation_is_continued_or_forked(sample_home, driver_for, name):
    home = sample_home(name)
    path, known = home / "state.db", expected(home)
    if known.get("must_not_append") and query(path, "SELECT 1 FROM sqlite_master WHERE name = 'session_turn_leases'"):
        query(path, "UPDATE session_turn_leases SET holder = ?", lease_holder())  # The sample's pids are invented.
    before = path.read_bytes()
    agent = driver_for(Profile("default", path, "hermes"))
    layout = agent.archive.store.database.query("SELECT sql FROM sqlite_master")
    rows = agent.archive.store.database.query("SELECT * FROM messages")
    journal_mode = [("wal" if before[18] == 2 else "delete",)]  # From the file's header.
    for conversation in known["conversations"]:
        agent.answers, in_tip = ["go", "go"], "SELECT count(*) FROM messages WHERE session_id = ?"
        had = agent.archive.store.database.query(in_tip, [conversation["tip"]])
        ended = await agent.send(session=conversation["root"], model="test-model")
        if conversation["tip"] in known.get("must_not_append", ()):
            assert "fork" in agent.questions[-1].choices[0][1] and agent.place.session != conversation["tip"]
            assert agent.archive.store.database.query(in_tip, [conversation["tip"]]) == had
        else:
            assert ended.outcome == "delivered", ended.reason
            assert agent.place.session == conversation["tip"]
            assert [(each.role, each.text) for each in agent.transcript(conversation["root"])[-2:]] == TURN
    await agent.close()
    if journal_mode == [("wal",)]:
        assert path.read_bytes() == before, "a checkpoint ran"
    assert query(path, "PRAGMA journal_mode") == journal_mode
    assert query(path, "SELECT sql FROM sqlite_master") == layout
    assert query(path, "SELECT * FROM messages")[: len(rows)] == rows


async def test_newer_columns_are_filled_without_their_triggers(agent, history):
    for column in ("message_uid", "display_order"):
        history.sql(f"ALTER TABLE messages ADD COLUMN {column}")
        unset = f"new.{column} IS NULL"
        history.sql(f"CREATE TRIGGER {column} AFTER INSERT ON messages WHEN {unset} BEGIN SELECT raise(FAIL, ''); END")
    history.sql("UPDATE sqlite_sequence SET seq = 9")
    await agent.send()
    added = history.sql("SELECT id, display_order, length(message_uid) FROM messages WHERE id > 2")
    assert added == [(10, 10, 32), (11, 11, 32)]


def test_our_own_profiles_wal_stays_bounded(driver_for):
    store = driver_for(own_profile()).archive.store
    position, sizes = HermesWriter(store).start(NewSession("a", "tui", "m", "System."))[0], []
    for number in range(150):
        position = HermesWriter(store).append(position, [Row(0, "user", f"message {number} " * 200)])[0]
        sizes.append(store.database.stamp().wal_size)
    assert max(sizes) < 2_000_000
    assert store.database.query("SELECT count(*) FROM messages") == [(150,)]


def test_shared_file_systems_are_recognised(tmp_path):
    (mounts := tmp_path / "mounts").write_text("a / ext4 rw\nb /mnt/my\\040nas nfs4 rw\nc /mnt/my\\040nas/x ext4 rw\n")
    paths = ["/mnt/my nas/state.db", "/mnt/my nas/x/state.db", "/mnt/my nasty/state.db"]
    assert [shared_file_system(path, str(mounts)) for path in paths] == ["nfs4", None, None]


async def test_an_unknown_mandatory_column_is_named(history, driver_for):
    history.session("a")
    history.sql("ALTER TABLE messages RENAME TO old")
    history.sql("CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, timestamp, tenant NOT NULL)")
    agent = driver_for(Profile("default", history.path, "hermes"))
    assert (await agent.send()).outcome == "failed"
    assert "messages.tenant" in agent.questions[0].text
