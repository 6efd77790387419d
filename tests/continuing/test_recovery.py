"""Opening and resuming a conversation whose last run did not finish."""

import json
import threading
from pathlib import Path

import pytest

from hermes_tui.agent import prompts
from hermes_tui.agent.earlier_turns import check_recovery
from hermes_tui.agent.events import TextDelta
from tests.continuing.driver import texts, until
from tests.support.history import call
from tests.support.model_server import Step


def recovery(agent):
    return check_recovery(agent.archive, agent.archive.family("a"))


@pytest.fixture
def interrupted(agent, history):
    calls = [call("terminal", name, command=f"echo > {name}") for name in ("done", "open")]
    history.message("a", "user", "tidy up")
    history.message("a", "assistant", "", calls=[*calls, call("read_file", "read", path="x")])
    history.message("a", "tool", "ok", tool_call_id="done")
    return agent


def test_the_check_tells_done_from_open(interrupted):
    found = recovery(interrupted)
    assert (found.session, found.last_confirmed.shown, found.outcome) == ("a", "ok", None)
    assert [use.call.id for use in found.done] == ["done"]
    assert [each.id for each in found.open_calls] == ["open", "read"]
    assert [each.id for each in found.to_fetch_again] == ["read"]


@pytest.mark.quick_cases("responses")
async def test_skipping_runs_nothing(interrupted, history, protocol):
    assert (await interrupted.send("", action="resume")).outcome == "delivered"
    skipped = ("tool", json.dumps({"error": prompts.SKIPPED}))
    assert history.rows("a")[5:] == [skipped, skipped, ("assistant", "Understood.")]
    assert (list(Path().iterdir()), recovery(interrupted)) == ([], None)


@pytest.mark.quick_cases("chat")
async def test_a_rerun_is_a_new_labelled_call_that_needs_approval(interrupted, history, protocol):
    interrupted.answers = ["once"]
    await interrupted.send("", action="resume", rerun=frozenset({0}))
    assert [path.name for path in Path().iterdir()] == ["open"]
    closed, _skipped, again, result, _reply = interrupted.transcript()[5:]
    assert (closed.call_id, prompts.SUPERSEDED in closed.shown) == ("open", True)
    assert (again.text, again.calls[0].id) == (prompts.RERUN, result.call_id)
    assert result.call_id != "open"


async def test_a_new_input_reruns_nothing(interrupted):
    assert (await interrupted.send()).outcome == "delivered"
    assert (interrupted.questions, list(Path().iterdir())) == ([], [])


async def test_a_cancelled_call_is_not_presented_as_done(agent, server):
    server.script = [Step(calls=[("terminal", {"command": "sleep 60"}), ("read_file", {"path": "x"})])]
    agent.answers = ["once"]
    run = agent.start()
    await until(lambda: agent.questions)
    run.cancel()
    await run
    found = recovery(agent)
    assert (found.outcome, found.done, found.open_calls) == ("cancelled", [], [])
    assert [each.name for each in found.given_up] == ["terminal", "read_file"]
    assert [each.name for each in found.to_fetch_again] == ["read_file"]


@pytest.mark.quick_cases("messages")
async def test_a_broken_reply_is_continued(agent, server, protocol):
    server.script = [Step("Half", breaks="drop")]
    await agent.send()
    assert (recovery(agent).outcome, "broke off" in recovery(agent).reason) == ("failed", True)
    await agent.send("", action="resume")
    assert (texts(server.requests[-1])[-2], recovery(agent)) == ("Half", None)


async def test_a_running_or_finished_conversation_needs_no_recovery(agent, server):
    server.script = [Step("ok", hold=(hold := threading.Event()))]
    run = agent.start()
    await until(lambda: agent.seen(TextDelta))
    assert recovery(agent) is None
    hold.set()
    await run
    assert recovery(agent) is None
    assert "nothing to resume" in (await agent.send("", action="resume")).reason


async def test_a_turn_that_failed_in_hermes_can_be_resumed(agent, history, server):
    history.sql("ALTER TABLE messages ADD COLUMN display_kind")
    history.message("a", "user", "tidy up")
    history.message("a", "assistant", "Not processed.", display_kind="failed_turn")
    agent.archive.store.refresh()
    assert recovery(agent).last_confirmed.text == "tidy up"
    assert (await agent.send("", action="resume")).outcome == "delivered"
    assert texts(server.requests[-1])[-3:] == ["tidy up", "Not processed.", prompts.TRY_AGAIN]
