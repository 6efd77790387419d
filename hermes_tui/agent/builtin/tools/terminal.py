"""The `terminal` tool. It uses bash on Windows too, as Hermes does, since stored commands are written for that."""

import asyncio
import json
import os
import re
import subprocess
import sys
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from hermes_tui.agent.builtin.tools.approvals import Approvals, Denied
from hermes_tui.agent.builtin.tools.file_worker import resolved
from hermes_tui.agent.builtin.tools.registry import PATH_PARAMETER, Arguments, Tool, ToolError
from hermes_tui.config.files import read_config_text
from hermes_tui.config.profiles import installation_roots
from hermes_tui.errors import UserError
from hermes_tui.model.payload import parse_json
from hermes_tui.system.folders import shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.running import run_command
from hermes_tui.system.shells import find_program
from hermes_tui.text.i18n import _

_OUTPUT_BYTES = 50_000
_START_SECONDS, _LONGEST_SECONDS = 20, 3600
_GIT_FOLDERS = ("mingw64/bin", "mingw32/bin", "usr/local/bin", "usr/bin", "bin")
# The bash.exe in these leads into WSL, which is another machine with other paths.
_WSL_FOLDERS = frozenset({"system32", "sysnative", "windowsapps"})
# As in Hermes: `/c` and `/F` reach Windows programs as they are, and Python writes what we can read.
_WINDOWS_DEFAULTS = {"MSYS_NO_PATHCONV": "1", "MSYS2_ARG_CONV_EXCL": "*", "PYTHONUTF8": "1"}
_COMMAND = "HERMES_TUI_SCRIPT"


@dataclass
class Terminal:
    folder: Path
    environment: Mapping[str, str]
    seconds: int
    approvals: Approvals

    def tool(self) -> Tool:
        about = "Run a bash command and return its output. It cannot read input or keep running in the background."
        parameters = {"command": ("string", "The command."), "timeout": ("integer", "Seconds to allow.")}
        return Tool("terminal", about, parameters | {"workdir": PATH_PARAMETER}, ("command",), self._run)

    async def _run(self, arguments: Arguments) -> Arguments:
        if arguments.get("background"):
            raise ToolError("Background commands are unavailable here. The command did not run.")
        command, folder = arguments["command"], resolved(arguments.get("workdir", "."), self.folder)
        if rule := denying_rule(command, self.approvals.rules.denied_commands):
            why = f"The user's rule `{rule}` (approvals.deny) forbids this command. It did not run. Do not rephrase it."
            return {"output": "", "exit_code": -1, "error": why}
        program, variables = await asyncio.to_thread(invocation, command, self.environment)
        try:
            question = _("Run this command in {folder}?").format(folder=shown_path(folder))
            subject = json.dumps(["run", str(folder), command])
            await self.approvals.require("terminal", [subject], question, command, "bash", runs_in=str(folder))
        except Denied as denied:
            return {"output": "", "exit_code": -1, "error": str(denied)}
        seconds = max(1, min(arguments.get("timeout") or self.seconds, max(self.seconds, _LONGEST_SECONDS)))
        done = await run_command(program, folder=folder, environment=variables, seconds=seconds, limit=_OUTPUT_BYTES)
        if done.exit_code is None:
            return {"output": done.output, "exit_code": 124, "error": f"The command timed out after {seconds} s."}
        return {"output": done.output.rstrip("\n"), "exit_code": done.exit_code, "error": None}


def keyless_environment(key_names: Collection[str], keys: Sequence[str]) -> dict[str, str]:
    """Give our environment without any provider's key, under any name."""
    keys = [key for key in keys if len(key) >= 8]
    return {
        name: value
        for name, value in os.environ.items()
        if not (name in key_names or name.upper().endswith("_API_KEY") or any(key in value for key in keys))
    }


def _bundled_gits() -> Iterator[Path]:
    for tools in (root / "tools" for root in installation_roots()):
        with suppress_and_log(UserError):
            match parse_json(read_config_text(tools / "facts.json")):
                case {"packages": {"git": {"entry": str(entry)}}}:
                    yield tools / entry


def windows_candidates() -> list[Path]:
    """List the copies of bash that exist, in Hermes' order."""
    places = [
        ("ProgramFiles", "Git"),
        ("ProgramFiles(x86)", "Git"),
        ("LOCALAPPDATA", "hermes/git"),
        ("LOCALAPPDATA", "Programs/Git"),
    ]
    gits = [Path(os.environ[name], below) for name, below in places if os.environ.get(name)]
    files = [
        *(git / folder / "bash.exe" for git in _bundled_gits() for folder in ("usr/bin", "bin")),
        Path(os.environ.get("HERMES_GIT_BASH_PATH", "")),
        *(git / folder / "bash.exe" for git in gits for folder in ("bin", "usr/bin")),
        *(Path(folder, "bash.exe") for folder in os.get_exec_path() if Path(folder).name.lower() not in _WSL_FOLDERS),
    ]
    return [file for file in dict.fromkeys(files) if file.is_absolute() and os.path.isfile(file)]


@cache
def _require_start(bash: Path) -> None:
    """Raise unless this bash starts. Only success is remembered."""
    subprocess.run(
        [bash, "-c", "exit 0"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_START_SECONDS, check=True
    )


def _windows_bash() -> Path:
    for bash in windows_candidates():
        with suppress_and_log(OSError, subprocess.SubprocessError):
            _require_start(bash)
            return bash
    raise ToolError(
        "No bash was found, so the command did not run. The user can install Git for Windows, "
        "or set HERMES_GIT_BASH_PATH."
    )


def invocation(command: str, environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Give the program that runs a command, and its variables. This may start a process, so call it in a thread."""
    if sys.platform != "win32":
        return [find_program("bash") or "sh", "-c", command], dict(environment)
    bash = _windows_bash()
    above = bash.parent.parent
    git = above.parent if above.name.lower() == "usr" else above
    # First, or `find` and `sort` would be Windows' own.
    path = [*(str(git / each) for each in _GIT_FOLDERS if (git / each).is_dir()), environment.get("PATH", "")]
    # Git's bash splits its command line by rules of its own, which would change the backslashes in what was approved.
    variables = {**_WINDOWS_DEFAULTS, **environment, "PATH": os.pathsep.join(path), _COMMAND: command}
    return [str(bash), "-c", f'eval "unset {_COMMAND}; ${_COMMAND}"'], variables


# After one of these, any later word may be the program that runs.
_RUNS_OTHERS = re.compile(
    r"\w+=.*|\d*[<>].*|(a|ba|c|da|fi|k|tc|z)?sh|env|sudo|doas|su|eval|exec|command|builtin|time|timeout|watch|nice|ionice|"
    r"nohup|setsid|stdbuf|flock|chroot|xargs|parallel|find|busybox|if|then|elif|else|do|while|until|!|\{"
)
_MOST_LEADING_WORDS = 40


def _readings(command: str) -> Iterator[str]:
    """Give the command as written, without its quoting, and each simple command in it."""
    yield command.strip()
    plain = re.sub(r"\$\{ifs\}|\$ifs\b", " ", unicodedata.normalize("NFKC", command).replace("\\\n", ""))
    plain = re.sub(r"""\$?["']|\\""", "", plain)
    yield " ".join(plain.split())
    for part in re.split(r"[;&|\n`)]|\$?\(", plain):
        words = part.split()
        is_wrapped = words and (_RUNS_OTHERS.fullmatch(words[0]) or _RUNS_OTHERS.fullmatch(_name(words[0])))
        for start, program in enumerate(words[: _MOST_LEADING_WORDS if is_wrapped else 1]):
            yield from (" ".join([name, *words[start + 1 :]]) for name in {program, _name(program)})


def _name(program: str) -> str:
    return program.rpartition("/")[2]


def denying_rule(command: str, globs: Sequence[str]) -> str | None:
    """Find the first glob of `approvals.deny` that forbids a command. A match by mistake is better than a miss."""
    readings = _readings(command.lower()) if globs else ()
    return next((glob for reading in readings for glob in globs if fnmatchcase(reading, glob)), None)
