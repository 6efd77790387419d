"""A repeated input id gets the reply of its own run, or has that run finished. Never anything else."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from hermes_tui.agent.builtin.storing import RunStorage
from hermes_tui.config.profiles import Profile, own_profile
from hermes_tui.errors import StoreError
from hermes_tui.readers.hermes.writer import HermesWriter
from hermes_tui.system.folders import data_folder
from hermes_tui.system.shells import typed_command
from tests.continuing.driver import Driver
from tests.support.model_server import Step

RELEASED_NOTES = Path(__file__).with_name("notes-0.1.0.sql")


async def send(agent, session="a", input_id="1", **request):
    agent.answers = ["go"]  # After another program's row, the conversation may be open in Hermes.
    ended = await agent.send("x", session, input_id=input_id, repeatable=True, **request)
    return ended.reply if ended.outcome == "delivered" else f"{ended.outcome}: {ended.reason}"


def stranger(history, role="assistant", session="a"):
    return lambda: history.message(session, role, "Not ours.", finish_reason="stop")


def calls_once(body):
    return Step("Done.") if any(each["role"] == "tool" for each in body["messages"]) else Step(calls=[("x", {})])


async def test_an_id_is_counted_within_what_it_is_sent_to(agent, history, server):
    history.session("b", "hello", "hi")
    targets = [{"session": "a"}, {"session": "b", "fork": True}, {"session": None}]
    targets += [{"session": None, "chat": "bot:1", "input_id": "2 3"}]
    targets += [{"session": None, "chat": "bot:1 2", "input_id": "3"}]
    server.script = [Step(f"Reply {number}") for number in range(len(targets))]
    begun = []
    for number, target in enumerate(targets):
        assert await send(agent, **target) == f"Reply {number}"
        begun.append(agent.place.conversation)
    for number, target in enumerate(targets):
        assert await send(agent, **target) == f"Reply {number}"
    # A script that has learnt the new conversation's id may repeat its input there.
    assert [await send(agent, session) for session in begun[1:3]] == ["Reply 1", "Reply 2"]
    assert len(server.requests) == len(targets)


@pytest.mark.parametrize("role", ["user", "assistant"])
async def test_a_run_that_forked_and_failed_is_finished_in_its_fork(agent, history, server, role):
    server.script = [Step(calls=[("x", {})], before=stranger(history, role)), Step(status=401)]
    server.answer = calls_once
    assert (await send(agent)).startswith("failed")
    fork = agent.place.conversation
    assert [await send(agent), await send(agent)] == ["Done.", "Done."]
    assert [role for role, _text in history.rows(fork)[2:]] == ["user", "assistant", "tool", "assistant"]
    assert (len(history.rows("a")), len(server.requests)) == (4, 3)


async def test_a_run_that_died_in_its_fork_is_finished_there_unless_it_was_overtaken(
    agent, history, server, monkeypatch
):
    monkeypatch.setattr(RunStorage, "finish", lambda storage, *ending: storage._close())
    server.script = [Step(calls=[("x", {})], before=stranger(history)), Step(status=401), Step(status=401)]
    await send(agent)
    fork = agent.place.conversation
    await send(agent)
    assert agent.place.conversation == fork != "a"
    stranger(history, "user", fork)()
    assert ((await send(agent)).startswith("failed"), len(server.requests)) == (True, 3)


@pytest.mark.parametrize("dies", [False, True])
async def test_another_programs_row_is_not_our_reply(agent, history, server, monkeypatch, dies):
    if dies:
        monkeypatch.setattr(RunStorage, "finish", lambda storage, *ending: storage._close())
    server.script = [Step(status=401)]
    await send(agent)
    stranger(history)()
    assert await send(agent) == "Understood."
    stranger(history)()
    assert (await send(agent), len(server.requests)) == ("Understood.", 2)


async def test_a_reply_whose_row_now_holds_something_else_is_not_printed(agent, history):
    history.session("b")
    await send(agent)
    history.sql("UPDATE messages SET session_id = 'b', content = 'Not ours.' WHERE content = 'Understood.'")
    assert "no longer" in await send(agent)


async def test_the_reply_to_a_resumed_run_is_the_inputs_reply(agent, server):
    server.script = [Step(status=401), Step("Resumed.")]
    await send(agent)
    await agent.send("", action="resume")
    assert (await send(agent), len(server.requests)) == ("Resumed.", 2)


async def test_a_run_that_moved_to_our_own_profile_is_found_there(agent, history, server, monkeypatch):
    def full(*arguments):
        raise StoreError("The disk is full.")

    with monkeypatch.context() as patched:
        server.script = [Step(calls=[("x", {})], before=lambda: patched.setattr(HermesWriter, "append", full))]
        await send(agent)
    fork = agent.place.conversation
    stranger(history)()
    assert typed_command(["hermes-tui", "send", "-p", "own:default", fork]) in await send(agent)
    own = Driver(own_profile(), server)
    assert await send(own, fork) == "Understood."
    await own.close()
    assert (await send(agent), len(server.requests)) == ("Understood.", 2)


async def test_the_notes_of_the_first_release_open_and_its_ids_count_within_a_conversation(history, server, driver_for):
    data_folder().mkdir(parents=True)
    notes, rows = RELEASED_NOTES.read_text(encoding="utf-8").split("-- state.db\n")
    with closing(sqlite3.connect(data_folder() / "notes.db")) as connection:
        connection.executescript(notes.replace("$DATABASE", str(history.path.resolve())))
    history.db.executescript(rows)
    agent = driver_for(Profile("default", history.path, "hermes"))
    server.answer = calls_once
    assert (await send(agent, "a", "plain"), server.requests) == ("Reply to plain.", [])
    assert [await send(agent, "b", "plain"), await send(agent, None, "plain")] == ["Done.", "Done."]
