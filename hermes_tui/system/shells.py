"""Finds programs, takes command lines apart, and writes them for the user's own shell."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from hermes_tui.system.log import suppress_and_log

Shell = Literal["posix", "powershell", "cmd"]
_SHELLS: dict[str, Shell] = {"powershell": "powershell", "pwsh": "powershell", "cmd": "cmd"}
_SHELLS |= dict.fromkeys(("bash", "sh", "zsh", "fish"), "posix")
_RUNNABLE = (".com", ".exe", ".bat", ".cmd")
_PLAIN_IN_CMD = re.compile(r"[\w./:\\-]+", re.ASCII)
# PowerShell reads 1e3 and 0x10 as numbers, and splits -a.b in two.
_PLAIN_IN_POWERSHELL = re.compile(r"[A-Za-z][\w./:\\-]*|--?[A-Za-z][\w-]*", re.ASCII)


def find_program(name: str, folders: Iterable[str | Path] | None = None) -> str | None:
    """Find a program, by default on the PATH. On Windows `shutil.which` would look in the working folder first."""
    places = os.get_exec_path() if folders is None else list(map(str, folders))
    if sys.platform != "win32":
        return shutil.which(name, path=os.pathsep.join(places))
    endings = [""] if name.lower().endswith(_RUNNABLE) else _RUNNABLE
    places = [""] if os.path.dirname(name) else [*filter(os.path.isabs, (place.strip('"') for place in places))]
    files = (os.path.join(place, name + ending) for place in places for ending in endings)
    return next(filter(os.path.isfile, files), None)


def command_words(line: str) -> list[str]:
    """Split a command as people put it in a variable such as EDITOR. Raises ValueError if a quote is left open."""
    if os.path.isabs(line) and os.path.isfile(line):  # A path with spaces, and no quotes.
        return [line]
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""
        lexer.quotes = "\"'" if line.lstrip().startswith("'") else '"'  # Git's advice is '…', but there is O'Brien.
    return list(lexer)


def users_shell() -> Shell:
    """Name the shell that started us, or failing that the one that Windows Terminal opens."""
    if sys.platform != "win32":
        return "posix"
    import psutil

    with suppress_and_log(psutil.Error, OSError):
        for process in psutil.Process().parents():
            program, *arguments = map(str.lower, process.cmdline() or [""])
            shell = _SHELLS.get(Path(program).stem)
            if shell and not (shell == "cmd" and "/c" in arguments):  # With /c, it only runs a launcher of ours.
                return shell
    return "powershell"


def _powershell_string(text: str) -> str:
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", text) + "'"


def _cmd_word(word: str) -> str:
    if _PLAIN_IN_CMD.fullmatch(word):
        return word
    # Quotes do not stop %NAME%, and ^ does so only outside them. A backslash before a quote would escape it.
    return "^%".join('"' + re.sub(r"\\+$", r"\g<0>\g<0>", part.replace('"', '""')) + '"' for part in word.split("%"))


def typed_command(words: Sequence[str], shell: Shell | None = None) -> str:
    """Quote a command for the user's shell."""
    shell = shell or users_shell()
    if shell == "posix":
        return shlex.join(words)
    if shell == "cmd":
        return " ".join(map(_cmd_word, words))
    line = " ".join(word if _PLAIN_IN_POWERSHELL.fullmatch(word) else _powershell_string(word) for word in words)
    return f"& {line}" if line.startswith("'") else line


def typed_in_folder(folder: str, variables: Mapping[str, str], words: Sequence[str], shell: Shell | None = None) -> str:
    """Write a line that runs a command only if the folder can be entered. Windows' shells keep the variables set."""
    shell = shell or users_shell()
    command = typed_command(words, shell)
    if shell == "posix":
        assignments = "".join(f"{name}={shlex.quote(value)} " for name, value in variables.items())
        return f"cd {shlex.quote(folder)} && {assignments}{command}"
    if shell == "cmd":  # Its cd neither changes the drive nor enters a share.
        escaped = {name: re.sub(r'[&|<>^()%"]', r"^\g<0>", value) for name, value in variables.items()}
        assignments = "".join(f"set {name}={value}&& " for name, value in escaped.items())
        return f"pushd {_cmd_word(folder)} && {assignments}{command}"
    # The PowerShell that comes with Windows has no &&.
    assignments = "".join(f"$env:{name} = {_powershell_string(value)}; " for name, value in variables.items())
    return f"cd -LiteralPath {_powershell_string(folder)}; if ($?) {{ {assignments}{command} }}"
