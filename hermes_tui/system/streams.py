"""Makes standard output alike everywhere: UTF-8, bare line feeds, and BrokenPipeError once nobody reads."""

import errno
import io
import sys
from typing import Any

_STANDARD_HANDLES = (-11, -12)
_ENABLE_VIRTUAL_TERMINAL_PROCESSING = 4


class _WindowsOutput(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:  # Windows' word for a pipe whose reader has gone.
                raise BrokenPipeError(errno.EPIPE, "Broken pipe") from error
            raise


def _obey_escape_codes() -> None:
    """Tell Windows' older console window to obey escape codes, which it would otherwise print."""
    if sys.platform == "win32":
        import ctypes
        from ctypes import wintypes

        kernel = ctypes.WinDLL("kernel32")
        kernel.GetStdHandle.restype = wintypes.HANDLE
        for number in _STANDARD_HANDLES:
            handle, mode = wintypes.HANDLE(kernel.GetStdHandle(number)), wintypes.DWORD()
            if kernel.GetConsoleMode(handle, ctypes.byref(mode)):
                kernel.SetConsoleMode(handle, mode.value | _ENABLE_VIRTUAL_TERMINAL_PROCESSING)


def prepare_output() -> None:
    if sys.platform == "win32":
        if any(stream and stream.isatty() for stream in (sys.stdout, sys.stderr)):
            _obey_escape_codes()
        if sys.stdout and not sys.stdout.isatty():
            raw = _WindowsOutput(sys.stdout.fileno(), "w", closefd=False)
            sys.stdout = io.TextIOWrapper(io.BufferedWriter(raw), encoding="utf-8", newline="\n")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
