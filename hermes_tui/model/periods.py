"""Days, weeks and months, by the names that the stats give them."""

from datetime import date, datetime, timedelta
from math import inf
from typing import NamedTuple

from hermes_tui.model.usage import PERIODS, UNKNOWN_KEY, day_of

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
