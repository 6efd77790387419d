import json
import os
import re
import time
from pathlib import Path

import pytest

from hermes_tui.system.folders import settings_file
from tests.agents.homes import OpenClaw, calls, deeds, listed, said, spent
from tests.support.commands import cli

AGENT = "openclaw"
CHOSEN = "-p", AGENT


def deletion_mark():
    return time.strftime(".deleted.%Y-%m-%dT%H-%M-%S.000Z", time.gmtime())


def test_a_rewind_stays_one_chat_and_copies_count_once(user_folders):
    chat = OpenClaw("a")
    start = chat.turn("first")
    fork = chat.copy("fork")
    fork.turn("own")
    chat.turn("regretted")
    chat.into_database("agent:main:main")
    fork.into_database("agent:main:other", fork_source_session_id="a")
    assert spent(*CHOSEN) == calls(3)
    again = chat.copy("b")
    again.event("leaf", targetId=start)
    again.turn("instead")
    helper = OpenClaw("helper")
    helper.turn("[Subagent Context] You are one.\n\n[Subagent Task]\n\nlook it up", "quince")
    again.into_database("agent:main:main", previous="a", label="Named")
    helper.into_database("agent:main:subagent:1", spawned_by="agent:main:main")
    assert listed(AGENT).keys() == {"a", "fork"} and listed(AGENT, "quince")["a"]["title"] == "Named"
    assert said(AGENT, "a", "user") == ["first", "instead"] and spent(*CHOSEN) == calls(5)
    assert cli(*CHOSEN, "stats", "--json").json["estimated_cost_usd"] == 1.25
    assert [path.name for path in (user_folders / ".openclaw/agents/main/agent").iterdir()] == ["openclaw-agent.sqlite"]
    ours = (path for path in user_folders.glob("xdg_*/**/*") if path.is_file())
    assert not any(b"login-that" in path.read_bytes() for path in ours)


def test_a_rewound_chat_answers_to_its_new_id_and_counts_once_when_that_is_all_that_is_left():
    chat = OpenClaw("a")
    chat.turn("first")
    again = chat.copy("b")
    again.turn("second")
    chat.into_database("agent:main:main")
    again.into_database("agent:main:main", previous="a")
    assert said(AGENT, "b", "user") == ["first", "second"]
    next(Path.home().glob(".openclaw/**/*.sqlite")).unlink()
    for each in (chat, again):
        each.copy(each.key)
    assert spent(*CHOSEN) == calls(2)


def test_wrappers_heartbeats_and_outcomes():
    chat = OpenClaw("a", home=".openclaw.pre-migration")
    chat.turn('Sender (untrusted metadata):\n```json\n{"id": "cli"}\n```\n\n[Sat 2026-01-03 11:20 UTC] hello')
    chat.turn("[OpenClaw heartbeat poll]", "HEARTBEAT_OK")
    assert said(AGENT, "a") == ["hello", "done"]
    chat.reply({"type": "toolCall", "id": "1", "name": "exec", "arguments": {"command": "make"}})
    result = {"role": "toolResult", "toolCallId": "1", "toolName": "exec", "isError": False, "details": {"exitCode": 2}}
    chat.event("message", message=result)
    Path(chat.path.with_name("a.trajectory.jsonl")).write_bytes(chat.path.read_bytes())
    assert deeds(AGENT) == [("make", True, 2)] and spent(*CHOSEN) == calls(3)


def test_its_own_mark_of_deletion_means_the_trash_unless_age_was_due():
    mark = deletion_mark()
    OpenClaw("deleted", mark).turn("one")
    OpenClaw("pruned", mark, days_ago=40).turn("two")
    assert [*listed(AGENT)] == ["pruned"] and [*listed(AGENT, "is:deleted")] == ["deleted"]
    cli(*CHOSEN, "keep", "undelete", "deleted")
    OpenClaw("new").turn("three")
    settings_file().parent.mkdir(parents=True, exist_ok=True)
    settings_file().write_text("[prices.m]\ninput = 1\noutput = 1\n")  # This has the other chats read again.
    assert listed(AGENT).keys() == {"pruned", "deleted", "new"}


@pytest.mark.parametrize("lost", ["agents/main/agent/openclaw-agent.sqlite", "agents/main"])
def test_a_database_or_folder_that_goes_missing_puts_nothing_in_the_trash(user_folders, lost):
    (chat := OpenClaw("stored")).turn("one")
    chat.into_database("agent:main:main")
    (other := OpenClaw("other")).turn("two")
    (elsewhere := user_folders / ".openclaw/agents/home/sessions").mkdir(parents=True)
    other.path.rename(elsewhere / other.path.name)
    assert listed(AGENT).keys() == {"stored", "other"}
    (user_folders / ".openclaw" / lost).rename(user_folders / "away")
    assert {key: each["kept"] for key, each in listed(AGENT).items()} == {"stored": True, "other": False}


@pytest.mark.parametrize("is_seen_between", [False, True])
def test_chats_that_had_one_file_name_in_turn_stay_apart(is_seen_between):
    path = None
    for number, key in enumerate(("first", "second", "third")):
        (chat := OpenClaw(key)).turn(f"{key} words")
        if path:
            path.rename(f"{path}.reset.2026-01-0{number}T10-00-00.000Z")
        path = chat.path.rename(path or chat.path)
        if is_seen_between:
            assert said(AGENT, key, "user") == [f"{key} words"]
    assert {key: each["kept"] for key, each in listed(AGENT).items()} == dict.fromkeys(
        ("first", "second", "third"), False
    )
    assert said(AGENT, "first", "user") == ["first words"] and spent(*CHOSEN) == calls(3)


def test_a_chat_that_kept_its_id_over_a_reset_is_whole():
    (before := OpenClaw("a")).turn("one")
    assert said(AGENT, "a", "user") == ["one"]
    before.path.rename(f"{before.path}.reset.2026-01-01T10-00-00.000Z")
    OpenClaw("a").turn("two")
    assert said(AGENT, "a", "user") == ["one", "two"] and spent(*CHOSEN) == calls(2)
    before.path.rename(f"{before.path}{deletion_mark()}")
    assert [*listed(AGENT, "is:deleted")] == ["a"]


def test_an_entry_may_name_its_chat_by_the_file():
    (chat := OpenClaw("inside")).turn("one")
    chat.path.rename(chat.path.with_name("outside.jsonl"))
    chat.path.with_name("sessions.json").write_text(json.dumps({"main": {"sessionId": "outside", "label": "Trip"}}))
    assert listed(AGENT)["inside"]["title"] == "Trip"


def test_only_the_model_without_a_price_is_marked_as_unpriced():
    chat = OpenClaw("a")
    chat.turn("one")
    chat.turn("two")
    chat.event("message", message={"role": "assistant", "model": "home-made", "content": [], "usage": {"input": 5}})
    for flags in ((), ("--by-start",)):
        rows = cli(*CHOSEN, "stats", "--by", "model", *flags).out
        assert re.search(r"(?m)^m\t.*\$0.50(?!\+)", rows) and re.search(r"(?m)^home-made\t.*unpriced", rows), rows
        assert "$0.50+" in rows


@pytest.mark.parametrize("leaves_a_file", [True, False])
def test_clearing_a_sub_agent_away_deletes_no_chat(leaves_a_file):
    (main := OpenClaw("main")).turn("plan")
    (helper := OpenClaw("helper")).turn("quince")
    entries = {"agent:main:main": {"sessionId": "main"}}
    spawned = {"agent:main:subagent:x": {"sessionId": "helper", "spawnedBy": "agent:main:main"}}
    main.path.with_name("sessions.json").write_text(json.dumps(entries | spawned))
    assert [*listed(AGENT, "quince")] == ["main"]
    helper.path.rename(f"{helper.path}{deletion_mark()}") if leaves_a_file else helper.path.unlink()
    main.path.with_name("sessions.json").write_text(json.dumps(entries))
    assert [*listed(AGENT, "quince")] == [*listed(AGENT)] == ["main"] and not listed(AGENT, "is:deleted")


def test_a_cron_run_that_is_cleared_away_stays_a_cron_run():
    (run := OpenClaw("run")).turn("report")
    (entries := run.path.with_name("sessions.json")).write_text(json.dumps({"agent:main:cron:j": {"sessionId": "run"}}))
    assert [*listed(AGENT, "source:cron")] == ["run"]
    run.path.rename(f"{run.path}{deletion_mark()}")
    entries.write_text("{}")
    assert [*listed(AGENT, "source:cron")] == ["run"]


def test_a_file_that_is_only_renamed_is_noticed():
    (chat := OpenClaw("a")).turn("one")
    os.utime(chat.path, (time.time() - 60,) * 2)
    assert [*listed(AGENT)] == ["a"]
    chat.path.rename(f"{chat.path}{deletion_mark()}")
    assert [*listed(AGENT, "is:deleted")] == ["a"]
