"""Finds the installed Hermes, and the commands that start its gateway or resume a session in it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from hermes_tui.config.profiles import Profile, hermes_root, installation_roots
from hermes_tui.errors import UserError
from hermes_tui.model.payload import parse_json
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.shells import find_program, typed_in_folder
from hermes_tui.text.i18n import _

_MODULE = "tui_gateway.entry"
_PROBE = "import importlib.util, sys; sys.exit(importlib.util.find_spec('tui_gateway') is None)"
_PROBE_SECONDS = 20
_WRAPPER_DEPTH = 3
_INSTALLED_IN = ("bin", "hermes-agent/venv/Scripts")
_LARGEST_LAUNCHER = 1_000_000
# A launcher may be a .cmd file, whose arguments cmd.exe reads as syntax however they are quoted.
_CMD_SYNTAX = re.compile(r'["%!^&|<>\x00-\x1f]')


class HermesUnavailable(UserError):
    """Hermes is missing, too old, hangs or died. The built-in engine may still do."""


def hermes_launcher() -> str | None:
    """Find `hermes`. On Windows also in its own folder, which is on the PATH only of terminals opened later."""
    roots = installation_roots() if sys.platform == "win32" else []
    return find_program("hermes") or find_program("hermes", (root / each for root in roots for each in _INSTALLED_IN))


def _output(command: list[str], home: Path) -> str | None:
    """Give what a command prints, if it succeeds."""
    with suppress_and_log(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            cwd=home if home.is_dir() else None,
            env={**os.environ, "HERMES_HOME": str(home)},
            check=False,
        )
        return done.stdout.decode(errors="replace") if done.returncode == 0 else None
    return None


def _words(line: str) -> list[str]:
    with suppress_and_log(ValueError):
        return [os.path.expandvars(os.path.expanduser(word)) for word in shlex.split(line)]
    return []


def _interpreters(launcher: str, depth: int = 0) -> Iterator[str]:
    """Find the Pythons that a launcher script may run. Their links stay unresolved, to keep their environment."""
    script = Path(os.path.realpath(launcher))
    try:
        with script.open("rb") as file:
            text = file.read(8192).decode(errors="replace")
    except OSError as error:
        handled(error)
        return
    shebang = _words(text[2:].partition("\n")[0]) if text.startswith("#!") else []
    executed = [word for line in re.findall(r"^\s*(?:''')?exec'? (.*)", text, re.MULTILINE) for word in _words(line)]
    for word in (*shebang, *executed):
        if os.path.basename(word).startswith("python"):
            yield shutil.which(word) or word
        elif word in executed and os.path.isfile(word) and depth < _WRAPPER_DEPTH:
            yield from _interpreters(word, depth + 1)
    yield from (str(script.parent / name) for name in ("python", "python3") if (script.parent / name).exists())


def _windows_interpreters(launcher: str, depth: int = 0) -> Iterator[str]:
    """Find the Pythons behind a launcher: an .exe has a shebang line inside, and a .cmd names them in quotes."""
    script, text = Path(launcher), ""
    with suppress_and_log(OSError), script.open("rb") as file:
        text = file.read(_LARGEST_LAUNCHER).decode(errors="replace")
    pattern = r'#!"?([^"\r\n\0]{1,500}?\.exe)' if script.suffix.lower() == ".exe" else r'"([^"\r\n]{1,500}\.exe)"'
    for named in re.findall(pattern, text, re.IGNORECASE):
        program = Path(os.path.expandvars(named.replace("%~dp0", f"{script.parent}{os.sep}")))
        if program.is_absolute() and program.name.lower().startswith("python"):
            yield str(program)
        elif program.is_absolute() and depth < _WRAPPER_DEPTH:
            yield from _windows_interpreters(str(program), depth + 1)
    folders = [script.parent, *(root / each for root in installation_roots() for each in _INSTALLED_IN)]
    yield from filter(os.path.isfile, (str(folder / "python.exe") for folder in folders))


def gateway_command(home: Path, python_setting: str = "") -> list[str]:
    if python_setting:
        candidates, launcher = [os.path.expanduser(python_setting)], python_setting
    elif launcher := hermes_launcher() or "":
        command = parse_json(_output([launcher, "--print-runtime-command", "--module", _MODULE], home))
        if isinstance(command, list) and command:
            return list(map(str, command))
        candidates = list(dict.fromkeys((_windows_interpreters if os.name == "nt" else _interpreters)(launcher)))
    else:
        raise HermesUnavailable(_("Hermes is not installed: there is no “hermes” on the PATH."))
    for python in candidates:
        # Without -P, a hermes_bootstrap.py in the working folder would be executed.
        if _output([python, "-P", "-c", _PROBE], home) is not None:
            return [python, "-P", "-m", _MODULE]
    message = _(
        "The Hermes at {path} is too old or broken: its tui_gateway was not found. "
        "Upgrade it, or set agent.hermes_python."
    )
    raise HermesUnavailable(message.format(path=launcher))


def resume_command(profile: Profile, session_id: str) -> tuple[list[str], dict[str, str]]:
    """Give `hermes --resume` for a profile, and the variables that it needs. `-p` overrides the active profile."""
    folder, root = profile.folder, hermes_root()
    name = folder.name if folder.parent.name == "profiles" else "default"
    home = folder.parent.parent if folder.parent.name == "profiles" else folder
    variables = {} if home == root and "HERMES_HOME" not in os.environ else {"HERMES_HOME": str(home)}
    if sys.platform == "win32" and _CMD_SYNTAX.search(name + session_id):
        raise UserError(_("This id has characters that cannot be passed to Hermes safely on Windows."))
    return [hermes_launcher() or "hermes", "-p", name, "--resume", session_id], variables


def resume_line(profile: Profile, session_id: str, folder: Path) -> str:
    """Give `resume_command` as a line to paste into the user's shell."""
    command, variables = resume_command(profile, session_id)
    return typed_in_folder(str(folder), variables, ["hermes" if find_program("hermes") else command[0], *command[1:]])
