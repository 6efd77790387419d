"""Conversations through a real llama-server with a window of 1,024 tokens. See docs/development.md."""

import json
import os

import pytest

from hermes_tui.agent.events import CallFinished, TextDelta
from hermes_tui.config.settings import ProviderSettings

URL = os.environ.get("LLAMA_SERVER_URL")
pytestmark = [pytest.mark.real_model, pytest.mark.skipif(not URL, reason="LLAMA_SERVER_URL is not set")]
ENDLESS = "Write a very long story about a fox, in twenty chapters."


@pytest.fixture
def llama(protocol, agent):
    base_url = URL.rstrip("/").removesuffix("/v1") + "/v1"
    agent.settings = agent.settings._replace(provider=ProviderSettings(base_url, "smol", protocol=protocol))
    agent.set(tools=False)
    return agent


def limit(llama, **limits):
    llama.settings = llama.settings._replace(provider=llama.settings.provider._replace(**limits))


def walk(history, days):
    for day in range(days):
        history.message("a", "user", f"On day {day} we walked along the river and counted the boats. " * 6)
        history.message("a", "assistant", f"I have noted the walk on day {day}.")


async def test_a_conversation_streams_and_hits_the_cache(llama, history):
    for text in ("What is the capital of France?", "And of Italy?"):
        ended = await llama.send(text)
        assert ended.outcome == "delivered", ended.reason
        assert history.rows("a")[-2:] == [("user", text), ("assistant", ended.reply)]
    first, second = (event.usage for event in llama.seen(CallFinished))
    assert len(llama.seen(TextDelta)) > 2
    assert first.output > 0
    assert second.prompt_tokens > second.cache_read >= first.prompt_tokens * 0.8
    assert llama.inspect("x").plan.context.window == 1024


async def test_a_cut_reply_fails_and_is_kept(llama, history):
    limit(llama, max_tokens=16)
    ended = await llama.send(ENDLESS)
    assert (ended.outcome, "16 tokens (max_tokens)" in ended.reason) == ("failed", True)
    assert history.rows("a")[-1] == ("assistant", "".join(event.text for event in llama.seen(TextDelta)))
    assert history.sql("SELECT output_tokens FROM sessions") == [(16,)]


async def test_a_reply_that_fills_the_window_fails(llama):
    ended = await llama.send("On day 1 we walked along the river and counted the boats. " * 68 + ENDLESS, policy="full")
    assert (ended.outcome, "cut off" in ended.reason) == ("failed", True), ended.reason


async def test_a_text_only_model_answers_without_the_image(llama, history):
    parts = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    history.message("a", "user", "\0json:" + json.dumps(parts))
    history.message("a", "assistant", "Fine.")
    ended = await llama.send("What is the capital of France?", policy="full")
    assert (ended.outcome, "reads only text" in llama.notices) == ("delivered", True), ended.reason


async def test_an_overflow_is_survived(llama, history):
    walk(history, 14)
    limit(llama, context_length=100_000)  # Wrong, so that the server's error has to correct it.
    assert "no longer fits" in (await llama.send("Where did we walk?", policy="full")).reason
    ended = await llama.send("What is the capital of France?", policy="window")
    assert ended.outcome == "delivered", ended.reason


async def test_only_a_whole_summary_replaces_turns(llama, history):
    """Whether so small a model ever stops is up to it."""
    walk(history, 3)
    ended = await llama.send("", action="compress")
    is_whole = all(event.usage.output < 256 for event in llama.seen(CallFinished))
    assert ended.outcome == ("delivered" if is_whole else "failed"), ended.reason
    assert [message.kind for message in llama.transcript()].count("summary") == is_whole
