"""From a query to its first page with snippets, in a process that is already running."""

import json
import subprocess
import time
from contextlib import suppress

from benchmarks.bench import Bench
from benchmarks.measure import Cost, duration, median_of, percentile, print_table, ratio, timed
from hermes_tui.api.archive import Archive
from hermes_tui.api.listing import list_conversations
from hermes_tui.api.results import ListRequest, Results
from hermes_tui.api.search import Searcher, search
from hermes_tui.query.language import parse_query

QUERIES = ("饕餮", "的", "docker", "the", "doc*")
TYPED = (
    "docker compose",
    "the database migration",
    "上个月的发票",
    "redis 缓存 after:8w",
    "src/app.py",
    "don't",
    '"in the"',
    "deploy OR backup -source:cron",
    "error -docker",
    "config tool:terminal",
)
_PAGE = 20
_HERMES_SEARCHES = """
import json, statistics, sys, time
from hermes_state import SessionDB

def seconds(query):
    start = time.perf_counter()
    database.search_messages(query, limit=20)
    return time.perf_counter() - start

database = SessionDB()
print(json.dumps({query: statistics.median([seconds(query) for _ in range(6)][1:]) for query in sys.argv[1:]}))
"""


class _Shown(Exception):
    """The first page is there; the rest of the search is not measured."""


def first_page(archive: Archive, text: str, *, typing: bool = False) -> None:
    request = ListRequest(parse_query(text, typing=typing), everything=True, limit=_PAGE)

    def show(results: Results) -> None:
        results.load()
        raise _Shown

    with suppress(_Shown):
        has_text = request.query.has_text
        show(search([archive], request, early_page=show) if has_text else list_conversations([archive], request))


def _hermes_seconds(bench: Bench) -> dict[str, float]:
    if not bench.hermes_python:
        return {}
    command = [bench.hermes_python, "-c", _HERMES_SEARCHES, *QUERIES]
    return json.loads(subprocess.check_output(command, env=bench.hermes_environment).splitlines()[-1])


def _query_row(archive: Archive, text: str, theirs: float | None) -> list[str]:
    first = median_of(9, lambda: timed(lambda: first_page(archive, text)))
    whole = median_of(3, lambda: timed(lambda: Searcher(archive).find(parse_query(text))))
    count = len(Searcher(archive).find(parse_query(text)).matches)
    times = map(duration, (first.wall, first.cpu, whole.wall, theirs))
    return [f"`{text}`", f"{count:,}", *times, ratio(theirs, first.wall)]


def _keystroke_rows(archive: Archive) -> list[list[str]]:
    def keystroke(text: str) -> Cost:
        time.sleep(0.01)
        return timed(lambda: first_page(archive, text, typing=True))

    costs = {text[:end]: keystroke(text[:end]) for text in TYPED for end in range(1, len(text) + 1)}
    rows = []
    for clock, label in (("wall", "Time"), ("cpu", "CPU time")):
        seconds = {text: getattr(cost, clock) for text, cost in costs.items()}
        slowest = max(seconds, key=seconds.get)
        shares = (duration(percentile(list(seconds.values()), share)) for share in (0.5, 0.95))
        rows.append([label, len(seconds), *shares, f"{duration(seconds[slowest])} (`{slowest}`)"])
    return rows


def main(bench: Bench) -> None:
    theirs = _hermes_seconds(bench)
    with bench.archive() as archive:
        archive.update_index()
        print_table(
            f"First page with {_PAGE} snippets (target: 10× faster than Hermes)",
            ["Query", "Conversations", "First page", "CPU time", "All results", "Hermes", "Faster"],
            [_query_row(archive, text, theirs.get(text)) for text in QUERIES],
        )
        print_table(
            "Keystroke to first page (target: 50 ms at p95)",
            ["", "Keystrokes", "Median", "p95", "Slowest"],
            _keystroke_rows(archive),
        )
