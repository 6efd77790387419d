"""Keys and conversations go only where the user was told that they go."""

import sys

import pytest

from tests.support.commands import cli
from tests.support.model_server import ModelServer, Step


@pytest.fixture
def bystander():
    with ModelServer() as running:
        yield running


async def test_a_redirect_is_not_followed(agent, server, bystander, protocol):
    server.script = [Step(status=307, location=f"{bystander.url}/chat/completions")]
    ended = await agent.send()
    assert (bystander.requests, ended.outcome, "307" in ended.reason) == ([], "failed", True)


async def test_a_model_on_this_machine_is_not_reached_through_a_proxy(agent, server, bystander, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, bystander.url.removesuffix("/v1"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    await agent.send()
    assert (len(server.requests), bystander.requests) == (1, [])


def test_a_password_in_the_endpoint_is_left_out_of_an_error(history, server):
    history.session("a", "hello", "hi")
    server.configure(history.home, base_url=server.url.replace("//", "//ann:correcthorse@"))
    server.script = [Step(status=404)]
    complaint = cli("send", "a", "go on").err
    assert (server.url in complaint, "correcthorse" in complaint) == (True, False)


@pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")
async def test_a_command_sees_neither_the_profiles_secrets_nor_an_unknown_makers_key(agent, history, monkeypatch):
    (history.home / ".env").write_text("TELEGRAM_BOT_TOKEN=test-token-1\n")
    for name, value in {"BOT": "test-token-1", "NEW_MAKER_API_KEY": "test-key-2", "HARMLESS": "kept"}.items():
        monkeypatch.setenv(name, value)
    result = await agent.call("terminal", {"command": "echo $BOT $NEW_MAKER_API_KEY $HARMLESS"}, "once")
    assert result["output"] == "kept"
