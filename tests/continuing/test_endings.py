"""Never a false success: replies that were cut, refused or broken, and streams that break the protocol."""

import json
import threading

import pytest

from hermes_tui.agent import prompts
from hermes_tui.agent.builtin.wire.protocol import ModelReply
from hermes_tui.agent.events import ToolStarted
from tests.continuing.driver import texts
from tests.continuing.test_long_conversations import grow, is_summary_request
from tests.continuing.test_providers import UNKNOWN_TOOL, delta
from tests.support.commands import cli
from tests.support.model_server import Step

REPLIES = "SELECT content, tool_calls, finish_reason FROM messages WHERE id > 3"
SPENT = "SELECT input_tokens, output_tokens, api_call_count FROM sessions"


@pytest.mark.quick_cases(
    "chat-cut_off-cut off-length", "messages-refused-refused-content_filter", "responses-cut_off-cut off-length"
)
@pytest.mark.parametrize(
    ("how", "said", "stored"), [("cut_off", "cut off", "length"), ("refused", "refused", "content_filter")]
)
async def test_the_text_and_usage_are_kept_and_no_call_runs(agent, history, server, protocol, how, said, stored):
    server.answer = lambda body: Step("The first half", [*UNKNOWN_TOOL, ("x", '{"a": "b')], **{how: True})
    ended = await agent.send()
    assert (ended.outcome, said in ended.reason, "None of its tool calls" in ended.reason) == ("failed", True, True)
    assert (len(server.requests), agent.seen(ToolStarted)) == (1, [])
    assert (history.sql(REPLIES), history.sql(SPENT)) == ([("The first half", None, stored)], [(400, 50, 1)])


@pytest.mark.parametrize(("how", "asked"), [("cut_off", "Continue it"), ("refused", prompts.TRY_AGAIN)])
def test_send_exits_1_and_the_same_input_is_not_taken_for_answered(history, server, how, asked):
    server.configure(history.home, max_tokens=50)
    history.session("a", "hello", "hi", ended_at=history.clock)
    server.script = [Step("Half", **{how: True}), Step("Whole.")]
    first, again = (cli("send", "a", "go", "--engine", "builtin", "--input-id", "one") for _attempt in range(2))
    assert (first.status, first.out, again.status, again.out) == (1, "Half\n", 0, "Whole.\n")
    assert ("50 tokens (max_tokens)" in first.err) == (how == "cut_off")
    assert asked in texts(server.requests[-1])[-1]


@pytest.mark.parametrize(
    ("reasons", "ending"),
    [
        (["eos_token"], "done"),
        (["MAX_TOKENS"], "cut"),
        (["length", "tool_calls"], "cut"),
        (["model_context_window_exceeded"], "full"),
        (["sensitive"], "refused"),
        (["content_filter: RECITATION"], "refused"),
        (["function_call_filter: MALFORMED_FUNCTION_CALL"], "broken"),
        (["insufficient_system_resource"], "broken"),
        (["stop", "network_error"], "broken"),
    ],
)
def test_what_each_finish_reason_means(reasons, ending):
    reply = ModelReply()
    for reason in reasons:
        reply.end(reason)
    assert reply.ending == ending


def event(kind, **fields):
    return {"type": kind, **fields}


SAID = {
    "chat": delta(content="Half"),
    "messages": event("content_block_start", index=0, content_block={"type": "text", "text": "Half"}),
    "responses": event("response.output_text.delta", delta="Half"),
}
COUNTED = {"choices": [], "usage": {"prompt_tokens": 5}}
FAILED = {"status": "failed", "error": {"message": "overheated"}}
BAD_ENDS = {
    "chat": [
        ([delta({"type": "stop"})], '{"type": "stop"}'),
        ([delta(7)], "7"),
        ([delta("stop", content=5)], "not in the protocol"),
        ([{"choices": "none"}], "not in the protocol"),
        ([delta(refusal=" No."), delta("stop")], "refused"),
        ([COUNTED, delta(content=" more")], "ended early"),
        ([{"choices": [{"delta": {}, "finish_reason": "error", "error": {"message": "overheated"}}]}], "overheated"),
        ([delta("model_context_window_exceeded")], "filled the model's context window"),
    ],
    "messages": [
        ([event("message_delta", delta={"stop_reason": ["end_turn"]}), event("message_stop")], '["end_turn"]'),
        ([event("content_block_delta", index=0, delta={"type": "text_delta", "text": [1]})], "not in the protocol"),
    ],
    "responses": [
        ([event("response.failed", response=FAILED)], "overheated"),
        ([event("response.completed", response={"status": 7})], "7"),
        ([event("response.completed", response={"status": "incomplete"})], "cut off"),
        ([event("response.refusal.delta", delta=" No."), event("response.completed", response={})], "refused"),
    ],
}


async def test_a_stream_that_ends_badly_fails_and_keeps_its_text(agent, history, server, protocol):
    for ending, cause in BAD_ENDS[protocol]:
        server.script = [Step(chunks=[SAID[protocol], *ending])]
        ended = await agent.send()
        assert (ended.outcome, cause in ended.reason) == ("failed", True), ended
        assert history.rows("a")[-1][1].startswith("Half")


@pytest.mark.quick_cases("chat")
async def test_a_call_id_of_the_wrong_type_is_replaced(agent, history, server, protocol):
    for call_id, name in ((7, "x"), ({"id": 1}, "x"), (["a"], ["x"])):
        used = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        called = {"type": "function_call", "call_id": call_id, "name": name, "arguments": {"n": 1}}
        chunks = {
            "chat": [delta("stop", tool_calls=[{"index": [0], "id": call_id, "function": {"name": name}}])],
            "messages": [event("content_block_start", index={}, content_block=used), event("message_stop")],
            "responses": [event("response.completed", response={"output": [called]})],
        }
        server.script = [Step(chunks=chunks[protocol])]
        assert (await agent.send()).outcome == "delivered"
        (calls,) = history.sql("SELECT tool_calls FROM messages WHERE role = 'assistant'")[-2]
        assert json.loads(calls)[0]["id"] == history.sql("SELECT tool_call_id FROM messages")[-2][0]


async def test_an_attempt_that_came_to_nothing_is_repeated_and_counted(agent, history, server):
    server.script = [Step(chunks=[delta("insufficient_system_resource"), COUNTED]), Step("Whole.")]
    assert (await agent.send()).reply == "Whole."
    assert history.sql(SPENT) == [(405, 50, 2)]


async def test_a_connection_that_stays_open_is_not_waited_on(agent, server, protocol):
    """A wait would last until the server gives up, by when the event would be set."""
    released = threading.Event()
    timer = threading.Timer(30, released.set)
    timer.start()
    server.script = [Step("Whole.", lingers=released)]
    assert ((await agent.send()).reply, released.is_set()) == ("Whole.", False)
    timer.cancel()
    released.set()


async def test_thinking_alone_is_no_reply(agent, server):
    server.script = [Step("<think>Hm.</think>")]
    assert (await agent.send()).outcome == "failed"


@pytest.mark.quick_cases("chat-cut_off", "messages-refused")
@pytest.mark.parametrize("how", ["cut_off", "refused"])
async def test_a_summary_that_is_not_whole_replaces_nothing_and_is_paid_for(agent, history, server, protocol, how):
    grow(history, 4)
    before, server.script = history.sql("SELECT * FROM messages"), [Step("## Latest request", **{how: True})]
    ended = await agent.send("", action="compress")
    assert (ended.outcome, "did not finish its summary" in ended.reason) == ("failed", True)
    assert history.sql("SELECT * FROM messages") == before
    assert history.sql("SELECT task, output_tokens FROM session_model_usage") == [("compression", 50)]


@pytest.mark.parametrize(("window", "outcome"), [(4500, "delivered"), (2500, "failed")])
async def test_without_a_summary_the_run_goes_on_only_if_all_still_fits(agent, history, server, window, outcome):
    grow(history, 14)
    agent.set(tools=False)
    server.configure(history.home, context_length=window)
    steps = iter([Step(calls=UNKNOWN_TOOL), Step("Done.")])
    server.answer = lambda body: Step("## Lat", cut_off=True) if is_summary_request(body) else next(steps)
    ended = await agent.send()
    assert (ended.outcome, "did not finish" in ended.reason + agent.notices) == (outcome, True)
    assert sum(map(is_summary_request, server.requests)) == 1
    assert history.sql("SELECT min(active) FROM messages") == [(1,)]
