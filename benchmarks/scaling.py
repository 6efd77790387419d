"""Whole commands on a large archive, as a multiple of the same on the default one: `python -m benchmarks.scaling`."""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.bench import PROGRAM, Bench, generated_home
from benchmarks.measure import duration, megabytes, print_table, ratio, timed_process

_DEFAULT_SESSIONS = 5000


def _row(
    benches: Sequence[Bench],
    name: str,
    arguments: Sequence[str],
    target: str = "",
    *,
    times: int = 9,
    before: Callable[[Bench], object] = lambda bench: None,
) -> list[str]:
    """In turn, so that both meet the same load. A command that is repeated runs once more beforehand."""

    def once(bench: Bench) -> tuple[float, float, int]:
        before(bench)
        return timed_process([*PROGRAM, *arguments], bench.environment)

    rounds = [[once(bench) for bench in benches] for _round in range(times + (times > 1))][times > 1 :]
    (wall, cpu, _memory), (large_wall, large_cpu, memory) = (
        map(statistics.median, zip(*costs, strict=True)) for costs in zip(*rounds, strict=True)
    )
    factors = ratio(large_wall, wall), ratio(large_cpu, cpu)
    return [name, duration(wall), duration(large_wall), *factors, megabytes(memory), target]


def _clear(bench: Bench) -> None:
    for folder in bench.our_folders:
        shutil.rmtree(folder, ignore_errors=True)


def _rows(benches: Sequence[Bench]) -> list[list[str]]:
    return [
        _row(benches, "The very first `list`", ["list"], "8×", times=2, before=_clear),
        _row(benches, "The first `keep`", ["keep"], "linear", times=1),
        _row(benches, "`index`", ["index"], "linear", times=1),
        _row(benches, "`list`", ["list"]),
        _row(benches, "`search docker`", ["search", "docker"], "3×"),
        _row(benches, "`stats --by day`", ["stats", "--by", "day"], "3×"),
        _row(benches, "`recall`", ["recall", "the docker build error we had last March"], "4×"),
        _row(benches, "`activity`", ["activity"]),
        _row(benches, "`list` after one new message", ["list"], "3×", before=lambda bench: bench.append(1)),
        _row(benches, "`search docker` likewise", ["search", "docker"], before=lambda bench: bench.append(1)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--sessions", type=int, default=50_000, metavar="N", help="the size of the large archive")
    options = parser.parse_args()
    homes = generated_home(_DEFAULT_SESSIONS, hermes_search=True), generated_home(options.sessions, hermes_search=False)
    with tempfile.TemporaryDirectory(prefix="hermes-tui-benchmarks-") as scratch:
        benches = [Bench(home, Path(tempfile.mkdtemp(dir=scratch)), None) for home in homes]
        small, large = (bench.query("SELECT count(*) FROM messages")[0][0] for bench in benches)
        title = f"{large:,} messages against {small:,}, which is {ratio(large, small)}"
        header = ["", "Default", "Large", "Ratio", "In CPU time", "Peak memory, large", "Target"]
        print_table(title, header, _rows(benches))


if __name__ == "__main__":
    main()
