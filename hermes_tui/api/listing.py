"""The list."""

from collections.abc import Iterable, Mapping, Sequence

from hermes_tui.api.archive import Archive
from hermes_tui.api.filters import filter_condition
from hermes_tui.api.first_page import first_page
from hermes_tui.api.indexing import prepare_for
from hermes_tui.api.results import ConversationKey, ListRequest, ResultRow, Results
from hermes_tui.errors import Checkpoint, ReportProgress, never_superseded, unreported
from hermes_tui.index.catalogue.conditions import NOTHING, Condition, among, in_state, of_jobs
from hermes_tui.model.records import AUTOMATED_SOURCES, Conversation, CronJob
from hermes_tui.query.language import Order, Query


def matching(archive: Archive, query: Query, checkpoint: Checkpoint = never_superseded) -> Condition:
    """Every conversation that a query matches, by its text and by its filters."""
    if not query.has_text:
        return archive.cache.run(lambda: filter_condition(archive, query, checkpoint))
    from hermes_tui.api.search import Searcher  # An eighth of a plain list's time.

    return among([match.id for match in Searcher(archive, checkpoint).find(query).matches])


def _left_out(archive: Archive, request: ListRequest) -> tuple[Condition, bool]:
    """The archived and hidden conversations, unless a filter asks for them; and whether automated ones go too."""
    asked = [each for each in request.query.filters if not each.negated]
    states = {state for each in asked if each.key == "is" for state in each.values}
    keys = {each.key for each in asked}
    if request.everything or "id" in keys or states & {"archived", "hidden", "expiring"}:
        return NOTHING, False
    wants_automated = "automated" in states or keys & {"source", "job"}
    return in_state("archived", archive.marks()) | Condition("hidden"), not wants_automated


def _sort_value(conversation: Conversation, order: Order) -> tuple[float, float]:
    spent = conversation.usage_total
    values = {"start": conversation.started_at, "cost": spent.cost, "tokens": spent.tokens, "size": conversation.size}
    first = values.get(order, conversation.last_active)
    return -1 if first is None else first, conversation.last_active or -1


def list_completely(
    archives: Sequence[Archive], request: ListRequest, progress: ReportProgress = unreported
) -> tuple[list[ResultRow], int]:
    """One list of these profiles as they are now, and how many conversations it left out unasked."""
    rows, left_out = [], 0
    for archive in archives:
        if (results := first_page(archive, request)) is None:
            prepare_for(archive, request.query, progress)
            results = list_conversations(archive, request)
        rows += results.load()
        left_out += results.left_out
    if len(archives) > 1:
        rows.sort(key=lambda row: _sort_value(row.conversation, request.order), reverse=True)
    return rows[: request.limit], left_out


def list_conversations(archive: Archive, request: ListRequest, checkpoint: Checkpoint = never_superseded) -> Results:
    def run() -> Results:
        results, catalogue = Results(request), archive.cache.catalogue
        matched, (shelved, only_chats) = matching(archive, request.query, checkpoint), _left_out(archive, request)
        where = matched & ~shelved
        results.counts.update(dict(catalogue.count_by_source(where)))
        results.found = sum(
            n for source, n in results.counts.items() if not (only_chats and source in AUTOMATED_SOURCES)
        )
        results.total = catalogue.count(Condition())
        results.left_out = (results.total if request.query.is_empty else catalogue.count(matched)) - results.found
        if request.source:
            where &= Condition("surface = ?", (request.source,))
        elif only_chats:
            where &= ~Condition("automated")
        if request.fold_jobs:
            results.jobs = {ConversationKey(archive, job.newest): job for job in catalogue.jobs(where) if job.runs > 1}
            where &= ~of_jobs([job.name for job in results.jobs.values()])
        listed = catalogue.sorted_by(where, request.order, request.limit)
        results.keys = [*results.jobs, *(ConversationKey(archive, key) for key, _value in listed)]
        if request.order in ("activity", "start") and not results.jobs:
            results.moments = [moment for _key, moment in listed]
        return results

    return archive.cache.run(run)


def latest_conversations(archive: Archive, rows: int) -> Results:
    """A first screen, straight from the database, that does not wait for the catalogue."""
    results, tags = Results(ListRequest(), final=False), archive.tags()
    for each in archive.recent(rows * 5 // 4):  # Some of them are not listed.
        if not (each.automated or each.archived or each.hidden):
            results.keys.append(key := ConversationKey(archive, each.id))
            results.moments.append(each.last_active)
            results.rows[key] = ResultRow(archive, each, archive.heading(each), tags.get(each.id, ()))
    return results


def with_job_runs(keys: Iterable[ConversationKey], jobs: Mapping[ConversationKey, CronJob]) -> list[ConversationKey]:
    """The row of a folded cron job stands for all its runs."""

    def runs(archive: Archive, job: CronJob) -> list[str]:
        return archive.cache.run(lambda: archive.cache.catalogue.ids(of_jobs([job.name])))

    found = ((key.archive, runs(key.archive, jobs[key]) if key in jobs else [key.id]) for key in keys)
    return [ConversationKey(archive, each) for archive, ids in found for each in ids]


def filter_values(archive: Archive) -> dict[str, list[str]]:
    """What each filter could be completed to."""

    from hermes_tui.index.activity.table import ActivityTable  # A plain list does without it.

    def run() -> dict[str, list[str]]:
        catalogue, index = archive.cache.catalogue, archive.cache.index
        return {
            "source": catalogue.distinct("surface"),
            "model": catalogue.distinct("models"),
            "cwd": catalogue.distinct("folders"),
            "job": catalogue.distinct("job"),
            "tag": sorted({tag for tags in archive.tags().values() for tag in tags}),
            "tool": index.tool_names() if index else [],
            **(ActivityTable(index.file, None).completions() if index else {}),
        }

    return archive.cache.run(run)
