"""Moments and periods as the reader words them."""

import time
from datetime import date

from hermes_tui.text.dates import day_and_month, weekday_name
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _


def day_of(moment: float | None) -> date | None:
    return None if moment is None else date.fromtimestamp(moment)


def _today() -> date:
    return date.fromtimestamp(time.time())


def _in_year(text: str, year: int) -> str:
    return text if year == _today().year else _("{date} {year}").format(date=text, year=year)


def short_date(day: date) -> str:
    return _in_year(day_and_month(day), day.year)


def day_name(day: date) -> str:
    recent = {0: _("Today"), 1: _("Yesterday")}.get((_today() - day).days)
    return recent or _("{weekday} {date}").format(weekday=weekday_name(day), date=short_date(day))


def short_time(moment: float) -> str:
    """Write the time of day, with its date unless that is today."""
    day, clock = date.fromtimestamp(moment), local_time(moment, "%H:%M")
    return clock if day == _today() else f"{short_date(day)} {clock}"


def period(start: float | None, end: float | None) -> str:
    """Write a span of time, such as `14 Aug – 16 Aug`, or within one day `14 Aug 09:12–09:40`."""
    if not (moments := sorted(moment for moment in (start, end) if moment is not None)):
        return ""
    first, last = date.fromtimestamp(moments[0]), date.fromtimestamp(moments[-1])
    if first == last:
        clocks = dict.fromkeys(local_time(moment, "%H:%M") for moment in moments)
        return f"{_('Today') if first == _today() else short_date(first)} {'–'.join(clocks)}"
    return range_of_days(first, last)


def range_of_days(first: date, last: date) -> str:
    if first == last:
        return short_date(first)
    if first.year != last.year:
        return f"{short_date(first)} – {short_date(last)}"
    return _in_year(f"{day_and_month(first)} – {day_and_month(last)}", last.year)
