"""Whole commands beside agentsview and Hermes, in turn, while a writer holds `state.db` open as a gateway does."""

import shutil
import statistics
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.bench import PROGRAM, Bench
from benchmarks.measure import duration, megabytes, print_table, timed_process

_HERMES_SEARCH = (
    "import sys; from hermes_state import SessionDB; print(SessionDB().search_messages(sys.argv[1], limit=50))"
)
_EVERYTHING = ("--include-automated", "--include-children", "--include-one-shot")
Job = Callable[[], float]


def _size(*folders: Path) -> int:
    return sum(path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file())


def _row(name: str, ours: Job, theirs: Job, target: float, times: int = 9) -> Sequence[str]:
    """Time both in turn, so that they meet the same load."""
    runs = [(ours(), theirs()) for _run in range(times + (times > 1))][-times:]
    mine, other = map(statistics.median, zip(*runs, strict=True))
    return [name, duration(mine), duration(other), f"{mine / other:.2f}", f"{target:g}"]


def main(bench: Bench) -> None:
    if not bench.agentsview:
        return
    their_home = bench.scratch / "agentsview"
    (their_home / ".hermes").parent.mkdir()
    (their_home / ".hermes").symlink_to(bench.home)
    (bench.home / "sessions").mkdir(exist_ok=True)
    their_environment = bench.environment | {"HOME": str(their_home)}

    def ours(*arguments: str, after_a_message: bool = False) -> Job:
        def run() -> float:
            if after_a_message:
                bench.append(1)
            return timed_process([*PROGRAM, *arguments], bench.environment).wall

        return run

    def theirs(*arguments: str) -> Job:
        return lambda: timed_process([bench.agentsview, *arguments], their_environment).wall

    def search(word: str) -> Sequence[str]:
        other = theirs("session", "search", word, "--json", *_EVERYTHING)
        return _row(f"`search {word} --json`", ours("search", word, "--json"), other, 0.2)

    def sync_one_message() -> float:
        bench.append(1)
        return theirs("sync")()

    ours("list", "--help")()  # An installed program starts from bytecode.
    for folder in bench.our_folders:
        shutil.rmtree(folder, ignore_errors=True)
    try:
        with bench.held_open():
            rows = [_row("First sync, until all is searchable", ours("index"), theirs("sync"), 0.12, times=1)]
            mine, other = _size(*bench.our_folders), _size(their_home / ".agentsview")
            rows.append(["All files", megabytes(mine), megabytes(other), f"{mine / other:.2f}", "0.7"])
            listing = theirs("session", "list", "--json", "--limit", "50")
            rows += [_row("`list --json`", ours("list", "--json"), listing, 1), search("docker"), search("饕餮")]
            usage = theirs("usage", "daily", "--all", "--json", "--offline", "--no-sync")
            rows.append(_row("`stats --by day`", ours("stats", "--by", "day"), usage, 0.2))
            if python := bench.hermes_python:
                command = [python, "-c", _HERMES_SEARCH, "docker"]

                def hermes() -> float:
                    return timed_process(command, bench.hermes_environment).wall

                rows.append(
                    _row("`search docker --json`, against Hermes", ours("search", "docker", "--json"), hermes, 0.35)
                )
            new = ours("index", after_a_message=True)
            rows.append(_row("Syncing one new message", new, sync_one_message, 0.05, times=3))
    finally:
        subprocess.run([bench.agentsview, "daemon", "stop"], env=their_environment, capture_output=True, check=False)
    print_table("Beside agentsview", ["", "hermes-tui", "The other", "Share", "Target"], rows)
