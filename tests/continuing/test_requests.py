"""Whatever is stored, the request is valid; and the inspector shows that request."""

import json
import random

import pytest

from hermes_tui.agent.builtin.context import Context
from hermes_tui.agent.builtin.turns import UNKNOWN_RESULT
from hermes_tui.config.endpoints import Provider
from hermes_tui.config.settings import Price
from hermes_tui.model.records import Row
from tests.continuing.driver import system_prompt, texts
from tests.support.commands import cli
from tests.support.history import call
from tests.support.model_server import ModelServer, Step
from tests.support.provider_rules import check_chat, check_messages, check_responses
from tests.support.samples import HOMES, expected

CHECKS = {"chat": check_chat, "messages": check_messages, "responses": check_responses}


@pytest.mark.quick_cases("messages")
async def test_a_missing_result_is_stubbed_and_a_stray_one_dropped(agent, history, server, protocol):
    history.message("a", "user", "look")
    history.message("a", "assistant", None, calls=[call("x", "c1"), call("x", "c2")])
    history.message("a", "tool", "first result", tool_call_id="c1")
    history.message("a", "tool", "stray result", tool_call_id="c9")
    before = history.sql("SELECT * FROM messages")
    assert len(agent.inspect("x").repairs) == 2
    await agent.send()
    sent = json.dumps(server.requests[0])
    assert ("first result" in sent, UNKNOWN_RESULT in sent, "stray result" in sent) == (True, True, False)
    assert history.sql("SELECT * FROM messages")[: len(before)] == before


@pytest.mark.quick_cases("messages")
async def test_repeated_and_missing_ids_lose_no_result(agent, history, server, protocol):
    history.message("a", "user", "look")
    for step, ids in enumerate((["c1", "c1"], ["c1"], [None, None], ["functions.x:0"])):
        history.message("a", "assistant", "", calls=[call("x", each) for each in ids])
        for at, each in enumerate(ids):
            history.message("a", "tool", f"result {step}.{at}", tool_call_id=each)
    history.message("a", "assistant", "  ")
    assert (await agent.send()).outcome == "delivered"
    sent = json.dumps(server.requests[0])
    assert (sent.count('"result '), UNKNOWN_RESULT in sent) == (6, False)


def random_row(dice, row_id):
    ids = ["c1", "c2", "", None, "bad id", "x" * 80]
    image = "\x00json:" + json.dumps([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
    content = dice.choice([None, "", " ", "text " * dice.randrange(1, 80), image, "\ud83d"])
    arguments = dice.choice(["{}", "", "{", "[]", '"{}"', '{"n": NaN}', None])
    calls = [
        {"id": dice.choice(ids), "function": {"name": dice.choice(["x", "", "a.b c"]), "arguments": arguments}}
        for _ in range(dice.randrange(3))
    ]
    role = dice.choice(["user", "assistant", "assistant", "tool", "tool", "system"])
    return Row(row_id, role, content, tool_calls=dice.choice([json.dumps(calls), "{"]), tool_call_id=dice.choice(ids))


@pytest.mark.quick_cases("chat-window", "messages-full", "responses-window")
@pytest.mark.parametrize("policy", ["full", "window"])
@pytest.mark.parametrize("kind", CHECKS)
def test_any_rows_make_a_valid_request(kind, policy):
    dice, context = random.Random(4), Context(Provider("custom", "mistral", "", kind), "System.", [], policy, 300)
    for _ in range(400):
        rows = [random_row(dice, row_id) for row_id in range(1, dice.randrange(2, 14))]
        body = context.prepare([*rows, Row(99, "user", "latest")]).body
        CHECKS[kind](body, *(["mistral"] if kind == "chat" else []))
        assert texts(body)[-1].endswith("latest")


@pytest.mark.parametrize(
    ("provider", "present", "absent"),
    [
        (
            Provider("openai-api", "o3", "https://api.openai.com/v1", max_tokens=9),
            "max_completion_tokens",
            "max_tokens",
        ),
        (Provider("openrouter", "anthropic/claude", "https://openrouter.ai/api/v1"), "cache_control", "max_tokens"),
        (Provider("custom", "deepseek-r1", "https://api.groq.com/openai/v1"), "stream_options", "reasoning_content"),
        (Provider("custom", "mimo-v2", "http://localhost/v1"), "reasoning_content", "cache_control"),
    ],
)
def test_the_rules_of_hosted_providers(provider, present, absent):
    rows = [Row(1, "user", "q"), Row(2, "assistant", "a", reasoning_content="r"), Row(3, "user", "q")]
    body = json.dumps(Context(provider, "System.", [], "full", 9999).prepare(rows).body)
    assert (f'"{present}"' in body, f'"{absent}"' in body) == (True, False)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", CHECKS)
@pytest.mark.parametrize("name", HOMES)
def test_every_sample_conversation_yields_a_valid_request(sample_home, server, name, kind):
    home = sample_home(name)
    server.configure(home, kind)
    before, known = (home / "state.db").read_bytes(), expected(home)
    for conversation in known["conversations"]:
        body = cli("send", conversation["root"], "next question", "--dry-run").json
        CHECKS[kind](body)
        assert texts(body)[-1].endswith("next question")
        if prompt := known["sessions"][conversation["tip"]]["system_prompt"]:
            assert system_prompt(body) == prompt
    assert ((home / "state.db").read_bytes(), server.requests) == (before, [])


@pytest.mark.quick_cases("chat-request_fields0", "messages-request_fields1", "responses-request_fields2")
@pytest.mark.parametrize("request_fields", [{}, {"session": None}, {"fork_before": 3}])
async def test_the_inspector_shows_the_real_request(agent, server, protocol, request_fields):
    server.script = [Step(calls=[("x", {})], reasoning="Think.")]
    await agent.send()
    inspection = agent.inspect("发票呢？", **request_fields)
    await agent.send("发票呢？", **request_fields)
    assert inspection.prepared.body == server.requests[-1]
    assert sum(tokens for _name, tokens in inspection.sections) == inspection.prepared.tokens
    assert bool(inspection.cached_tokens) == (not request_fields)


async def test_the_inspector_tells_cost_calls_and_what_stays_local(agent, history, server):
    history.sql("UPDATE sessions SET user_id = 'user-771', git_branch = 'branch-771'")
    history.message("a", "user", "compacted-771", active=0, compacted=1)
    assert agent.inspect("x").input_cost is None
    agent.settings = agent.settings._replace(prices={"test-model": Price(1, 1)})
    server.script = [Step(calls=[("x", {})])]
    await agent.send()
    inspection = agent.inspect("x")
    assert inspection.input_cost == pytest.approx(inspection.prepared.tokens / 1e6)
    assert [(model, usage.cache_read) for model, _task, usage in inspection.last_run] == [("test-model", 600)] * 2
    assert inspection.stays_local[1:] == ["user_id, git_branch", "1 compacted message"]
    assert "-771" not in json.dumps(server.requests[-1]["messages"][:5])


async def test_the_user_sees_that_the_profiles_model_replaces_the_rows(agent, history, server):
    history.sql("UPDATE sessions SET model = 'old'")
    await agent.send()
    assert agent.notices == f"This conversation used old; the reply comes from test-model at {server.url}."
    assert server.requests[0]["model"] == "test-model"


@pytest.fixture
def foreign(history, server, agent):
    server.configure(history.home, api_key="the-profiles-key")
    with ModelServer() as other:
        history.sql("UPDATE sessions SET model = 'old', model_config = ?", json.dumps({"base_url": other.url}))
        yield other


def test_yes_does_not_confirm_an_endpoint_that_only_the_row_names(foreign, history, server):
    done = cli("send", "a", "x", "--yes")
    assert (done.status, foreign.url in done.err) == (1, True)
    assert (foreign.requests, server.requests, len(history.rows("a"))) == ([], [], 2)
    assert cli("send", "a", "x", "--model", "new").status == 0
    assert (foreign.requests, server.requests[0]["model"]) == ([], "new")


async def test_a_confirmed_endpoint_gets_its_own_model_and_no_key(foreign, agent):
    agent.answers = ["session"]
    await agent.send()
    assert foreign.url in agent.questions[0].text
    assert foreign.requests[0]["model"] == "old"
    assert "the-profiles-key" not in str(foreign.headers)
