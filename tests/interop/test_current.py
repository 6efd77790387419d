"""What only the current Hermes has: leases, a list of open chats, automatic continuation and pruning."""

import asyncio
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from hermes_tui.agent.events import Progress, TextDelta
from hermes_tui.agent.hermes import session as hermes_session
from tests.hermes_engine.driver import Driver, until
from tests.interop.model import call
from tests.interop.releases import CURRENT, VERSIONS
from tests.support.commands import cli

pytestmark = [pytest.mark.interop, pytest.mark.skipif(CURRENT not in VERSIONS, reason="run .ci/run interop_current")]


def was_asked(model, prompt):
    return any(body.get("tools") and prompt in str(body["messages"][-1]["content"]) for body in model.requests)


@pytest.mark.parametrize(("engine", "model_name"), [("builtin", ""), ("hermes", ""), ("hermes", "other-model")])
async def test_a_turn_follows_at_once_on_a_crash(hermes, model, engine, model_name):
    """The crash leaves a lease, an entry among the open chats, and a turn that Hermes continues by itself."""
    async with Driver() as driver:
        run = driver.start(None, "never finish")
        await until(lambda: driver.of(TextDelta))
        psutil.Process().children()[0].kill()
        assert (await run).outcome == "failed"
        assert len(hermes.sql("SELECT holder FROM session_turn_leases")) == 1
        model.stopped.set()
        session = driver.located.conversation
        ended = await driver.run(session, "after the crash", engine=engine, model=model_name)
    assert (ended.outcome, driver.questions) == ("delivered", []), ended.reason
    assert ended.reply.strip() == "Noted: after the crash"
    assert hermes.session_of("after the crash") == session


async def test_a_prompt_that_waits_for_our_lease_forks_nothing(hermes, model):
    async with Driver() as driver:
        await driver.run(None, "opening")
        session = driver.located.conversation
        # A second window on the same Hermes, which knows nothing of our lock.
        (window,) = driver.engines._hermes.instances
        opened = window._open
        await window._stop_listening()
        async with Driver() as ours:
            run = ours.start(session, "slowly, from us", engine="builtin")
            await until(lambda: was_asked(model, "slowly, from us") or run.done())
            await opened.gateway.call("prompt.submit", session_id=opened.live_id, text="from Hermes")
            following = driver.start(session, action="follow")
            await until(lambda: any("waiting" in each.text for each in driver.of(Progress)))
            model.go_on.set()
            assert [(await each).outcome for each in (run, following)] == ["delivered"] * 2
    assert hermes.sql("SELECT id FROM sessions") == [(session,)]
    assert hermes.session_of("from Hermes") == hermes.session_of("slowly, from us")
    assert model.context_of("from Hermes")[-2:] == ["Noted: slowly, from us", "from Hermes"]


async def test_a_chat_that_is_open_in_another_hermes_is_left_alone_until_that_is_idle(hermes, monkeypatch):
    async with Driver() as first, Driver() as second:
        await first.run(None, "opening")
        session, (gateway,) = first.located.conversation, psutil.Process().children()
        assert f"open in Hermes (tui, process {gateway.pid})" in (await second.run(session, "too early")).reason
        with pytest.raises(AssertionError, match=f"PID {gateway.pid}"):
            await asyncio.to_thread(hermes.command, "sessions", "optimize")
        monkeypatch.setattr(hermes_session, "IDLE_SECONDS", 0)
        await first.engines.warm("hermes", session)
        await until(lambda: not gateway.is_running())
        for driver in (first, second):
            driver.archive.syncer.release()  # As the app does.
        await asyncio.to_thread(hermes.command, "sessions", "optimize")
        assert (await second.run(session, "in time")).outcome == "delivered"


def test_a_chat_that_we_pinned_and_its_sub_agent_survive_pruning(hermes):
    for goal in ("count parsnips", "count leeks"):
        assert cli("send", "--new", "--engine", "hermes", call("delegate_task", goal=goal)).status == 0
    pinned, subagent = (
        hermes.session_of(call("delegate_task", goal="count parsnips")),
        hermes.session_of("count parsnips"),
    )
    assert cli("edit", pinned, "--pin").status == 0
    long_ago = time.time() - 200 * 86400
    with closing(sqlite3.connect(hermes.home / "state.db")) as connection, connection:
        aged = connection.execute(
            "UPDATE sessions SET started_at = ?1, ended_at = ?1, last_activity_at = ?1", [long_ago]
        )
        assert aged.rowcount == 4
        connection.execute("UPDATE messages SET timestamp = ?", [long_ago])
    hermes.chat("any chat starts the pruning")
    left = {session for (session,) in hermes.sql("SELECT id FROM sessions")}
    assert left == {pinned, subagent, hermes.session_of("any chat starts the pruning")}
    assert [each["id"] for each in cli("search", "parsnips", "--json").json] == [pinned]
