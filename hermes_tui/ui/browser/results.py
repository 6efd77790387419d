"""What the list shows for a query, worked out off the UI thread."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.selection import filter_condition, put_away
from hermes_tui.errors import Checkpoint
from hermes_tui.history.records import AUTOMATED_SOURCES, Conversation
from hermes_tui.index.catalogue import Condition, Job, Order
from hermes_tui.index.query import Query
from hermes_tui.index.snippets import Snippet

if TYPE_CHECKING:
    from hermes_tui.index.ranking import Match
    from hermes_tui.index.search import Found

Key = tuple[Archive, str]
PAGE = 24


class Wanted(NamedTuple):
    query: Query = Query()
    tab: str = ""
    """A source; empty for the first tab."""
    order: Order = "activity"
    newest_first: bool = False


class RowData(NamedTuple):
    conversation: Conversation
    heading: str
    tags: Sequence[str] = ()
    snippet: Snippet | None = None


class Results:
    def __init__(self, wanted: Wanted, *, final: bool = True) -> None:
        self.wanted = wanted
        self.keys: list[Key] = []
        self.matches: dict[Key, Match] = {}
        self.jobs: dict[Key, Job] = {}
        """Cron jobs, each under its newest run."""
        self.rows: dict[Key, RowData | None] = {}
        self.counts: Counter[str] = Counter()
        self.first_tab = 0
        self.total = 0
        self.advice: list[tuple[str, str, str]] = []
        self.final = final
        self.partial = False
        self.seconds = 0.0

    def load_rows(self, start: int, stop: int, checkpoint: Checkpoint) -> None:
        keys = [key for key in self.keys[max(0, start) : stop] if key not in self.rows]
        loaded: dict[Key, RowData | None] = dict.fromkeys(keys)
        for archive in {archive for archive, _id in keys}:
            tags = archive.marks().tags
            for conversation in archive.conversations([key[1] for key in keys if key[0] is archive]):
                checkpoint()
                snippet = self._snippet(archive, conversation)
                loaded[archive, conversation.id] = RowData(
                    conversation, archive.heading(conversation), tags.get(conversation.id, ()), snippet
                )
        self.rows.update(loaded)

    def _snippet(self, archive: Archive, conversation: Conversation) -> Snippet | None:
        if (match := self.matches.get((archive, conversation.id))) is None:
            return None
        from hermes_tui.archive.searching import Searcher

        searcher = Searcher(archive)
        if (snippet := searcher.snippet(self.wanted.query, match, conversation)) is None:
            searcher.distrust([conversation.id])
        return snippet


def recent_results(archive: Archive, lines: int) -> Results:
    """The first screen, straight from the database. It asks for extra, since some sessions are not listed."""
    results, tags = Results(Wanted(), final=False), archive.marks().tags
    for each in archive.recent(lines * 5 // 4):
        if not (each.automated or each.archived or each.hidden):
            results.keys.append((archive, each.id))
            results.rows[archive, each.id] = RowData(each, archive.heading(each), tags.get(each.id, ()))
    return results


def listed_results(archive: Archive, wanted: Wanted, checkpoint: Checkpoint) -> Results:
    """For a query with no text. With filters, automated and archived conversations count too."""
    results, catalogue = Results(wanted), archive.catalogue
    where = filter_condition(archive, wanted.query, checkpoint)
    if wanted.query.is_empty:
        where &= ~put_away(archive, wanted.query, automated=False)
    results.counts.update(dict(catalogue.select("surface, count(*)", where, "GROUP BY 1")))
    results.total = catalogue.count(Condition())
    results.first_tab = sum(
        n for source, n in results.counts.items() if source not in AUTOMATED_SOURCES or wanted.query.filters
    )
    if wanted.tab:
        where &= Condition("surface = ?", (wanted.tab,))
    elif wanted.query.is_empty:
        where &= ~Condition("automated")
    if wanted.tab == "cron" and not wanted.query.filtered_by("job", "id"):
        results.jobs = {(archive, job.newest): job for job in catalogue.jobs(where) if job.runs > 1}
        for job in results.jobs.values():
            where &= ~Condition("job = ?", (job.name,))
    results.keys = [*results.jobs, *((archive, key) for key in catalogue.ids(where, wanted.order))]
    return results


def _from_matches(wanted: Wanted, matches: dict[Key, Match]) -> Results:
    results = Results(wanted)
    results.matches = matches
    results.counts.update(match.surface for match in matches.values())
    results.first_tab = len(matches)
    results.keys = [key for key, match in matches.items() if wanted.tab in ("", match.surface)]
    return results


def searched_results(
    archives: Sequence[Archive], wanted: Wanted, checkpoint: Checkpoint, early: Callable[[Results], None]
) -> Results:
    from hermes_tui.archive.searching import Searcher  # Not needed for the first screen.

    started = time.perf_counter()
    found: dict[Key, Match] = {}

    def gather(archive: Archive, matches: Sequence[Match]) -> Results:
        every = found | {(archive, match.id): match for match in matches}
        if wanted.newest_first or found:
            order = attrgetter("last_active") if wanted.newest_first else attrgetter("rank", "last_active")
            every = dict(sorted(every.items(), key=lambda each: order(each[1]), reverse=True))
        results = _from_matches(wanted, every)
        results.seconds = time.perf_counter() - started
        return results

    def report_early(archive: Archive, page: Found) -> None:
        results = gather(archive, page.matches)
        results.final = False
        if results.keys:
            early(results)

    results, is_partial = Results(wanted), False
    for archive in archives:
        outcome = Searcher(archive, checkpoint).find(wanted.query, partial(report_early, archive))
        results, is_partial = gather(archive, outcome.matches), is_partial or outcome.partial
        found = results.matches
    results.partial = is_partial
    results.total = sum(map(_size_of, archives))
    return results


def _size_of(archive: Archive) -> int:
    return archive.cached(lambda: archive.catalogue.count(Condition()))


def runs_of(archive: Archive, job: Job) -> list[str]:
    return archive.cached(lambda: archive.catalogue.ids(Condition("job = ?", (job.name,))))
