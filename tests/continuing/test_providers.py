"""A run over each protocol: what is sent, what is stored, and every way in which a provider fails."""

import json
import re
import socket
import threading

import pytest

from hermes_tui.agent.events import CallFinished, InputStored, ReasoningDelta, TextDelta
from hermes_tui.config.settings import Price
from tests.continuing.driver import extends, system_prompt, texts, until
from tests.support.history import call
from tests.support.model_server import Step

USAGE = "input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, api_call_count"
UNKNOWN_TOOL = [("web_search", {"query": "weather"})]


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


async def test_a_turn_streams_and_is_stored_with_its_usage(agent, history, server, protocol):
    history.sql("UPDATE sessions SET input_tokens = 7, api_call_count = 1, message_count = 2")
    server.script = [Step("找到三张发票。 Three in all.", reasoning="Count them.")]
    ended = await agent.send("几张？", input_id="one")
    assert (ended.outcome, ended.reply) == ("delivered", "找到三张发票。 Three in all.")
    assert "".join(event.text for event in agent.seen(TextDelta)) == ended.reply
    assert agent.seen(ReasoningDelta) == [ReasoningDelta("Count them.")]
    assert history.sql("SELECT role, content, reasoning, finish_reason FROM messages WHERE id > 2") == [
        ("user", "几张？", None, None),
        ("assistant", ended.reply, "Count them.", "stop"),
    ]
    assert history.sql(f"SELECT {USAGE}, message_count FROM sessions") == [(407, 50, 600, 0, 0, 2, 4)]
    assert history.sql(f"SELECT {USAGE}, task FROM session_model_usage") == [(400, 50, 600, 0, 0, 1, "")]
    assert agent.archive.notes.run("one").outcome == "delivered"
    assert system_prompt(server.requests[0]) == "Be brief.\n"


async def test_each_request_extends_the_one_before(agent, history, server, protocol):
    history.sql("UPDATE sessions SET system_prompt = NULL")
    server.script = [Step("Looking. ", UNKNOWN_TOOL * 2, "First."), Step("Done.\n", reasoning="Second.")]
    for text in ("one", " two ", "three"):
        await agent.send(text)
    assert len(server.requests) == 4
    assert all(map(extends, server.requests[1:], server.requests))
    assert history.sql("SELECT system_prompt FROM sessions")[0][0].endswith("Model: test-model\nProvider: hermes-tui")


async def test_messages_marks_the_system_prompt_and_the_last_three_messages_for_caching(agent, history, server):
    server.configure(history.home, "messages")
    await agent.send()
    await agent.send()
    body = server.requests[-1]
    assert "cache_control" in body["system"][0]
    assert ["cache_control" in each["content"][-1] for each in body["messages"]] == [False, False, True, True, True]


async def test_thinking_goes_back_only_while_its_prefix_is_unchanged(agent, history, server):
    def thoughts():
        blocks = [block for message in server.requests[-1]["messages"] for block in message["content"]]
        return [block["thinking"] for block in blocks if block["type"] == "thinking"]

    server.configure(history.home, "messages")
    by_hermes = json.dumps([{"type": "thinking", "thinking": "old", "signature": "for other tools"}])
    history.sql("UPDATE messages SET reasoning_details = ? WHERE role = 'assistant'", by_hermes)
    server.script = [Step(calls=UNKNOWN_TOOL, reasoning="ours")]
    await agent.send()
    assert thoughts() == ["ours"]
    await agent.send()
    assert thoughts() == ["ours"]
    await agent.send(model="other-model")
    assert thoughts() == []


async def test_rejected_thinking_is_dropped_and_the_call_repeated(agent, history, server):
    server.configure(history.home, "messages")
    server.script = [Step(calls=UNKNOWN_TOOL, reasoning="ours"), Step(status=400, error="Invalid `signature`")]
    assert (await agent.send()).outcome == "delivered"
    assert ["ours" in json.dumps(body) for body in server.requests] == [False, True, False]


@pytest.mark.parametrize(
    ("dialect", "provider", "fields"),
    [
        ("deepseek", "deepseek", {"reasoning_content"}),
        ("deepseek", "kimi", {"reasoning_content"}),
        ("mistral", "custom", set()),
        ("gemini", "gemini", set()),
        ("openrouter", "openrouter", {"reasoning_details"}),
    ],
)
async def test_a_provider_gets_only_the_reasoning_fields_that_it_takes(
    agent, history, server, dialect, provider, fields
):
    details = json.dumps([{"type": "reasoning.text", "text": "r"}, {"type": "reasoning.encrypted", "data": "x"}])
    stored = {"id": "c1", "call_id": "c1", "response_item_id": "fc", "function": {"name": "x", "arguments": "{}"}}
    history.message("a", "user", "look")
    history.message("a", "assistant", "", calls=[stored], reasoning="r", reasoning_details=details)
    history.message("a", "tool", "found", tool_call_id="c1")
    server.dialect = dialect
    server.configure(history.home, provider=provider, default=f"{dialect}-chat")
    (history.home / ".env").write_text(f"{provider.upper()}_API_KEY=test-key\n{provider.upper()}_BASE_URL={server.url}")
    assert (await agent.send()).outcome == "delivered"
    sent = server.requests[0]["messages"][4]
    assert set(sent) == {"role", "content", "tool_calls"} | fields
    assert "reasoning.encrypted" not in json.dumps(sent)


async def test_a_thought_signature_is_returned_to_gemini(agent, history, server):
    server.dialect, signed = "gemini", {"google": {"thought_signature": "abc"}}
    server.configure(history.home, provider="gemini")
    (history.home / ".env").write_text("GEMINI_API_KEY=test-key")
    calls = [{"id": "", "function": {"name": "x", "arguments": {"n": 1}}, "extra_content": signed}]
    server.script = [Step(chunks=[delta("stop", tool_calls=calls)])]
    await agent.send()
    assert server.requests[1]["messages"][-2]["tool_calls"][0]["extra_content"] == signed


async def test_calls_that_share_an_index_stay_apart(agent, history, server):
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": "{}"}} for name in ("x", "y")]
    server.script = [Step(chunks=[delta(tool_calls=calls[:1]), delta("tool_calls", tool_calls=calls[1:])])]
    await agent.send()
    assert history.sql("SELECT tool_name FROM messages WHERE role = 'tool'") == [("x",), ("y",)]


async def test_a_server_may_ignore_stream_and_count_within_the_choice(agent, history, server):
    choice = {"message": {"content": "Whole."}, "finish_reason": "stop", "usage": {"prompt_tokens": 8}}
    server.script = [Step(whole={"choices": [choice]})]
    assert (await agent.send()).reply == "Whole."
    assert history.sql("SELECT input_tokens FROM sessions") == [(8,)]


async def test_an_error_with_status_200_is_named(agent, server, protocol):
    server.answer = lambda body: Step(whole={"error": {"message": "no such model"}})
    assert "no such model" in (await agent.send()).reason


async def test_content_may_arrive_as_parts(agent, server):
    server.script = [Step(chunks=[delta("stop", content=[{"type": "thinking"}, {"type": "text", "text": "Oui."}])])]
    assert (await agent.send()).reply == "Oui."


@pytest.mark.parametrize(
    ("reported", "stored"),
    [
        ({"prompt_cache_hit_tokens": 30}, (70, 9, 30, 0, 0, 1)),
        ({"cached_tokens": 30, "prompt_tokens_details": None}, (70, 9, 30, 0, 0, 1)),
        ({"prompt_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 20}}, (50, 9, 30, 20, 0, 1)),
        ({"completion_tokens_details": {"reasoning_tokens": 4}}, (100, 9, 0, 0, 4, 1)),
        ({"total_tokens": 309}, (100, 209, 0, 0, 200, 1)),
        ({"total_tokens": 109, "completion_tokens_details": {"reasoning_tokens": 4}}, (100, 9, 0, 0, 4, 1)),
    ],
)
async def test_usage_is_stored_in_hermes_meaning(agent, history, server, reported, stored):
    server.script = [Step("ok", usage={"prompt_tokens": 100, "completion_tokens": 9, **reported})]
    await agent.send()
    assert history.sql(f"SELECT {USAGE} FROM sessions") == [stored]


async def test_an_unknown_price_stays_unknown_and_the_users_own_is_used(agent, history):
    await agent.send()
    assert agent.archive.family("a").conversation.usage.cost is None
    agent.settings = agent.settings._replace(prices={"test-model": Price(2, 10, 0.5)})
    await agent.send()
    assert history.sql("SELECT estimated_cost_usd, cost_status FROM sessions") == [(pytest.approx(0.0016), "estimated")]
    assert agent.seen(CallFinished)[-1].usage.cost == pytest.approx(0.0016)


@pytest.mark.quick_cases("responses")
async def test_a_rate_limit_is_retried(agent, history, server, protocol):
    server.script = [Step(status=429), Step(status=529), Step("At last.")]
    assert (await agent.send()).reply == "At last."
    assert history.rows("a")[2:] == [("user", "go on"), ("assistant", "At last.")]


@pytest.mark.quick_cases("chat-slow down-3", "messages-insufficient_quota-1")
@pytest.mark.parametrize(("error", "attempts"), [("slow down", 3), ("insufficient_quota", 1)])
async def test_a_lasting_429_fails_and_an_empty_account_is_not_retried(agent, server, protocol, error, attempts):
    server.answer = lambda body: Step(status=429, error=error)
    ended = await agent.send()
    assert (ended.outcome, len(server.requests)) == ("failed", attempts)
    assert f"status 429: {error}" in ended.reason


@pytest.mark.quick_cases("chat-drop", "messages-error", "responses-drop")
@pytest.mark.parametrize("how", ["drop", "error"])
async def test_a_broken_stream_keeps_its_text_but_not_half_a_call(agent, history, server, protocol, how):
    server.script = [Step("The first half", UNKNOWN_TOOL, breaks=how)]
    ended = await agent.send(input_id="one")
    assert "broke off" in ended.reason
    assert agent.archive.notes.run("one").outcome == "failed"
    assert history.sql("SELECT content, tool_calls, finish_reason FROM messages WHERE id > 3") == [
        ("The first half", None, "error")
    ]
    assert (await agent.send()).outcome == "delivered"


async def test_a_stream_that_breaks_before_any_text_is_tried_again(agent, server, protocol):
    server.script = [Step(breaks="drop"), Step("Whole.")]
    assert (await agent.send()).reply == "Whole."


async def test_a_reply_that_ends_in_an_error_is_not_delivered(agent, server):
    server.script = [Step(chunks=[delta("error", content="Half"), {"choices": [], "usage": {"prompt_tokens": 5}}])]
    assert (await agent.send()).outcome == "failed"


@pytest.mark.quick_cases("chat-[1]", "chat-{}", 'messages-{"command": "touch made', 'responses-{"command": 5}')
@pytest.mark.parametrize("arguments", ['{"command": "touch made', "[1]", '{"command": 5}', "{}"])
async def test_malformed_arguments_are_told_to_the_model(agent, protocol, arguments):
    assert "did not run" in (await agent.call("terminal", arguments))["error"]
    assert agent.questions == []


async def test_a_refused_key_is_named_but_not_shown(agent, history, server, protocol):
    server.configure(history.home, protocol, key_env="LAB_KEY")
    (history.home / ".env").write_text("LAB_KEY=wrong-test-key\n")
    server.script = [Step(status=401, error="Incorrect key wrong-test-key")]
    ended = await agent.send("keep this")
    assert ended.reason == f"{server.url} refused the API key (LAB_KEY, status 401): Incorrect key ***"
    assert "wrong-test-key" in server.headers[0]["x-api-key" if protocol == "messages" else "authorization"]
    assert history.rows("a")[2:] == [("user", "keep this")]


async def test_an_endpoint_without_a_key_gets_none_and_the_refusal_says_how_to_name_one(
    agent, history, server, protocol
):
    (history.home / ".env").write_text(f"OPENAI_API_KEY=meant-for-elsewhere\nOPENAI_BASE_URL={server.url}")
    server.script = [Step(status=401)]
    reason = (await agent.send()).reason
    assert (
        f"as key_env, under “{'lab' if protocol == 'responses' else 'model'}” in {history.home / 'config.yaml'}"
        in reason
    )
    assert "meant-for-elsewhere" not in str(server.headers)


async def test_the_sdks_add_nothing_from_the_environment(agent, server, protocol, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "meant-for-elsewhere")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway-Key: meant-for-elsewhere")
    await agent.send()
    assert "meant-for-elsewhere" not in str(server.headers[0])


async def test_a_dead_endpoint_is_named(agent, history, server):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1"
        server.configure(history.home, base_url=url)
        ended = await agent.send("keep this")
    assert ended.reason.startswith(f"Cannot reach {url}: ")
    assert history.rows("a")[2:] == [("user", "keep this")]


async def test_with_no_provider_nothing_is_stored(agent, history):
    (history.home / "config.yaml").unlink()
    assert "No provider is set" in (await agent.send()).reason
    assert (len(history.rows("a")), agent.seen(InputStored)) == (2, [])


@pytest.mark.quick_cases("chat")
async def test_a_cancel_keeps_the_partial_text(agent, history, server, protocol):
    hold = threading.Event()
    server.script = [Step("Half", hold=hold)]
    run = agent.start(input_id="one")
    await until(lambda: agent.seen(TextDelta))
    run.cancel()
    assert (await run).outcome == agent.archive.notes.run("one").outcome == "cancelled"
    hold.set()
    assert history.rows("a")[2:] == [("user", "go on"), ("assistant", "Half")]


@pytest.mark.quick_cases("chat")
async def test_a_run_stops_at_the_step_limit(agent, history, server, protocol):
    agent.set(max_steps=3)
    server.answer = lambda body: Step(calls=UNKNOWN_TOOL)
    assert (await agent.send(input_id="one")).outcome == agent.archive.notes.run("one").outcome == "limit"
    assert [role for role, _text in history.rows("a")[3:]] == ["assistant", "tool"] * 3
    assert history.sql("SELECT tool_call_count, api_call_count FROM sessions") == [(3, 3)]


@pytest.mark.quick_cases("chat-step0", "messages-step1")
@pytest.mark.parametrize("step", [Step(" \n"), Step(reasoning="Hmm.")])
async def test_a_reply_without_text_is_not_delivered(agent, server, protocol, step):
    server.script = [step]
    assert (await agent.send("one")).reason == "The model gave an empty reply."
    await agent.send("two")
    assert texts(server.requests[-1])[-1] == "one\n\ntwo"


async def test_the_models_of_the_endpoint_are_listed(agent, protocol):
    assert await agent.engines.models() == ["other-model", "test-model"]


async def test_openrouters_charge_is_stored_as_the_actual_cost(agent, history, server):
    server.configure(history.home, provider="openrouter")
    (history.home / ".env").write_text(f"OPENROUTER_API_KEY=test-key\nOPENROUTER_BASE_URL={server.url}")
    history.sql("UPDATE sessions SET estimated_cost_usd = 1, cost_status = 'estimated'")
    counts = {"prompt_tokens": 9, "completion_tokens": 1, "cost_details": {"upstream_inference_cost": 0.5}}
    server.script = [
        Step("a", usage={**counts, "cost": 0.25}),
        Step("b", usage={**counts, "cost": 0.125, "is_byok": True}),
    ]
    await agent.send()
    await agent.send()
    assert [event.usage.actual for event in agent.seen(CallFinished)] == [0.25, 0.625]
    assert agent.archive.family("a").conversation.usage.cost == 1.875
    assert history.sql("SELECT actual_cost_usd, cost_status FROM sessions") == [(1.875, "actual")]


async def test_another_servers_cost_field_is_not_taken_for_dollars(agent, server):
    server.script = [Step("a", usage={"prompt_tokens": 9, "cost": 700})]
    await agent.send()
    assert agent.seen(CallFinished)[0].usage.cost is None


async def test_mistral_gets_its_own_kind_of_id_the_same_each_time(agent, history, server):
    server.dialect = "mistral"
    server.configure(history.home, default="Devstral-Small")
    history.message("a", "user", "look")
    history.message("a", "assistant", "", calls=[call("x", "toolu_01-abc"), call("x", "D681PevKs")])
    server.script = [Step(calls=UNKNOWN_TOOL)]
    assert (await agent.send()).outcome == "delivered"
    assert (extends(*reversed(server.requests)), "D681PevKs" in str(server.requests)) == (True, True)
    assert history.sql("SELECT tool_call_id FROM messages WHERE role = 'tool'") == [("call_1_0",)]


async def test_a_query_in_the_address_stays_a_query(agent, history, server, protocol):
    server.configure(history.home, protocol, base_url=f"{server.url}?api-version=7")
    assert (await agent.send()).outcome == "delivered"
    assert re.fullmatch(r"/v1/(chat/completions|messages|responses)\?api-version=7", server.paths[0])


@pytest.mark.quick_cases("chat", "messages")
async def test_an_own_server_is_asked_for_its_window_unless_one_is_set(agent, history, server, protocol):
    server.offered = [{"id": "other-model", "max_model_len": 1}, {"id": "test-model", "max_model_len": 32768}]
    await agent.send()
    assert agent.inspect("x").plan.context.window == 32768
    server.configure(history.home, protocol, context_length=50_000)
    await agent.send()
    assert agent.inspect("x").plan.context.window == 50_000


async def test_messages_may_come_whole(agent, history, server):
    server.configure(history.home, "messages")
    server.script = [Step(whole={"content": [{"type": "text", "text": "Half"}], "stop_reason": "max_tokens"})]
    assert ((await agent.send()).outcome, history.rows("a")[-1]) == ("failed", ("assistant", "Half"))
