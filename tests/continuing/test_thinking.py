"""Inline thinking, while it streams."""

from types import SimpleNamespace

import pytest

from hermes_tui.agent.events import ReasoningDelta, RunEnded, TextDelta, ThinkingAsReasoning
from tests.support.commands import cli
from tests.support.model_server import Step


@pytest.mark.parametrize(
    ("streamed", "reasoning", "reply"),
    [
        ("<Thought>hm</THOUGHT>\n\nYes", "hm", "Yes"),
        (" <think>a < b</think><reasoning>c</reasoning>Use <think>", "a < bc", "Use <think>"),
        ("<thinking>cut of", "cut of", ""),
        ("<thin air> is <think>x</think>", "", "<thin air> is <think>x</think>"),
        ("<", "", "<"),
    ],
)
def test_however_the_stream_is_cut(streamed, reasoning, reply):
    for size in range(1, len(streamed) + 1):
        events = []
        host = ThinkingAsReasoning(SimpleNamespace(emit=events.append))
        for start in range(0, len(streamed), size):
            host.emit(TextDelta(streamed[start : start + size]))
        host.emit(RunEnded("delivered"))
        texts = ["".join(each.text for each in events if type(each) is kind) for kind in (ReasoningDelta, TextDelta)]
        assert texts == [reasoning, reply]


def test_send_prints_the_reply_and_the_model_gets_back_what_is_stored(history, server):
    server.configure(history.home)
    wrapped = '[Replying to: "when?"]\n\nat noon'
    history.session("s", wrapped, "Fine.", ended_at=history.clock)
    server.script = [Step("<think>hm</think>Yes"), Step("Good")]
    assert [cli("send", "s", text, "--engine", "builtin").out for text in ("sure?", "thanks")] == ["Yes\n", "Good\n"]
    sent = [each["content"] for each in server.requests[-1]["messages"][1:]]
    assert sent == [wrapped, "Fine.", "sure?", "<think>hm</think>Yes", "thanks"]
