import json
import os
import shutil
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

from hermes_tui.api.archive import Archive
from hermes_tui.api.storage import named_profile
from hermes_tui.errors import Busy
from hermes_tui.model.activity import FileChange, changes_of, steps_of
from hermes_tui.model.transcript import split_group
from hermes_tui.readers.jsonl import outline, reader
from hermes_tui.system.folders import settings_file
from tests.agents.homes import Claude, calls, deeds, listed, said, spent
from tests.support.commands import cli

AGENT = "claude-code"
CHOSEN = "-p", AGENT


def stored():
    with closing(Archive(named_profile(AGENT))) as archive:
        return repr(archive.records.records(archive.records.ids(archive.records.session_ids("1"))))


def test_a_shell_command_of_ones_own_awaits_no_reply():
    (chat := Claude("a")).turn("hello")
    chat.user("<bash-input>git status</bash-input>")
    chat.user("<bash-stdout>clean</bash-stdout>")
    Claude("b").user("hello?")
    assert said(AGENT, "a", "user") == ["hello", "!git status"] and [*listed(AGENT, "is:unfinished")] == ["b"]


def test_prompts_are_what_the_person_typed():
    chat = Claude("a")
    chat.turn("<ide_selection>line 3</ide_selection><system-reminder>rule</system-reminder>\nexplain this")
    chat.user(
        "<command-message>tidy</command-message>\n<command-name>/tidy</command-name><command-args>all</command-args>"
    )
    chat.user("template", isMeta=True)
    chat.line("attachment", attachment={"type": "queued_command", "prompt": "and the docs"})
    chat.user("<command-name>/model</command-name>")
    chat.user("<local-command-stdout>Set model</local-command-stdout>")
    chat.user([{"type": "text", "text": "[Request interrupted by user]"}])
    chat.turn("<task-notification><result>found</result></task-notification>")
    chat.turn("[System: Hermes would call this a notice]", "<think>and this a thought</think>")
    assert said(AGENT, "a", "user") == [
        *("explain this", "/tidy all", "and the docs"),
        "[System: Hermes would call this a notice]",
    ]
    assert said(AGENT, "a", "system") == ["/model\nSet model", "Interrupted.", "found"]
    assert said(AGENT, "a")[-1] == "<think>and this a thought</think>"


def test_a_streamed_reply_counts_once_also_when_it_is_read_halfway():
    chat = Claude("a")
    chat.user("go")
    chat.block({"type": "thinking", "thinking": "hm"}, "m1", output=1)
    assert spent(*CHOSEN) == (1, 100, 1, 1000)
    chat.block({"type": "text", "text": "there"}, "m1")
    assert spent(*CHOSEN) == calls(1) and said(AGENT, "a") == ["go", "there"]
    totals = cli(*CHOSEN, "stats", "--json").json
    assert totals["estimated_cost_usd"] == pytest.approx((100 * 3 + 10 * 15 + 1000 * 0.3) / 1e6)
    assert not totals["actual_cost_usd"]


def test_each_call_goes_to_its_own_day_with_no_sharing_out():
    chat = Claude("a", days_ago=3)
    chat.turn("one")
    chat.back = 0
    chat.user("two")
    chat.block({"type": "text", "text": "long"}, output=500)
    report = cli(*CHOSEN, "stats", "--by", "day", "--json").json
    assert [each["usage"]["output_tokens"] for each in report["groups"]] == [10, 500]
    assert "≈" not in cli(*CHOSEN, "stats", "--by", "day").out


def test_a_rewound_turn_is_hidden_and_paid_for_but_parallel_calls_and_lost_lines_hide_nothing():
    chat = Claude("a")
    chat.turn("first")
    chat.raw(b'{"type":"user","uuid":\n')
    fork_point = chat.turn("second", parent="a-line-that-is-lost")
    chat.turn("regretted")
    assert len(said(AGENT, "a", "user")) == 3
    chat.user("instead", parent=fork_point)
    one, other = (
        chat.block({"type": "tool_use", "id": key, "name": "Bash", "input": {"command": key}}, "m") for key in "xy"
    )
    for key, parent in (("y", other), ("x", one)):
        chat.user([{"type": "tool_result", "tool_use_id": key, "content": ""}], parent=parent)
    assert said(AGENT, "a", "user") == ["first", "second", "instead"]
    assert spent(*CHOSEN) == calls(4) and deeds(AGENT) == [("x", False, 0), ("y", False, 0)]


@pytest.mark.parametrize("marks", [{}, {"requestSessionId": "z"}], ids=["unmarked", "marked"])
def test_a_fork_shows_its_past_and_counts_it_once_even_after_the_original_has_gone(marks):
    chat = Claude("z", days_ago=40)
    chat.user("shared")
    chat.tool("Bash", {"command": "make"}, "Exit code 2\nno rule", failed=True)
    fork = chat.fork("b", **marks)
    fork.turn("own")
    assert said(AGENT, "b", "user") == ["shared", "own"]
    assert spent(*CHOSEN) == calls(2) and deeds(AGENT) == [("make", True, 2)]
    chat.path.unlink()
    fork.turn("later")
    assert spent(*CHOSEN) == calls(3) and listed(AGENT)["z"]["kept"]


def test_a_fork_whose_original_was_never_seen_pays_for_its_past():
    chat = Claude("z")
    chat.turn("shared")
    for key in "bc":
        chat.fork(key, requestSessionId="z").turn("own")
    chat.path.unlink()
    assert spent(*CHOSEN) == calls(3)


def test_sub_agents_belong_to_their_chat_and_warm_ups_only_cost():
    Claude("a").turn("delegate")
    Claude("agent-1", below="a/subagents").turn("look it up", "quince", isSidechain=True)
    warm_up = Claude("agent-2")
    warm_up.block({"type": "text", "text": "ready"}, isSidechain=True, sessionId="a")
    Claude("empty")
    Claude("agent-3").block({"type": "text", "text": "ready"}, isSidechain=True, sessionId="empty")
    assert [*listed(AGENT, "quince")] == [*listed(AGENT, "--all")] == ["a"] and not listed(AGENT, "ready")
    assert spent(*CHOSEN) == calls(4)


def test_a_spilled_result_stays_whole_when_its_file_goes():
    chat, folder = Claude("a"), Path.home() / ".claude/projects/-work/a/tool-results"
    folder.mkdir(parents=True)
    (folder / "big.txt").write_text("faraway")
    chat.user("go")
    chat.tool("Bash", {"command": "ls"}, "<persisted-output>\nSaved to: /old/tool-results/big.txt\n</persisted-output>")
    assert listed(AGENT, "faraway")
    (folder / "big.txt").unlink()
    chat.turn("more")
    cli(*CHOSEN, "keep", "--thorough")
    assert listed(AGENT, "faraway")


def test_a_price_that_is_set_later_reaches_earlier_chats():
    (chat := Claude("a")).user("go")
    chat.block({"type": "text", "text": "done"}, model="home-made")
    os.utime(chat.path, (time.time() - 60,) * 2)
    assert "unpriced" in cli(*CHOSEN, "list").out
    settings_file().parent.mkdir(parents=True, exist_ok=True)
    settings_file().write_text("[prices.home-made]\ninput = 10000\noutput = 0\ncache_read = 0\n")
    assert "$1.00" in cli(*CHOSEN, "list").out and "$1.00" in cli(*CHOSEN, "stats", "--by", "day").out
    assert spent(*CHOSEN) == calls(1)


def test_edits_have_diffs_and_a_spilled_result_is_read_whole_but_never_from_elsewhere(tmp_path):
    chat, folder = Claude("a"), Path.home() / ".claude/projects/-work/a/tool-results"
    folder.mkdir(parents=True)
    (folder / "big.txt").write_text("faraway")
    (tmp_path / "private").write_text("outsider")
    if os.name != "nt":
        (folder / "link.txt").symlink_to(tmp_path / "private")
    chat.user("go")
    for name in ("big.txt", "link.txt"):
        chat.tool(
            "Bash", {"command": name}, f"<persisted-output>\nSaved to: /old/tool-results/{name}\n</persisted-output>"
        )
    chat.tool("Edit", {"file_path": "/work/x.py", "old_string": "red", "new_string": "blue"})
    chat.tool("Write", {"file_path": "/work/y.py", "content": ""}, "<tool_use_error>No</tool_use_error>", failed=True)
    assert listed(AGENT, "faraway") and not listed(AGENT, "outsider")
    assert listed(AGENT, "changed:x.py") and listed(AGENT, "touched:y.py") and not listed(AGENT, "changed:y.py")
    with closing(Archive(named_profile(AGENT))) as archive:
        messages = [message for _entry, message in archive.messages(archive.transcript(["a"]))]
    (step,) = steps_of(split_group(messages[5:7])[1][0])
    assert changes_of(step) == [FileChange("/work/x.py", "-red\n+blue\n")]


def test_only_history_is_kept_and_the_files_stay_as_they_are():
    chat = Claude("a")
    chat.turn("hello")
    chat.write({"type": "api-request-blob", "message": {"role": "user", "content": "dumped"}})
    chat.line("attachment", attachment={"type": "prompt_snapshot", "systemPrompt": ["dumped"]})
    chat.tool("Edit", {"file_path": "x"}, toolUseResult={"originalFile": "dumped"})
    before = chat.path.read_bytes(), chat.path.stat().st_mtime_ns
    assert cli(*CHOSEN, "edit", "a", "--title", "Mine", "--pin", "--tag", "work").status == 0
    assert "hello" in stored() and "dumped" not in stored()
    assert (chat.path.read_bytes(), chat.path.stat().st_mtime_ns) == before
    chat.write({"type": "ai-title", "aiTitle": "Theirs"})
    chat.turn("more")
    assert listed(AGENT, "is:pinned", "tag:work")["a"]["title"] == "Mine"


def test_odd_lines_cost_only_themselves_and_half_a_line_waits():
    chat = Claude("a")
    chat.turn("half an emoji \ud83d")
    chat.raw(b'\xff\xfe\n[1]\n{"type":"assistant","uuid":"u","message":7}\n{"type":"new-kind"}\n')
    chat.block({"type": "text", "text": "odd"}, model="\ud83d")
    chat.user("deep", extra=json.loads("[" * 600 + "]" * 600))
    line = json.dumps({"type": "user", "uuid": "v", "parentUuid": chat.tip, "message": {"content": "slow"}}).encode()
    chat.raw(line[:40])
    assert said(AGENT, "a", "user") == ["half an emoji \ufffd", "deep"]
    chat.raw(line[40:] + b"\n")
    assert said(AGENT, "a", "user")[2:] == ["slow"]


def test_age_leaves_a_chat_only_here_a_deletion_goes_to_the_trash_and_a_lost_folder_proves_nothing():
    old, recent, other = Claude("old", days_ago=31), Claude("recent"), Claude("other")
    for chat in (old, recent, other):
        chat.turn(chat.key)
    listed(AGENT)
    old.path.unlink()
    recent.path.unlink()
    assert {key: each["kept"] for key, each in listed(AGENT).items()} == {"old": True, "other": False}
    assert [*listed(AGENT, "is:deleted")] == ["recent"]
    shutil.rmtree(Path.home() / ".claude")
    assert said(AGENT, "other") == ["other", "done"] and [*listed(AGENT, "is:deleted")] == ["recent"]


def test_a_folder_that_cannot_be_read_is_named_and_deletes_nothing(monkeypatch):
    Claude("a").turn("one")
    Claude("agent-1", below="a/subagents").turn("two")
    listed(AGENT)
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("subagents"):
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    done = cli(*CHOSEN, "list", "--json", "two")
    assert len(done.json) == 1 and "subagents cannot be read" in done.err


def test_an_open_profile_parses_only_the_new_lines_and_follows_a_scrub(monkeypatch):
    chat, parsed = Claude("a"), []
    for number in range(20):
        chat.turn(f"word{number:02}")
    with closing(Archive(named_profile(AGENT))) as archive:
        archive.refresh()
        monkeypatch.setattr(outline, "parsed", lambda line: parsed.append(line) or json.loads(line))
        chat.turn("new")
        archive.refresh()
        assert len(parsed) == 2 and len(archive.records.ids(["a"])) == 42
        chat.path.write_bytes(chat.path.read_bytes().replace(b"word03", b"hidden"))
        os.utime(chat.path, (1, 1))
        archive.refresh()
    assert "hidden" in stored() and "word03" not in stored()


def test_a_later_command_parses_only_the_new_lines_of_a_large_file(monkeypatch, user_folders):
    monkeypatch.setattr(outline, "LARGE_BYTES", 2000)
    chat, parsed = Claude("a"), []
    chat.write({"type": "custom-title", "customTitle": "Quince"})
    tips = [chat.turn(f"word{number:02}") for number in range(reader.RECENT)]
    listed(AGENT)
    (saved,) = user_folders.glob("**/outlines/*/*")
    assert not any(word in saved.read_bytes() for word in (b"Quince", b"word0", b"work"))
    monkeypatch.setattr(outline, "parsed", lambda line: parsed.append(line) or json.loads(line))
    chat.turn("new")
    assert listed(AGENT)["a"]["title"] == "Quince" and len(parsed) == 2
    chat.turn("instead", parent=tips[1])
    assert listed(AGENT) and stored().count("'undone'") == 2 * (len(tips) - 1)
    assert len(said(AGENT, "a")) == 6 and len(parsed) == 4 and spent(*CHOSEN) == calls(len(tips) + 2)
    (saved,) = user_folders.glob("**/outlines/*/*")
    saved.write_bytes(saved.read_bytes().replace(b"reply", b"rePly"))
    chat.turn("after damage")
    assert said(AGENT, "a")[-4:] == ["instead", "done", "after damage", "done"]
    chat.path.unlink()
    listed(AGENT, "is:deleted")
    assert not [*user_folders.glob("**/outlines/*/*")]


def test_late_lines_of_an_early_reply_are_followed():
    chat = Claude("a")
    chat.user("go")
    chat.block({"type": "text", "text": "begun"}, "early", output=1)
    for _call in range(reader.RECENT):
        chat.tool("Bash", {"command": "true"})
    listed(AGENT)
    chat.block({"type": "text", "text": "quince"}, "early", output=1)
    assert listed(AGENT) and "quince" in stored()
    chat.lines[1]["message"]["usage"]["output_tokens"] = 10
    chat.write(chat.lines[1])
    assert spent(*CHOSEN) == calls(reader.RECENT + 1) and "≈" not in cli(*CHOSEN, "stats", "--by", "day").out


def test_a_file_that_is_rewritten_while_it_is_read_gives_no_wrong_message():
    chat = Claude("a")
    chat.turn("one")
    with closing(Archive(named_profile(AGENT))) as archive:
        (session,) = archive.syncer.reader.read({"a": None})
        chat.path.write_bytes(b" " + chat.path.read_bytes())
        with pytest.raises(Busy):
            next(session.messages)


def test_a_tail_leaves_the_earlier_blocks_of_a_long_chat_as_they_are():
    chat = Claude("a")
    for number in range(reader.RECENT):
        chat.turn(f"word{number}", "x" * 4000)
    listed(AGENT)
    chat.turn("last")
    assert listed(AGENT)["a"]["stored_messages"] == 2 * reader.RECENT + 2 and spent(*CHOSEN) == calls(reader.RECENT + 1)
    assert said(AGENT, "a", "user") == [*(f"word{number}" for number in range(reader.RECENT)), "last"]


def test_an_edit_in_place_that_an_append_hides_is_found_before_the_chat_is_shown(monkeypatch):
    monkeypatch.setattr(outline, "LARGE_BYTES", 2000)
    chat = Claude("a")
    for number in range(reader.RECENT):
        chat.turn(f"word{number:02}")
    said(AGENT, "a")
    chat.path.write_bytes(chat.path.read_bytes().replace(b"word03", b"hidden"))
    chat.turn("last")
    assert said(AGENT, "a", "user")[3] == "hidden" and "word03" not in stored()


def test_memory_does_not_grow_with_the_file():
    chat = Claude("a")
    for _turn in range(60):
        chat.tool("Bash", {"command": "cat"}, "x" * 200_000)
        chat.write({"type": "api-request-blob", "message": "y" * 200_000})
        chat.lines.clear()
    Claude("warm").turn("The price list is loaded once.")
    with closing(Archive(named_profile(AGENT))) as archive:
        next(archive.syncer.reader.sessions(["warm"]))
        tracemalloc.start()
        archive.refresh()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(archive.records.ids(["a"])) == 120 and peak < chat.path.stat().st_size / 4
