"""Where the list passes from one day, week or month to the next."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from math import inf

from hermes_tui.api.results import Results
from hermes_tui.text.clock import unix_time
from hermes_tui.text.dates import column_date, month_name, weekday_name
from hermes_tui.text.figures import UNKNOWN, local_time
from hermes_tui.text.i18n import _


def _midnight(day: date) -> float:
    return unix_time(datetime(day.year, day.month, day.day))


def _group_of(moment: float, today: date) -> tuple[str, float]:
    """Its name, and when it begins."""
    day, monday = date.fromtimestamp(moment), today - timedelta(today.weekday())
    for first, name in (
        (today + timedelta(1), _("In the future")),
        (today, _("Today")),
        (today - timedelta(1), _("Yesterday")),
        (monday, _("This week")),
        (monday - timedelta(7), _("Last week")),
    ):
        if day >= first:
            return name, _midnight(first)
    return month_name(day, today), _midnight(day.replace(day=1))


def date_groups(moments: Sequence[float | None], today: date) -> dict[int, str]:
    """The first row of each group, and its name. `moments` are newest first, and end with those that are unknown."""
    groups: dict[int, str] = {}
    row = 0
    while row < len(moments):
        if not (moment := moments[row]):
            return groups | {row: _("No date")}
        groups[row], start = _group_of(moment, today)
        row = bisect_right(moments, -start, row + 1, key=lambda each: -each if each else inf)
    return groups


def groups_of(results: Results) -> dict[int, str]:
    """There are none unless the rows are in the order of time."""
    moments = results.moments
    if results.matches and results.request.newest_first:
        moments = [results.matches[key].last_active for key in results.keys]
    return date_groups(moments, date.today())


def when(moment: float | None, *, grouped: bool) -> str:
    """What a heading leaves to be said; with no heading, enough to stand alone."""
    if moment is None:
        return UNKNOWN
    day, today = date.fromtimestamp(moment), date.fromtimestamp(time.time())
    days_ago = (today - day).days
    if 0 <= days_ago <= grouped:
        return local_time(moment, "%H:%M")
    if 0 < days_ago <= (today.weekday() + 7 if grouped else 6):
        return weekday_name(day)
    return column_date(day) if days_ago > 0 and (grouped or days_ago < 330) else str(day.year)
