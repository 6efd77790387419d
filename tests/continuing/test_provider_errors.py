"""What providers' errors mean, and what is done about each."""

import json
import time
from email.utils import formatdate

import pytest

from hermes_tui.agent.builtin.wire import client
from hermes_tui.agent.builtin.wire.errors import StreamError, cause_of, curable
from hermes_tui.agent.events import Progress
from tests.continuing.driver import texts, until
from tests.continuing.test_long_conversations import grow, is_summary_request
from tests.support.model_server import Step

WINDOW = "This model's maximum context length is 65536 tokens."


def routed(cause):
    raw = json.dumps({"error": {"message": cause}})
    return {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw, "provider_name": "Lab"}}


@pytest.mark.parametrize(
    ("text", "kind", "figure"),
    [
        ("Prompt exceeds max length", "Overflow", None),
        ("This model's maximum prompt length is 131072 but the request contains 136973 tokens.", "Overflow", 131072),
        ("The prompt (length 40000) is longer than the maximum model length of 32768.", "Overflow", 32768),
        ("prompt exceeds max_model_len 8192", "Overflow", 8192),
        ("输入超过最大长度", "Overflow", None),
        ("Range of input length should be [1, 30720]", "Overflow", 30720),
        (
            f"{WINDOW} However, you requested 99000 tokens (67000 in the messages, 32000 in the completion).",
            "Overflow",
            65536,
        ),
        (
            f"{WINDOW} However, you requested 0 output tokens and your prompt contains 900000 characters",
            "Overflow",
            65536,
        ),
        ("input length and `max_tokens` exceed context limit: 199900 + 64000 > 200000", "Overflow", 200000),
        ("input length and `max_tokens` exceed context limit: 150000 + 64000 > 200000", "LimitTooLarge", 50000),
        (
            f"{WINDOW} However, you requested 69000 tokens (5000 in the messages, 64000 in the completion).",
            "LimitTooLarge",
            60536,
        ),
        (
            f"{WINDOW} You requested about 73000 tokens (5000 of text input, 4000 of tool input, 64000 in the output).",
            "LimitTooLarge",
            56536,
        ),
        (
            f"{WINDOW} You requested 64000 output tokens and your prompt contains at least 1537 input tokens",
            "LimitTooLarge",
            32000,
        ),
        (
            f"'max_tokens' is too large: 64000. {WINDOW[:-1]} and your request has 5536 input tokens",
            "LimitTooLarge",
            60000,
        ),
        ("Range of max_tokens should be [1, 16384]", "LimitTooLarge", 16384),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", "LimitTooLarge", 8192),
        ("max_tokens: 64000 > 32000, which is the maximum allowed number of output tokens", "LimitTooLarge", 32000),
        ("max_tokens is too large: 64000. This model supports at most 16384 completion tokens", "LimitTooLarge", 16384),
        (
            "`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`",
            "LimitTooLarge",
            8192,
        ),
        ("unknown variant `image_url`, expected `text`", "ImagesRefused", None),
        ("No endpoints found that support image input", "ImagesRefused", None),
        ("image input is not supported - hint: you may need to provide the mmproj", "ImagesRefused", None),
        ("The encrypted content could not be verified.", "StaleThinking", None),
        ("Unsupported image format", "NoneType", None),
        ("Unsupported parameter: 'max_tokens'", "NoneType", None),
    ],
)
def test_what_an_error_means_also_behind_a_router(text, kind, figure):
    for body in ({"message": text}, routed(text)):
        found = curable(StreamError(body), 400, 64000, text, text)
        assert (type(found).__name__, getattr(found, "window", getattr(found, "allowed", None))) == (kind, figure)
    assert curable(StreamError({"message": text}), 429, 64000, text, text) is None


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ([{"error": {"message": "in a list"}}], "in a list"),
        ({"message": "Provider returned error", "metadata": {"raw": "plain"}}, "plain"),
        ({"detail": [{"msg": "字段"}]}, '{"msg": "字段"}'),
        ({"error": True}, '{"error": true}'),
        ("[not JSON", "[not JSON"),
    ],
)
def test_the_cause_is_found_in_any_shape(body, cause):
    assert cause_of(StreamError(body)) == cause


async def test_the_cause_behind_a_router_is_shown_without_the_key(agent, history, server, protocol):
    server.configure(history.home, protocol, api_key="the-test-key")
    server.script = [Step(status=403, error=routed("the-test-key is blocked in this region"))]
    assert (await agent.send()).reason == f"{server.url} answered with status 403: *** is blocked in this region"


@pytest.mark.quick_cases("messages")
async def test_too_large_a_limit_is_lowered_and_nothing_is_compressed(agent, history, server, protocol):
    def answer(body):
        asked.append(body.get("max_tokens") or body["max_output_tokens"])
        too_much = f"{WINDOW} However, you requested 69000 tokens (5000 in the messages, 64000 in the completion)."
        return (
            Step(status=400, error=too_much)
            if asked[-1] > 60536
            else Step(calls=[("x", {})] * (len(asked) < 3), text="Fits.")
        )

    grow(history, 6)
    asked, server.answer = [], answer
    server.configure(history.home, protocol, max_tokens=64000)
    assert ((await agent.send()).outcome, asked) == ("delivered", [64000, 60536, 60536])
    assert ("60,536" in agent.notices, any(map(is_summary_request, server.requests))) == (True, False)


async def test_a_limit_that_stays_too_large_is_named(agent, history, server):
    server.configure(history.home, max_tokens=9000)
    server.answer = lambda body: Step(status=400, error="Range of max_tokens should be [1, 8192]")
    assert (await agent.send()).reason.startswith("max_tokens is too large")
    assert len(server.requests) == 2


@pytest.mark.quick_cases("chat")
async def test_a_wait_is_shown_and_can_be_cancelled(agent, server, protocol):
    server.script = [Step(status=429, headers={"Retry-After": "90"})]
    run = agent.start()
    await until(lambda: agent.seen(Progress))
    run.cancel()
    assert agent.seen(Progress) == [Progress("127.0.0.1 answered with status 429. Trying again in 90 s.")]
    assert ((await run).outcome, len(server.requests)) == ("cancelled", 1)


async def test_a_summarys_wait_is_shown_and_too_long_a_wait_is_refused(agent, history, server):
    grow(history, 4)
    server.script = [Step(status=503), Step(status=429, headers={"Retry-After": "3600"})]
    assert "a wait of 3600 s" in (await agent.send("", action="compress")).reason
    assert len(agent.seen(Progress)) == 1


def test_the_forms_of_retry_after():
    assert client.asked_wait({"retry-after-ms": "1500", "retry-after": "9"}) == 1.5
    assert 3000 < client.asked_wait({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert [client.asked_wait({"retry-after": text}) for text in ("soon", "nan", "inf", "-1", "")] == [0] * 5
    assert not client.is_worth_retrying(503, {"x-should-retry": "false"})


@pytest.fixture
def picture(history):
    inline = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    linked = {"type": "image", "source": {"type": "url", "url": "https://pictures.example/a.png"}}
    parts = [{"type": "text", "text": "Look."}, inline, linked]
    history.message("a", "user", "\0json:" + json.dumps(parts), api_content="Look closely.")


@pytest.mark.quick_cases("messages")
async def test_images_go_until_the_model_refuses_them(agent, server, protocol, picture):
    server.script = [Step(status=404, error="No endpoints found that support image input")]
    assert (await agent.send()).outcome == "delivered"
    assert [("AAAA" in sent, "a.png" in sent) for sent in map(json.dumps, server.requests)] == [
        (True,) * 2,
        (False,) * 2,
    ]
    assert texts(server.requests[0])[-1] == "Look closely.\n\ngo on"
    assert (texts(server.requests[1])[-1].count("An image was here"), "reads only text" in agent.notices) == (2, True)


async def test_a_model_known_to_read_only_text_gets_no_image(agent, history, server, picture):
    server.configure(history.home, supports_vision="false")
    assert "2 × a picture was left out" in agent.inspect("x").repairs[0]
    await agent.send()
    assert "AAAA" not in json.dumps(server.requests)
