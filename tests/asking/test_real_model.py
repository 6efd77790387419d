"""`ask` against a running llama-server. It checks the plumbing: a model this small gives no good answers."""

import json
import os

import pytest

from tests.support.commands import cli

URL = os.environ.get("LLAMA_SERVER_URL")
pytestmark = [pytest.mark.real_model, pytest.mark.skipif(not URL, reason="LLAMA_SERVER_URL is not set")]


def test_the_request_fits_a_small_window_and_only_real_passages_are_cited(history):
    model = {"default": "smol", "provider": "custom", "base_url": URL.rstrip("/").removesuffix("/v1") + "/v1"}
    (history.home / "config.yaml").write_text(json.dumps({"model": model}))
    for day in range(30):
        history.session(f"day{day}", f"The queue was slow on day {day}. " * 8, "We will watch the queue.")
    history.session("decided", "Which queue did we decide on?", "We decided to move the queue to Redis.")
    done = cli("ask", "Was the queue slow?", "--json")
    found = json.loads(done.out)
    assert found["usage"]["output_tokens"] > 0
    assert 400 < found["usage"]["input_tokens"] + found["usage"]["cache_read_tokens"] < 1024
    assert found["citations"] or "cites nothing" in found["answer"]
    for each in found["citations"]:
        assert (
            history.sql("SELECT content FROM messages WHERE id = ?", each["message_id"])[0][0].strip()
            == each["quote"].strip()
        )
