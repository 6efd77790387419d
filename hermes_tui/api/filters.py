"""What a query covers: the conversations and calls that its filters leave, and how far it needs the sync."""

from collections.abc import Sequence
from functools import reduce
from math import inf
from operator import and_, or_
from typing import Literal, NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.errors import CancelCheck, ReportProgress, never_cancelled, unreported
from hermes_tui.index.catalogue import NOTHING, Condition, Marks, among, condition_for, in_state
from hermes_tui.model.usage import Span
from hermes_tui.query.language import ACTIVITY_STATES, DATE_FILTERS, PROFILE_FILTERS, SUBJECT_FILTERS, Filter, Query

_FILTERS_ON_WORDS = ("title", "cwd", "tag")
_NOT_DELETED = Condition("NOT deleted")

TrashRule = Literal["hidden", "on request", "counted"]
"""`is:deleted` lists the trash `on request`. It is `counted` in totals, unless a match would give its words away."""


def prepare_for(archive: Archive, query: Query, progress: ReportProgress = unreported) -> None:
    """Sync as far as a query needs. Only one for text or for activity waits for every message."""
    if query.needs_index:
        archive.update_index(progress)
    else:
        archive.refresh(progress)


def repeated_in(archives: Sequence[Archive], query: Query | None = None) -> dict[Archive, list[str]]:
    """Find in each profile the conversations that another of them shows, so that each is listed once.

    A profile that the query rules out shows none.
    """
    found: dict[Archive, list[str]] = {archive: [] for archive in archives}
    asked = [each for each in archives if not query or query.admits(each.profile.name, each.profile.agent)]
    if len(asked) < 2:
        return found
    from hermes_tui.api.copied_sessions import copied_conversations

    return found | copied_conversations(asked)


def asks_for_trash(query: Query) -> bool:
    return any("deleted" in each.values and not each.negated for each in query.filtered_by("is"))


def _active_on(archive: Archive, wanted: Filter, overlapping: Condition) -> Condition:
    """Select the conversations of a day. One that only spans the day counts if it has a message on it."""
    edge = Condition("last_active < ? OR started_at >= ?", (wanted.high, wanted.low))
    spanning = archive.conversations(archive.catalogue.ids(overlapping & ~edge))
    archive.syncer.copy([key for each in spanning for key in each.chain + each.subagents])
    busy = [c.id for c in spanning if archive.records.any_between(c.chain + c.subagents, wanted.low, wanted.high)]
    return overlapping & (edge | among(busy))


def _by_activity(archive: Archive, wanted: Filter, check_cancelled: CancelCheck) -> Condition:
    from hermes_tui.index.activity import ActivityTable  # A plain list does without it.

    archive.text_index(check_cancelled)
    return among(ActivityTable(archive.catalogue, None).passing(wanted))


def _in_state(archive: Archive, state: str, marks: Marks, check_cancelled: CancelCheck) -> Condition:
    if state == "expiring":
        from hermes_tui.api.agents import expiring  # A plain list does without it.

        return expiring(archive)
    if state in ACTIVITY_STATES:
        return _by_activity(archive, Filter("is", state, values=(state,)), check_cancelled)
    return in_state(state, marks)


def filter_condition(
    archive: Archive, query: Query, check_cancelled: CancelCheck = never_cancelled, trash: TrashRule = "hidden"
) -> Condition:
    """Turn a query's filters into a condition on conversations.

    In a query with terms, `role:` and `tool:` choose the messages to search, and are left to the search.
    """
    if not query.admits(archive.profile.name, archive.profile.agent):
        return NOTHING
    is_counted = trash == "counted" and not query.has_text and not query.filtered_by(*_FILTERS_ON_WORDS)
    shows_trash = is_counted or (trash == "on request" and asks_for_trash(query))
    # No condition at all is quicker, and most profiles have an empty trash.
    marks, where = archive.marks(), Condition() if shows_trash or not archive.catalogue.has_trash() else _NOT_DELETED
    for wanted in (each for each in query.filters if each.key not in PROFILE_FILTERS):
        if wanted.key == "role":
            if query.required:
                continue
            from hermes_tui.index.text.documents import Scope

            scope = Scope.of(Query(filters=(wanted._replace(negated=False),)))
            condition = among(archive.text_index(check_cancelled).conversations_with(scope))
        elif wanted.key == "tool":
            if query.required and not wanted.negated:
                continue
            condition = among(archive.text_index(check_cancelled).conversations_calling(wanted.values))
        elif wanted.key == "is":
            condition = reduce(or_, (_in_state(archive, state, marks, check_cancelled) for state in wanted.values))
        elif wanted.is_of_activity:
            condition = _by_activity(archive, wanted, check_cancelled)
        else:
            condition = condition_for(wanted, marks)
            condition = _active_on(archive, wanted, condition) if wanted.key == "on" else condition
        where &= ~condition if wanted.negated else condition
    return where


class Narrowing(NamedTuple):
    conversations: Query
    """Has no dates: a sub-agent or a logged call can fall on a day on which its conversation has no message."""
    span: Span = Span()
    subjects: tuple[Filter, ...] = ()
    """`touched:`, `changed:` and `ran:`. A call needs one of them."""

    @property
    def narrows(self) -> bool:
        return self.span != Span() or bool(self.subjects)


def _span_of(date: Filter) -> Span:
    return {"on": Span(date.low, date.high), "after": Span(date.low, inf), "before": Span(-inf, date.low)}[date.key]


def narrowing_of(query: Query, *, whole: bool = False) -> Narrowing:
    """Split a query. With `whole` it only chooses conversations, as a negated filter always does."""
    wanted = [] if whole else [each for each in query.filters if not each.negated]
    dates = [each for each in wanted if each.key in DATE_FILTERS]
    return Narrowing(
        query._replace(filters=tuple(each for each in query.filters if each not in dates)),
        reduce(and_, map(_span_of, dates), Span()),
        tuple(each for each in wanted if each.key in SUBJECT_FILTERS),
    )
