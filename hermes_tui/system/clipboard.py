"""The system clipboard. Where it is out of reach, the app asks the terminal to copy instead (OSC 52)."""

import os
import shutil
import sys

from hermes_tui.system.log import handled

OSC52_LIMIT = 70_000
"""Bytes of text that most terminals take."""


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


def copy_to_system(text: str) -> bool:
    if not has_system_clipboard():
        return False
    import pyperclip

    try:
        pyperclip.copy(text)
    except (pyperclip.PyperclipException, OSError) as error:
        handled(error)
        return False
    return True
