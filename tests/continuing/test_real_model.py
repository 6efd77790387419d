"""A conversation through a real llama-server with a window of 1,024 tokens. See docs/continuing.md."""

import os

import pytest

from hermes_tui.agent.events import CallFinished, TextDelta
from hermes_tui.config.settings import ProviderSettings

URL = os.environ.get("LLAMA_SERVER_URL")
pytestmark = [pytest.mark.real_model, pytest.mark.skipif(not URL, reason="LLAMA_SERVER_URL is not set")]


@pytest.fixture(params=["chat", "messages"])
def llama(request, agent):
    base_url = URL.rstrip("/").removesuffix("/v1") + "/v1"
    provider = ProviderSettings(base_url=base_url, model="smol", protocol=request.param, max_tokens=24)
    agent.settings = agent.settings._replace(provider=provider)
    agent.set(tools=False)
    return agent


async def test_a_conversation_streams_and_hits_the_cache(llama, history):
    for text in ("What is the capital of France?", "And of Italy?"):
        ended = await llama.send(text)
        assert ended.outcome == "delivered", ended.reason
        assert history.rows("a")[-2:] == [("user", text), ("assistant", ended.reply)]
    first, second = (event.usage for event in llama.seen(CallFinished))
    assert len(llama.seen(TextDelta)) > 2
    assert first.output > 0
    assert second.prompt_tokens > second.cache_read >= first.prompt_tokens * 0.8


@pytest.mark.parametrize("policy", ["compress", "window"])
async def test_an_overflow_is_survived(llama, history, policy):
    for day in range(14):
        history.message("a", "user", f"On day {day} we walked along the river and counted the boats. " * 6)
        history.message("a", "assistant", f"I have noted the walk on day {day}.")
    assert "no longer fits" in (await llama.send("Where did we walk?", policy="full")).reason
    ended = await llama.send("What did we count?", policy=policy)
    assert ended.outcome == "delivered", ended.reason
    assert [message.kind for message in llama.transcript()].count("summary") == (policy == "compress")
    assert llama.inspect("x").plan.window_is_known
