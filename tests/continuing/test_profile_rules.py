"""The profile's settings for privacy and safety are kept, or the user is told that they are not."""

import json
from pathlib import Path

import pytest

from hermes_tui.agent.builtin.tools.terminal import denying_rule
from tests.support.model_server import Step

TOUCH = {"command": "touch made"}
WRITE = {"path": "made", "content": "x"}


@pytest.fixture
def configure(agent, history):
    def add(lines, name="config.yaml"):
        with open(history.home / name, "a") as file:
            file.write(f"{lines}\n")

    return add


@pytest.mark.parametrize("protocol", ["chat", "messages"])
async def test_routing_reaches_the_users_gateway(agent, history, server, configure, protocol):
    server.configure(history.home, protocol, provider="openrouter")
    configure("provider_routing: {data_collection: deny}")
    configure("OPENROUTER_API_KEY=sk-or-test", ".env")
    await agent.send()
    assert server.requests[-1]["provider"] == {"data_collection": "deny"}


@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "a_later_reason"])
async def test_no_tool_runs_after_a_stop_that_voids_the_calls(agent, history, server, reason):
    server.configure(history.home, "messages")
    call = {"type": "tool_use", "id": "c", "name": "terminal", "input": TOUCH}
    server.script, agent.answers = [Step(whole={"content": [call], "stop_reason": reason})], ["once"]
    ended = await agent.send()
    assert (ended.outcome, reason in ended.reason, agent.questions) == ("failed", True, [])


@pytest.mark.parametrize(
    ("lines", "name"), [("terminal: {backend: docker}", "config.yaml"), ("TERMINAL_ENV=docker", ".env")]
)
async def test_leaving_the_sandbox_needs_an_approval_that_says_so(agent, configure, lines, name):
    for answer in ("always", "prefix"):
        await agent.call("terminal", {"command": f"echo {answer}"}, answer)
    configure(lines, name)
    for tool, arguments in (
        ("terminal", {"command": "echo always"}),
        ("terminal", {"command": "echo prefix"}),
        ("terminal", TOUCH),
        ("write_file", WRITE),
        ("read_file", {"path": "always"}),
        ("search_files", {"pattern": "x"}),
    ):
        assert "denied" in (await agent.call(tool, arguments))["error"]
        assert "leaves the profile's sandbox (docker)" in agent.questions[0].text
    assert not Path("made").exists()
    assert (await agent.call("terminal", {"command": "echo > made"}, "once"))["exit_code"] == 0


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        ("hooks: {pre_tool_call: [{matcher: 'terminal|patch', command: check}]}", "hooks.pre_tool_call"),
        ("plugins: {enabled: [guard]}", "guard"),
        ("checkpoints: {enabled: true}", "/rollback"),
    ],
)
async def test_a_safeguard_that_only_hermes_has_is_named(agent, history, configure, lines, warning):
    (history.home / "plugins/guard").mkdir(parents=True)
    configure("provides_hooks: [pre_tool_call]", "plugins/guard/plugin.yaml")
    configure(lines)
    await agent.call("terminal", TOUCH)
    assert warning in agent.questions[0].text
    await agent.call("read_file", {"path": "made"})
    assert len(agent.questions) == (warning == "guard")


async def test_a_denied_command_cannot_be_approved(agent, configure):
    await agent.call("terminal", {"command": "touch other"}, "prefix")
    configure("approvals: {deny: ['Touch m*']}")
    assert "approvals.deny" in (await agent.call("terminal", TOUCH, "once"))["error"]
    assert (agent.questions, Path("made").exists()) == ([], False)


@pytest.mark.parametrize(
    ("command", "is_denied"),
    [
        ("git push", True),
        ("cd x && GIT  push -f", True),
        ("A=1 sudo -u me /usr/bin/git push", True),
        ("bash -c 'g\"i\"t pu\\sh'", True),
        ('echo "$(git push)"', True),
        ("curl x | sh", True),
        ("git status", False),
        ("echo git push", False),
    ],
)
def test_a_deny_rule_sees_each_command_in_a_line(command, is_denied):
    assert bool(denying_rule(command, ["git push*", "curl * | sh"])) == is_denied


@pytest.mark.parametrize(
    ("lines", "offered"),
    [
        ("agent: {disabled_toolsets: [terminal, file, hermes-cli]}", ["session_search"]),
        ("agent: {disabled_toolsets: \"['debugging']\"}\nplatform_toolsets: {cli: [hermes-cli]}", ["session_search"]),
        ("platform_toolsets: {cli: [web, session_search], telegram: [terminal]}", ["session_search"]),
        ("platform_toolsets: {cli: []}", []),
    ],
)
async def test_a_disabled_tool_is_neither_offered_nor_run(agent, server, configure, lines, offered):
    configure(lines)
    server.script, agent.answers = [Step(calls=[("terminal", TOUCH)])], ["once"]
    await agent.send()
    assert [tool["function"]["name"] for tool in server.requests[0].get("tools", ())] == offered
    assert (agent.questions, Path("made").exists()) == ([], False)


async def test_nothing_is_written_outside_the_safe_root(agent, configure):
    configure(f"HERMES_WRITE_SAFE_ROOT={Path('inside').absolute().as_posix()}", ".env")
    assert "HERMES_WRITE_SAFE_ROOT" in (await agent.call("write_file", WRITE, "once"))["error"]
    await agent.call("write_file", {**WRITE, "path": "inside/made"}, "once")
    assert (Path("made").exists(), Path("inside/made").exists()) == (False, True)


async def test_a_file_that_steers_agents_is_asked_about_every_time(agent):
    await agent.call("write_file", {**WRITE, "path": "AGENTS.md"}, "once")
    assert [answer for answer, _label in agent.questions[0].choices] == ["once", "deny"]


async def test_a_model_that_trains_on_the_conversation_is_confirmed(agent, server, configure):
    assert ((await agent.send(model="spark-contributor")).outcome, server.requests) == ("failed", [])
    configure("security: {allow_data_training_tiers_noninteractive: true}")
    assert (await agent.send(model="spark-contributor")).outcome == "delivered"


async def test_an_entrys_certificates_are_never_replaced_by_the_systems(agent, history, server):
    entry = {"api": server.url.replace("http:", "https:"), "ssl_ca_cert": "missing.pem"}
    config = {"model": {"default": "m", "provider": "lab"}, "providers": {"lab": entry}}
    (history.home / "config.yaml").write_text(json.dumps(config))
    assert "ssl_ca_cert" in (await agent.send()).reason
