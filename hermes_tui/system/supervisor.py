"""The parent of one shell command on Linux and macOS, which ends all that the command started and nothing else.

The first line of its input describes the command. The end of its input stops it, so it also stops if we are killed.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time

import psutil

from hermes_tui.system import log
from hermes_tui.system.processes import descendants, kill_families, marked_processes, marking_variable

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS, _LOOK_SECONDS = 0.01, 0.5
_GRACE_SECONDS = 1.0
"""How long a process gets to remove its lock files, or to stop its container."""
_LONGEST_ENDING_SECONDS = 3.0
_CANNOT_RUN, _SIGNALLED = 126, 128


def _adopt_orphans() -> bool:
    """Become the parent of the descendants that lose theirs. Only Linux can."""
    with log.suppress_and_log(ImportError, OSError, AttributeError):
        import ctypes  # Python can be built without it.

        return not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    return False


def _reap(statuses: dict[int, int]) -> bool:
    """Note the exit status of each child that has ended, and say whether any is left."""
    with log.suppress_and_log(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses.setdefault(ended[0], os.waitstatus_to_exitcode(ended[1]))
        return True
    return False


def _end_descendants() -> None:
    start = time.monotonic()
    # Only those that are there now: later ones may be the ones that tidy up.
    for process in descendants(os.getpid()) if _reap({}) else ():
        with log.suppress_and_log(psutil.Error):
            process.terminate()
    while _reap({}):
        if (waited := time.monotonic() - start) > _LONGEST_ENDING_SECONDS:
            left = ", ".join(str(each.pid) for each in descendants(os.getpid()))
            print(f"\n[These processes could not be ended: {left}]")
            return
        if waited > _GRACE_SECONDS:
            kill_families(descendants(os.getpid()))
        time.sleep(_POLL_SECONDS)


def main() -> None:
    log.start()
    job, adopts, mark = json.loads(sys.stdin.buffer.readline()), _adopt_orphans(), marking_variable()
    stop_signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda caught, _frame: stop_signals.append(caught))
    # Where orphans cannot be adopted, they are known by a variable that they inherit, or by an earlier look.
    variables = job["environment"] | ({} if adopts else {mark: "1"})
    seen, looked_at = set[psutil.Process](), time.monotonic()
    try:
        command = subprocess.Popen(job["command"], env=variables, stdin=subprocess.DEVNULL, start_new_session=True)
    except (OSError, ValueError) as error:
        print(error)
        sys.exit(_CANNOT_RUN)
    statuses: dict[int, int] = {}
    try:
        while not (command.pid in statuses or stop_signals or select.select([sys.stdin], [], [], _POLL_SECONDS)[0]):
            statuses.clear()
            _reap(statuses)
            if not adopts and time.monotonic() - looked_at > _LOOK_SECONDS:
                seen, looked_at = {*seen, *descendants(os.getpid())}, time.monotonic()
    finally:
        seen.update(() if adopts else descendants(os.getpid()))
        _end_descendants()
        if not adopts:
            with log.suppress_and_log(OSError):
                os.killpg(command.pid, signal.SIGKILL)
            kill_families([*seen, *marked_processes(mark)])
    status = statuses.get(command.pid, -signal.SIGTERM)
    sys.exit(status if status >= 0 else _SIGNALLED - status)
