"""Starting our own helper processes, and looking at others. On Linux by /proc, since Termux has no psutil."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hermes_tui.system import log

HAS_PROC = sys.platform in ("linux", "android")
# Linux derives a process's start from the time of booting, which moves when the clock is set.
_CLOCK_SLACK_SECONDS = 5


def helper_command(module: str, function: str = "main") -> list[str]:
    """Calls a function of ours in a new interpreter that imports nothing from the working folder."""
    package_parent = str(Path(__file__).resolve().parents[2])
    code = f"import sys; sys.path.append({package_parent!a}); from {module} import {function}; {function}()"
    return [sys.executable, "-P", "-c", code]


class LiveProcess(NamedTuple):
    pid: int
    parent: int
    born: float
    """It tells a process from a later one with its pid. From /proc it counts from booting, else from 1970."""

    def send(self, number: int) -> None:
        """Never to a stranger that has got the same pid."""
        with log.suppress_and_log(OSError):
            if (now := _look_at(self.pid)) and now.born == self.born:
                os.kill(self.pid, number)


def _look_at(pid: int) -> LiveProcess | None:
    """None if it has ended. Raises OSError if we may not look."""
    if HAS_PROC:
        try:
            state, parent, *rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError) as error:
            log.handled(error)
            return None
        # A process whose first thread has ended looks like a zombie while the others run.
        has_ended = state in b"ZX" and int(rest[15]) <= 1
        return None if has_ended else LiveProcess(pid, int(parent), int(rest[17]) / os.sysconf("SC_CLK_TCK"))
    import psutil  # Off the start-up path.

    try:
        process = psutil.Process(pid)
        is_zombie = process.status() == psutil.STATUS_ZOMBIE
        return None if is_zombie else LiveProcess(pid, process.ppid(), process.create_time())
    except (psutil.NoSuchProcess, ValueError, OverflowError) as error:
        log.handled(error)
        return None
    except psutil.Error as error:
        raise PermissionError from error


def _all_processes() -> Iterator[LiveProcess]:
    if HAS_PROC:
        pids = [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    else:
        import psutil

        pids = psutil.pids()
    for pid in pids:
        with log.suppress_and_log(OSError):
            yield from filter(None, [_look_at(pid)])


def _has_variable(pid: int, name: str) -> bool:
    if HAS_PROC:
        with log.suppress_and_log(OSError):
            return f"\0{name}=".encode() in b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
        return False
    import psutil

    with log.suppress_and_log(psutil.Error, OSError):
        return name in psutil.Process(pid).environ()
    return False


def ancestors_words(generations: int) -> Iterator[str]:
    """Give the words of the command lines of this process's parent, of that one's parent, and so on."""
    pid = os.getppid()
    with log.suppress_and_log(Exception):  # psutil's errors have no other base.
        for _generation in range(generations):
            if HAS_PROC:
                yield from os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
            else:
                import psutil

                yield from psutil.Process(pid).cmdline()
            pid = parent.parent if (parent := _look_at(pid)) else 0


def descendants(*pids: int) -> list[LiveProcess]:
    children: dict[int, list[LiveProcess]] = {}
    table = {process.pid: process for process in _all_processes()}
    for process in table.values():
        # Windows keeps the number of a parent that has ended, and gives it to another process.
        if (parent := table.get(process.parent)) and parent.born <= process.born:
            children.setdefault(parent.pid, []).append(process)
    found = [child for pid in pids for child in children.pop(pid, ())]
    for process in found:
        found += children.pop(process.pid, ())
    return found


class Offspring:
    """What a process has started. Once it has died nothing leads to them, so they are noted while it lives."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._noted: set[LiveProcess] = set()

    def note(self) -> None:
        """Call only while the process has not been waited for."""
        self._noted.update(descendants(self._pid))

    def kill(self, variable: str = "") -> None:
        """Also those that have left the family unseen, if they inherited this environment variable."""
        born = {process.pid: process.born for process in self._noted}
        doomed = [
            each
            for each in _all_processes()
            if born.get(each.pid) == each.born or (variable and _has_variable(each.pid, variable))
        ]
        _kill_families(doomed)


def _kill_families(heads: list[LiveProcess]) -> None:
    for process in heads and (*heads, *descendants(*(each.pid for each in heads))):
        process.send(getattr(signal, "SIGKILL", signal.SIGTERM))


def marking_variable() -> str:
    """A name for the environment that tells one process's descendants from all others."""
    return f"HERMES_TUI_MARK_{os.urandom(8).hex().upper()}"


def _clock() -> float:
    """Now, as `born` counts."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if HAS_PROC else time.time()


def kill_orphans(variable: str, younger_than: float) -> None:
    """Those with this variable that began in the last so many seconds, and have no parent with it."""
    since = _clock() - younger_than
    young = (each for each in _all_processes() if each.born >= since and _has_variable(each.pid, variable))
    _kill_families([each for each in young if not _has_variable(each.parent, variable)])


def is_running(pid: int, started_at: float | None = None) -> bool:
    """In doubt, True. `started_at` tells a process from a later one with its pid."""
    try:
        process = _look_at(pid)
        if process is None and HAS_PROC and 0 < pid < 2**31 and not os.path.exists(f"/proc/{pid}"):
            os.kill(pid, 0)  # /proc may hide the processes of other users. For those, this is not permitted.
    except OSError as error:
        log.handled(error)
        return not isinstance(error, ProcessLookupError)
    if process is None or started_at is None:
        return process is not None
    return abs(time.time() - _clock() + process.born - started_at) < _CLOCK_SLACK_SECONDS
