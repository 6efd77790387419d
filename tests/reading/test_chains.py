"""Lineage and totals."""

import json

import pytest

from hermes_tui.model.lineage import Lineage
from hermes_tui.model.records import Session
from tests.support.commands import cli
from tests.support.damage import found, listed, texts
from tests.support.history import START


def part(history, session_id, parent=None, *turns, **columns):
    history.session(session_id, *turns, parent_session_id=parent, **columns)


def compressed(history, session_id, parent=None, *turns, **columns):
    part(history, session_id, parent, *turns, **columns)
    history.sql("UPDATE sessions SET end_reason = 'compression', ended_at = ? WHERE id = ?", history.tick(), session_id)


@pytest.mark.parametrize("reason", ["session_reset", "session_switch", "idle", "daily", "suspended"])
def test_a_reset_starts_another_conversation(history, reason):
    part(history, "a", None, "quince", end_reason=reason, session_key="k")
    part(history, "b", "a", "medlar", session_key="k")
    assert {key: each["tip"] for key, each in listed().items()} == {"a": "a", "b": "b"}
    assert (texts("a"), found("medlar")) == (["quince"], ["b"])
    assert "medlar" not in cli("export", "a", "-o", "-").out


@pytest.mark.thorough
@pytest.mark.parametrize("parts", [1100, 2500])
def test_a_chain_longer_than_the_limit_on_recursion(history, parts):
    history.sql("BEGIN")
    for number in range(parts):
        (compressed if number < parts - 1 else part)(
            history, f"p{number}", f"p{number - 1}", f"line{number}", input_tokens=1
        )
    history.sql("COMMIT")
    (conversation,) = listed().values()
    assert (conversation["id"], conversation["tip"]) == ("p0", f"p{parts - 1}")
    assert conversation["usage"]["input_tokens"] == parts
    assert texts(f"p{parts // 2}") == [f"line{number}" for number in range(parts)]
    assert found(f"line{parts - 100}") == ["p0"]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_loop_with_a_way_out_ends_at_the_true_tip(history, size):
    for number in range(size):
        compressed(history, f"p{number}", f"p{(number - 1) % size}", f"line {number}")
    part(history, "tip", f"p{size - 1}", "last")
    (conversation,) = listed().values()
    assert conversation["chain"] == [*(f"p{number}" for number in range(size)), "tip"]


def test_a_loop_whose_root_names_the_tip_as_its_parent(history):
    compressed(history, "a", "c", "one")
    compressed(history, "b", "a", "two")
    part(history, "c", "b", "three")
    assert [each["chain"] for each in listed().values()] == [["a", "b", "c"]]


def test_the_continuation_beats_an_old_subagent_that_was_never_closed():
    parent = Session("p", "cli", started_at=START, ended_at=START + 500, end_reason="compression")
    helper = Session("helper", "cli", parent_id="p", started_at=START + 100)
    following = Session("next", "cli", parent_id="p", started_at=START + 499, ended_at=START + 900, delegate_from="x")
    (conversation,) = Lineage([parent, helper, following], None).conversations()
    assert (conversation.chain, conversation.subagents) == (("p", "next"), ("helper",))


@pytest.fixture
def dear_chain(history):
    compressed(history, "a", None, "plan", estimated_cost_usd=1)
    part(history, "h1", "a", "quince", estimated_cost_usd=0.5, model_config=json.dumps({"_delegate_from": "a"}))
    part(history, "h2", "h1", "medlar", estimated_cost_usd=0.25)
    compressed(history, "b", "a", "go on", estimated_cost_usd=9, actual_cost_usd=2)
    part(history, "c", "b", "done", estimated_cost_usd=4)
    return history


def test_parts_and_subagents_add_up(dear_chain):
    for conversation in (listed()["a"], cli("show", "h2", "--json").json, cli("search", "medlar", "--json").json[0]):
        assert (conversation["usage"]["cost_usd"], conversation["usage_total"]["cost_usd"]) == (7, 7.75)
        assert (conversation["chain"], conversation["subagents"]) == (["a", "b", "c"], ["h1", "h2"])
    for command in (("list",), ("show", "b"), ("stats",), ("stats", "c"), ("export", "a", "-o", "-")):
        assert "$7.75" in cli(*command).out


def test_a_branch_is_counted_apart_and_side_tasks_once(dear_chain):
    part(dear_chain, "fork", "b", "other", estimated_cost_usd=10, model_config=json.dumps({"_branched_from": "b"}))
    dear_chain.insert("session_model_usage", session_id="c", model="m", estimated_cost_usd=4)
    dear_chain.insert("session_model_usage", session_id="c", model="m", task="vision", estimated_cost_usd=0.125)
    assert {key: each["usage_total"]["cost_usd"] for key, each in listed().items()} == {"a": 7.875, "fork": 10}
    groups = {group["key"]: group["usage"]["cost_usd"] for group in cli("stats", "a", "--json").json["groups"]}
    assert groups == {"a": 1, "b": 2, "c": 4, "c:vision": 0.125, "h1": 0.5, "h2": 0.25}


def test_reasoning_is_inside_output(history):
    history.session("s", input_tokens=100, output_tokens=50, reasoning_tokens=30)
    assert "150 tokens" in cli("show", "s").out
    assert [each["id"] for each in cli("list", "tokens:>149 tokens:<151", "--json").json] == ["s"]


@pytest.mark.parametrize(
    ("status", "label", "cost"), [("unknown", "unpriced", None), (None, "unpriced", None), ("included", "included", 0)]
)
def test_an_unknown_price_is_never_zero_dollars(history, status, label, cost):
    history.session("s", "hello", input_tokens=9000, estimated_cost_usd=0.0, cost_status=status)
    for command in (("list",), ("search", "hello"), ("show", "s"), ("stats",), ("export", "s", "-o", "-")):
        assert label in cli(*command).out
        assert "$0" not in cli(*command).out
    usage = listed()["s"]["usage"]
    assert (usage["cost_usd"], usage["unpriced_sessions"]) == (cost, int(cost is None))


def test_a_session_is_shared_among_its_models(history):
    history.session("s", model="new", input_tokens=100, estimated_cost_usd=3)
    history.insert("session_model_usage", session_id="s", model="old", input_tokens=30, estimated_cost_usd=1)
    groups = cli("stats", "--by", "model", "--json").json["groups"]
    shares = [(group["key"], group["usage"]["input_tokens"], group["usage"]["cost_usd"]) for group in groups]
    assert shares == [("new", 70, 2), ("old", 30, 1)]


def test_a_cost_that_leaves_calls_out_says_so(history):
    history.session("s", "hello", model="gpt-4o", input_tokens=9000, estimated_cost_usd=2, cost_status="unknown")
    assert "$2.00+" in cli("list").out
    stats = cli("stats", "--estimate", "--json").json
    assert (stats["totals"]["cost_usd"], stats["totals"]["unpriced_sessions"]) == (2, 1)
    assert stats["our_estimate_usd"] is None
