"""Whole processes, from start to exit."""

import shutil
import sys
from collections.abc import Callable, Sequence

from benchmarks.bench import PROGRAM, Bench
from benchmarks.measure import Cost, duration, median_of, print_table, ratio, timed_process

_HERMES = ("-c", "from hermes_cli.main import main; main()")
_HERMES_SEARCH = (
    "import sys; from hermes_state import SessionDB; print(SessionDB().search_messages(sys.argv[1], limit=50))"
)
_EVERY_DAY = 36_500


def _ours(bench: Bench, *arguments: object, times: int = 9, before: Callable[[], object] = lambda: None) -> Cost:
    def once() -> Cost:
        before()
        return timed_process([*PROGRAM, *arguments], bench.environment)

    return median_of(times, once)


def _theirs(bench: Bench, *arguments: object, times: int = 5) -> Cost | None:
    if not bench.hermes_python:
        return None
    return median_of(
        times, lambda: timed_process([bench.hermes_python, *arguments], bench.hermes_environment), warm_up=times > 1
    )


def _row(name: str, ours: Cost, theirs: Cost | None = None, target: str = "") -> Sequence[str]:
    wall, cpu = (theirs.wall, theirs.cpu) if theirs else (None, None)
    figures = [duration(ours.wall), duration(ours.cpu), duration(wall)]
    return [name, *figures, ratio(wall, ours.wall), ratio(cpu, ours.cpu), target]


def main(bench: Bench) -> None:
    ((longest,),) = bench.query("SELECT id FROM sessions ORDER BY message_count DESC LIMIT 1")
    timed_process([*PROGRAM, "index"], bench.environment)
    their_list = _theirs(bench, *_HERMES, "sessions", "list", "--limit", 50)
    rows = [
        _row("An empty Python", median_of(9, lambda: timed_process([sys.executable, "-c", ""], bench.environment))),
        _row("`list`", _ours(bench, "list"), their_list, "3×"),
    ]
    for word, target in (("饕餮", "3×"), ("docker", "2×")):
        theirs = _theirs(bench, "-c", _HERMES_SEARCH, word)
        rows.append(_row(f"`search {word}`", _ours(bench, "search", word), theirs, target))
    rows.append(_row("`search docker --json`", _ours(bench, "search", "docker", "--json"), theirs, "2.5×"))
    insights = _theirs(bench, *_HERMES, "insights", "--days", _EVERY_DAY, times=1)
    rows.append(_row("`stats`", _ours(bench, "stats"), insights, "10×"))
    rows.append(_row("`stats --by day`", _ours(bench, "stats", "--by", "day")))
    export = _ours(bench, "export", longest, "--force", "-o", bench.scratch / "export", times=3)
    rows.append(_row("`export` of the longest conversation", export, target="3 s"))
    their_list = _theirs(bench, *_HERMES, "sessions", "list", "--limit", 50)  # Again, as the machine's speed drifts.
    rows.append(_row("`list` after a new message", _ours(bench, "list", before=lambda: bench.append(1)), their_list))
    bench.settle()
    first = _ours(bench, "list", before=lambda: [shutil.rmtree(each, ignore_errors=True) for each in bench.our_folders])
    rows.append(_row("The very first `list`", first, their_list))
    header = ["Command", "Time", "CPU time", "Hermes", "Faster", "Faster in CPU time", "Target"]
    print_table("Whole processes", header, rows)
