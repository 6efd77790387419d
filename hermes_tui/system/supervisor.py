"""The parent of one command on Linux. It adopts the command's orphans, so that it can end them all and no other.

The first line of its input describes the command. The end of its input stops it, so it also stops if we are killed.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time

from hermes_tui.system import log
from hermes_tui.system.processes import descendants

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.01
# A process gets this long to remove its lock files, or to stop its container.
_GRACE_SECONDS = 1.0
LONGEST_ENDING_SECONDS = 3.0
_CANNOT_RUN, _SIGNALLED = 126, 128


def _adopt_orphans() -> None:
    with log.suppress_and_log(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _reap(statuses: dict[int, int]) -> bool:
    """Returns whether any child is left."""
    with log.suppress_and_log(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses.setdefault(ended[0], os.waitstatus_to_exitcode(ended[1]))
        return True
    return False


def _end_all() -> None:
    start, asked = time.monotonic(), False
    while _reap({}):
        left, waited = descendants(os.getpid()), time.monotonic() - start
        if waited > LONGEST_ENDING_SECONDS:
            print(f"\n[These processes could not be ended: {', '.join(str(each.pid) for each in left)}]")
            return
        for process in left:
            if waited > _GRACE_SECONDS:
                process.send(signal.SIGKILL)
            elif not asked:  # Only at first: those that come later may be the ones that tidy up.
                process.send(signal.SIGTERM)
        asked = True
        time.sleep(_POLL_SECONDS)


def main() -> None:
    log.start()
    job = json.loads(sys.stdin.buffer.readline())
    _adopt_orphans()
    stop_signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda caught, _frame: stop_signals.append(caught))
    try:
        command = subprocess.Popen(
            job["command"],
            shell=isinstance(job["command"], str),
            env=job["environment"],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        print(error)
        sys.exit(_CANNOT_RUN)
    statuses: dict[int, int] = {}
    try:
        while command.pid not in statuses and not stop_signals:
            if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
                break
            statuses.clear()
            _reap(statuses)
    finally:
        _end_all()
    status = statuses.get(command.pid, -signal.SIGTERM)
    sys.exit(status if status >= 0 else _SIGNALLED - status)
