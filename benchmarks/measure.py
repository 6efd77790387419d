"""Timing, and printing the results as Markdown."""

import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple


class Cost(NamedTuple):
    """Seconds on the clock and on the processor; and for a process, its peak memory in bytes."""

    wall: float
    cpu: float
    memory: int = 0


def timed(work: Callable[[], object]) -> Cost:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return Cost(time.perf_counter() - wall, time.process_time() - cpu)


def timed_process(command: Sequence[object], environment: Mapping[str, str]) -> Cost:
    """A whole process, with its output thrown away. A failure raises."""
    arguments, start = list(map(str, command)), time.perf_counter()
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, env=environment, **streams) as process:
        complaints = process.stderr.read()
        _pid, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{arguments} failed:\n{complaints.decode(errors='replace')}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def median_of(times: int, measure: Callable[[], Cost], *, warm_up: bool = True) -> Cost:
    if warm_up:
        measure()
    return Cost._make(map(statistics.median, zip(*(measure() for _ in range(times)), strict=True)))


def percentile(values: Sequence[float], share: float) -> float:
    """The nearest rank; `share` is 0.95 for p95."""
    return sorted(values)[max(0, math.ceil(share * len(values)) - 1)]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def ratio(numerator: float | None, denominator: float | None) -> str:
    return "–" if numerator is None or not denominator else f"{numerator / denominator:.2f}×"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n### {title}\n")
    for line in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, line)) + " |", flush=True)
