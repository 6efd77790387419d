"""Real Hermes runs the plugin and the MCP entry that setup writes."""

import pytest
import yaml

from tests.interop.releases import CURRENT, VERSIONS
from tests.interop.test_keeping import let_time_pass
from tests.keeping.hermes import status, trashed
from tests.setup.test_setup import until
from tests.support.commands import cli
from tests.support.damage import found

pytestmark = [pytest.mark.interop, pytest.mark.parametrize("unused_hermes", VERSIONS[-1:], indirect=True)]


def test_a_chat_that_this_start_prunes_and_the_turn_just_taken_are_kept(hermes):
    hermes.command("config", "set", "sessions.auto_prune", "true")
    hermes.chat("remember the walnut")
    old = hermes.session_of("remember the walnut")
    let_time_pass(hermes, 100)
    assert cli("setup", "--yes", "--no-schedule").status == 0 and status()["conversations"] == 0
    if hermes.version == CURRENT:  # Its prune races with its loading of plugins, so `setup` asks for a first `keep`.
        cli("keep")
    hermes.chat("and now a quince")
    new = hermes.session_of("and now a quince")
    assert not hermes.sql("SELECT 1 FROM sessions WHERE id = ?", old)
    until(lambda: status()["uncopied"] == 0)
    for path in hermes.home.glob("state.db*"):
        path.unlink()
    assert (found("walnut"), found("quince"), trashed()) == ([old], [new], set())
    assert "hermes-tui' registered unknown" not in (hermes.home / "logs" / "agent.log").read_text()


def test_hermes_works_when_our_program_is_gone(hermes):
    cli("setup", "--yes", "--no-schedule")
    (hermes.home / "plugins" / "hermes-tui" / "launch.json").write_text('{"program": ["/gone"], "variables": {}}')
    hermes.chat("still there?")
    assert hermes.session_of("still there?")


def test_a_clone_is_served_its_own_history(hermes):
    if hermes.version == CURRENT:
        pytest.skip("this build lacks the mcp extra")
    hermes.chat("remember the walnut")
    assert cli("setup", "--yes", "--no-schedule", "--mcp").status == 0
    hermes.command("profile", "create", "twin", "--clone", "--no-alias")
    assert "history" in yaml.safe_load((hermes.home / "profiles" / "twin" / "config.yaml").read_text())["mcp_servers"]
    hermes.command("-p", "twin", "chat", "-Q", "-q", "remember the quince")
    code = (
        "from tools.mcp_tool import discover_mcp_tools; from tools.registry import registry;"
        "print(registry.dispatch(next(n for n in discover_mcp_tools() if n.endswith('_list')), {}), flush=True);"
        "from tools.mcp_tool import shutdown_mcp_servers; shutdown_mcp_servers()"
    )
    own = hermes.session_of("remember the walnut")
    assert own in hermes._run("python", "-c", code)
    hermes.home = hermes.home / "profiles" / "twin"
    served = hermes._run("python", "-c", code)
    assert hermes.session_of("remember the quince") in served and own not in served
