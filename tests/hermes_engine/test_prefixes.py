"""A command prefix, allowed in a conversation that Hermes runs."""

import json

import pytest

from tests.hermes_engine.driver import TOOL_END, TOOL_START


@pytest.mark.quick_cases("events")
async def test_a_prefix_answers_only_for_a_whole_plain_command(hermes, dialect, driver):
    async def run(command, answer="deny", **payload):
        asking = ["ask", "approval", {"command": command, "description": "rewrites history", **payload}]
        hermes.script(turn=[TOOL_START, asking, ["echo_answer"], TOOL_END])
        await driver.run("chat", "Go", answers=[answer])
        return len(driver.questions), driver.streamed if dialect == "events" else json.loads(driver.streamed)["choice"]

    assert await run("git reset --hard", "prefix") == (1, "once")
    assert await run("git reset --hard HEAD~1") == (0, "once")
    assert await run("git reset --hard && rm -r x") == (1, "deny")
    assert await run("git reset TOKEN=***") == (1, "deny")
    assert await run("git reset", pattern_key="execute_code") == (1, "deny")
    assert await run("git reset", choices=["once", "deny"]) == (1, "deny")
