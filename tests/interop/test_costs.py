"""The log of real Hermes releases."""

import pytest

from tests.costs.chats import prompt_size, stats
from tests.interop.model import call

pytestmark = pytest.mark.interop


def test_the_log_gives_each_turn_its_calls(hermes):
    hermes.chat("about walruses")
    session = hermes.session_of("about walruses")
    hermes.chat(call("terminal", command="echo narwhals"), resume=session)
    turns = stats(session, "--by", "turn")
    assert [(turn["context_tokens"], turn["apportioned"]) for turn in turns] == [(1000, False), (1000, False)]
    assert prompt_size(turns[1]) == 2000
