"""Each tool, and when it needs the user's approval."""

import asyncio
import json
import os
import sys
from functools import partial
from pathlib import Path

import pytest

from hermes_tui.agent.builtin.tools.file_worker import apply_section, is_credential, replace_text
from hermes_tui.agent.builtin.tools.registry import MAX_RESULT, Registry, Tool
from hermes_tui.model.records import ToolCall
from tests.continuing.driver import until
from tests.support.model_server import Step

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell or links")


async def test_the_registry_gives_a_result_whatever_a_tool_does():
    handlers = {"now": lambda a: {"got": a["n"]}, "bad": lambda a: a["missing"]}
    handlers["big"] = lambda a: {"text": "x" * 2 * MAX_RESULT}
    tools = {name: partial(asyncio.to_thread, run) for name, run in handlers.items()}
    registry = Registry(Tool(name, "", {"n": ("integer", "")}, ("n",), run) for name, run in tools.items())
    results = {name: json.loads(await registry.run(ToolCall("c", name, '{"n": "3"}'))) for name in [*handlers, "gone"]}
    assert results["now"] == {"got": 3}
    assert "missing" in results["bad"]["error"]
    assert results["big"]["truncated"]
    assert "`gone` is unavailable" in results["gone"]["error"]


@pytest.mark.quick_cases("chat")
async def test_a_command_is_stored_and_shown_before_it_runs(agent, history, protocol):
    def approve():
        assert "echo hi" in history.sql("SELECT tool_calls FROM messages ORDER BY id DESC")[0][0]
        return "once"

    result = await agent.call("terminal", {"command": "echo hi&& exit 3"}, approve)
    result["output"] = result["output"].split("\n")[-1]  # Under Wine, bash begins with a warning.
    assert result == {"output": "hi", "exit_code": 3, "error": None}
    assert agent.questions[0].detail == "echo hi&& exit 3"
    assert [role for role, _text in history.rows("a")[2:]] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.parametrize("answer", ["deny", None])
async def test_a_denied_command_does_not_run(agent, answer):
    assert (await agent.call("terminal", {"command": "echo > made"}, answer))["exit_code"] == -1
    assert not Path("made").exists()


async def test_a_standing_approval_is_for_that_command_folder_and_conversation(agent, history):
    async def asks(answer="deny", session="a", **arguments):
        await agent.call("terminal", {"command": "echo a", **arguments}, answer, session=session)
        return bool(agent.questions)

    history.session("b", "other", "chat")
    assert await asks("once")
    assert await asks("always")
    assert not await asks()
    assert await asks(command="echo a; echo b")
    assert await asks(workdir="..")
    assert await asks(session="b")


@posix
async def test_a_command_has_limits_on_time_and_output(agent):
    slow = await agent.call("terminal", {"command": "echo begun; sleep 60", "timeout": 1}, "once")
    assert (slow["output"], slow["exit_code"]) == ("begun\n", 124)
    loud = (await agent.call("terminal", {"command": "seq 100000"}, "once"))["output"]
    assert (loud[:2], loud[-6:], "left out" in loud, len(loud) < 60_000) == ("1\n", "100000", True, True)


@posix
async def test_a_cancel_ends_the_process_group_and_closes_every_call(agent, history, server):
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)

    def nobody_holds_the_pipe():
        try:
            return os.read(pipe, 1) == b""
        except BlockingIOError:
            return False

    commands = ["(touch begun; sleep 600) > pipe & wait", "touch second"]
    server.script, agent.answers = [Step(calls=[("terminal", {"command": each}) for each in commands])], ["once"] * 2
    run = agent.start()
    await until(Path("begun").exists)
    assert not nobody_holds_the_pipe()
    run.cancel()
    assert (await run).outcome == "cancelled"
    await until(nobody_holds_the_pipe)
    os.close(pipe)
    first, second = (text for role, text in history.rows("a") if role == "tool")
    assert ("unknown" in first, "did not run" in second, Path("second").exists()) == (True, True, False)


@posix
async def test_provider_keys_are_not_in_a_commands_environment(agent, history, server, monkeypatch):
    server.configure(history.home, key_env="LAB")
    with (history.home / "config.yaml").open("a") as config:
        config.write(f"providers:\n  spare: {{api: '{server.url}', key_env: SPARE}}\n")
    variables = {"LAB": "test-key-1", "COPY": "Bearer test-key-1", "SPARE": "test-key-2", "KIMI_API_KEY": "test-key-3"}
    for name, value in (variables | {"HARMLESS": "kept"}).items():
        monkeypatch.setenv(name, value)
    command = "echo $LAB $COPY $SPARE $KIMI_API_KEY $HARMLESS"
    assert (await agent.call("terminal", {"command": command}, "once"))["output"] == "kept"


async def test_tools_run_in_the_conversations_folder(agent, history, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "notes.txt").write_bytes("one\r\n发\f票\r\nthree\r\n".encode())
    history.sql("UPDATE sessions SET cwd = ?", str(tmp_path / "project"))
    result = await agent.call("read_file", {"path": "notes.txt", "offset": 2, "limit": 1})
    assert (result["content"], result["total_lines"], result["truncated"]) == ("2|发\f票", 3, True)
    assert agent.questions == []
    assert "not a file" in (await agent.call("read_file", {"path": "gone"}))["error"]


@posix
@pytest.mark.quick_cases("link", "alias")
@pytest.mark.parametrize("path", ["../outside.txt", "link", ".env", "alias"])
async def test_reads_outside_the_folder_or_of_credentials_need_approval(agent, tmp_path, path):
    for file in (tmp_path / "outside.txt", Path(".env")):
        file.write_text("private")
    Path("link").symlink_to(tmp_path / "outside.txt")
    Path("alias").symlink_to(".env")
    assert "denied" in (await agent.call("read_file", {"path": path}, "deny"))["error"]
    assert agent.questions[0].detail == os.path.realpath(path)
    patch = {"path": path, "old_string": "private", "new_string": "x"}
    assert "denied" in (await agent.call("patch", patch, "deny"))["error"]
    assert (await agent.call("read_file", {"path": path}, "once"))["content"] == "1|private"


def test_which_files_are_credentials():
    names = [".env.local", "auth.json", ".ssh/config", "id_ed25519", "tls.pem", "home/x", ".env.example", "keys.py"]
    assert [is_credential(Path("/", name), [Path("/home")]) for name in names] == [True] * 6 + [False] * 2


@posix
async def test_searches_skip_credentials_and_links_that_lead_outside(agent, tmp_path):
    Path("src").mkdir()
    for file in (Path("src/app.py"), Path(".env"), Path("src/tls.key"), tmp_path / "outside.txt"):
        file.write_text("one\nneedle\n")
    Path("link").symlink_to(tmp_path / "outside.txt")
    app = os.path.realpath("src/app.py")
    found = await agent.call("search_files", {"pattern": "ne+dle"})
    assert found == {"total_count": 1, "matches": [{"path": app, "line": 2, "content": "needle"}]}
    assert (await agent.call("search_files", {"pattern": "*", "target": "files"}))["files"] == [app]
    assert (await agent.call("search_files", {"pattern": "e", "output_mode": "count"}))["counts"] == {app: 2}
    assert "error" in await agent.call("search_files", {"pattern": "("})
    assert "denied" in (await agent.call("search_files", {"pattern": "needle", "path": ".."}, "deny"))["error"]


async def test_a_write_shows_its_diff_and_waits_for_approval(agent):
    arguments = {"path": "new/notes.txt", "content": "发票\n"}
    assert "denied" in (await agent.call("write_file", arguments, "deny"))["error"]
    assert ("+发票" in agent.questions[0].detail, Path("new").exists()) == (True, False)
    result = await agent.call("write_file", arguments, "always")
    assert (result["bytes_written"], result["dirs_created"]) == (7, True)
    patched = await agent.call(
        "patch", {"mode": "replace", "path": "new/notes.txt", "old_string": "发", "new_string": "车"}
    )
    assert (patched["success"], agent.questions) == (True, [])
    assert Path("new/notes.txt").read_text(encoding="utf-8") == "车票\n"


async def test_a_file_that_changed_during_the_question_is_not_written(agent):
    def edit_then_approve():
        Path("notes.txt").write_text("the user's edit")
        return "once"

    result = await agent.call("write_file", {"path": "notes.txt", "content": "x"}, edit_then_approve)
    assert ("changed after" in result["error"], Path("notes.txt").read_text()) == (True, "the user's edit")


async def test_a_patch_changes_several_files(agent):
    Path("a.txt").write_text("one\ntwo\n")
    Path("b.txt").write_text("old")
    sections = "*** Update File: a.txt\n@@\n one\n-two\n+2\n*** Delete File: b.txt\n*** Add File: c.txt\n+new"
    await agent.call("patch", {"mode": "patch", "patch": f"*** Begin Patch\n{sections}\n*** End Patch"}, "once")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"a.txt": "one\n2\n", "c.txt": "new\n"}


def test_replacing_keeps_line_ends_and_refuses_to_guess():
    assert replace_text("a\r\nb\r\n", "a\nb", "a\nc") == "a\r\nc\r\n"
    assert replace_text("a a", "a", "b", everywhere=True) == "b b"
    with pytest.raises(ValueError, match="2 times"):
        replace_text("a a", "a", "b")
    with pytest.raises(ValueError, match="not found"):
        apply_section("Update", "\n-b\n+c", "a")


@pytest.mark.parametrize("name", ["state.db", "state.db-wal", "renamed.bin"])
async def test_no_file_tool_writes_to_a_database(agent, history, name):
    history.sql("VACUUM INTO ?", str(history.home / "renamed.bin"))
    result = await agent.call("write_file", {"path": str(history.home / name), "content": ""}, "once")
    assert ("is a database" in result["error"], agent.questions) == (True, [])


async def test_searching_other_conversations_needs_approval(agent, history):
    history.session("b", "上个月的发票", "three of them", title="Receipts")
    assert "denied" in (await agent.call("session_search", {"query": "发票"}, "deny"))["error"]
    (found,) = (await agent.call("session_search", {"query": "发票"}, "once"))["results"]
    assert (found["session_id"], found["title"], found["snippet"]) == ("b", "Receipts", "上个月的发票")
    closest = await agent.call("session_search", {"query": "that 发票 I could not find"}, "once")
    assert (closest["mode"], [each["messages"] for each in closest["results"]]) == ("closest", [found["messages"]])
    read = await agent.call("session_search", {"session_id": "b"}, "once")
    assert [message["content"] for message in read["messages"]] == ["上个月的发票", "three of them"]
    assert [each["session_id"] for each in (await agent.call("session_search", {}, "once"))["results"]] == ["b"]


async def test_tools_can_be_turned_off(agent, server):
    agent.set(tools=False)
    assert "unavailable" in (await agent.call("terminal", {"command": "echo"}, "once"))["error"]
    assert "tools" not in server.requests[0]
