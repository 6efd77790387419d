"""Sub-agents, the turns that Hermes starts itself, and the time in between."""

import pytest

from hermes_tui.agent.events import InputStored, Progress, Waiting
from hermes_tui.agent.hermes import run
from hermes_tui.agent.hermes import session as hermes_session
from tests.app.driver import running
from tests.hermes_engine.driver import APPROVAL, NEVER, TOOL_END, TOOL_START, say, until
from tests.support.commands import cli

DELEGATING = [["delegate", "Count parsnips"], say("Sent off.")]
ASKING = [TOOL_START, APPROVAL, ["echo_answer"], TOOL_END]


def own_turn(text, *steps, status="complete"):
    return ["own_turn", [*steps, say(text)], {"text": text, "status": status}]


def result_after(gate, *steps):
    return [["await_file", gate], ["subagent_ends"], own_turn("Twelve.", *steps)]


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(run, "POSSIBLE_TURN_SECONDS", 0)


def test_send_waits_for_each_sub_agent_and_its_turn(hermes):
    working = [["await_file", "asked"], ["event", "subagent.tool", {"tool_name": "terminal", "text": "wc"}]]
    # Hermes takes a while between a sub-agent's end and the turn for its result.
    ends = [["subagent_ends"], ["sleep", 0.2]]
    hermes.script(
        turn=[["delegate", "Count leeks"], *DELEGATING],
        afterwards=[*working, *ends, own_turn("Five."), *ends, own_turn("Twelve.")],
    )
    done = cli("send", "chat", "Go")
    assert done[:2] == (0, "Sent off.\nFive.\nTwelve.\n")
    assert all(words in done.err for words in ("Ctrl+C cancels", "Count parsnips", "Sub-agent: terminal wc"))


@pytest.mark.parametrize(
    ("afterwards", "reason"),
    [([["subagent_ends"]], "did not reply"), ([["subagent_ends"], own_turn("HTTP 500", status="error")], "HTTP 500")],
)
async def test_a_result_that_gets_no_answer_fails_the_run(hermes, driver, monkeypatch, afterwards, reason):
    monkeypatch.setattr(run, "OWED_TURN_SECONDS", 0.1 if len(afterwards) == 1 else 60)
    hermes.script(turn=DELEGATING, afterwards=afterwards)
    ended = await driver.run("chat", "Go")
    assert (ended.outcome, reason in ended.reason) == ("failed", True)


async def test_a_cancel_ends_the_sub_agents_with_their_hermes(hermes, driver):
    hermes.script(turn=DELEGATING)
    waiting = driver.start("chat", "Go")
    await until(lambda: driver.of(Waiting))
    assert driver.of(InputStored)
    waiting.cancel()
    assert (await waiting).outcome == "cancelled"
    assert (len(hermes.calls("session.interrupt")), hermes.survivors()) == (1, [])


async def test_a_turn_that_follows_while_hermes_is_still_busy_is_waited_for(hermes, driver):
    judging = [["sleep", 0.2], own_turn("Round two."), ["working", False]]
    hermes.script(dialect="requests", turn=[["working", True], say("Round one.")], afterwards=judging)
    assert (await driver.run("chat", "Go")).reply == "Round two."


@pytest.mark.quick_cases("script0", "script2")
@pytest.mark.parametrize(
    "script",
    [
        {"submitted": "queued", "beforehand": [own_turn("Cut", status="interrupted"), ["sleep", 0.2]]},
        {"submitted": "queued", "beforehand": [own_turn("Whole."), ["sleep", 0.2]]},
        {"submitted": "redirected"},
        {"submitted": "steered"},
    ],
)
async def test_a_prompt_that_finds_hermes_busy_gets_its_answer(hermes, driver, script):
    hermes.script(**script)
    ended = await driver.run("chat", "Go")
    assert (ended.outcome, ended.reply) == ("delivered", "Done.")


@pytest.mark.parametrize("cancelled", [False, True])
async def test_an_automatic_continuation_is_shown_and_not_cut_short(hermes, driver, cancelled):
    resuming = [say("Resumed. "), ["await_file", "gate"], ["event", "message.complete", {"text": "Resumed. "}]]
    hermes.script(on_opening=[["event", "message.start"]], once_open=resuming)
    sending = driver.start("chat", "Go")
    await until(lambda: driver.streamed)
    assert (hermes.calls("prompt.submit"), len(driver.of(Progress))) == ([], 1)
    if cancelled:
        sending.cancel()
        await until(lambda: hermes.calls("session.interrupt"))
    hermes.open_gate("gate")
    expected = ("cancelled", "Resumed. ", []) if cancelled else ("delivered", "Resumed. Done.", [InputStored()])
    assert ((await sending).outcome, driver.streamed, driver.of(InputStored)) == expected


async def test_of_two_approvals_that_cannot_be_told_apart_neither_is_granted(hermes, driver):
    hermes.script(turn=[TOOL_START, APPROVAL, ["await_file", "gate"], APPROVAL, ["echo_answer"], TOOL_END])
    sending = driver.start("chat", "Go", answers=[NEVER, "once"])
    await until(lambda: driver.questions)
    hermes.open_gate("gate")
    await until(sending.done)
    assert [(each["choice"], each["all"]) for each in hermes.calls("approval.respond")] == [("deny", True)]
    assert driver.withdrawn == driver.questions


async def test_nothing_else_closes_a_session_in_which_hermes_is_at_work(hermes, driver, history, server):
    server.configure(history.home)
    history.session("other", "Hello", "Hi", ended_at=history.clock + 900, end_reason="cli_close")
    hermes.script(afterwards=[["await_file", "gate"], own_turn("Built.", ["await_file", "end"])])
    await driver.run("chat", "Go")
    hermes.open_gate("gate")
    await until(lambda: driver.at_work)
    hermes.script(afterwards=[])
    for fields in ({"engine": "builtin"}, {"action": "compress"}):
        assert "still at work" in (await driver.run("chat", "More", **fields)).reason
    assert (await driver.run("other", "Go")).outcome == "delivered"
    assert hermes.calls("session.close") == []
    hermes.open_gate("end")
    assert (await driver.run("chat", action="follow")).reply == "Built."


async def test_an_idle_hermes_is_ended_once_its_background_commands_are(hermes, driver, monkeypatch):
    monkeypatch.setattr(hermes_session, "IDLE_SECONDS", 0)
    hermes.script(commands=["make"])
    await driver.run("chat", "Go")
    await until(lambda: len(hermes.calls("process.list")) > 2)
    assert hermes.calls("session.close") == []
    hermes.script(commands=[])
    await until(lambda: not hermes.survivors())
    assert len(hermes.calls("session.close")) == 1
    assert (await driver.run("chat", "Again")).outcome == "delivered"


def test_send_names_the_background_commands_that_it_ends(hermes):
    hermes.script(commands=["npm start"])
    assert "ends with Hermes: npm start" in cli("send", "chat", "Go").err


async def test_the_app_takes_a_message_while_a_sub_agent_works_and_shows_its_turn(hermes, history):
    hermes.script(turn=DELEGATING, afterwards=result_after("gate", *ASKING))
    async with running(history.home) as ui:
        await ui.press("c", *"go", "enter")
        await ui.see("Waiting for 1 sub-agent")
        assert "Count parsnips" in ui.text()
        hermes.script(turn=[say("Meanwhile.")], stores="Meanwhile.", afterwards=[])
        await ui.press(*"more", "enter")
        await ui.until(lambda: "Meanwhile." in ui.text() and "Waiting for 1 sub-agent" in ui.text())
        hermes.open_gate("gate")
        await ui.see("Allow once (1)")  # Until the command is in view, Enter only turns the page.
        await ui.press("up", "enter")
        await ui.see("Twelve.")
        await ui.until(lambda: not ui.browser.is_busy)
        assert [each["choice"] for each in hermes.calls("approval.respond")] == ["once"]
        assert (len(hermes.calls("session.resume")), hermes.calls("session.close")) == (1, [])


@pytest.mark.thorough
async def test_the_app_streams_a_turn_that_nobody_asked_for(hermes, history):
    later = own_turn("Built.", say("Half way. "), ["await_file", "end"], *ASKING)
    hermes.script(dialect="requests", afterwards=[["await_file", "gate"], later])
    async with running(history.home) as ui:
        await ui.press("c", *"go", "enter")
        await ui.until(lambda: "Done." in ui.text() and not ui.browser.is_busy)
        hermes.open_gate("gate")
        await ui.see("Half way.")
        hermes.open_gate("end")
        await ui.see("rm -r old")
        await ui.press("enter")
        await ui.until(lambda: "Built." in ui.text() and not ui.browser.is_busy)
    assert {"choice": "deny"} in [each.get("result") for each in hermes.heard]


async def test_the_first_screen_can_have_hermes_create_its_database(hermes, history):
    history.close()
    history.path.rename(history.home / "blank.db")
    async with running(None) as ui:
        await ui.see("Start Hermes' history")
        await ui.press("down", "enter")
        await ui.until(lambda: ui.browser and ui.browser.profiles.are_listed)
        assert ui.browser.archive.profile.database == history.path
