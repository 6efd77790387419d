"""A period in review: its conversations by day, what was changed, what failed, what is unfinished, what it cost."""

from datetime import date, datetime, timedelta
from typing import NamedTuple

from hermes_tui.api.activity import (
    ActivityItem,
    ActivityRequest,
    FileActivity,
    files_touched,
    find_activity,
    load_activity,
    loose_ends,
)
from hermes_tui.api.archive import Archive
from hermes_tui.api.listing import matching
from hermes_tui.api.narrowing import narrowing_of
from hermes_tui.api.stats import Stats
from hermes_tui.errors import Checkpoint, UserError, never_superseded
from hermes_tui.model.records import Conversation
from hermes_tui.model.unfinished import LooseEnds
from hermes_tui.model.usage import Group
from hermes_tui.query.language import Filter, Query
from hermes_tui.text.clock import local_clock, unix_time
from hermes_tui.text.i18n import _

MOST_DAYS = 366
MOST_FAILURES = 200
_DEAREST = 5


class ReviewPeriod(NamedTuple):
    first: date
    days: int

    @classmethod
    def of(cls, on: Filter) -> "ReviewPeriod":
        first = local_clock(on.low).date()
        return cls(first, (local_clock(on.high).date() - first).days)

    @classmethod
    def week_of(cls, day: date) -> "ReviewPeriod":
        return cls(day - timedelta(days=day.weekday()), 7)

    @classmethod
    def month_of(cls, day: date) -> "ReviewPeriod":
        first = day.replace(day=1)
        return cls(first, ((first + timedelta(days=31)).replace(day=1) - first).days)

    @property
    def last(self) -> date:
        return self.first + timedelta(days=self.days - 1)

    @property
    def is_month(self) -> bool:
        return self == self.month_of(self.first)

    @property
    def label(self) -> str:
        return f"{self.first} – {self.last}" if self.days > 1 else str(self.first)

    def shifted(self, step: int) -> "ReviewPeriod":
        """The one after it, or with -1 the one before."""
        if self.is_month:
            return self.month_of(self.last + timedelta(days=1) if step > 0 else self.first - timedelta(days=1))
        return self._replace(first=self.first + timedelta(days=step * self.days))

    def as_filter(self) -> Filter:
        start = datetime.combine(self.first, datetime.min.time())
        return Filter("on", "", low=unix_time(start), high=unix_time(start + timedelta(days=self.days)))


class ReviewDay(NamedTuple):
    day: date
    chats: list[Conversation]
    automated_runs: int
    spent: Group | None


class Review(NamedTuple):
    period: ReviewPeriod
    days: list[ReviewDay]
    """Those on which something happened."""
    conversations: dict[str, Conversation]
    headings: dict[str, str]
    changed: list[FileActivity]
    failures: list[ActivityItem]
    """The latest `MOST_FAILURES`."""
    has_more_failures: bool
    unfinished: dict[str, LooseEnds]
    spent: Group
    dearest: list[Group]
    """Conversations and cron jobs, by what they cost within the period."""


def period_in(query: Query) -> tuple[ReviewPeriod | None, Query]:
    """The period that the query's `on:` names, and the rest of the query."""
    named = next((each for each in query.filtered_by("on") if not each.negated), None)
    rest = query._replace(filters=tuple(each for each in query.filters if each is not named))
    return named and ReviewPeriod.of(named), rest


def _during(query: Query, period: ReviewPeriod) -> Query:
    return query._replace(filters=(*query.filters, period.as_filter()))


def review_of(
    archive: Archive, query: Query, period: ReviewPeriod, checkpoint: Checkpoint = never_superseded
) -> Review:
    if period.days > MOST_DAYS:
        raise UserError(_("A review covers at most a year."))

    def active_in(part: ReviewPeriod, among: Query) -> list[str]:
        return archive.run(lambda: archive.catalogue.ids(matching(archive, _during(among, part), checkpoint)))

    conversations = {each.id: each for each in archive.conversations(active_in(period, query))}
    during = _during(query, period)
    stats = Stats(archive, during)
    spent, dearest = stats.report("day"), stats.dearest(_DEAREST)
    by_day = {group.key: group for group in spent.groups}
    days = []
    for day in (period.first + timedelta(days=n) for n in range(period.days)):
        active = [
            conversations[key] for key in reversed(active_in(ReviewPeriod(day, 1), Query())) if key in conversations
        ]
        chats = [each for each in active if not each.automated]
        if active or str(day) in by_day:
            days.append(ReviewDay(day, chats, len(active) - len(chats), by_day.get(str(day))))
    undated, span, _subjects = narrowing_of(during)
    request = ActivityRequest(undated, only_matching=False, during=span)
    files, _partial = files_touched(archive, request, checkpoint)
    failed = find_activity([archive], request._replace(failed=True, limit=MOST_FAILURES + 1), checkpoint).calls
    failures = [ActivityItem(call.found, call.entry) for call in load_activity(failed[:MOST_FAILURES])]
    ends = loose_ends(archive, during, checkpoint)
    failed_in = {item.found.place.conversation for item in failures}
    others = [*sorted(failed_in), *(group.last_conversation for group in dearest)]
    conversations |= {each.id: each for each in archive.conversations(others)}
    named = {*ends, *failed_in, *(group.key for group in dearest)}
    return Review(
        period,
        days,
        conversations,
        {key: archive.heading(each) for key, each in conversations.items() if key in named or not each.automated},
        [file for file in files if file.changes],
        failures,
        len(failed) > MOST_FAILURES,
        {key: ends[key] for key in conversations if key in ends},
        spent.total,
        dearest,
    )
