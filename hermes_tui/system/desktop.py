"""Reaching the user's desktop: the clipboard, and the viewer for pictures."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from hermes_tui.errors import UserError
from hermes_tui.system.folders import cannot_write
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.processes import helper_command
from hermes_tui.text.i18n import _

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


_FAILS_WITHIN_SECONDS = 3


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Make a private folder that is gone when the program ends."""
    return tempfile.TemporaryDirectory(prefix="hermes-tui-", ignore_cleanup_errors=True)


def _opener() -> str | None:
    if sys.platform == "darwin":
        return shutil.which("open")
    # With no display, xdg-open would start a text browser on our terminal.
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return shutil.which("wslview") or (shutil.which("xdg-open") if has_display else None)


def _open(file: Path) -> bool:
    if sys.platform == "win32":
        os.startfile(file)
        return True
    if not (opener := _opener()):
        return False
    nowhere = subprocess.DEVNULL
    process = subprocess.Popen([opener, file], stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)
    with suppress_and_log(subprocess.TimeoutExpired):  # Some stay for as long as the viewer does.
        return process.wait(_FAILS_WITHIN_SECONDS) == 0
    return True


def show_picture(picture: bytes, suffix: str) -> None:
    """Open a copy of a picture under a name of our own, so that no stored text is ever part of a command."""
    try:
        file = Path(_scratch().name, hashlib.sha256(picture).hexdigest()[:12] + suffix)
        file.write_bytes(picture)
    except OSError as error:
        raise cannot_write(Path(tempfile.gettempdir()), error) from error
    with suppress_and_log(OSError):
        if _open(file):
            return
    raise UserError(_("No viewer could be started. Until you quit, the picture is at {path}").format(path=file))
