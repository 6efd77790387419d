"""Reviews a period: its conversations by day, what was changed, what failed, what is unfinished, what it cost."""

from collections.abc import Sequence
from datetime import date, timedelta
from math import inf
from typing import NamedTuple

from hermes_tui.api.across import without_repeats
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
from hermes_tui.api.filters import narrowing_of
from hermes_tui.api.listing import matching
from hermes_tui.api.results import ConversationKey
from hermes_tui.api.stats import JointStats, Stats
from hermes_tui.errors import CancelCheck, UserError, never_cancelled
from hermes_tui.model.activity import LooseEnds
from hermes_tui.model.records import Conversation
from hermes_tui.model.usage import Group, Span
from hermes_tui.query.language import Filter, Query, days_from
from hermes_tui.text.figures import local_clock
from hermes_tui.text.i18n import _

MOST_DAYS = 366
MOST_FAILURES = 200
_COSTLIEST = 5


class ReviewPeriod(NamedTuple):
    first: date
    days: int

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
        """Give the one after it, or with -1 the one before."""
        if self.is_month:
            return self.month_of(self.last + timedelta(days=1) if step > 0 else self.first - timedelta(days=1))
        return self._replace(first=self.first + timedelta(days=step * self.days))

    def as_filter(self) -> Filter:
        low, high = days_from(self.first, self.days)
        return Filter("on", "", low=low, high=high)


class ReviewDay(NamedTuple):
    day: date
    chats: list[ConversationKey]
    automated_runs: int
    spent: Group | None


class Review(NamedTuple):
    period: ReviewPeriod
    days: list[ReviewDay]
    """Those on which something happened."""
    conversations: dict[ConversationKey, Conversation]
    headings: dict[ConversationKey, str]
    changed: list[FileActivity]
    failures: list[ActivityItem]
    """The latest `MOST_FAILURES`."""
    has_more_failures: bool
    unfinished: dict[ConversationKey, LooseEnds]
    spent: Group
    costliest: list[tuple[ConversationKey, Group]]
    """Conversations and cron jobs, by what they cost within the period. Not those in the trash."""
    archives: Sequence[Archive]

    def origin(self, key: ConversationKey) -> str:
        """Name a conversation's source, after its profile where there are several."""
        return f"{key.archive.profile.name} › " * (len(self.archives) > 1) + self.conversations[key].surface


def period_in(query: Query, today: date) -> tuple[ReviewPeriod, Query]:
    """Give the days that the query's dates leave, or else this week; and the rest of the query.

    With no end they run until today, and with no start for a week.
    """
    undated, span, _subjects = narrowing_of(query)
    if span == Span():
        return ReviewPeriod.week_of(today), query
    last = today if span.high == inf else local_clock(span.high - 1).date()
    first = last - timedelta(days=6) if span.low == -inf else local_clock(span.low).date()
    period = ReviewPeriod(first, max(1, (last - first).days + 1))
    # A date that cuts a day short still has to narrow it.
    low, high = days_from(*period)
    return period, undated if span.low <= low and high <= span.high else query


def _during(query: Query, period: ReviewPeriod) -> Query:
    return query._replace(filters=(*query.filters, period.as_filter()))


def _conversations(keys: Sequence[ConversationKey]) -> dict[ConversationKey, Conversation]:
    found = {
        ConversationKey(archive, each.id): each
        for archive in {key.archive for key in keys}
        for each in archive.conversations([key.id for key in keys if key.archive is archive])
        if not each.deleted
    }
    return {key: found[key] for key in keys if key in found}


def review_of(
    archives: Sequence[Archive], query: Query, period: ReviewPeriod, check_cancelled: CancelCheck = never_cancelled
) -> Review:
    if period.days > MOST_DAYS:
        raise UserError(_("A review covers at most a year."))

    def matches(archive: Archive, wanted: Query) -> list[ConversationKey]:
        ids = archive.run(lambda: archive.catalogue.ids(matching(archive, wanted, check_cancelled)))
        return [ConversationKey(archive, key) for key in ids]

    during = _during(query, period)
    queries = without_repeats(archives, during)
    conversations = _conversations([key for each in queries.items() for key in matches(*each)])
    stats = JointStats([Stats(archive, during) for archive in archives])
    spent, costliest = stats.report("day"), [(stats.key_of(group), group) for group in stats.costliest(_COSTLIEST)]
    by_day = {group.key: group for group in spent.groups}
    days = []
    for day in (period.first + timedelta(days=n) for n in range(period.days)):
        on_day = _during(Query(), ReviewPeriod(day, 1))
        active = [key for archive in archives for key in reversed(matches(archive, on_day)) if key in conversations]
        active.sort(key=lambda key: conversations[key].last_active or 0)
        chats = [key for key in active if not conversations[key].automated]
        if active or str(day) in by_day:
            days.append(ReviewDay(day, chats, len(active) - len(chats), by_day.get(str(day))))
    narrowing = narrowing_of(during)
    request = ActivityRequest(narrowing.conversations, only_matching=False, during=narrowing.span)
    files, _partial = files_touched(archives, request, check_cancelled)
    failed = find_activity(archives, request._replace(failed=True, limit=MOST_FAILURES + 1), check_cancelled).calls
    failures = [ActivityItem(call.found, call.entry) for call in load_activity(failed[:MOST_FAILURES])]
    ends = {
        ConversationKey(archive, key): each
        for archive, wanted in queries.items()
        for key, each in loose_ends(archive, wanted, check_cancelled).items()
    }
    others = [*(item.found.key for item in failures), *(key for key, _group in costliest)]
    conversations |= _conversations(others)
    named = {*ends, *others}
    return Review(
        period,
        days,
        conversations,
        {key: key.archive.heading(each) for key, each in conversations.items() if key in named or not each.automated},
        [file for file in files if file.changes],
        failures,
        len(failed) > MOST_FAILURES,
        {key: ends[key] for key in conversations if key in ends},
        spent.total,
        [each for each in costliest if each[0] in conversations],
        archives,
    )
