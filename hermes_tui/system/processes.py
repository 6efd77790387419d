"""Starts our own helper processes, and finds and ends others. psutil is imported late: most commands need none."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_tui.system.log import handled, suppress_and_log

if TYPE_CHECKING:
    from psutil import Process

# Linux derives a process's start from the time of booting, which moves when the clock is set.
_CLOCK_SLACK_SECONDS = 5


def helper_command(module: str, function: str = "main") -> list[str]:
    """Give the command that calls a function of ours in a new Python, which imports nothing from the working folder."""
    package_parent = str(Path(__file__).resolve().parents[2])
    code = f"import sys; sys.path.append({package_parent!a}); from {module} import {function}; {function}()"
    return [sys.executable, "-P", "-c", code]


def is_running(pid: int, started_at: float | None = None) -> bool:
    """Say whether a process lives; in doubt, it does. `started_at` tells it from a later one with its pid."""
    import psutil

    try:
        process = psutil.Process(pid)
        # A process whose first thread has ended looks like a zombie while the others run.
        if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
            return False
        return started_at is None or abs(process.create_time() - started_at) < _CLOCK_SLACK_SECONDS
    except (psutil.Error, ValueError, OverflowError) as error:
        handled(error)
        return isinstance(error, psutil.AccessDenied) or _is_hidden(pid)


def _is_hidden(pid: int) -> bool:
    """Say whether another user's process has this pid. /proc may hide it, but signalling it is then not permitted."""
    try:
        if sys.platform != "win32" and 0 < pid < 2**31:
            os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def ancestors_words(generations: int) -> Iterator[str]:
    """Give the words of the command lines of this process's parent, of that one's parent, and so on."""
    import psutil

    with suppress_and_log(psutil.Error):
        for process in psutil.Process().parents()[:generations]:
            yield from process.cmdline()


def descendants(pid: int) -> list[Process]:
    import psutil

    with suppress_and_log(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def kill_families(heads: Iterable[Process]) -> None:
    """Kill processes with their descendants. psutil never signals a stranger that has got the same pid."""
    import psutil

    for head in (each for each in heads if each.is_running()):
        for process in (head, *descendants(head.pid)):
            with suppress_and_log(psutil.Error):
                process.kill()


def marking_variable() -> str:
    """Make up the name of an environment variable, by which one process's descendants can be found."""
    return f"HERMES_TUI_MARK_{os.urandom(8).hex().upper()}"


def marked_processes(variable: str) -> list[Process]:
    import psutil

    found = []
    for pid in psutil.pids():
        with suppress_and_log(psutil.Error, OSError):
            found += [process] if variable in (process := psutil.Process(pid)).environ() else []
    return found


def kill_orphans(variable: str, younger_than: float) -> None:
    """Kill the processes with this variable that began in the last so many seconds, and have no parent with it."""
    import psutil

    now = time.time()
    if sys.platform == "linux":  # There, start times count from a boot time that is rounded to whole seconds.
        now = psutil.boot_time() + time.clock_gettime(time.CLOCK_BOOTTIME)
    marked = {process.pid: process for process in marked_processes(variable)}
    for process in marked.values():
        with suppress_and_log(psutil.Error):
            if process.create_time() >= now - younger_than and process.ppid() not in marked:
                kill_families([process])
