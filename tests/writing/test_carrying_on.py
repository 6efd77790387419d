"""Another agent's chat that is too long for the model is summarised, once the user has seen where it goes."""

import re

import pytest

from hermes_tui.agent.builtin.context import estimate_tokens
from hermes_tui.agent.prompts import SUMMARISER
from tests.agents.homes import Claude
from tests.continuing.driver import system_prompt, texts
from tests.support.commands import cli
from tests.support.model_server import Step

KEY = "sk-ant-api03-" + "Zq7x" * 12
SEND = ("-p", "claude-code", "send", "long", "go on")


def add_turns(chat, numbers):
    for number in numbers:
        chat.turn(f"turn {number}. " + "words " * 100, f"reply {number} with {KEY}")


@pytest.fixture
def long_chat(history, server):
    server.configure(history.home, context_length=8000)
    server.window = 8000
    server.answer = lambda body: Step("Notes. ```" if system_prompt(body) == SUMMARISER else "On it.")
    add_turns(chat := Claude("long"), range(1, 61))
    return chat


def summarised(server):
    return "".join(texts(body)[0] for body in server.requests if system_prompt(body) == SUMMARISER)


def turns_in(text):
    return {int(number) for number in re.findall(r"reply (\d+) with", text)}


def test_every_turn_is_sent_or_summarised_and_the_cost_is_stored(long_chat, history, server):
    refused = cli(*SEND)
    assert (refused.status, server.url in refused.err, "summarises" in refused.err) == (1, True, True)
    assert cli(*SEND, "--dry-run").status == 0 and server.requests == []

    for _repeat in range(2):
        assert cli(*SEND, "--yes", "--input-id", "1")[:2] == (0, "On it.\n")
    *pieces, sent = (texts(body)[-1] for body in server.requests)
    assert len(pieces) > 1 and all("CONVERSATION:" in piece for piece in pieces)
    assert turns_in(summarised(server)) | turns_in(sent) == set(range(1, 61))
    assert "turn 1. " in sent and 60 in turns_in(sent) and sent.endswith("````\nNotes. ```\n````")
    assert estimate_tokens(sent) < 4000 and KEY not in repr(server.requests)
    assert history.sql("SELECT content FROM messages WHERE role = 'user'") == [(sent,)]
    assert cli("stats", "--json").json["totals"]["api_call_count"] == len(server.requests)


@pytest.mark.parametrize(("very_long", "first"), [(1000, 61), (100_000, 1)])
def test_in_a_very_long_one_the_agents_summary_stands_for_earlier_turns(
    long_chat, server, monkeypatch, very_long, first
):
    monkeypatch.setattr("hermes_tui.agent.attachments.VERY_LONG_TOKENS", very_long)
    long_chat.line("system", parentUuid=None, logicalParentUuid=long_chat.tip, subtype="compact_boundary")
    long_chat.user("What Claude Code had noted.", isCompactSummary=True)
    add_turns(long_chat, range(61, 91))
    assert cli(*SEND, "--yes").status == 0
    assert "What Claude Code had noted." in summarised(server) and min(turns_in(summarised(server))) == first


def test_one_that_fits_goes_whole(history, server):
    server.configure(history.home)
    add_turns(Claude("long"), range(1, 4))
    assert cli(*SEND, "--yes").status == 0
    assert [turns_in(texts(body)[-1]) for body in server.requests] == [{1, 2, 3}]


def test_without_a_whole_summary_the_latest_turns_go_alone(long_chat, server):
    server.script = [Step("Half of the no", cut_off=True)]
    done = cli(*SEND, "--yes")
    sent = texts(server.requests[-1])[-1]
    assert (done.status, "No summary could be made" in done.err, len(server.requests)) == (0, True, 2)
    assert "Half of the no" not in sent and 60 in turns_in(sent)
