"""The shell of the terminal tool. Hermes uses bash on Windows too, so that is what stored commands are written for."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from hermes_tui.agent.builtin.tools.registry import ToolError
from hermes_tui.config.files import read_config_text
from hermes_tui.config.profiles import installation_roots
from hermes_tui.errors import UserError
from hermes_tui.model.payload import parse_json
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.shells import find_program

_START_SECONDS = 20
_GIT_FOLDERS = ("mingw64/bin", "mingw32/bin", "usr/local/bin", "usr/bin", "bin")
# The bash.exe in these leads into WSL, which is another machine with other paths.
_WSL_FOLDERS = frozenset({"system32", "sysnative", "windowsapps"})
# As in Hermes: `/c` and `/F` reach Windows programs as they are, and Python writes what we can read.
_WINDOWS_DEFAULTS = {"MSYS_NO_PATHCONV": "1", "MSYS2_ARG_CONV_EXCL": "*", "PYTHONUTF8": "1"}
_COMMAND = "HERMES_TUI_SCRIPT"


def _bundled_gits() -> Iterator[Path]:
    for tools in (root / "tools" for root in installation_roots()):
        with suppress_and_log(UserError):
            match parse_json(read_config_text(tools / "facts.json")):
                case {"packages": {"git": {"entry": str(entry)}}}:
                    yield tools / entry


def windows_candidates() -> list[Path]:
    """Those that exist, in Hermes' order."""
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
    """Only success is remembered."""
    subprocess.run(
        [bash, "-c", "exit 0"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_START_SECONDS, check=True
    )


def find_bash() -> str | None:
    """None where `sh` has to do. It may start a process, so call it in a thread."""
    if sys.platform != "win32":
        return find_program("bash")
    for bash in windows_candidates():
        with suppress_and_log(OSError, subprocess.SubprocessError):
            _require_start(bash)
            return str(bash)
    raise ToolError(
        "No bash was found, so the command did not run. The user can install Git for Windows, "
        "or set HERMES_GIT_BASH_PATH."
    )


def invocation(
    bash: str | None, command: str, environment: Mapping[str, str]
) -> tuple[list[str] | str, dict[str, str]]:
    """What to start, and with which variables."""
    if bash is None or sys.platform != "win32":
        return [bash, "-c", command] if bash else command, dict(environment)
    above = Path(bash).parent.parent
    git = above.parent if above.name.lower() == "usr" else above
    # First, or `find` and `sort` would be Windows' own.
    path = [*(str(git / each) for each in _GIT_FOLDERS if (git / each).is_dir()), environment.get("PATH", "")]
    # Git's bash splits its command line by rules of its own, which would change the backslashes in what was approved.
    variables = {**_WINDOWS_DEFAULTS, **environment, "PATH": os.pathsep.join(path), _COMMAND: command}
    return [bash, "-c", f'eval "unset {_COMMAND}; ${_COMMAND}"'], variables
