"""Filling the archive and the index, their sizes, and catching up."""

import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing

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


def _first_copy(bench: Bench) -> tuple[Cost, str]:
    """Fill an empty archive, and time Hermes' longest write and full checkpoint meanwhile."""
    waits, done = [], threading.Event()

    def write() -> None:
        with closing(sqlite3.connect(bench.database, timeout=60, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            while not done.wait(0.05):
                start = time.perf_counter()
                connection.execute("REPLACE INTO state_meta VALUES ('beat', ?)", (start,))
                written = time.perf_counter()
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                waits.append((written - start, time.perf_counter() - written))

    for folder in bench.our_folders:
        shutil.rmtree(folder, ignore_errors=True)
    (writer := threading.Thread(target=write)).start()
    cost = timed_process([*PROGRAM, "keep"], bench.environment)
    done.set()
    writer.join()
    return cost, " / ".join(duration(max(column)) for column in zip(*waits, strict=True))


def _build(bench: Bench) -> None:
    bare_file = bench.scratch / "bare.db"
    load = [sys.executable, "-c", _BARE_LOAD, bare_file.as_uri(), bench.database.as_uri()]
    bare = timed_process(load, bench.environment)
    bare_size = bare_file.stat().st_size
    bare_file.unlink()
    copy, waits = _first_copy(bench)
    ours = timed_process([*PROGRAM, "index"], bench.environment)
    size, archive_size = (sum(path.stat().st_size for path in each.rglob("*.db")) for each in bench.our_folders)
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
            ["Before that, the first `keep`", f"{duration(copy.wall)}, {megabytes(copy.memory)}", "", "", ""],
            ["The archive's size", f"{megabytes(archive_size)} ({archive_size / rows:.0%} of the rows)", "", "", ""],
            ["Hermes' longest write / checkpoint meanwhile", waits, "", "", ""],
        ],
    )


def _catching_up(bench: Bench) -> None:
    with bench.archive() as archive:

        def after(messages: int, refresh: Callable[[], object]) -> list[str]:
            def once() -> Cost:
                if messages:
                    bench.append(messages)
                return timed(lambda: (refresh(), archive.index_text()))

            cost = median_of(7, once)
            return [duration(cost.wall), duration(cost.cpu)]

        with bench.held_open():
            rows = [
                [
                    "100 new messages, until the app shows and finds them",
                    *after(100, archive.syncer.refresh_newest),
                    "50 ms",
                ],
                ["The same, and every session compared for other changes", *after(100, archive.refresh), ""],
            ]
        bench.settle()
        rows.append(["No change", *after(0, archive.refresh), ""])
    print_table("Catching up, archive and index", ["After", "Time", "CPU time", "Target"], rows)


def main(bench: Bench) -> None:
    _build(bench)
    _catching_up(bench)
