"""The list."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from hermes_tui.api.archive import Archive
from hermes_tui.api.filters import TrashRule, filter_condition, prepare_for, repeated_in
from hermes_tui.api.results import ConversationKey, ListRequest, ResultRow, Results
from hermes_tui.errors import CancelCheck, ReportProgress, never_cancelled, unreported
from hermes_tui.index.catalogue import NOTHING, Condition, among, in_state, of_jobs, sorted_conversations
from hermes_tui.model.records import AUTOMATED_SOURCES, CronJob
from hermes_tui.query.language import Query


def matching(
    archive: Archive, query: Query, check_cancelled: CancelCheck = never_cancelled, trash: TrashRule = "hidden"
) -> Condition:
    """Every conversation that a query matches, by its text and by its filters."""
    if not query.has_text:
        return archive.run(lambda: filter_condition(archive, query, check_cancelled, trash))
    from hermes_tui.api.search import Searcher  # An eighth of a plain list's time.

    return among([match.id for match in Searcher(archive, check_cancelled, trash).find(query).matches])


def _left_out(archive: Archive, request: ListRequest) -> tuple[Condition, bool]:
    """The archived and hidden conversations, unless a filter asks for them; and whether automated ones go too."""
    asked = [each for each in request.query.filters if not each.negated]
    states = {state for each in asked if each.key == "is" for state in each.values}
    keys = {each.key for each in asked}
    if request.everything or "id" in keys or states & {"archived", "hidden", "expiring", "deleted"}:
        return NOTHING, False
    wants_automated = "automated" in states or keys & {"source", "job"}
    return in_state("archived", archive.marks()) | Condition("hidden"), not wants_automated


def list_completely(
    archives: Sequence[Archive], request: ListRequest, progress: ReportProgress = unreported
) -> tuple[list[ResultRow], int]:
    """Give one list of these profiles as they are now, and how many conversations it left out unasked."""
    for archive in archives:
        prepare_for(archive, request.query, progress)
    results = list_conversations(archives, request)
    return results.load(), results.left_out


def list_conversations(
    archives: Sequence[Archive], request: ListRequest, check_cancelled: CancelCheck = never_cancelled
) -> Results:
    """List the conversations of profiles that share an index, as that is now."""
    results, wanted = Results(request), dict[int, Condition]()

    def choose(archive: Archive, repeated: Condition) -> None:
        catalogue, (hidden, only_chats) = archive.catalogue, _left_out(archive, request)
        matched = matching(archive, request.query, check_cancelled, request.trash)
        matched = matched if repeated == NOTHING else matched & ~repeated
        where = matched & ~hidden
        counts = dict(catalogue.count_by_source(where))
        found = sum(n for source, n in counts.items() if not (only_chats and source in AUTOMATED_SOURCES))
        total, left_out = catalogue.count(Condition("NOT deleted") & ~repeated), catalogue.count(matched) - found
        if request.source:
            where &= Condition("surface = ?", (request.source,))
        elif only_chats:
            where &= ~Condition("automated")
        if request.fold_jobs:
            jobs = {ConversationKey(archive, job.newest): job for job in catalogue.jobs(where) if job.runs > 1}
            where &= ~of_jobs([job.name for job in jobs.values()])
            results.jobs |= jobs
        results.counts.update(counts)
        results.found, results.total, results.left_out = (
            results.found + found,
            results.total + total,
            results.left_out + left_out,
        )
        wanted[catalogue.profile] = where

    for archive, repeated in repeated_in(archives, request.query).items():
        archive.run(partial(choose, archive, among(repeated)))
    _add_keys(results, archives, wanted)
    return results


def _add_keys(results: Results, archives: Sequence[Archive], wanted: Mapping[int, Condition]) -> None:
    request, by_number = results.request, {archive.catalogue.profile: archive for archive in archives}
    for first in archives[:1]:
        listed = first.run(partial(sorted_conversations, first.catalogue.file, wanted, request.order, request.limit))
        results.keys = [*results.jobs, *(ConversationKey(by_number[number], key) for number, key, _value in listed)]
        if request.order in ("activity", "start") and not results.jobs:
            results.moments = [moment for _number, _key, moment in listed]


def latest_conversations(archives: Sequence[Archive], rows: int) -> Results:
    """Give a first screen at once, as the last sync left it and without counting anything."""
    results, wanted = Results(ListRequest(limit=rows), final=False), {}
    for archive in archives:
        archive.syncer.start(rows * 5 // 4)  # Some of them are not listed.
        wanted[archive.catalogue.profile] = ~(
            _left_out(archive, results.request)[0] | Condition("automated OR deleted")
        )
    _add_keys(results, archives, wanted)
    results.load()
    return results


def with_job_runs(keys: Iterable[ConversationKey], jobs: Mapping[ConversationKey, CronJob]) -> list[ConversationKey]:
    """The row of a folded cron job stands for all its runs."""

    def runs(archive: Archive, job: CronJob) -> list[str]:
        return archive.run(lambda: archive.catalogue.ids(of_jobs([job.name]) & Condition("NOT deleted")))

    found = ((key.archive, runs(key.archive, jobs[key]) if key in jobs else [key.id]) for key in keys)
    return [ConversationKey(archive, each) for archive, ids in found for each in ids]


def filter_values(archive: Archive) -> dict[str, list[str]]:
    """What each filter could be completed to."""

    from hermes_tui.index.activity import ActivityTable  # A plain list does without it.

    def run() -> dict[str, list[str]]:
        catalogue, index = archive.catalogue, archive.text_index(wait=False)
        trash = set(catalogue.ids(Condition("deleted")))
        return {
            "profile": [archive.profile.name],
            "agent": [archive.profile.agent],
            "source": catalogue.distinct("surface"),
            "model": catalogue.distinct("models"),
            "cwd": catalogue.distinct("folders"),
            "job": catalogue.distinct("job"),
            "tag": sorted({tag for key, tags in archive.tags().items() if key not in trash for tag in tags}),
            "tool": index.tool_names(),
            **ActivityTable(catalogue, None).completions(),
        }

    return archive.run(run)
