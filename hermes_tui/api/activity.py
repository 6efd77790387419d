"""What the agent did: in one conversation, in those that a query matches, or in all."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import groupby
from operator import attrgetter, or_
from typing import NamedTuple, TypeVar

from hermes_tui.api.across import without_repeats
from hermes_tui.api.archive import Archive
from hermes_tui.api.listing import matching
from hermes_tui.api.narrowing import Narrowing, narrowing_of
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import CancelCheck, ReportProgress, never_cancelled, unreported
from hermes_tui.index.activity import table
from hermes_tui.index.activity.table import ActivityTable, IndexedCall
from hermes_tui.index.activity.table import ActivityTotals as ActivityTotals
from hermes_tui.index.activity.table import FileActivity as FileActivity
from hermes_tui.index.conditions import Condition, among
from hermes_tui.index.text.documents import PIECES
from hermes_tui.model.activity import ActivityEntry, ActivityKind, Step, entries_of, steps_of
from hermes_tui.model.changes import FileChange, changes_of
from hermes_tui.model.periods import Span
from hermes_tui.model.records import Row
from hermes_tui.model.repeated_calls import CallMark, repeated_calls
from hermes_tui.model.transcript import RowPart, decode_piece
from hermes_tui.model.turns import ToolUse
from hermes_tui.model.unfinished import LooseEnds
from hermes_tui.query.language import Query
from hermes_tui.query.matches import Hit
from hermes_tui.text.fold import fold

T = TypeVar("T")


class ActivityRequest(NamedTuple):
    query: Query = Query()
    conversation: str | None = None
    only_matching: bool = True
    """Whether the query's dates, `touched:` and `ran:` choose calls too, as well as conversations."""
    failed: bool = False
    kinds: tuple[ActivityKind, ...] = ()
    path: str | None = None
    """Only this file, by its `FileActivity.path`."""
    during: Span = Span()
    limit: int | None = None

    @property
    def narrowing(self) -> Narrowing:
        return narrowing_of(self.query, whole=not self.only_matching)


def _piece(place: IndexedCall) -> RowPart:
    return "carried" if place.is_carried else "whole"


class FoundCall(NamedTuple):
    archive: Archive
    place: IndexedCall

    @property
    def key(self) -> ConversationKey:
        return ConversationKey(self.archive, self.place.conversation)

    @property
    def hit(self) -> Hit:
        """For the reader to open at."""
        place = self.place
        return Hit(place.conversation, place.root, place.message_id, PIECES.index(_piece(place)), 0)


class ActivityItem(NamedTuple):
    found: FoundCall
    entry: ActivityEntry


class LoadedCall(NamedTuple):
    """An item with its call and result, which can be large."""

    found: FoundCall
    entry: ActivityEntry
    use: ToolUse
    step: Step
    position: int
    """Among the step's entries."""
    changes: Callable[[], Sequence[FileChange]]
    """All of the step's, worked out once for its entries."""

    @property
    def change(self) -> FileChange | None:
        changes = self.changes()
        return changes[self.position] if self.position < len(changes) else None

    @property
    def exact_text(self) -> str:
        """The command, the diff or the written file."""
        change = self.change
        return change.text if change else self.entry.target


class FoundActivity(NamedTuple):
    calls: list[FoundCall]
    """Newest first."""
    partial: bool = False
    """Whether conversations that the index still lacks were left out."""


def _calls_wanted(request: ActivityRequest) -> Condition:
    _conversations, span, subjects = request.narrowing
    span &= request.during
    where = reduce(or_, map(table.subject_filter, subjects)) if subjects else Condition()
    where &= Condition() if span == Span() else table.between(*span)
    where &= table.FAILED if request.failed else Condition()
    where &= table.of_kinds(*request.kinds) if request.kinds else Condition()
    return where if request.path is None else where & table.at_path(request.path)


def _related(archive: Archive, chosen: Collection[str] | None) -> list[list[tuple[float, str]]]:
    """The chosen conversations that share an origin through forks, oldest first, each with its start."""
    origins, families = archive.catalogue.forks(), defaultdict(list)
    members = {*origins, *origins.values()}
    members = members if chosen is None else members.intersection(chosen)
    for key, started in archive.catalogue.select("id, started_at", among(members)):
        line = [key]
        while line[-1] in origins and origins[line[-1]] not in line:
            line.append(origins[line[-1]])
        families[line[-1]].append((len(line), started or 0, key))
    return [[each[1:] for each in sorted(family)] for family in families.values() if len(family) > 1]


def _repeated(related: Sequence[Sequence[tuple[float, str]]], activity: ActivityTable) -> Condition:
    """The calls that a fork repeats from a conversation beside it."""
    marks: dict[str, list[CallMark]] = defaultdict(list)
    where = table.in_chains([key for family in related for _started, key in family])
    for place in reversed(activity.newest(where, None)):
        marks[place.root].append(CallMark(place.message_id, place.time, (place.call_id, place.call), place.subject))
    families = ([(started, marks[key]) for started, key in family] for family in related)
    return table.in_messages({row_id for family in families for row_id in repeated_calls(family)})


def _chosen(archive: Archive, request: ActivityRequest, check_cancelled: CancelCheck) -> list[str] | None:
    """None for all conversations."""
    query, named = request.narrowing.conversations, None if request.conversation is None else [request.conversation]
    if query.is_empty:
        return named
    where = matching(archive, query, check_cancelled) & (among(named) if named else Condition())
    return [key for (key,) in archive.catalogue.select("id", where)]


def _ask(
    archive: Archive,
    request: ActivityRequest,
    question: Callable[[ActivityTable, Callable[[], Condition]], T],
    check_cancelled: CancelCheck,
    *,
    patient: bool,
) -> T:
    """The question gets the tables, and a way to the condition for the request's calls, each of them once."""

    def run() -> T:
        # The reader asks about its conversation at every step, and must not wait for a first build of all the others.
        is_one = request.conversation is not None
        archive.text_index(check_cancelled, wait=patient and not (is_one and archive.syncer.uncopied()))
        chosen = _chosen(archive, request, check_cancelled)
        activity = ActivityTable(archive.catalogue, chosen)

        def wanted() -> Condition:
            related = [] if is_one else _related(archive, chosen)
            return _calls_wanted(request) & (~_repeated(related, activity) if related else Condition())

        return question(activity, wanted)

    return archive.run(run)


def find_activity(
    archives: Sequence[Archive],
    request: ActivityRequest,
    check_cancelled: CancelCheck = never_cancelled,
    *,
    patient: bool = True,
) -> FoundActivity:
    """A call that lies in several of the profiles is given once."""

    def newest(activity: ActivityTable, wanted: Callable[[], Condition]) -> list[IndexedCall]:
        return activity.newest(wanted(), request.limit)

    calls, is_partial = [], False
    first_in: dict[IndexedCall, Archive] = {}
    for archive in archives:
        places = _ask(archive, request, newest, check_cancelled, patient=patient)
        # Hermes numbers the rows anew when it moves a chat.
        own = (
            each for each in places if first_in.setdefault(each._replace(message_id=0, result_id=0), archive) is archive
        )
        calls += [FoundCall(archive, place) for place in own]
        is_partial |= not patient and archive.is_indexing()
    calls.sort(key=lambda call: math.inf if call.place.time is None else -call.place.time)
    return FoundActivity(calls[: request.limit], is_partial)


def _items(of_message: Sequence[FoundCall], rows: Mapping[int, Row]) -> Iterator[LoadedCall | None]:
    """One for each. The row and each call are taken apart once, since a patch may have thousands of entries."""
    first = of_message[0].place
    calls = decode_piece(row, _piece(first)).calls if (row := rows.get(first.message_id)) else ()
    for (at, result_id), of_call in groupby(of_message, attrgetter("place.call", "place.result_id")):
        result = None if result_id is None else rows.get(result_id)
        use = ToolUse(calls[at] if at < len(calls) else None, result and decode_piece(result, "whole"))
        steps = [(step, cache(partial(changes_of, step))) for step in steps_of(use)]
        entries = [
            (entry, use, step, position, changes)
            for step, changes in steps
            for position, entry in enumerate(entries_of(step))
        ]
        for found in of_call:
            yield LoadedCall(found, *entries[found.place.number]) if found.place.number < len(entries) else None


def _is_current(item: LoadedCall) -> bool:
    subject, target = item.found.place.subject or "", item.entry.target
    if item.entry.kind == "command":
        return fold(target) == subject
    # The subject is the whole path, in which a last `.` or `..` is resolved.
    return not subject or target.replace("\\", "/").rstrip("/").rpartition("/")[2].rstrip(".") in subject


def _row_ids(calls: Iterable[FoundCall]) -> list[int]:
    return [*{key for call in calls for key in (call.place.message_id, call.place.result_id) if key is not None}]


def load_activity(calls: Iterable[FoundCall]) -> Iterator[LoadedCall]:
    """From the archive, never from the index, and in bounded memory. One that has changed since is left out."""
    for archive, run in groupby(calls, attrgetter("archive")):
        messages = [list(each) for _row, each in groupby(run, attrgetter("place.message_id", "place.is_carried"))]
        for batch in archive.records.batches(messages, _row_ids):
            archive.syncer.compare_messages(ids := _row_ids(call for message in batch for call in message))
            rows = archive.records.rows(ids)
            yield from (item for each in batch for item in _items(each, rows) if item and _is_current(item))


def activity_completely(
    archives: Sequence[Archive], request: ActivityRequest, progress: ReportProgress = unreported
) -> list[ActivityItem]:
    """With the index brought up to date first, and again if it turns out to be stale."""
    for _attempt in range(2):
        for archive in archives:
            archive.update_index(progress)
        calls = find_activity(archives, request).calls
        items = [ActivityItem(item.found, item.entry) for item in load_activity(calls)]
        if len(items) == len(calls):
            break
    return items


def _by_name(calls: Iterable[FoundCall]) -> dict[str, Counter[str]]:
    names: dict[str, Counter[str]] = defaultdict(Counter)
    for each in load_activity(calls):
        if each.entry.tool and not each.position:
            names[each.found.place.conversation][fold(each.entry.tool)] += 1
    return names


def tool_counts(archive: Archive, request: ActivityRequest) -> dict[str, Counter[str]]:
    """How often each conversation called each tool, among the calls that `find_activity` gives."""
    if request.narrowing.narrows:
        return _by_name(find_activity([archive], request).calls)
    counts, repeated = archive.text_index().tool_calls(), []
    if related := _related(archive, _chosen(archive, request, never_cancelled)):
        keys = [key for family in related for _started, key in family]
        activity = ActivityTable(archive.catalogue, keys)
        repeated = [FoundCall(archive, place) for place in activity.newest(_repeated(related, activity), None)]
    return counts | {key: counts.get(key, Counter()) - names for key, names in _by_name(repeated).items()}


def files_touched(
    archives: Sequence[Archive],
    request: ActivityRequest,
    check_cancelled: CancelCheck = never_cancelled,
    *,
    patient: bool = True,
) -> tuple[list[FileActivity], bool]:
    """The changed files, then those only read, each with the latest first; and whether the answer is partial."""
    files: dict[str, FileActivity] = {}
    for archive, query in without_repeats(archives, request.query).items():
        own = request._replace(query=query)
        for file in _ask(
            archive, own, lambda activity, wanted: activity.files(wanted()), check_cancelled, patient=patient
        ):
            other = files.get(file.path)
            files[file.path] = other.plus(file) if other else file
    is_partial = not patient and any(archive.is_indexing() for archive in archives)
    return sorted(files.values(), key=lambda file: (not file.changes, -(file.time or 0))), is_partial


def loose_ends(archive: Archive, query: Query, check_cancelled: CancelCheck = never_cancelled) -> dict[str, LooseEnds]:
    """Of the unfinished conversations among those that match."""

    return _ask(
        archive,
        ActivityRequest(query, only_matching=False),
        lambda activity, _wanted: activity.loose_ends(),
        check_cancelled,
        patient=True,
    )


def totals(archive: Archive, conversation_id: str, check_cancelled: CancelCheck = never_cancelled) -> ActivityTotals:
    def add_up(activity: ActivityTable, _wanted: object) -> ActivityTotals:
        return ActivityTotals(len(activity.changed_files()), *activity.counts(Condition()))

    return _ask(archive, ActivityRequest(conversation=conversation_id), add_up, check_cancelled, patient=True)
