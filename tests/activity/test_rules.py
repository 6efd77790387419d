"""From one call and its result to activity."""

import json
import random

import pytest

from hermes_tui.index.activity import whole_path
from hermes_tui.model.activity import activity_of, changes_of, steps_of, todos_of, without_cd
from hermes_tui.model.decode import decode
from hermes_tui.model.records import Row
from hermes_tui.model.transcript import ToolUse
from tests.support.deeds import diff_of
from tests.support.history import call

THREE_FILES = """*** Begin Patch
*** Update File: src/a.sql
@@
--- a comment
+select 1
*** Add File: b.txt
+hello
*** Delete File: /tmp/c.txt
*** End Patch"""


def used(tool, arguments, result):
    calls = decode(Row(1, "assistant", "", tool_calls=json.dumps([call(tool, **arguments)]))).calls
    text = result if isinstance(result, str) else json.dumps(result)
    return ToolUse(calls[0], None if result is None else decode(Row(2, "tool", text)))


@pytest.mark.parametrize(
    ("result", "failed", "code"),
    [
        ({"output": "error: 3 errors\nTraceback", "exit_code": 0, "error": None}, False, 0),
        ({"output": '{"error": "x", "exit_code": 1}', "exit_code": 0}, False, 0),
        ({"output": "", "exit_code": 3, "error": None}, True, 3),
        ({"output": "0", "exit_code": 1, "exit_code_meaning": "No matches found"}, False, 1),
        ({"output": "", "exit_code": -1, "error": "BLOCKED: denied"}, True, -1),
        ({"output": "^C", "exit_code": 130}, True, 130),
        ({"output": "started", "exit_code": None}, False, None),
        ({"exit_code": 10**40, "error": 0}, False, None),
        ('{"output": "", "exit_code": 2}\n\n[Hint: try again]', True, 2),
        (json.dumps(json.dumps({"exit_code": 2})), True, 2),
        ("[terminal] ran `make` -> exit 2, 14 lines output", True, 2),
        ("Tool 'terminal' does not exist. Available tools: none", True, None),
        ("[Tool execution cancelled — terminal was skipped due to user interrupt]", True, None),
        ("Error: this is only what it printed", False, None),
        ("", False, None),
        (None, None, None),
    ],
)
def test_failure_comes_from_the_fields(result, failed, code):
    assert activity_of(used("terminal", {"command": "make"}, result)) == [("terminal", "command", "make", failed, code)]


@pytest.mark.parametrize(
    ("tool", "arguments", "result", "expected"),
    [
        ("read_file", {"path": "a.txt"}, {"content": "1|error"}, [("read", "a.txt", False)]),
        ("read_file", {"path": "a.txt"}, {"content": "", "error": "File not found"}, [("read", "a.txt", True)]),
        ("write_file", {"path": "a", "content": ""}, {"resolved_path": "/w/a"}, [("write", "/w/a", False)]),
        ("patch", {"path": "a", "old_string": "x"}, {"files_modified": ["/w/a"]}, [("write", "/w/a", False)]),
        ("patch", {"path": "a", "old_string": "x"}, {"success": False}, [("write", "a", True)]),
        (
            "patch",
            {"mode": "patch", "patch": THREE_FILES},
            {"success": True, "files_modified": ["/w/src/a.sql"], "files_created": ["/w/b.txt"]},
            [("write", "/w/src/a.sql", False), ("write", "/w/b.txt", False), ("write", "/tmp/c.txt", False)],
        ),
        ("patch", {"patch": "*** Move File: a -> b\r\n"}, None, [("write", "a", None), ("write", "b", None)]),
        ("web_search", {"limit": 5, "query": "发票"}, {"success": True}, [("web", "发票", False)]),
        (
            "web_extract",
            {"urls": ["https://a.test", "https://b.test"]},
            {"results": [{"url": "https://a.test", "error": None}, {"url": "https://b.test", "error": "403"}]},
            [("web", "https://a.test", False), ("web", "https://b.test", True)],
        ),
        ("search_files", {"path": ".", "pattern": "TODO"}, {}, [("other", "TODO", False)]),
        ("mcp_crm_find", {"limit": 3, "query": "Acme"}, {"error": "down"}, [("other", "Acme", True)]),
        ("mcp_clock", {}, "noon", [("other", "", False)]),
        (
            "tool_call",
            {"calls": [{"name": "mail", "arguments": {"to": "x"}}, {"name": "chat", "arguments": {"to": "y"}}]},
            {"results": [{"index": 0, "response": {"id": 1}}, {"index": 1, "error": {"code": "DENIED"}}]},
            [("other", "x", False), ("other", "y", True)],
        ),
    ],
)
def test_kinds_and_targets(tool, arguments, result, expected):
    assert [(each.kind, each.target, each.failed) for each in activity_of(used(tool, arguments, result))] == expected


def changes(tool, arguments, result):
    return changes_of(steps_of(used(tool, arguments, result))[0])


def test_each_file_of_a_patch_has_its_own_diff():
    first, second = diff_of("/w/src/a.sql", "-- a comment", "++ b/other"), diff_of("/w/b.txt", "", "hello")
    result = {"success": True, "diff": f"{first}\n{second}", "files_modified": ["/w/src/a.sql", "/w/b.txt"]}
    found = changes("patch", {"mode": "patch", "patch": THREE_FILES}, result)
    assert [each.text for each in found] == [first, second, "*** Delete File: /tmp/c.txt\n"]
    assert found[0].line_counts() == (1, 1)


def test_a_change_is_exact_and_a_failed_one_shows_what_was_tried():
    (written,) = changes("write_file", {"path": "a", "content": "one\r\n\ttwo"}, {})
    assert (written.text, written.line_counts()) == ("one\r\n\ttwo", (2, 0))
    (tried,) = changes("patch", {"path": "a", "old_string": "a\nb", "new_string": "a\nc"}, {"success": False})
    assert tried.diff == " a\n-b\n+c\n"


def test_the_result_has_the_whole_to_do_list():
    done, waiting = ({"content": "x", "status": status} for status in ("completed", "pending"))

    def open_items(arguments, result):
        todos = todos_of(steps_of(used("todo", arguments, result))[0])
        return todos and [todo.is_open for todo in todos]

    assert open_items({"todos": [done], "merge": True}, {"todos": [done, waiting]}) == [False, True]
    assert open_items({"todos": [waiting]}, None) == [True]
    assert open_items({"todos": [done], "merge": True}, None) is None
    assert open_items({"todos": [waiting]}, {"error": "no store"}) is None


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("cd ~/a && make", "make"),
        ("cd 'a && b'; cd c\\ d &&  ls -l", "ls -l"),
        ("cd /tmp", "cd /tmp"),
        ("cd /tmp || exit", "cd /tmp || exit"),
        ("cdrecord a && b", "cdrecord a && b"),
    ],
)
def test_the_command_itself(command, shown):
    assert without_cd(command) == shown


@pytest.mark.parametrize(
    ("path", "folder", "whole"),
    [
        ("../a.txt", "/home/u/w", "/home/u/a.txt"),
        ("~/a.txt", "/w", "~/a.txt"),
        ("src/a.txt", "C:\\work", "C:\\work\\src\\a.txt"),
        ("D:\\a.txt", "C:\\work", "D:\\a.txt"),
        ("a.txt", None, "a.txt"),
    ],
)
def test_a_relative_path_is_in_the_sessions_folder(path, folder, whole):
    assert whole_path(path, folder) == whole


def test_any_value_in_any_field_gives_text():
    chance = random.Random(15)
    values = [
        None,
        True,
        0,
        -1.5,
        "",
        "x\ud800",
        [],
        [1, "a", {}],
        {},
        {"url": 3},
        [{"url": "u", "status": 1}],
        THREE_FILES,
    ]
    keys = "path patch mode content old_string new_string urls url todos command results files_modified diff exit_code"
    for _round in range(1500):
        tool = chance.choice(["patch", "write_file", "read_file", "web_extract", "todo", "terminal", "other"])
        arguments, result = ({key: chance.choice(values) for key in chance.sample(keys.split(), 5)} for _side in "ar")
        use = used(tool, arguments, result)
        entries, found = activity_of(use), changes_of(steps_of(use)[0])
        assert entries and all(each.target.encode() is not None for each in entries)
        assert [each.path for each in found] == [each.target for each in entries if each.kind == "write"]
