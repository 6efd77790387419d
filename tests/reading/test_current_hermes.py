"""What Hermes' schema 31 does: compaction in mid-turn, stray parents, voice turns and pins."""

import json

import pytest

from hermes_tui.model.wrappers import summary_content
from tests.support.commands import cli
from tests.support.damage import found, listed, texts
from tests.support.history import call

RESTATED = "[STILL IN PROGRESS: carry on]\n"
COPIED, COMPACTED = {"active": 0, "compacted": 0}, {"active": 0, "compacted": 1}


def shown(session):
    return {each["id"]: each for each in cli("show", session, "--json").json["messages"]}


@pytest.mark.parametrize("restated", ["in the summary", "in a row", "under its uid"])
def test_compaction_in_mid_turn(current, restated):
    def step(number, output, **state):
        current.message("s", "assistant", "", calls=[call("cat", f"c{number}")], message_uid=f"a{number}", **state)
        return current.message("s", "tool", output, tool_call_id=f"c{number}", message_uid=f"t{number}", **state)

    current.session("s")
    current.message("s", "user", "read the logs", message_uid="u", **COPIED if "uid" in restated else COMPACTED)
    current.message("s", "user", "quickly", message_uid="v", **COMPACTED)
    step(1, "first log", **COMPACTED)
    full = step(2, "second log: aphid", **COPIED)
    summary = summary_content("so far")
    current.message("s", "user", f"{summary}\n\n{RESTATED}read the logs" if "summary" in restated else summary)
    if "summary" not in restated:
        current.message("s", "user", f"{RESTATED}read the logs", message_uid="u" if "uid" in restated else None)
    step(2, "[cat] 1 line")
    step(3, "third log")
    current.message("s", "user", "undone", message_uid="w", **COPIED)
    assert texts("s") == [
        "read the logs",
        "quickly",
        "",
        "first log",
        "",
        "second log: aphid",
        "so far",
        "",
        "third log",
    ]
    assert cli("search", "aphid", "--json").json[0]["message_ids"] == [full]
    assert (found("undone"), found("line"), listed()["s"]["preview"]) == ([], [], "read the logs")
    assert [each["in_context"] for each in shown("s").values()] == [True, False, False, False] + [True] * 5
    assert cli("stats", "--by", "tool", "--json").json["groups"][0]["calls"] == 3


def test_a_restated_request_shows_if_nothing_else_does(current):
    current.session("s", f"{summary_content('so far')}\n\n{RESTATED}read the logs")
    assert (texts("s"), listed()["s"]["preview"]) == (["so far", "read the logs"], "read the logs")


def test_a_prompt_repeated_after_compaction_is_no_copy(current):
    current.session("s")
    for uid, text, state in (("a", "hi", COPIED), ("b", "go on", COMPACTED), ("a", "hi", {})):
        current.message("s", "user", text, message_uid=uid, **state)
    current.message("s", "user", summary_content("so far"), message_uid="c")
    current.message("s", "user", "go on", message_uid="d")
    assert texts("s") == ["hi", "go on", "so far", "go on"]


@pytest.mark.parametrize(
    ("delegated", "turns", "alone"),
    [
        (False, ["one", "ok", "two"], True),
        (True, ["one", "ok", "two"], False),
        (False, ["one", "ok", "[System: Continue.]"], False),
    ],
)
def test_a_stray_parent_hides_no_chat(history, delegated, turns, alone):
    history.session("a", "what is delegate_task?")
    history.message("a", "assistant", "", calls=[call("delegate_task" if delegated else "ls", goal="delegate_task")])
    history.session("b", *turns, parent_session_id="a", title="Mine")
    assert (list(listed()), found("one")) == ((["b", "a"], ["b"]) if alone else (["a"], ["a"]))
    history.message("b", "user", "three")
    assert ("b" in listed()) != delegated


def test_a_spoken_turn_counts_once(history):
    history.session("s", "hi", model="text", input_tokens=100, api_call_count=2)
    for model, task, tokens in (("text", "", 70), ("voice", "voice_chat", 30), ("text", "title_generation", 5)):
        history.insert("session_model_usage", session_id="s", model=model, task=task, input_tokens=tokens)
    groups = cli("stats", "--by", "model", "--json").json["groups"]
    assert {each["key"]: each["usage"]["input_tokens"] for each in groups} == {"text": 75, "voice": 30}


def test_the_sample_home(sample_home):
    sample_home("v31")
    by_end = {key[-4:]: key for key in listed()}
    assert "9b2a" not in by_end
    assert list(shown(by_end["8fd0"])) == [*range(46, 63), 66, *range(80, 85)]
    assert [each["id"] for each in cli("show", by_end["301d"], "--json").json["messages"]] == [
        *range(85, 109),
        *range(125, 128),
    ]
    hits = {word: cli("search", word, "--json").json for word in ("aphid", "pearmain", "leylandii")}
    assert {word: [each["message_ids"] for each in hits[word]] for word in hits} == {
        "aphid": [[52]],
        "pearmain": [[95]],
        "leylandii": [],
    }
    assert shown(by_end["a88c"])[32]["text"] == "Only mention the text files, please."
    assert shown(by_end["62d9"])[34]["text"] == "Is this leaf a healthy colour?\n[image]"
    assert shown(by_end["bd7e"])[44]["text"].startswith("Subagent Task Completed")
    assert shown(by_end["25b6"])[143]["text"].startswith("HTTP 401")
    assert list(shown(by_end["60a9"])) == list(range(134, 139))
    assert listed()[by_end["0034"]]["preview"] == "Write a one-line reminder to open the greenhouse vents."
    assert (found("parsnips"), found("is:pinned")) == ([by_end["bd7e"]], [by_end["44ca"]])
    totals = cli("stats", "--json").json["totals"]
    assert [totals[name] for name in ("api_call_count", "input_tokens", "output_tokens")] == [71, 202_995, 2036]


@pytest.fixture
def family(current):
    current.session("a", "hello", title="Jam", end_reason="compression", hidden=1)
    current.session("b", "more", parent_session_id="a")
    for key, parent, marker in (
        ("c", "b", "_delegate_from"),
        ("d", "c", "_delegate_from"),
        ("e", "b", "_branched_from"),
    ):
        current.session(key, "task", parent_session_id=parent, model_config=json.dumps({marker: parent}))
    return current


def having(history, column):
    return "".join(key for (key,) in history.sql(f"SELECT id FROM sessions WHERE {column} ORDER BY id"))


def test_a_pin_covers_the_chain_and_its_subagents_in_hermes(family):
    assert cli("edit", "Jam", "--pin") == (0, "", "")
    assert (having(family, "pinned"), having(family, "hidden"), found("is:pinned")) == ("abcd", "", ["a"])
    family.session("f", "later", parent_session_id="b", model_config='{"_delegate_from": "b"}')
    assert "hermes-tui edit --pin a" in cli("doctor").out
    cli("edit", "b", "--unpin")
    assert (having(family, "pinned"), found("is:pinned")) == ("", [])


def test_a_pin_that_hermes_cannot_see_says_so(history):
    history.session("s", "hello")
    cli("keep", "off")
    assert "will not stop it from pruning" in cli("edit", "s", "--pin", "--read-only").err
    assert found("is:pinned") == ["s"]
    history.sql("ALTER TABLE sessions ADD COLUMN pinned INTEGER NOT NULL DEFAULT 0")
    assert "may prune 1 pinned conversation" in cli("doctor").out
    cli("edit", "s", "--pin")
    assert (having(history, "pinned"), "may prune" in cli("doctor").out) == ("s", False)
    history.sql("UPDATE sessions SET pinned = 0")
    assert found("is:pinned") == []


def test_edit_changes_several_things_of_several_conversations(family):
    assert cli("edit", "a", "e", "--archive", "--tag", "to read", "--tag", "#Work,jam").status == 0
    assert cli("edit", "e", "--title", "Fork", "--unarchive", "--untag", "work").status == 0
    assert {key: (each["title"], each["archived"], each["tags"]) for key, each in listed().items()} == {
        "a": ("Jam", True, ["Work", "jam", "to read"]),
        "e": ("Fork", False, ["jam", "to read"]),
    }


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["a"], 2),
        (["a", "--pin", "--unpin"], 2),
        (["a", "e", "--title", "Both"], 2),
        (["a", "nothing", "--pin", "--tag", "x"], 1),
        (["e", "--title", "Jam", "--pin", "--tag", "x"], 1),
        (["e", "--pin", "--tag", "x", "--read-only"], 1),
    ],
)
def test_a_refused_edit_changes_nothing(family, arguments, status):
    before = listed()
    assert (cli("edit", *arguments).status, listed()) == (status, before)
