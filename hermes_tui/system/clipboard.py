"""The system clipboard. Where it is out of reach, the app asks the terminal to copy instead (OSC 52)."""

import os
import shutil
import sys

from hermes_tui.system.log import handled

OSC52_LIMIT = 70_000
"""Bytes of text that most terminals take."""
_SECONDS = 5


def is_remote() -> bool:
    return any(os.environ.get(name) for name in ("SSH_CONNECTION", "SSH_TTY", "SSH_CLIENT", "MOSH_CONNECTION"))


def has_system_clipboard() -> bool:
    """Over SSH the system clipboard is the wrong machine's."""
    if is_remote():
        return False
    if sys.platform in ("darwin", "win32") or shutil.which("clip.exe"):
        return True
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return bool(has_display) and any(map(shutil.which, ("wl-copy", "xclip", "xsel", "klipper")))


def _copy_command() -> list[str] | None:
    """pyperclip runs these too, but ignores their exit status and lets their complaints onto the screen."""
    commands = [["pbcopy"]] * (sys.platform == "darwin")
    commands += [["wl-copy"]] * bool(os.environ.get("WAYLAND_DISPLAY"))
    commands += [["xclip", "-selection", "clipboard"], ["xsel", "--clipboard", "--input"]] * bool(
        os.environ.get("DISPLAY")
    )
    return next((command for command in commands if shutil.which(command[0])), None)


def copy_to_system(text: str) -> bool:
    """Whether the text is now on the clipboard."""
    if not has_system_clipboard():
        return False
    import subprocess

    import pyperclip

    try:
        if command := _copy_command():
            # The X11 and Wayland tools leave a process behind, which would hold a pipe open.
            quiet = subprocess.DEVNULL
            subprocess.run(command, input=text.encode(), stdout=quiet, stderr=quiet, timeout=_SECONDS, check=True)
            return True
        pyperclip.copy(text)
        return pyperclip.paste().splitlines() == text.splitlines()
    except (pyperclip.PyperclipException, subprocess.SubprocessError, OSError, UnicodeError) as error:
        handled(error)
        return False
