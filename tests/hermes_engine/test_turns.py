import asyncio
import json
from pathlib import Path

import pytest

from hermes_tui.agent.events import InputStored, ReasoningDelta, StepStored, TextDelta, ToolFinished, ToolStarted
from tests.hermes_engine.driver import APPROVAL, NEVER, TOOL_END, TOOL_START, say, until
from tests.support.commands import cli


async def test_a_turn_streams_and_only_hermes_writes_it(hermes, dialect, driver, history):
    noise = [["print", "a plugin's banner"], ["print", "[1]"], ["event", "message.delta", {"text": "no"}, "another"]]
    hermes.script(turn=[["event", "reasoning.delta", {"text": "Hm."}], *noise, TOOL_START, TOOL_END, say("Done.")])
    ended = await driver.run("chat", "List it")
    assert (ended.outcome, ended.reply) == ("delivered", "Done.")
    assert driver.events[-10:-4] == [
        ReasoningDelta("Hm."),
        InputStored(),
        StepStored(),
        ToolStarted("terminal", "ls"),
        ToolFinished("terminal"),
        TextDelta("Done."),
    ]
    assert history.rows("chat")[2:] == [("user", "List it"), ("assistant", "Done.")]


async def test_text_is_not_called_stored_while_an_old_release_holds_it_in_memory(hermes, driver):
    hermes.script(stores_late=True, turn=[say("Looking."), TOOL_START, ["await_interrupt"]])
    run = asyncio.ensure_future(driver.run("chat", "List it"))
    await until(lambda: driver.of(ToolStarted))
    assert not driver.of(StepStored | InputStored)
    run.cancel()
    await run
    assert driver.of(InputStored)


async def test_a_prompt_that_hermes_failed_to_store_is_reported(hermes, driver):
    hermes.script(forgets="user")
    assert (await driver.run("chat", "Go")).outcome == "delivered"
    assert "did not store" in driver.notices[-1]


async def test_warming_resumes_nothing_and_later_turns_reuse_the_session(hermes, driver):
    await driver.engines.warm("hermes")
    assert hermes.calls("client.capabilities") == [{"server_requests": True}]
    assert hermes.calls("session.resume") == []
    hermes.script(busy_afterwards=2, afterwards=[["event", "message.complete", {"text": "A turn of Hermes' own."}]])
    assert [(await driver.run("chat", text)).reply for text in ("One", "Two")] == ["Done.", "Done."]
    assert len(hermes.calls("session.resume")) == 1
    await driver.engines.close()
    assert len(hermes.calls("session.close")) == 1
    assert hermes.survivors() == []


@pytest.mark.quick_cases(
    "events-approval-payload0-once-once-result0",
    "events-approval-payload1-None-deny-result1",
    "requests-approval-payload0-once-once-result0",
    "requests-approval-payload1-None-deny-result1",
    "events-sudo-payload3-hunter2-hunter2-result3",
    "requests-clarify-payload2-\\u8336-\\u8336-result2",
)
@pytest.mark.parametrize(
    ("topic", "payload", "answer", "sent", "result"),
    [
        ("approval", APPROVAL[2], "once", "once", {"choice": "once"}),
        ("approval", APPROVAL[2], None, "deny", {"choice": "deny"}),
        ("clarify", {"question": "Which?", "choices": ["tea"]}, "茶", "茶", {"answers": {"a": "茶"}}),
        ("sudo", {}, "hunter2", "hunter2", {"value": "hunter2"}),
        ("secret", {"prompt": "Token?"}, "hunter2", "hunter2", {"value": "hunter2"}),
    ],
)
async def test_questions_are_answered(hermes, dialect, driver, topic, payload, answer, sent, result):
    hermes.script(turn=[TOOL_START, ["ask", topic, payload], ["echo_answer"], TOOL_END])
    await driver.run("chat", "Go", answers=[answer])
    assert driver.streamed == (sent if dialect == "events" else json.dumps(result))
    (question,) = driver.questions
    assert question.secret == (topic in ("sudo", "secret"))
    assert question.with_yes is None
    if topic == "approval":
        assert (question.detail, [choice for choice, _ in question.choices]) == ("rm -r old", ["once", "deny"])


async def test_an_unknown_request_is_declined(hermes, driver):
    hermes.script(dialect="requests", turn=[["ask", "hologram", {}], ["echo_answer"]])
    await driver.run("chat", "Go")
    assert (driver.streamed, driver.questions) == ("-32601", [])


async def test_an_expired_approval_is_withdrawn_and_cancel_interrupts(hermes, dialect, driver):
    expiry = TOOL_END if dialect == "events" else ["event", "request.cancel", {"id": "q1"}]
    hermes.script(turn=[TOOL_START, APPROVAL, ["await_file", "gate"], expiry, ["await_interrupt"]])
    run = asyncio.ensure_future(driver.run("chat", "Go", answers=[NEVER]))
    await until(lambda: driver.questions)  # One that expires before it is shown is never asked at all.
    hermes.open_gate("gate")
    await until(lambda: driver.withdrawn)
    run.cancel()
    assert (await run).outcome == "cancelled"
    assert len(hermes.calls("session.interrupt")) == 1
    assert hermes.calls("approval.respond") == []
    hermes.script(turn=[])
    assert (await driver.run("chat", "Again")).outcome == "delivered"
    assert driver.streamed == "Done."


async def test_another_tool_ending_leaves_an_approval_open(hermes, driver):
    reading = [["event", f"tool.{verb}", {"name": "read_file"}] for verb in ("start", "complete")]
    hermes.script(turn=[TOOL_START, reading[0], APPROVAL, reading[1], ["echo_answer"], TOOL_END])
    await driver.run("chat", "Go", answers=["once"])
    assert driver.streamed == "once"


@pytest.mark.parametrize(
    ("ending", "reason"),
    [({"text": "HTTP 401", "status": "error"}, "HTTP 401"), ({"text": None, "status": "complete"}, "empty reply")],
)
async def test_a_failed_turn_says_why(hermes, driver, ending, reason):
    hermes.script(turn=[], ending=ending)
    ended = await driver.run("chat", "Go")
    assert ended.outcome == "failed"
    assert reason in ended.reason


async def test_compress(hermes, dialect, driver):
    assert (await driver.run("chat", action="compress")).outcome == "delivered"
    hermes.script(compressed={"status": "compressed", "removed": 0})
    assert "too little" in (await driver.run("chat", action="compress")).reason
    assert hermes.calls("prompt.submit") == []


async def test_a_summary_that_hermes_keeps_only_in_memory_is_stored_once(hermes, driver, history):
    history.sql("UPDATE sessions SET end_reason = 'compression', ended_at = ?", history.tick())
    history.session("child", parent_session_id="chat")
    shortened = [{"role": "user", "content": "The summary"}, {"role": "assistant", "content": "Hi"}]
    hermes.script(compressed={"removed": 4, "messages": shortened})
    for _ in range(2):
        assert (await driver.run("chat", action="compress")).outcome == "delivered"
    assert history.rows("child") == [("user", "The summary"), ("assistant", "Hi")]


@pytest.mark.quick_cases("requests")
async def test_a_model_switch_is_for_this_session_only(hermes, dialect, driver, server, history):
    server.configure(history.home)
    await driver.run("chat", "One", model="other-model")
    assert driver.notices == [f"Hermes uses other-model and works in {Path('/srv/project')}."]
    await driver.run("chat", "Two", model="other-model")
    assert [call["value"] for call in hermes.calls("config.set")] == ["other-model --provider custom --session"]


@pytest.mark.quick_cases("events")
async def test_a_new_chat_and_a_fork(hermes, dialect, driver, history):
    await driver.run(None, "Fresh")
    assert driver.located.conversation == "made_by_hermes"
    await driver.run("chat", "Aside", fork=True)
    assert [text for _, text in history.rows(driver.located.session)] == ["Hello", "Hi", "Aside", "Done."]
    assert len(history.rows("chat")) == 2


def test_send_chooses_hermes_and_a_repeated_input_is_not_sent_again(hermes):
    assert [cli("send", "chat", "Go", "--input-id", "7").out for _ in range(2)] == ["Done.\n", "Done.\n"]
    assert len(hermes.calls("prompt.submit")) == 1


@pytest.mark.parametrize("engine", ["hermes", "builtin"])
def test_an_input_that_is_repeated_after_an_error_is_answered_and_stored_once(hermes, history, server, engine):
    server.configure(history.home)
    hermes.script(turn=[], stores="Not processed.", ending={"status": "error", "error": "HTTP 503"})
    failed = cli("send", "chat", "Go", "--input-id", "7")
    assert (failed.status, "HTTP 503" in failed.err) == (1, True)
    hermes.script(stores="Understood.", ending={"text": "Understood."})
    for _ in range(2):
        assert cli("send", "chat", "Go", "--input-id", "7", "--engine", engine)[:2] == (0, "Understood.\n")
    assert (len(hermes.calls("prompt.submit")), len(server.requests)) == ((2, 0) if engine == "hermes" else (1, 1))
    shown = cli("show", "chat", "--json").json["messages"]
    assert [each["text"] for each in shown if (each["role"], each["kind"]) == ("user", "message")] == ["Hello", "Go"]


def test_a_first_chat_has_hermes_create_its_database(hermes, history):
    history.close()
    history.path.rename(history.home / "blank.db")
    for refused in (["--read-only", "Fresh"], [" "]):
        assert cli("send", "--new", "--engine", "hermes", *refused).status == 1
    assert hermes.heard == []
    assert cli("send", "--new", "--engine", "hermes", "Fresh")[:2] == (0, "Done.\n")
    assert "Fresh" in cli("-p", "default", "show", "made_by_hermes").out
