"""Sub-agents, and the turns that Hermes starts itself."""

import asyncio
import signal
import subprocess

import psutil
import pytest

from hermes_tui.agent.events import Waiting
from hermes_tui.agent.hermes import session as hermes_session
from tests.hermes_engine.driver import Driver, until
from tests.interop.model import call
from tests.interop.releases import VERSIONS
from tests.support.commands import PROGRAM, cli

# Before 0.19, a turn waits for its sub-agents unless the model asks otherwise.
pytestmark = [pytest.mark.interop, pytest.mark.parametrize("unused_hermes", VERSIONS[-1:], indirect=True)]


def delegate(goal):
    return call("delegate_task", goal=goal)


@pytest.mark.parametrize("cancelled", [False, True])
def test_send_waits_for_a_sub_agent_and_the_turn_that_its_result_starts(hermes, model, cancelled):
    command = [*PROGRAM, "send", "--new", "--engine", "hermes", delegate("slowly count parsnips")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as send:
        assert any("Waiting for 1 sub-agent" in line for line in send.stderr)
        children = psutil.Process(send.pid).children(recursive=True)
        send.send_signal(signal.SIGINT) if cancelled else model.go_on.set()
        out, err = send.communicate(timeout=120)
    assert (send.returncode, out.endswith("The result is in.\n")) == ((130, False) if cancelled else (0, True)), err
    assert len(hermes.sql("SELECT id FROM messages WHERE content = 'The result is in.'")) == (not cancelled)
    assert psutil.wait_procs(children, 10)[1] == []
    if cancelled:  # Hermes still owes the conversation word of its sub-agent.
        after = cli("send", hermes.session_of(command[-1]), "--engine", "hermes", "carry on")
        assert (after.status, "Noted: carry on" in after.out) == (0, True), after.out + after.err


async def test_a_message_is_answered_while_a_sub_agent_works_and_the_later_turn_asks(hermes, model, tmp_path):
    (folder := tmp_path / "work" / "old").mkdir()
    async with Driver() as driver:
        first = driver.start(None, delegate(f"slowly count, then remove {folder}"))
        await until(lambda: driver.of(Waiting) or first.done())
        second = driver.start(driver.located.conversation, "meanwhile", answers=["once"])
        assert (await first).outcome == "delivered"
        await until(lambda: (driver.of(Waiting) and "Noted: meanwhile" in driver.streamed) or second.done())
        model.go_on.set()
        assert (await second).outcome == "delivered"
    assert ([question.detail for question in driver.questions], folder.exists()) == ([f"rm -rf {folder}"], False)


async def test_a_background_command_keeps_hermes_alive_until_its_turn_is_over(hermes, monkeypatch, tmp_path):
    monkeypatch.setattr(hermes_session, "IDLE_SECONDS", 3)
    waits = f"until [ -e {tmp_path / 'flag'} ]; do sleep 0.1; done"
    async with Driver() as driver:
        await driver.run(None, call("terminal", command=waits, background=True, notify_on_complete=True))
        session, (gateway,) = driver.located.conversation, psutil.Process().children()
        assert driver.engines.background_commands == [waits]
        await asyncio.sleep(2 * hermes_session.IDLE_SECONDS)
        (tmp_path / "flag").touch()
        await until(lambda: session in driver.at_work)
        ended = await driver.run(session, action="follow")
        assert (ended.outcome, driver.streamed.strip()[:6]) == ("delivered", "Noted:"), ended.reason
        await until(lambda: not gateway.is_running())
