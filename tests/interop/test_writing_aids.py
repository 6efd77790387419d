"""Attachments and steering, on each release's real gateway."""

import json
import re
from pathlib import Path

import pytest

from hermes_tui.agent.attachments import read_attachments
from hermes_tui.agent.earlier_turns import prompts_from_last
from hermes_tui.agent.events import Steered, ToolStarted
from hermes_tui.agent.request import FollowUp, FollowUps
from hermes_tui.model.content import JOINER, blocks_in
from tests.agents.homes import Claude
from tests.hermes_engine.driver import Driver, until
from tests.interop.model import SUMMARY, call
from tests.interop.releases import CURRENT
from tests.support.commands import cli
from tests.support.pictures import PNG, PNG_ADDRESS

pytestmark = pytest.mark.interop
CODE = "def f():\n    return '@file:private.txt'  # @diff"


def attachments(driver):
    Path("code.py").write_text(CODE)
    Path("private.txt").write_text("never attached")
    Path("my picture.png").write_bytes(PNG)
    return tuple(read_attachments(driver.archive, ["code.py", "my picture.png"], Path.cwd()))


@pytest.mark.parametrize("mode", ["native", "text"])
async def test_attachments_reach_the_model_through_either_engine_and_are_resumed(hermes, model, mode):
    config = json.loads((hermes.home / "config.yaml").read_text())
    config["model"]["supports_vision"], config["agent"] = True, {"image_input_mode": mode}
    (hermes.home / "config.yaml").write_text(json.dumps(config))
    async with Driver() as driver:
        await driver.run(None, "ours", engine="builtin", attachments=attachments(driver))
        session = driver.located.conversation
        ended = await driver.run(session, "theirs", attachments=attachments(driver))
        assert ended.outcome == "delivered", ended.reason
        shown = [message for _entry, message in prompts_from_last(driver.archive, session)]
        ours, _reply, theirs = map(str, model.context_of("theirs"))
        named = [Path(path).read_bytes() for path in re.findall(r"using image_url: ([^\]]+)\]", theirs)]
    assert repr(CODE)[1:-1] in ours.replace("\n", "\\n").replace("\\'", "'")
    assert "    return" in theirs and "never attached" not in theirs
    if mode == "native":
        assert PNG_ADDRESS in theirs
    elif hermes.version == CURRENT:  # Hermes names the file, for the model to look at with a tool.
        assert named == [PNG]
    else:  # Hermes has it described.
        assert any(PNG_ADDRESS in str(body) for body in model.requests[1:] if not body.get("tools"))
    assert [message.words.removesuffix("\n[image]") for message in shown] == ["theirs", "ours"]
    for message in shown:
        (block,) = blocks_in(message.context)[1]
        assert block.name == "code.py" and block.body.replace(JOINER, "") == f"```py\n{CODE}\n```"


async def test_hermes_model_gets_a_picture_that_the_built_in_engine_stored(hermes, model):
    config = json.loads((hermes.home / "config.yaml").read_text())
    config["model"]["supports_vision"], config["agent"] = True, {"image_input_mode": "native"}
    (hermes.home / "config.yaml").write_text(json.dumps(config))
    async with Driver() as driver:
        await driver.run(None, "ours", engine="builtin", attachments=attachments(driver))
        assert not hermes.sql("SELECT 1 FROM messages WHERE instr(CAST(content AS BLOB), x'00')")
        assert (await driver.run(driver.located.conversation, "theirs")).outcome == "delivered"
    assert PNG_ADDRESS in str(model.context_of("theirs"))


async def test_a_steer_reaches_the_model_once_and_a_late_message_stays_queued(hermes, model, tmp_path):
    async with Driver() as driver:
        await driver.run(None, "opening", engine="builtin")
        session, follow_ups, gate = driver.located.conversation, FollowUps(), tmp_path / "gate"
        command = f"until test -e {gate}; do sleep 0.1; done"
        run = driver.start(session, call("terminal", command=command), follow_ups=follow_ups, answers=["once"])
        await until(lambda: driver.of(ToolStarted))
        follow_ups.add(steer := FollowUp("use the blue one", may_steer=True))
        await until(lambda: steer.is_claimed)
        gate.touch()
        ended = await run
        assert (ended.outcome, len(driver.of(Steered)), follow_ups.pending) == ("delivered", 1, ())
        assert json.dumps(model.request_for("use the blue one")).count("use the blue one") == 1
        stored = hermes.sql("SELECT 1 FROM messages WHERE role != 'assistant' AND content LIKE '%the blue one%'")
        assert bool(stored) != any("does not store it" in notice for notice in driver.notices)

        follow_ups.add(late := FollowUp("too late", may_steer=True))
        assert (await driver.run(session, "no tool", follow_ups=follow_ups)).outcome == "delivered"
        assert follow_ups.pending == (late,) and "too late" not in str(model.requests)


def test_a_long_chat_of_another_agent_is_carried_on_with_a_summary(hermes, model, tmp_path):
    chat = Claude("long")
    chat.cwd = str(tmp_path)
    for number in range(60):
        chat.turn(f"turn {number}. " + "words " * 1000)
    done = cli("-p", "claude-code", "send", "long", "go on", "--yes", "--engine", "hermes")
    assert done.status == 0, done.err
    ((stored,),) = hermes.sql("SELECT content FROM messages WHERE role = 'user'")
    assert SUMMARY in stored and "turn 59." in stored and "turn 2." not in stored
    assert "turn 2." in str(model.requests[0]) and "turn 59." in str(model.context_of("go on"))
    assert hermes.version == "0.13.0" or f"works in {tmp_path}." in done.err
