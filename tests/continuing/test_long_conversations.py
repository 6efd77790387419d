"""Compression in its three forms, the sliding window, and hand-off."""

import json
import re

import pytest

from hermes_tui.agent import prompts
from hermes_tui.config.profiles import Profile, own_profile
from hermes_tui.model.wrappers import SUMMARY_START
from tests.continuing.driver import extends, query, texts
from tests.support.history import call
from tests.support.model_server import Step

FILLER = "lorem ipsum " * 40


def is_summary_request(body):
    return prompts.SUMMARISER in json.dumps(body)


@pytest.fixture(autouse=True)
def summaries(server):
    server.answer = lambda body: Step("NOTES" if is_summary_request(body) else "Understood.")


def grow(history, turns):
    for number in range(turns):
        history.message("a", "user", f"question {number} {FILLER}")
        history.message("a", "assistant", "", calls=[call("x", f"c{number}")])
        history.message("a", "tool", f"result {number} {FILLER}", tool_call_id=f"c{number}")
        history.message("a", "assistant", f"answer {number}")


def said(agent, session="a"):
    return [(each.role, each.text) for each in agent.transcript(session) if each.kind == "message"]


def summaries_shown(agent, session="a"):
    return [each.text for each in agent.transcript(session) if each.kind == "summary"]


@pytest.mark.quick_cases("messages")
async def test_near_the_limit_hermes_database_is_compressed_in_place(agent, history, server, protocol):
    grow(history, 14)
    before = said(agent)
    server.configure(history.home, protocol, context_length=5000)
    assert "will be summarised" in agent.inspect("go on").repairs[-1]
    assert (await agent.send()).outcome == "delivered"
    sent = texts(server.requests[-1])
    assert (sent[0].startswith(SUMMARY_START), "NOTES" in sent[0], sent[-1]) == (True, True, "go on")
    assert "question 0" in json.dumps(server.requests[0])
    assert "question 0" not in json.dumps(server.requests[-1])
    assert said(agent) == [*before, ("user", "go on"), ("assistant", "Understood.")]
    assert summaries_shown(agent) == ["NOTES"]
    assert history.sql("SELECT DISTINCT active, compacted FROM messages WHERE id <= ?", len(before)) == [(0, 1)]
    assert history.sql("SELECT message_count FROM sessions") == history.sql("SELECT sum(active) FROM messages")
    assert history.sql("SELECT task FROM session_model_usage ORDER BY task") == [("",), ("compression",)]
    await agent.send()
    assert extends(server.requests[-1], server.requests[-2])


@pytest.mark.parametrize(("form", "parts"), [("child", 3), ("in_place", 1)])
async def test_our_own_profile_compresses_as_the_settings_say(driver_for, server, form, parts):
    agent = driver_for(own_profile())
    agent.set(own_compression=form)
    await agent.send("first", session=None)
    root, turns = agent.place.session, [("user", "first"), ("assistant", "Understood.")]
    query(own_profile().database, "UPDATE sessions SET title = 'Plan'")
    for _round in range(2):
        for _turn in range(4):  # People do repeat themselves.
            await agent.send("again", session=root)
            query(own_profile().database, "UPDATE messages SET timestamp = timestamp - 60")
            turns += [("user", "again"), ("assistant", "Understood.")]
        assert (await agent.send("", session=root, action="compress")).outcome == "delivered"
    conversation = agent.archive.family(root).conversation
    assert (len(conversation.chain), conversation.title.startswith("Plan")) == (parts, True)
    assert (said(agent, root), summaries_shown(agent, root)) == (turns, ["NOTES"] * 2)
    assert "EARLIER NOTES:\nNOTES" in texts(server.requests[-1])[0]
    reasons = query(own_profile().database, "SELECT end_reason FROM sessions ORDER BY started_at")
    assert reasons == [("compression",)] * (parts - 1) + [("tui_close",)]


async def test_an_older_database_gets_a_fork_that_starts_from_the_summary(agent, history):
    history.sql("ALTER TABLE messages DROP COLUMN compacted")
    history.sql("UPDATE sessions SET end_reason = 'cli_close', ended_at = 1780000500")
    grow(history, 6)
    before = history.rows("a")
    await agent.send("", action="compress")
    assert history.rows("a") == before
    assert history.sql("SELECT end_reason FROM sessions WHERE id = 'a'") == [("cli_close",)]
    assert summaries_shown(agent, agent.place.session) == ["NOTES"]
    assert said(agent, agent.place.session)[-1] == ("assistant", "answer 5")


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["v11", "v16", "v22", "head", "head/profiles/upgraded"])
async def test_sample_conversations_read_the_same_after_compression(sample_home, driver_for, name):
    agent = driver_for(Profile("default", sample_home(name) / "state.db", "hermes"))
    compressed = 0
    agent.archive.refresh()
    for conversation in agent.archive.recent(100):
        before, agent.answers = said(agent, conversation.id), ["go"]
        shown = summaries_shown(agent, conversation.id)
        if (await agent.send("", conversation.id, action="compress", model="m")).outcome == "delivered":
            compressed += 1
            assert said(agent, conversation.id) == before
            after = summaries_shown(agent, agent.place.conversation)
            assert len([text for text in after if text not in shown]) == 1
    assert compressed


@pytest.mark.quick_cases("chat")
async def test_an_overflow_compresses_in_pieces_and_the_window_is_remembered(agent, history, server, protocol):
    grow(history, 60)
    server.window = 4000
    assert (await agent.send()).outcome == "delivered"
    read = json.dumps(list(filter(is_summary_request, server.requests)))
    assert ("question 0 " in read, "NOTES SO FAR" in read) == (True, True)
    assert agent.inspect("x").plan.context.window == 4000


async def test_an_input_larger_than_the_window_fails_without_blocking_the_conversation(agent, server):
    server.window = 4000
    assert "no longer fits" in (await agent.send(FILLER * 60)).reason
    assert (await agent.send("shorter")).outcome == "delivered"


async def test_an_overflow_that_nothing_remedies_teaches_no_window(agent, server):
    server.answer = lambda body: Step(status=413)
    assert (await agent.send()).outcome == "failed"
    assert not agent.inspect("x").plan.window_is_known


async def test_compression_in_a_tool_loop_keeps_the_request_and_voids_thinking(agent, history, server):
    server.configure(history.home, "messages", context_length=3000)
    steps = iter([Step(FILLER * 2, [("x", {})], f"thought {number}") for number in range(10)] + [Step("Done.")])
    server.answer = lambda body: Step("NOTES") if is_summary_request(body) else next(steps)
    assert (await agent.send("the real request")).reply == "Done."
    assert any(map(is_summary_request, server.requests))
    assert "the real request" in texts(server.requests[-1])[0]
    assert len(said(agent)) == 2 + 1 + 20 + 1


@pytest.mark.parametrize("step", [Step(status=400), Step(""), Step("Half", breaks="drop")])
async def test_a_failed_summary_changes_nothing(agent, history, server, step):
    grow(history, 4)
    before, server.script = history.sql("SELECT * FROM messages"), [step]
    assert (await agent.send("", action="compress")).outcome == "failed"
    assert history.sql("SELECT * FROM messages") == before


async def test_compression_is_atomic(agent, history):
    grow(history, 4)
    history.sql(
        "CREATE TRIGGER no BEFORE INSERT ON messages WHEN new.role <> 'user' BEGIN SELECT raise(FAIL, 'no'); END"
    )
    before = history.sql("SELECT * FROM messages")
    assert (await agent.send("", action="compress")).outcome == "failed"
    assert history.sql("SELECT * FROM messages") == before


async def test_full_replay_never_shortens(agent, history, server):
    grow(history, 20)
    server.window = 4000
    assert "no longer fits" in (await agent.send(policy="full")).reason
    assert (len(server.requests), summaries_shown(agent)) == (1, [])


@pytest.mark.quick_cases("messages")
async def test_the_window_slides_in_steps_and_stores_nothing(agent, history, server, protocol):
    grow(history, 20)
    server.configure(history.home, protocol, context_length=4000)
    server.answer = lambda body: Step(FILLER, reasoning="Think.")
    for number in range(12):
        assert (await agent.send(f"turn {number}", policy="window")).outcome == "delivered"
    slides = list(map(extends, server.requests[1:], server.requests)).count(False)
    assert 1 <= slides <= 3
    assert "question 0 " not in json.dumps(server.requests)
    assert history.sql("SELECT min(active) FROM messages") == [(1,)]
    assert "that do not fit" in agent.inspect("x", policy="window").stays_local[-1]


async def test_the_window_shrinks_until_an_unstated_limit_is_met(agent, history, server):
    grow(history, 20)
    server.answer = lambda body: Step(status=413) if len(json.dumps(body["messages"])) > 9000 else Step("Fits.")
    assert (await agent.send(policy="window")).reply == "Fits."


async def test_a_hand_off_names_its_note_and_lets_the_model_read_it(agent, history, server):
    ended = await agent.send("", action="hand_off")
    fresh = agent.place.session
    assert (history.rows(fresh), len(history.rows("a"))) == ([], 2)
    await agent.send("next", session=fresh)
    system, *rest = server.requests[-1]["messages"]
    path = re.search(r"notes are in (.+);", system["content"])[1]
    assert (path in ended.reason, "NOTES" in system["content"], len(rest)) == (True, False, 1)
    assert (await agent.call("read_file", {"path": path}, session=fresh))["content"] == "1|NOTES"
