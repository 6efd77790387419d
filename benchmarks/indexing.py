"""Building the index, its size, and catching up."""

import sys
from collections.abc import Callable

from benchmarks.bench import PROGRAM, Bench
from benchmarks.measure import Cost, duration, median_of, megabytes, print_table, ratio, timed, timed_process

# The same `hashsize` as ours; SQLite's default would make the baseline much slower.
_BARE_LOAD = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], uri=True)
connection.execute("ATTACH ? AS source", (sys.argv[2] + "?mode=ro",))
connection.execute("CREATE VIRTUAL TABLE bare USING fts5(text, content='')")
connection.execute(f"INSERT INTO bare (bare, rank) VALUES ('hashsize', {32 * 2**20})")
connection.execute("INSERT INTO bare (rowid, text) SELECT id, content FROM source.messages")
connection.commit()
"""


def _build(bench: Bench) -> None:
    bare_file = bench.scratch / "bare.db"
    load = [sys.executable, "-c", _BARE_LOAD, bare_file.as_uri(), bench.database.as_uri()]
    bare = timed_process(load, bench.environment)
    bare_size = bare_file.stat().st_size
    bare_file.unlink()
    timed_process([*PROGRAM, "index", "--clear"], bench.environment)
    ours = timed_process([*PROGRAM, "index"], bench.environment)
    with bench.archive() as archive:
        size = sum(path.stat().st_size for path in archive.cache.folder.iterdir())
    ((rows,),) = bench.query("SELECT sum(pgsize) FROM dbstat WHERE name IN ('sessions', 'messages')")
    share = f"{megabytes(size)} ({size / rows:.0%} of the rows, {size / bench.database.stat().st_size:.0%} of state.db)"
    print_table(
        "Index build",
        ["", "hermes-tui", "Bare FTS5 load", "Ratio", "Target"],
        [
            ["Time", duration(ours.wall), duration(bare.wall), ratio(ours.wall, bare.wall), "at most 1.5×"],
            ["CPU time", duration(ours.cpu), duration(bare.cpu), ratio(ours.cpu, bare.cpu), ""],
            ["Peak memory", megabytes(ours.memory), megabytes(bare.memory), "", "under 300 MB"],
            ["Size", share, megabytes(bare_size), ratio(size, bare_size), "a third of the rows"],
        ],
    )


def _catching_up(bench: Bench) -> None:
    with bench.archive() as archive:

        def after(messages: int, refresh: Callable[[], object]) -> list[str]:
            def once() -> Cost:
                if messages:
                    bench.append(messages)
                return timed(lambda: (refresh(), archive.update_index()))

            cost = median_of(7, once)
            return [duration(cost.wall), duration(cost.cpu)]

        with bench.held_open():
            rows = [
                [
                    "100 new messages, until the app shows and finds them",
                    *after(100, archive.cache.take_in_appends),
                    "50 ms",
                ],
                ["The same, and every session compared for other changes", *after(100, archive.refresh), ""],
            ]
        bench.settle()
        rows.append(["No change", *after(0, archive.refresh), ""])
    print_table("Catching up, catalogue and index", ["After", "Time", "CPU time", "Target"], rows)


def main(bench: Bench) -> None:
    _build(bench)
    _catching_up(bench)
