"""Ollama cuts a long prompt without an error, so it must never be sent one."""

import json

import pytest

from hermes_tui.agent.builtin.context import estimate_tokens
from tests.continuing.driver import texts

WINDOW = 3000


@pytest.fixture(autouse=True)
def ollama(agent, history, server):
    """Another program has loaded the model with a larger window than a chat gets."""
    loaded = {"name": "test-model:latest", "context_length": 100_000}

    def answer(path, body):
        if path == "/api/generate":
            loaded["context_length"] = WINDOW
        shown = {"model_info": {"llama.context_length": 131_072}}
        return {"/api/ps": {"models": [loaded]}, "/api/show": shown, "/api/generate": {"done": True}}[path]

    server.native = answer
    for number in range(12):
        history.message("a", "user", f"question {number} " + "lorem ipsum " * 150)
        history.message("a", "assistant", f"answer {number}")


def largest(server):
    return max(estimate_tokens(json.dumps([body["messages"], body.get("tools")])) for body in server.requests)


@pytest.mark.parametrize(("policy", "setting"), [("compress", {}), ("window", {"context_length": 131_072})])
async def test_the_served_window_counts(agent, history, server, policy, setting):
    server.configure(history.home, **setting)
    assert (await agent.send(policy=policy)).outcome == "delivered"
    assert (largest(server) < WINDOW, texts(server.requests[-1])[-1]) == (True, "go on")


async def test_what_cannot_be_shortened_is_not_sent(agent, server):
    ended = await agent.send(policy="full")
    assert (ended.outcome, "OLLAMA_CONTEXT_LENGTH" in ended.reason, server.requests) == ("failed", True, [])


async def test_nothing_is_compressed_if_the_system_prompt_alone_is_too_long(agent, history, server):
    history.sql("UPDATE sessions SET system_prompt = ?", "Be brief. " * 2000)
    assert ((await agent.send()).outcome, server.requests) == ("failed", [])


async def test_behind_a_proxy_the_smallest_window_is_assumed_aloud(agent, server):
    server.native, server.offered = lambda path, body: None, [{"id": "test-model", "owned_by": "library"}]
    assert (await agent.send(policy="window")).outcome == "delivered"
    assert (largest(server) < 4096, "context_length" in agent.notices) == (True, True)
