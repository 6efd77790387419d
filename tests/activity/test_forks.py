"""A fork opens with copies of calls that were made only once."""

import json

import pytest

from tests.commands.test_for_agents import KEY, connected
from tests.support.commands import cli
from tests.support.deeds import patch, run
from tests.support.history import START

FORKED = START + 5000


def fork(history, key, parent, at, *, keep_times=True, linked=True):
    """Older Hermes gives the copies new times, and where it would hide a child we store no parent."""
    marker = json.dumps({"_branched_from": parent})
    history.session(key, started_at=at, parent_session_id=parent if linked else None, model_config=marker)
    columns = "role, content, tool_calls, tool_call_id, tool_name"
    history.sql(
        f"INSERT INTO messages (session_id, timestamp, {columns})"
        f" SELECT ?, {'timestamp' if keep_times else f'{at} + id / 1000.0'}, {columns} FROM messages"
        " WHERE session_id = ? ORDER BY id",
        *(key, parent),
    )
    history.clock = at


def listed(*arguments):
    return [(each["conversation"], each["target"]) for each in cli("activity", "--json", *arguments).json][::-1]


@pytest.fixture
def trunk(history):
    history.session("trunk", "fix the build")
    run(history, "trunk", "make", 2)
    patch(history, "trunk", "/Makefile", "a", "b")
    return history


@pytest.mark.parametrize("how", [{}, {"keep_times": False}, {"linked": False}], ids=str)
def test_each_call_is_given_once(trunk, how):
    fork(trunk, "fork", "trunk", FORKED, **how)
    trunk.message("fork", "user", "try quinces")
    run(trunk, "fork", "make", 2)
    fork(trunk, "twig", "fork", FORKED + 1000, **how)
    run(trunk, "twig", "make clean")
    assert listed() == [("trunk", "make"), ("trunk", "/Makefile"), ("fork", "make"), ("twig", "make clean")]
    assert listed("--limit", 3) == listed()[1:]
    assert "1 file changed · 2 calls failed" in (review := cli("review", "on:2026-05").out) and "1 change\n" in review
    tools = cli("stats", "--by", "tool", "--json").json["groups"]
    assert [(each["key"], each["calls"]) for each in tools] == [("terminal", 3), ("patch", 1)]

    assert (listed("fork"), listed("quinces")) == ([("fork", "make")], [("fork", "make"), ("twig", "make clean")])


def test_forks_of_a_deleted_conversation_have_its_calls_once(trunk):
    for number, key in enumerate(("one", "two")):
        fork(trunk, key, "trunk", FORKED + number * 1000, linked=False)
    trunk.sql("DELETE FROM messages WHERE session_id = 'trunk'")
    trunk.sql("DELETE FROM sessions WHERE id = 'trunk'")
    assert listed() == [("one", "make"), ("one", "/Makefile")]


def test_a_command_that_a_fork_runs_again_at_once_is_its_own(history):
    history.session("trunk", "fix the build")
    run(history, "trunk", "make", timestamp=FORKED - 1)
    fork(history, "fork", "trunk", FORKED)
    run(history, "fork", "make", timestamp=FORKED + 1)
    assert listed() == [("trunk", "make"), ("fork", "make")]


async def test_a_copied_call_does_not_let_an_agent_confirm_a_guess_at_a_secret(trunk):
    run(trunk, "trunk", f"login {KEY}")
    fork(trunk, "fork", "trunk", FORKED)
    async with connected(trunk) as ask:
        assert [(await ask("list", query=query))["total"] for query in (f"ran:{KEY[:12]}", "ran:login")] == [0, 2]
