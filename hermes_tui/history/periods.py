"""Days, weeks and months, by the names that the stats give them."""

from datetime import date, datetime, timedelta
from typing import NamedTuple

from hermes_tui.history.usage import PERIODS, UNKNOWN_KEY

_DAY = timedelta(days=1)


class Days(NamedTuple):
    """Local dates in ISO form, both included."""

    first: str
    last: str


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
    """What to compare a period with, and whether that is cut short: a week that has just begun is no whole week."""
    first, last = _bounds(period, grouping)
    start, end = _bounds((first - _DAY).strftime(PERIODS[grouping]), grouping)
    as_far = min(end, start + (today - first)) if first <= today < last else end
    return Days(start.isoformat(), as_far.isoformat()), as_far < end


def periods_between(first: str, last: str, grouping: str) -> list[str]:
    """Every period from one to the other, idle ones included."""
    start, end = _bounds(first, grouping)[0], _bounds(last, grouping)[0]
    days = (start + number * _DAY for number in range((end - start).days + 1))
    return list(dict.fromkeys(day.strftime(PERIODS[grouping]) for day in days))
