"""Prefixes, repeated inputs and cancelled commands, through the real gateway."""

import asyncio
from pathlib import Path

import pytest

from hermes_tui.system.processes import is_running
from tests.hermes_engine.driver import Driver, until
from tests.interop.model import call

pytestmark = pytest.mark.interop


async def test_a_prefix_a_repeat_and_a_cancel(hermes):
    async with Driver() as driver:
        await driver.run(None, "opening", engine="builtin")
        session, asked = driver.located.conversation, []
        for command, answer in (("", "prefix"), (" HEAD", "deny"), (" && touch chained", "deny")):
            await driver.run(session, call("terminal", command=f"git reset --hard{command}"), answers=[answer])
            asked.append(len(driver.questions))
        assert asked == [1, 0, 1]

        first = await driver.run(session, "once only", input_id="7", repeatable=True)
        hermes.storage(f"db.append_message({session!r}, 'assistant', 'Not ours.')")
        again = await driver.run(session, "once only", input_id="7", repeatable=True)
        assert (again.outcome, again.reply) == ("delivered", first.reply)

        Path("sleeper").write_text(f"#!/bin/sh\necho $$ >> {Path.cwd()}/pids\nexec sleep 25\n")
        Path("sleeper").chmod(0o755)
        run = driver.start(
            session, call("terminal", command=f"timeout 25 {Path.cwd()}/sleeper; true"), answers=["once"]
        )
        await until(lambda: Path("pids").exists() and Path("pids").read_text())
        run.cancel()
        assert (await run).outcome == "cancelled"
        await asyncio.wait_for(until(lambda: not is_running(int(Path("pids").read_text()))), 5)
