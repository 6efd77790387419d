"""How far sharing out is from the truth, day by day: `python -m benchmarks.sharing_out HOME`.

The home is only read. Its database is copied twice, with its log and without. The truth is HOME/bill.json if
`long_chats.py` left one, and otherwise the days for which the log has every call.
"""

import argparse
import json
import os
import shutil
import sqlite3
import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from hermes_tui.api.archive import Archive
from hermes_tui.api.stats import JointStats, Stats
from hermes_tui.config.profiles import Profile
from hermes_tui.model.usage import Report
from hermes_tui.query.language import Query

Figures = dict[str, dict[str, float]]


def reports(home: Path, copy: Path, *, with_log: bool) -> tuple[Report, Report]:
    """By each call's day, and by each session's first."""
    copy.mkdir()
    source = sqlite3.connect(f"{(home / 'state.db').absolute().as_uri()}?mode=ro", uri=True)
    with closing(source), closing(sqlite3.connect(copy / "state.db")) as target:
        source.backup(target)
        if target.execute("SELECT 1 FROM pragma_table_info('session_model_usage') WHERE name = 'task'").fetchall():
            with target:  # Nothing records when side tasks ran, so there is no truth to compare them with.
                target.execute("DELETE FROM session_model_usage WHERE task NOT IN ('', 'voice_chat')")
    if with_log:
        shutil.copytree(home / "logs", copy / "logs")
    with closing(Archive(Profile("", copy / "state.db", "file"), read_only=True)) as archive:
        archive.refresh()
        return [JointStats([Stats(archive, Query(), by_start=each)]).report("day") for each in (False, True)]


def by_day(report: Report) -> Figures:
    return {group.key: {"tokens": group.usage.tokens, "cost": group.usage.cost or 0} for group in report.groups}


def errors(truth: Figures, found: Figures, measure: str) -> str:
    """Each day's error against its true figure, and the share of the total that is on a wrong day."""
    gaps = {day: abs(found.get(day, {}).get(measure, 0) - true[measure]) for day, true in truth.items()}
    relative = [gap / truth[day][measure] for day, gap in gaps.items() if truth[day][measure]]
    if not relative:
        return "– | – | –"
    missing = sum(max(0, true[measure] - found.get(day, {}).get(measure, 0)) for day, true in truth.items())
    misplaced = missing / sum(true[measure] for true in truth.values())
    return f"{statistics.median(relative):.1%} | {max(relative):.1%} | {misplaced:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    home = parser.parse_args().home
    if not (home / "state.db").is_file() or not (home / "logs").is_dir():
        parser.error(f"{home} needs a state.db and its logs folder")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME", "LOCALAPPDATA", "HOME"):
            os.environ[name] = folder
        logged, by_start = reports(home, Path(folder, "with"), with_log=True)
        shared, _by_start = reports(home, Path(folder, "without"), with_log=False)
    exact = by_day(logged._replace(groups=[group for group in logged.groups if not group.apportioned]))
    truth = json.loads(bill.read_text()) if (bill := home / "bill.json").exists() else exact
    print(f"{len(truth)} days, {len(exact)} of them wholly in the log; {logged.total.usage.api_calls:,} calls\n")
    print("| Rule | Tokens: median day | worst day | misplaced | Cost: median day | worst day | misplaced |")
    print("|---" * 7 + "|")
    for name, report in (("With the log", logged), ("Shared out", shared), ("By the session's start", by_start)):
        print(f"| {name} | {errors(truth, by_day(report), 'tokens')} | {errors(truth, by_day(report), 'cost')} |")


if __name__ == "__main__":
    main()
