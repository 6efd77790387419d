"""Starting our own helper processes."""

import sys
from pathlib import Path

from hermes_tui.system import log

# Linux derives a process's start from the time of booting, which moves when the clock is set.
_CLOCK_SLACK_SECONDS = 5


def helper_command(module: str, function: str = "main") -> list[str]:
    """Calls a function of ours in a new interpreter that imports nothing from the working folder."""
    package_parent = str(Path(__file__).resolve().parents[2])
    code = f"import sys; sys.path.append({package_parent!a}); from {module} import {function}; {function}()"
    return [sys.executable, "-P", "-c", code]


def is_running(pid: int, started_at: float | None = None) -> bool:
    """In doubt, True. `started_at` tells a process from a later one with its pid."""
    import psutil  # Off the start-up path.

    try:
        process = psutil.Process(pid)
        is_same = started_at is None or abs(process.create_time() - started_at) < _CLOCK_SLACK_SECONDS
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.NoSuchProcess, ValueError, OverflowError) as error:
        log.handled(error)
        return False
    except psutil.Error as error:
        log.handled(error)
        return True
