"""Tokens and cost, in Hermes' meaning, and the days, weeks and months by which they are grouped."""

import time
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from math import inf
from typing import Literal, NamedTuple

from hermes_tui.text.figures import UNKNOWN, dollars
from hermes_tui.text.i18n import _

Grouping = Literal[
    "day", "week", "month", "model", "source", "tool", "session", "job", "chat", "part", "turn", "profile", "agent"
]
"""`chat` is `session` without the runs of cron jobs, so that it and `job` make up the whole."""
PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
UNKNOWN_KEY = "unknown"
"""The group for usage with no readable time or model."""
SHARED_OUT = "≈"
COUNTER_COLUMNS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "api_call_count",
)


class Usage(NamedTuple):
    """Tokens and cost. `input` leaves out cached tokens, and `reasoning` is a part of `output`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    api_calls: int = 0
    actual: float = 0.0
    estimated: float = 0.0
    # How many rows have a known price, how many of those a subscription covers, and how many sessions lack one.
    priced: int = 0
    included: int = 0
    unpriced: int = 0

    @property
    def counts(self) -> tuple[int, int, int, int, int, int]:
        return self.input, self.output, self.cache_read, self.cache_write, self.reasoning, self.api_calls

    @property
    def counters(self) -> dict[str, float]:
        """Give the counts by the names of Hermes' columns."""
        return dict(zip(COUNTER_COLUMNS, self.counts, strict=True))

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    @property
    def prompt_tokens(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def cost(self) -> float | None:
        return self.actual + self.estimated if self.priced else None

    @property
    def cache_hit_rate(self) -> float | None:
        return self.cache_read / self.prompt_tokens if self.prompt_tokens else None

    @property
    def cost_label(self) -> str:
        """Show the cost. A trailing `+` means that some sessions are unpriced."""
        if self.cost:
            return dollars(self.cost) + ("+" if self.unpriced else "")
        if self.unpriced:
            return _("unpriced")
        if self.included:
            return _("included")
        return _("free") if self.priced and self.tokens else UNKNOWN


class ModelUsage(NamedTuple):
    """A row of `session_model_usage`. With a task it is extra; without, it repeats part of the session's counters."""

    model: str
    task: str
    usage: Usage


class Caveats(NamedTuple):
    """What is to be said of usage that was placed by call. Each is zero or more, and they add up."""

    shared: int = 0
    """The tokens that were shared out by estimate."""
    # `Usage` counts such a session only where it begins, so that the groups add up. These count it wherever it goes on.
    unpriced: int = 0
    included: int = 0


class Group(NamedTuple):
    key: str
    usage: Usage
    conversations: int
    query: str = ""
    """The filter that lists this group's conversations."""
    calls: int | None = None
    our_estimate: float | None = None
    """For what Hermes could not price, from the price list. It is kept apart from the stored costs."""
    last_conversation: str = ""
    caveats: Caveats = Caveats()
    profile: str = ""
    """Whose conversation it is, where several profiles are reported together."""
    name: str = ""
    """A cron job's, whose key is its id."""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.key})" if self.name not in ("", self.key) else self.key

    def measured(self, by_tokens: bool) -> float:
        return self.usage.tokens if by_tokens else self.usage.cost or 0

    @property
    def apportioned(self) -> bool:
        return self.caveats.shared > 0

    @property
    def cost_label(self) -> str:
        usage, caveats = self.usage, self.caveats
        usage = usage._replace(unpriced=usage.unpriced or caveats.unpriced, included=usage.included or caveats.included)
        return SHARED_OUT * self.apportioned + usage.cost_label


class Report(NamedTuple):
    total: Group
    groups: list[Group]
    """Periods come oldest first, tools by calls, and the rest costliest first."""


def total(usages: Iterable[Usage]) -> Usage:
    rows = list(usages)
    if len(rows) == 1:
        return rows[0]
    return Usage(*map(sum, zip(*rows, strict=True)))


def all_caveats(caveats: Iterable[Caveats]) -> Caveats:
    return Caveats(*map(sum, zip(*caveats, strict=True)))


def by_cost_descending(group: Group) -> tuple[float, int, str]:
    return -(group.usage.cost or 0), -group.usage.tokens, group.key


def day_of(moment: float | None) -> str:
    return UNKNOWN_KEY if moment is None else time.strftime(PERIODS["day"], time.localtime(moment))


def with_cost(counters: Usage, actual: float, estimated: float, status: str | None) -> Usage:
    """Attach a stored cost. Hermes stores an unknown price as 0.0, so zero counts only if the status vouches for it."""
    # The status is that of the latest call, so a session can have a cost and calls that it leaves out.
    incomplete = int(status == "unknown")
    if actual > 0:
        return counters._replace(actual=actual, priced=1, unpriced=incomplete)
    if estimated > 0:
        return counters._replace(estimated=estimated, priced=1, unpriced=incomplete)
    if status == "included":
        return counters._replace(priced=1, included=1)
    if status in ("estimated", "actual"):
        return counters._replace(priced=1)
    return counters._replace(unpriced=1) if counters.tokens else counters


def split_by_model(model: str, whole: Usage, rows: Sequence[ModelUsage]) -> list[tuple[str, Usage]]:
    """Share a session's counters among the models that it used, so that the shares add up to `whole` exactly."""
    others = [row for row in rows if not row.task and row.model != model]
    shares: list[tuple[str, Usage]] = []
    left = whole
    own = [row.usage for row in rows if not row.task and row.model == model]
    is_own_priced = bool(own) and not any(each.unpriced for each in own)
    for row in others:
        counters = [min(used, remaining) for used, remaining in zip(row.usage.counts, left.counts, strict=True)]
        cost = row.usage.cost or 0.0
        actual, estimated = min(cost, left.actual), min(cost, left.estimated)
        share = Usage(*counters)._replace(actual=actual, estimated=estimated, priced=int(actual + estimated > 0))
        share = share._replace(unpriced=min(row.usage.unpriced, left.unpriced) * is_own_priced)
        shares.append((row.model, share))
        left = Usage._make(had - gave for had, gave in zip(left, share._replace(priced=0), strict=True))
    return [*shares, (model, left)]


_DAY = timedelta(days=1)
_MOMENT = 0.001
# Every system can name the days from one to the other.
_EARLIEST, _LATEST = 1, 2**33


class Days(NamedTuple):
    """Local dates in ISO form, both included."""

    first: str
    last: str

    def __and__(self, other: "Days") -> "Days":
        return Days(max(self.first, other.first), min(self.last, other.last))


def _nearest_day(moment: float) -> str:
    return day_of(min(max(moment, _EARLIEST), _LATEST))


class Span(NamedTuple):
    """From one moment up to another, which is not included. By default, all time."""

    low: float = -inf
    high: float = inf

    def __and__(self, other: "Span") -> "Span":
        return Span(max(self.low, other.low), min(self.high, other.high))

    def holds(self, moment: float | None) -> bool:
        return self == Span() if moment is None else self.low <= moment < self.high

    @property
    def days(self) -> Days:
        """Give the days that it touches."""
        return Days(_nearest_day(self.low), _nearest_day(self.high - _MOMENT))

    @property
    def split_days(self) -> list[str]:
        """List the days of which it holds only a part."""
        return [day for end in self if abs(end) < inf and (day := _nearest_day(end)) == _nearest_day(end - _MOMENT)]


def period_of(day: str, grouping: str) -> str:
    return day if day == UNKNOWN_KEY else date.fromisoformat(day).strftime(PERIODS[grouping])


def _bounds(period: str, grouping: str) -> tuple[date, date]:
    if grouping == "week":
        monday = datetime.strptime(f"{period}-1", f"{PERIODS[grouping]}-%u").date()
        return monday, monday + 6 * _DAY
    if grouping == "month":
        first = date.fromisoformat(f"{period}-01")
        return first, (first + 31 * _DAY).replace(day=1) - _DAY
    return date.fromisoformat(period), date.fromisoformat(period)


def days_of(period: str, grouping: str) -> Days:
    return Days(*map(date.isoformat, _bounds(period, grouping)))


def days_before(period: str, grouping: str, today: date) -> tuple[Days, bool]:
    """Give the days to compare a period with, and whether they are cut short to match one that has just begun."""
    first, last = _bounds(period, grouping)
    start, end = _bounds((first - _DAY).strftime(PERIODS[grouping]), grouping)
    as_far = min(end, start + (today - first)) if first <= today < last else end
    return Days(start.isoformat(), as_far.isoformat()), as_far < end


def periods_between(first: str, last: str, grouping: str) -> list[str]:
    """List every period from one to the other, idle ones included."""
    start, end = _bounds(first, grouping)[0], _bounds(last, grouping)[0]
    days = (start + number * _DAY for number in range((end - start).days + 1))
    return list(dict.fromkeys(day.strftime(PERIODS[grouping]) for day in days))
