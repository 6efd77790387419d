import json
from pathlib import Path

import pytest

from hermes_tui.archive.blocks import zstd
from hermes_tui.readers.jsonl import outline
from tests.agents.homes import Codex, calls, deeds, listed, new_id, said, spent

AGENT = "codex"
CHOSEN = "-p", AGENT


@pytest.mark.parametrize("large", [outline.LARGE_BYTES, 0], ids=["in memory", "saved"])
def test_rewinds_and_forks_follow_their_bases(large, monkeypatch):
    monkeypatch.setattr(outline, "LARGE_BYTES", large)
    chat = Codex()
    start = chat.turn("first")
    chat.turn("regretted")
    again = Codex(chat.key, start, rollout := new_id())
    end = again.turn("instead")[1]
    again.turn("after the fork")
    fork = Codex(base=(rollout, end), forked_from_id=chat.key)
    fork.turn("own")
    assert said(AGENT, chat.key, "user") == ["first", "instead", "after the fork"]
    assert said(AGENT, fork.key, "user") == ["first", "instead", "own"]
    assert len(listed(AGENT)) == 2 and spent(*CHOSEN) == calls(5)
    for each in (chat, again):
        each.path.unlink()
    fork.turn("alone")
    assert said(AGENT, fork.key, "user") == ["first", "instead", "own", "alone"] and spent(*CHOSEN) == calls(6)


def test_an_older_fork_repeats_its_past_and_running_totals_count_once():
    chat = Codex()
    chat.turn("first", recorded=False)
    chat.turn("regretted", recorded=False)
    chat.event("thread_rolled_back", num_turns=1)
    fork = Codex(forked_from_id=chat.key)
    fork.write(*(line | {"timestamp": fork.now()} for line in chat.lines))
    fork.total = chat.total
    fork.turn("own", recorded=False)
    assert said(AGENT, fork.key, "user") == ["first", "own"] and spent(*CHOSEN) == calls(3)


def test_each_command_once_with_its_true_outcome():
    chat = Codex()
    chat.ask("go")

    def call(key, name, output, item=None, **fields):
        kind = "custom_tool_call" if "input" in fields else "function_call"
        chat.line("response_item", type=kind, call_id=key, name=name, **fields)
        if item:
            chat.item(item.pop("type", "CommandExecution"), **item)
        chat.line("response_item", type=f"{kind}_output", call_id=key, output=output)

    call("1", "exec", "Script completed\n", {"command": ["sh", "-lc", "in a script"], "exit_code": 2}, input="js")
    both = {"id": "2", "command": ["sh", "-lc", "direct"], "exit_code": 0}
    call("2", "exec_command", "Process exited with code 0\nOutput:\n", both, arguments='{"cmd": "direct"}')
    call("3", "exec_command", "Wall time: 1\nProcess running with session ID 7\nOutput:\n", arguments='{"cmd": "slow"}')
    call("4", "write_stdin", "Wall time: 1\nProcess exited with code 3\nOutput:\n", arguments='{"session_id": 7}')
    call("5", "exec_command", "rejected by user", arguments='{"cmd": "refused"}')
    change = {"type": "FileChange", "changes": {"/work/new.md": {"type": "add", "content": "hi\n"}}}
    call("6", "exec", "Script completed\n", change, input="js")
    chat.item("CommandExecution", command=["sh", "-lc", "my own"], source="user_shell", exit_code=0)
    assert deeds(AGENT) == [
        *(("/work/new.md", False, None), ("7", False, None), ("direct", False, 0)),
        *(("in a script", True, 2), ("refused", True, None), ("slow", True, 3)),
    ]


def test_a_sub_agent_leaves_out_the_lines_of_its_parent():
    chat = Codex()
    chat.turn("delegate")
    source = {"subagent": {"thread_spawn": {"parent_thread_id": chat.key}}}
    helper = Codex(source=source, forked_from_id=chat.key, subagent_history_start_ordinal=len(chat.lines) + 1)
    for line in chat.lines:
        helper.line(line["type"], **line["payload"])
    helper.turn("task", "quince")
    assert [*listed(AGENT, "quince")] == [chat.key] and spent(*CHOSEN) == calls(2)


def test_a_thread_stays_one_when_it_is_renamed_archived_compressed_or_migrated():
    chat, home = Codex(), Path.home() / ".codex"
    chat.turn("first")
    standing = len(chat.lines)
    chat.turn("regretted")
    chat.event("thread_rolled_back", num_turns=1)
    listed(AGENT)
    (home / "session_index.jsonl").write_text(json.dumps({"id": chat.key, "thread_name": "Named"}) + "\n")
    (home / "archived_sessions").mkdir()
    lines = chat.path.read_bytes().splitlines(keepends=True)[:standing]
    (home / "archived_sessions" / f"{chat.path.name}.zst").write_bytes(zstd.compress(b"".join(lines)))
    chat.path.unlink()
    assert [each["title"] for each in listed(AGENT, "is:archived").values()] == ["Named"]
    assert said(AGENT, chat.key) == ["first", "done"] and spent(*CHOSEN) == calls(2)


def test_a_bad_line_before_the_first_costs_only_itself():
    chat = Codex()
    chat.turn("hello")
    chat.path.write_bytes(b"junk\n" + chat.path.read_bytes())
    assert listed(AGENT)[chat.key]["cwd"] == "/work"


def test_the_oldest_files_have_no_envelope():
    chat = Codex()
    chat.path.write_bytes(b"")
    words = [("user", "<environment_context>x</environment_context>"), ("user", "hello"), ("assistant", "hi")]
    chat.write({"id": chat.key, "timestamp": chat.now()}, {"record_type": "state"})
    chat.write(*({"type": "message", "role": role, "content": [{"text": text}]} for role, text in words))
    chat.write({"type": "function_call", "name": "shell", "call_id": "1", "arguments": '{"command": ["ls", "a b"]}'})
    chat.write({"type": "function_call_output", "call_id": "1", "output": '{"output":"","metadata":{"exit_code":2}}'})
    assert said(AGENT, chat.key)[:2] == ["hello", "hi"] and deeds(AGENT) == [("ls 'a b'", True, 2)]
