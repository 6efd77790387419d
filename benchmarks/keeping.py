"""The kept copy: making it, its size, and reading an archive that is mostly kept."""

import shutil
import sqlite3
import sys
import threading
import time
from contextlib import closing
from functools import partial

from benchmarks.app import A_COST, first_frame
from benchmarks.bench import PROGRAM, Bench
from benchmarks.measure import duration, median_of, megabytes, print_table, ratio, timed_process
from hermes_tui.system.folders import kept_file

_PLAIN_COPY = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], uri=True)
connection.execute("ATTACH ? AS source", (sys.argv[2] + "?mode=ro",))
for table in ("sessions", "messages", "session_model_usage"):
    connection.execute(f"CREATE TABLE {table} AS SELECT * FROM source.{table}")
connection.commit()
"""
_OLDEST = "SELECT id FROM sessions ORDER BY started_at LIMIT (SELECT count(*) * 9 / 10 FROM sessions)"
_READS = (("list",), ("list", "--json"), ("search", "docker"), ("search", "发票"))


def _beside_a_writer(bench: Bench) -> list[str]:
    """Hermes' longest wait for a write and a full checkpoint, during a first copy."""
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

    shutil.rmtree(kept_file(bench.database).parent)
    (writer := threading.Thread(target=write)).start()
    timed_process([*PROGRAM, "keep"], bench.environment)
    done.set()
    writer.join()
    return [" / ".join(duration(max(column)) for column in zip(*waits, strict=True)), "", "", ""]


def _copying(bench: Bench) -> None:
    plain_file, keep = bench.scratch / "plain.db", [*PROGRAM, "keep"]
    timed_process([*keep, "status"], bench.environment)
    plain = timed_process(
        [sys.executable, "-c", _PLAIN_COPY, plain_file.as_uri(), bench.database.as_uri()], bench.environment
    )
    plain_size = plain_file.stat().st_size
    plain_file.unlink()
    first = timed_process(keep, bench.environment)
    size = sum(path.stat().st_size for path in kept_file(bench.database).parent.iterdir())
    waits = _beside_a_writer(bench)
    later = median_of(3, lambda: (bench.append(100), timed_process(keep, bench.environment))[1])
    print_table(
        "Keeping",
        ["", "hermes-tui", "Plain SQLite copy", "Ratio", "Target"],
        [
            ["First copy", duration(first.wall), duration(plain.wall), ratio(first.wall, plain.wall), "at most 3×"],
            ["CPU time", duration(first.cpu), duration(plain.cpu), ratio(first.cpu, plain.cpu), ""],
            ["Peak memory", megabytes(first.memory), megabytes(plain.memory), "", "under 200 MB"],
            ["Size", megabytes(size), megabytes(plain_size), f"{size / plain_size:.2f}×", "at most 1.1×"],
            ["Hermes' longest write / checkpoint meanwhile", *waits],
            ["A later copy, of 100 messages", duration(later.wall), "", "", ""],
        ],
    )


def _command(arguments: tuple[str, ...], environment: dict[str, str]) -> float:
    return timed_process([*PROGRAM, *arguments], environment).cpu


def _reading(bench: Bench) -> None:
    """In turn with an unpruned copy, so that both meet the same load."""
    homes = bench.environment, bench.hermes_environment
    bench.settle()
    for environment in homes:
        timed_process([*PROGRAM, "index"], environment)
    jobs = {"Start to a usable list": partial(first_frame, PROGRAM, A_COST)}
    jobs |= {f"`{' '.join(each)}`, CPU time": partial(_command, each) for each in _READS}
    rows = []
    for name, job in jobs.items():
        kept, whole = map(min, zip(*([*map(job, homes)] for _run in range(7)), strict=True))
        rows.append([name, duration(kept), duration(whole), f"{kept / whole:.2f}×", "at most 1.2×"])
    print_table("With nine tenths only kept", ["", "Kept", "All in Hermes", "Ratio", "Target"], rows)


def main(bench: Bench) -> None:
    """It prunes the benchmark's archive, so it runs last."""
    _copying(bench)
    with closing(sqlite3.connect(bench.database)) as connection, connection:
        for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            # We never read Hermes' search tables, and they are slow to empty.
            connection.execute(f"DROP TRIGGER {name}")
        connection.execute(f"CREATE TEMP TABLE pruned AS {_OLDEST}")
        connection.execute("UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id IN pruned")
        for table, column in (("messages", "session_id"), ("session_model_usage", "session_id"), ("sessions", "id")):
            connection.execute(f"DELETE FROM {table} WHERE {column} IN pruned")
    _reading(bench)
