"""Programs that we start, and lines that we give the user to type."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from hermes_tui.agent.builtin.tools.terminal import windows_candidates
from hermes_tui.system.shells import find_program, typed_command, typed_in_folder
from hermes_tui.ui.panes.writer.drafts import edit_externally
from tests.support.platforms import WINDOWS, python_program, windows_only

ODD = "a & b's ^(x) $y"
REPORT = "import json, os, sys; print(json.dumps([os.getcwd(), os.environ['PLACE'], *sys.argv[1:]]))"


def test_a_line_for_the_systems_shell_gives_back_every_word(tmp_path):
    (folder := tmp_path / ODD).mkdir()
    (script := tmp_path / "report.py").write_text(REPORT)
    words = [ODD, "C:\\a b\\", "plain"]
    command = [sys.executable, str(script), *words]
    line = typed_in_folder(str(folder), {"PLACE": str(folder)}, command, "cmd" if WINDOWS else "posix")
    done = subprocess.run(line, shell=True, capture_output=True, check=True)
    assert json.loads(done.stdout) == [str(folder), str(folder), *words]


def test_a_line_for_cmd_expands_no_variable():
    """Wine's cmd differs here, so this one is not run."""
    line = typed_in_folder("C:\\%OS%", {"PLACE": "%OS%"}, ["hermes"], "cmd")
    assert line == 'pushd "C:\\\\"^%"OS"^%"" && set PLACE=^%OS^%&& hermes'


def test_a_line_for_powershell_has_only_literal_strings():
    words = ["C:\\Program Files\\hermes.exe", "-p", "work", "--resume", "1e3", "$(x)’;", "-a.b"]
    command = "& 'C:\\Program Files\\hermes.exe' -p work --resume '1e3' '$(x)’’;' '-a.b'"
    assert typed_command(words, "powershell") == command
    assert typed_in_folder("D:\\[it's]", {"HERMES_HOME": "D:\\$h"}, ["hermes"], "powershell") == (
        "cd -LiteralPath 'D:\\[it''s]'; if ($?) { $env:HERMES_HOME = 'D:\\$h'; hermes }"
    )


@windows_only
def test_the_shell_is_the_one_that_started_us():
    code = "from hermes_tui.system.shells import users_shell; print('<' + users_shell() + '>')"
    Path("ask.py").write_text(f"import sys; sys.path.append({str(Path(__file__).parents[2])!a}); {code}")
    typed = f'"{sys.executable}" ask.py\r\nexit\r\n'.encode()
    assert b"<cmd>" in subprocess.run(["cmd"], input=typed, capture_output=True, check=True).stdout


def test_a_program_in_the_working_folder_is_not_taken_for_an_installed_one(tmp_path, monkeypatch):
    python_program(Path.cwd() / "tool", "")
    assert find_program("tool") is None
    installed = python_program(tmp_path / "bin" / "tool", "")
    monkeypatch.setenv("PATH", str(installed.parent))
    assert find_program("tool") == str(installed)


@pytest.mark.parametrize(
    ("editor", "arguments"),
    [("{path}", []), ('"{path}" --wait', ["--wait"]), ("'{path}' -n", ["-n"]), ('edit-it -c "a b"', ["-c", "a b"])],
)
def test_the_editor_may_have_spaces_quotes_and_arguments(tmp_path, monkeypatch, editor, arguments):
    code = "import sys; open(sys.argv[-1], 'a').write(repr(sys.argv[1:-1]))"
    path = python_program(tmp_path / "Program Files" / "edit-it", code)
    monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("VISUAL", editor.format(path=path))
    assert edit_externally(SimpleNamespace(suspend=nullcontext), "中\n文") == f"中\n文{arguments}"


def test_bash_is_looked_for_where_hermes_looks_and_never_in_wsl(tmp_path, monkeypatch):
    local = Path(os.environ["LOCALAPPDATA"])
    wanted = [
        tmp_path / "hermes/tools/git-2/usr/bin/bash.exe",
        tmp_path / "chosen/bash.exe",
        tmp_path / "programs/Git/bin/bash.exe",
        local / "hermes/git/usr/bin/bash.exe",
        local / "Programs/Git/bin/bash.exe",
        tmp_path / "msys/bash.exe",
    ]
    stubs = [tmp_path / "Windows/System32/bash.exe", local / "Microsoft/WindowsApps/bash.exe", Path("bash.exe")]
    for file in (*wanted, *stubs):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    (tmp_path / "hermes/tools/facts.json").write_text(json.dumps({"packages": {"git": {"entry": "git-2"}}}))
    monkeypatch.setenv("HERMES_GIT_BASH_PATH", str(wanted[1]))
    monkeypatch.setenv("ProgramFiles", str(tmp_path / "programs"))
    monkeypatch.delenv("ProgramFiles(x86)", raising=False)
    monkeypatch.setenv("PATH", os.pathsep.join(str(file.parent) for file in (*stubs, wanted[-1])))
    assert windows_candidates() == wanted
