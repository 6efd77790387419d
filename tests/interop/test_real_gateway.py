"""The Hermes engine on each release's real gateway."""

import asyncio
import sqlite3
from contextlib import closing, suppress

import psutil
import pytest

from hermes_tui.agent.events import TextDelta, ToolFinished, ToolStarted
from tests.hermes_engine.driver import Driver, until
from tests.interop.model import SUMMARY, call
from tests.interop.releases import CURRENT, VERSIONS
from tests.support.commands import cli

pytestmark = pytest.mark.interop


def living(processes):
    """The names of those that still run. Any of them may end while we look."""
    names = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                names.append(process.name())
    return names


def prompts(driver, session):
    transcript = driver.archive.transcript(driver.archive.family(session).conversation.chain)
    return [message.text for _, message in transcript.messages(transcript.entries) if message.is_prompt]


async def test_a_conversation_passes_between_the_engines_with_every_input_stored_once(hermes, model):
    inputs = [f"input {number}" for number in range(6)]
    async with Driver() as driver:
        session = None
        for text, engine in zip(inputs, ("hermes", "hermes", "builtin", "hermes", "builtin", "hermes"), strict=True):
            ended = await driver.run(session, text, engine=engine)
            assert (ended.outcome, ended.reply.strip()) == ("delivered", f"Noted: {text}"), ended.reason
            session = driver.located.conversation
        assert (await driver.run(session, "in a fork", fork=True)).outcome == "delivered"
    assert model.context_of("input 5")[::2] == inputs
    assert model.context_of("in a fork")[::2] == [*inputs, "in a fork"]
    assert hermes.session_of("in a fork") != session
    stored = hermes.sql("SELECT content FROM messages WHERE role = 'user' AND session_id = ? ORDER BY id", session)
    assert stored == [(text,) for text in inputs]


async def test_approvals_questions_cancel_model_switch_and_compression(hermes, model, tmp_path):
    folder = tmp_path / "work" / "old"
    folder.mkdir()
    async with Driver() as driver:
        await driver.run(None, "opening", engine="builtin")
        session = driver.located.conversation
        for answer, survives in (("deny", True), ("once", False)):
            ended = await driver.run(session, call("terminal", command=f"rm -rf {folder}"), answers=[answer])
            assert (ended.outcome, folder.exists()) == ("delivered", survives), ended.reason
            assert [question.detail for question in driver.questions] == [f"rm -rf {folder}"]
            assert driver.of(ToolStarted)[0].name == driver.of(ToolFinished)[0].name == "terminal"

        question = {"question": "Which?", "choices": ["tea", "rum"]}
        arguments = {"questions": [question]} if hermes.version == CURRENT else question
        ended = await driver.run(session, call("clarify", **arguments), answers=["tea"])
        assert "tea" in ended.reply.partition("user_response")[2]

        run = asyncio.ensure_future(driver.run(session, "never finish"))
        await until(lambda: any("and on" in delta.text for delta in driver.of(TextDelta)))
        run.cancel()
        assert (await run).outcome == "cancelled"

        ended = await driver.run(session, "switched", model="other-model")
        assert ended.outcome == "delivered", ended.reason
        assert model.request_for("switched")["model"] == "other-model"

        for number in range(6):
            await driver.run(session, f"turn {number} " + "padding " * 2500)
        before = prompts(driver, session)
        ended = await driver.run(session, action="compress")
        assert ended.outcome == "delivered", ended.reason
        assert (await driver.run(session, "after the summary")).outcome == "delivered"
        assert (await driver.run(session, "and ours", engine="builtin")).outcome == "delivered"
        for text in ("after the summary", "and ours"):
            assert any(SUMMARY in str(content) for content in model.context_of(text))
        assert prompts(driver, session) == [*before, "after the summary", "and ours"]

        await driver.run(None, "a new chat")
        assert model.request_for("a new chat")["model"] == "test-model"


async def test_a_killed_hermes_leaves_no_command_running(hermes):
    async with Driver() as driver:
        await driver.engines.warm("hermes")
        (gateway,) = psutil.Process().children()
        run = asyncio.ensure_future(driver.run(None, call("terminal", command="sleep 170")))
        await until(lambda: "sleep" in living(gateway.children(recursive=True)))
        await asyncio.sleep(1)  # The engine looks for Hermes' commands a few times a second.
        descendants = gateway.children(recursive=True)
        gateway.kill()
        assert "Hermes exited" in (await run).reason
        await until(lambda: not living(descendants))


async def test_an_unmarked_sub_agent_never_takes_the_turn_unasked(hermes):
    async with Driver() as driver:
        await driver.run(None, "opening", engine="builtin")
        session = driver.located.conversation
        with closing(sqlite3.connect(hermes.home / "state.db")) as connection, connection:
            child = "INSERT INTO sessions (id, source, parent_session_id, started_at) VALUES ('child', 'cli', ?, 2e9)"
            connection.execute(child, (session,))
            connection.execute(
                "INSERT INTO messages (session_id, role, content, timestamp) VALUES ('child', 'user', 'a goal', 2e9)"
            )
        ended = await driver.run(session, "for the parent", answers=["stop"])
    holders = hermes.sql("SELECT session_id FROM messages WHERE content = 'for the parent'")
    assert (ended.outcome, holders) == (("failed", []) if driver.questions else ("delivered", [(session,)]))


@pytest.mark.parametrize("unused_hermes", VERSIONS[-1:], indirect=True)
def test_hermes_creates_its_database_and_answers_a_repeated_input_after_a_provider_error(unused_hermes, model):
    command = ["send", "--new", "--engine", "hermes", "--input-id", "7", "about walruses"]
    model.refuses = True
    assert cli(*command).status == 1
    model.refuses = False
    answered, repeated = cli(*command), cli(*command)
    assert (answered.status, answered.out[:6]) == (0, "Noted:"), answered.err
    assert (repeated.status, repeated.out.strip()) == (0, answered.out.strip())
    assert "about walruses" in str(model.context_of("sent it again"))
    assert len(unused_hermes.sql("SELECT id FROM messages WHERE content LIKE 'about walruses%'")) == 1
