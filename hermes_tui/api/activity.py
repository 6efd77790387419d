"""Finds what the agent did: in one conversation, in those that a query matches, or in all."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import groupby
from operator import attrgetter, or_
from typing import NamedTuple, TypeVar

from hermes_tui.api.across import without_repeats
from hermes_tui.api.archive import Archive
from hermes_tui.api.filters import Narrowing, narrowing_of
from hermes_tui.api.listing import matching
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import CancelCheck, ReportProgress, never_cancelled, unreported
from hermes_tui.index import activity as table
from hermes_tui.index.activity import ActivityTable, IndexedCall
from hermes_tui.index.activity import ActivityTotals as ActivityTotals
from hermes_tui.index.activity import FileActivity as FileActivity
from hermes_tui.index.catalogue import Condition, among
from hermes_tui.index.text.documents import PIECES
from hermes_tui.model.activity import (
    ActivityEntry,
    ActivityKind,
    CallMark,
    FileChange,
    LooseEnds,
    changes_of,
    entries_of,
    repeated_calls,
    steps_of,
)
from hermes_tui.model.records import Row
from hermes_tui.model.transcript import RowPart, ToolUse, decode_piece
from hermes_tui.model.usage import Span
from hermes_tui.query.language import Query
from hermes_tui.query.terms import Hit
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
    with_copies: bool = False
    """Whether a fork also has the calls that it copied from its origin."""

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
    changes: Callable[[], Sequence[FileChange]]
    """All that its step made, worked out once for the step's entries."""
    position: int

    @property
    def change(self) -> FileChange | None:
        return next(iter(self.changes()[self.position :]), None)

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


def _repeated(archive: Archive, chosen: Collection[str] | None) -> set[int]:
    """Find the messages whose calls the chosen forks only repeat. A call counts where it first occurred."""
    origins, by_origin = archive.catalogue.forks(), defaultdict(list)
    for key, started in archive.catalogue.select("id, started_at", among({*origins, *origins.values()})):
        line = [key]
        while line[-1] in origins and origins[line[-1]] not in line:
            line.append(origins[line[-1]])
        by_origin[line[-1]].append((len(line), started or 0, key))
    forks = origins.keys() if chosen is None else origins.keys() & chosen
    families = [sorted(family) for family in by_origin.values() if any(key in forks for *_order, key in family)]
    marks: dict[str, list[CallMark]] = defaultdict(list)
    keys = [key for family in families for *_order, key in family]
    for place in reversed(ActivityTable(archive.catalogue, keys, Condition("root = conversation")).newest()):
        marks[place.root].append(CallMark(place.message_id, place.time, (place.call_id, place.call), place.subject))
    in_order = ([(started, marks[key]) for _depth, started, key in family] for family in families)
    return {message for family in in_order for message in repeated_calls(family)}


def _chosen(archive: Archive, request: ActivityRequest, check_cancelled: CancelCheck) -> list[str] | None:
    """List the conversations that a request is about, or give None for all."""
    query, named = request.narrowing.conversations, None if request.conversation is None else [request.conversation]
    if query.is_empty:
        return named
    where = matching(archive, query, check_cancelled) & (among(named) if named else Condition())
    return [key for (key,) in archive.catalogue.select("id", where)]


def _ask(
    archive: Archive,
    request: ActivityRequest,
    question: Callable[[ActivityTable], T],
    check_cancelled: CancelCheck,
    *,
    wait: bool = True,
) -> T:
    """Put a question to the request's calls, each of them once. With `wait`, the index first catches up."""

    def run() -> T:
        # The reader asks about its conversation at every step, and must not wait for a first build of all the others.
        is_one = request.conversation is not None
        archive.text_index(check_cancelled, wait=wait and not (is_one and archive.syncer.uncopied()))
        chosen, where = _chosen(archive, request, check_cancelled), _calls_wanted(request)
        if not request.with_copies and (repeated := _repeated(archive, chosen)):
            where &= ~table.in_messages(repeated)
        return question(ActivityTable(archive.catalogue, chosen, where))

    return archive.run(run)


def find_activity(
    archives: Sequence[Archive],
    request: ActivityRequest,
    check_cancelled: CancelCheck = never_cancelled,
    *,
    wait_for_index: bool = True,
) -> FoundActivity:
    """Find the calls in the index. One that lies in several of the profiles is given once."""
    calls, first_in = [], dict[IndexedCall, Archive]()
    for archive in archives:
        for place in _ask(
            archive, request, lambda rows: rows.newest(request.limit), check_cancelled, wait=wait_for_index
        ):
            # Hermes numbers the rows anew when it moves a chat.
            if first_in.setdefault(place._replace(message_id=0, result_id=0), archive) is archive:
                calls.append(FoundCall(archive, place))
    calls.sort(key=lambda call: math.inf if call.place.time is None else -call.place.time)
    return FoundActivity(calls[: request.limit], not wait_for_index and any(each.is_indexing() for each in archives))


def _load(of_message: Sequence[FoundCall], rows: Mapping[int, Row]) -> Iterator[LoadedCall]:
    """Load the entries of one message. Each call is taken apart once, since a patch may have thousands."""
    first = of_message[0].place
    calls = decode_piece(row, _piece(first)).calls if (row := rows.get(first.message_id)) else ()
    for (at, result_id), of_call in groupby(of_message, attrgetter("place.call", "place.result_id")):
        result = None if result_id is None else rows.get(result_id)
        use = ToolUse(calls[at] if at < len(calls) else None, result and decode_piece(result, "whole"))
        steps = [(step, cache(partial(changes_of, step))) for step in steps_of(use)]
        entries = [(entry, use, changes, at) for step, changes in steps for at, entry in enumerate(entries_of(step))]
        yield from (
            LoadedCall(each, *entries[each.place.number]) for each in of_call if each.place.number < len(entries)
        )


def _is_current(item: LoadedCall) -> bool:
    """Whether the stored call is still the one that was indexed."""
    subject, target = item.found.place.subject or "", item.entry.target
    if item.entry.kind == "command":
        return fold(target) == subject
    # The subject is the whole path, in which a last `.` or `..` is resolved.
    return not subject or target.replace("\\", "/").rstrip("/").rpartition("/")[2].rstrip(".") in subject


def _row_ids(calls: Iterable[FoundCall]) -> list[int]:
    return [*{key for call in calls for key in (call.place.message_id, call.place.result_id) if key is not None}]


def load_activity(calls: Iterable[FoundCall]) -> Iterator[LoadedCall]:
    """Load calls from the archive, in bounded memory. One that has changed since it was indexed is left out."""
    for archive, run in groupby(calls, attrgetter("archive")):
        messages = [list(each) for _row, each in groupby(run, attrgetter("place.message_id", "place.is_carried"))]
        for batch in archive.records.batches(messages, _row_ids):
            archive.syncer.compare_messages(ids := _row_ids(call for message in batch for call in message))
            rows = archive.records.rows(ids)
            yield from (item for each in batch for item in _load(each, rows) if _is_current(item))


def activity_completely(
    archives: Sequence[Archive], request: ActivityRequest, progress: ReportProgress = unreported
) -> list[ActivityItem]:
    """Update the index, then find and load the calls. Tries again if the index turns out to be stale."""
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
    """Count how often each conversation called each tool, among the calls that `find_activity` gives."""
    if request.narrowing.narrows:
        return _by_name(find_activity([archive], request).calls)
    counts, copies = archive.text_index().tool_calls(), _repeated(archive, _chosen(archive, request, never_cancelled))
    places = ActivityTable(archive.catalogue, None, table.in_messages(copies)).newest() if copies else []
    repeated = (FoundCall(archive, place) for place in places)
    return counts | {key: counts.get(key, Counter()) - names for key, names in _by_name(repeated).items()}


def files_touched(
    archives: Sequence[Archive],
    request: ActivityRequest,
    check_cancelled: CancelCheck = never_cancelled,
    *,
    wait_for_index: bool = True,
) -> tuple[list[FileActivity], bool]:
    """List the changed files, then those only read, each latest first. Also says whether the answer is partial."""
    files: dict[str, FileActivity] = {}
    for archive, query in without_repeats(archives, request.query).items():
        for file in _ask(
            archive, request._replace(query=query), ActivityTable.files, check_cancelled, wait=wait_for_index
        ):
            files[file.path] = files[file.path].plus(file) if file.path in files else file
    is_partial = not wait_for_index and any(archive.is_indexing() for archive in archives)
    return sorted(files.values(), key=lambda file: (not file.changes, -(file.time or 0))), is_partial


def loose_ends(archive: Archive, query: Query, check_cancelled: CancelCheck = never_cancelled) -> dict[str, LooseEnds]:
    """Find the unfinished conversations among those that match."""
    return _ask(archive, ActivityRequest(query, only_matching=False), ActivityTable.loose_ends, check_cancelled)


def totals(archive: Archive, conversation_id: str, check_cancelled: CancelCheck = never_cancelled) -> ActivityTotals:
    return _ask(archive, ActivityRequest(conversation=conversation_id), ActivityTable.totals, check_cancelled)
