"""What differs between systems, for the tests that meet it."""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from hermes_tui.agent.builtin.tools.terminal import windows_candidates

WINDOWS = sys.platform == "win32"


def _can_link():
    """Windows grants it in developer mode. Wine reports success and makes nothing."""
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        Path(folder, "link").symlink_to(folder)
        return Path(folder, "link").is_symlink()
    return False


CAN_LINK = not WINDOWS or _can_link()
needs_links = pytest.mark.skipif(not CAN_LINK, reason="symbolic links cannot be made here")
needs_bash = pytest.mark.skipif(WINDOWS and not windows_candidates(), reason="no bash is installed")
windows_only = pytest.mark.skipif(not WINDOWS, reason="is about Windows")


def python_program(path, code):
    """A program that is found by `path`'s name. On Windows it is a .cmd file, as many launchers are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    script = path.with_name(f"{path.name}-script.py")
    script.write_text(code, encoding="utf-8")
    if WINDOWS:
        path = path.with_name(f"{path.name}.cmd")
        path.write_text(f'@"{sys.executable}" "%~dp0{script.name}" %*\n')
    else:
        path.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n')
        path.chmod(0o755)
    return path
