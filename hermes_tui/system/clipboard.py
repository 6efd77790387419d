"""Copies to the system's clipboard. Where that is out of reach, the app asks the terminal to copy instead (OSC 52)."""

import os
import subprocess
import sys

from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.processes import helper_command

OSC52_LIMIT = 70_000
"""Bytes of text that most terminals take."""
_SECONDS = 10


def is_remote() -> bool:
    return any(os.environ.get(name) for name in ("SSH_CONNECTION", "SSH_TTY", "SSH_CLIENT", "MOSH_CONNECTION"))


def has_system_clipboard() -> bool:
    """Say whether pyperclip finds one. Over SSH it would be the wrong machine's."""
    import pyperclip

    return not is_remote() and bool(pyperclip.determine_clipboard()[0])


def copy_input() -> None:
    """Copy standard input, and exit with whether it can be pasted: pyperclip ignores a tool that fails."""
    import pyperclip

    pyperclip.copy(text := sys.stdin.buffer.read().decode())
    sys.exit(pyperclip.paste().splitlines() != text.splitlines())


def copy_to_system(text: str) -> bool:
    """Copy in a helper process, which keeps the tools' complaints off the screen, and say whether that worked."""
    command, quiet = helper_command(__name__, "copy_input"), subprocess.DEVNULL
    with suppress_and_log(subprocess.SubprocessError, OSError, UnicodeError):
        if has_system_clipboard():
            subprocess.run(command, input=text.encode(), stdout=quiet, stderr=quiet, timeout=_SECONDS, check=True)
            return True
    return False
