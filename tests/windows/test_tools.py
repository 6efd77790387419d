"""The built-in tools on Windows: their shell, their paths, and the end of what they start."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_tui.agent.builtin.tools.file_worker import is_credential, search
from hermes_tui.agent.builtin.tools.terminal import windows_candidates
from hermes_tui.system.processes import helper_command, is_running
from hermes_tui.system.running import run_command
from tests.continuing.driver import until
from tests.support.platforms import needs_bash, needs_links, windows_only

# A child leaves a grandchild behind, which has a group and no console or variable of ours.
ORPHAN = """
import subprocess, sys, time
if sys.argv[1] == "child":
    flags = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
    orphan = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(90)"], creationflags=flags)
    open("pid", "w").write(str(orphan.pid))
else:
    subprocess.run([sys.executable, __file__, "child"])
    open("ready", "w").close()
    time.sleep(float(sys.argv[1]))
"""


@windows_only
@needs_bash
async def test_the_command_reaches_bash_as_it_was_approved(agent):
    command = (
        r"""printf '%s|' 'a\\b' "c\"d" '中文' %OS% "$MSYS_NO_PATHCONV$HERMES_TUI_SCRIPT" """ + "\n[[ a ]] && exit 3"
    )
    result = await agent.call("terminal", {"command": command}, "once")
    assert (result["output"].split("\n")[-1], result["exit_code"]) == (r'a\\b|c"d|中文|%OS%|1|', 3)


@windows_only
async def test_without_a_bash_that_starts_nothing_is_run_or_asked(agent, tmp_path, monkeypatch):
    (tmp_path / "bash.exe").write_text("damaged")
    for name in ("PATH", "ProgramFiles", "ProgramFiles(x86)"):
        monkeypatch.setenv(name, str(tmp_path))
    assert windows_candidates() == [tmp_path / "bash.exe"]
    assert "Git for Windows" in (await agent.call("terminal", {"command": "echo > made"}, "once"))["error"]
    assert not agent.questions and not Path("made").exists()


@windows_only
async def test_file_tools_take_bashs_paths_and_no_device_or_share(agent):
    (note := Path("note.txt").absolute()).write_text("hello")
    in_bash = f"/{note.drive[0].lower()}{note.as_posix()[2:]}"
    assert (await agent.call("read_file", {"path": in_bash}))["content"] == "1|hello" and not agent.questions
    for path in ("nul", f"\\\\localhost\\{note.drive[0]}${str(note)[2:]}", f"\\??\\{note}", f"//?/{note}"):
        assert "network share" in (await agent.call("write_file", {"path": path, "content": "x"}, "once"))["error"]
    assert note.read_text() == "hello"


@needs_links
def test_a_search_does_not_leave_through_a_junction(tmp_path, monkeypatch):
    for file in (tmp_path / "outside" / "diary.txt", Path("inside/notes.txt")):
        file.parent.mkdir()
        file.touch()
    Path("junction").symlink_to(tmp_path / "outside")
    monkeypatch.setattr(os.path, "islink", lambda path: False)  # As it answers for a junction.
    found = search({"path": os.getcwd(), "target": "files", "pattern": "*.txt", "private": []})
    assert found["files"] == [os.path.abspath("inside/notes.txt")]


def test_a_folder_of_credentials_is_known_in_any_case():
    assert is_credential(Path("/home/me/.SSH/config"), ())


@windows_only
@pytest.mark.parametrize("end", ["its own", "cancel", "our death"])
async def test_an_orphan_ends_with_the_command(end):
    Path("orphan.py").write_text(ORPHAN)
    command = [sys.executable, "orphan.py", "0" if end == "its own" else "90"]
    if end == "our death":
        *python, code = helper_command("hermes_tui.system.running", "run_command")
        call = f"run_command({command!r}, folder='.', environment=os.environ, seconds=90, limit=9)"
        with subprocess.Popen(
            [*python, code.replace("run_command()", f"import asyncio, os; asyncio.run({call})")]
        ) as we:
            await until(Path("ready").exists)
            we.kill()
    else:
        run = asyncio.ensure_future(run_command(command, folder=".", environment=os.environ, seconds=90, limit=9))
        await until(Path("ready").exists)
        if end == "cancel":
            run.cancel()
        await asyncio.wait([run])
    await asyncio.wait_for(until(lambda: not is_running(int(Path("pid").read_text()))), 20)
