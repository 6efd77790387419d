"""What only the Responses protocol has."""

import json

import pytest

from hermes_tui.agent.builtin.context import Context
from hermes_tui.config.endpoints import Provider
from hermes_tui.model.records import Row
from tests.continuing.driver import extends
from tests.continuing.test_providers import UNKNOWN_TOOL, USAGE
from tests.support.model_server import Step


@pytest.fixture(autouse=True)
def responses(agent, history, server):
    server.configure(history.home, "responses")


def kinds(body):
    return [item.get("phase") or item.get("role") or item["type"] for item in body["input"]]


def message(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


async def test_reasoning_is_stored_as_hermes_does_and_goes_back_to_the_same_model(agent, history, server):
    server.script = [Step("Looking.", UNKNOWN_TOOL, "First."), Step("Done.")]
    await agent.send()
    await agent.send()
    assert kinds(server.requests[-1])[3:] == [
        *("reasoning", "commentary", "function_call", "function_call_output", "final_answer", "user")
    ]
    assert extends(server.requests[2], server.requests[1])
    ((calls, items),) = history.sql("SELECT tool_calls, codex_reasoning_items FROM messages WHERE tool_calls NOT NULL")
    assert (json.loads(calls)[0]["id"], json.loads(items)[0]["_issuer_kind"]) == ("call_1_0", f"other:{server.url}")
    await agent.send(model="gpt-4.1")
    assert "reasoning" not in kinds(server.requests[-1])


def test_reasoning_goes_only_to_its_issuer_and_nothing_turns_storing_on():
    def body(name, url):
        item = {"type": "reasoning", "id": "rs_1", "encrypted_content": "sealed", "_issuer_kind": "xai_responses"}
        stale = json.dumps([message("before an edit", phase="commentary")])
        said = Row(2, "assistant", "a", codex_reasoning_items=json.dumps([item]), codex_message_items=stale)
        provider = Provider(name, "m", url, "responses", extra_body={"store": True})
        return Context(provider, "S.", [], "full", 999, reasoning_after=0).prepare([Row(1, "user", "q"), said]).body

    own, other = body("xai", "https://api.x.ai/v1"), body("openai-api", "https://api.openai.com/v1")
    assert own["input"][1] == {"type": "reasoning", "encrypted_content": "sealed", "summary": []}
    assert (kinds(other), other["input"][1]["content"], other["store"]) == (["user", "assistant", "user"], "a", False)


async def test_rejected_reasoning_is_dropped_and_the_call_repeated(agent, server):
    server.script = [Step(calls=UNKNOWN_TOOL, reasoning="ours"), Step(status=400, error="invalid_encrypted_content")]
    assert (await agent.send()).outcome == "delivered"
    assert ["reasoning" in kinds(body) for body in server.requests] == [False, True, False]


async def test_a_whole_answer_with_two_messages_and_all_the_counts(agent, history, server):
    usage = {"input_tokens": 100, "output_tokens": 9, "output_tokens_details": {"reasoning_tokens": 4}}
    usage["input_tokens_details"] = {"cached_tokens": 30, "cache_write_tokens": 20}
    output = [message("One.", phase="commentary"), message("Two.", phase="final_answer")]
    server.script = [Step(whole={"status": "completed", "error": None, "output": output, "usage": usage})]
    assert (await agent.send()).reply == "One.\n\nTwo."
    assert history.sql(f"SELECT {USAGE} FROM sessions") == [(50, 9, 30, 20, 4, 1)]
    await agent.send()
    assert kinds(server.requests[-1])[3:] == ["commentary", "final_answer", "user"]


@pytest.mark.parametrize(("limit", "window", "cause"), [(50, 9000, "max_tokens"), (0, 1050, "window")])
async def test_a_cut_that_the_server_calls_completed_is_noticed(agent, history, server, limit, window, cause):
    agent.set(tools=False)
    server.configure(history.home, "responses", max_tokens=limit)
    server.offered = [{"id": "test-model", "meta": {"n_ctx": window}}]
    ended = await agent.send()
    assert (ended.outcome, cause in ended.reason) == ("failed", True)
