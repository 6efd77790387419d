"""Numbers, times and dates as people read them, in the chosen language. `strftime` would follow the system's."""

import time
from datetime import date, datetime, timedelta

from hermes_tui.text.i18n import N_, _

UNKNOWN = "–"
MINUTE, HOUR, DAY = 60, 3600, 86400


def compact(count: float) -> str:
    """Round a count to a few characters, such as `950`, `1.2k` or `34M`."""
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size * 0.9995:
            scaled = count / size
            return f"{scaled:.1f}{unit}" if scaled < 9.95 else f"{scaled:.0f}{unit}"
    return f"{count:.0f}"


def dollars(amount: float) -> str:
    if amount == 0:
        return "$0"
    if amount < 0.00005:
        return "<$0.0001"
    return f"${amount:.4f}" if amount < 0.00995 else f"${amount:,.2f}"


def duration(start: float | None, end: float | None) -> str:
    if start is None or end is None or end < start:
        return UNKNOWN
    seconds = int(end - start)
    if seconds < MINUTE:
        return _("{n}s").format(n=seconds)
    if seconds < HOUR:
        return _("{n}m").format(n=seconds // MINUTE) + " " + _("{n}s").format(n=seconds % MINUTE)
    if seconds < DAY:
        return _("{n}h").format(n=seconds // HOUR) + " " + _("{n}m").format(n=seconds % HOUR // MINUTE)
    return _("{n}d").format(n=seconds // DAY) + " " + _("{n}h").format(n=seconds % DAY // HOUR)


def local_time(moment: float | None, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return UNKNOWN if moment is None else time.strftime(pattern, time.localtime(moment))


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


_EPOCH = datetime(1970, 1, 1)


def unix_time(clock: datetime) -> float:
    """Convert a local time. Windows does that only from 1970 to 3000; beyond, standard time is assumed."""
    try:
        return clock.timestamp()
    except OSError:
        return (clock - _EPOCH).total_seconds() + time.timezone


def local_clock(moment: float) -> datetime:
    """Do the reverse of `unix_time`."""
    try:
        return datetime.fromtimestamp(moment)
    except OSError:
        return _EPOCH + timedelta(seconds=moment - time.timezone)


_WEEKDAYS = N_("Mon Tue Wed Thu Fri Sat Sun")
_SHORT_MONTHS = N_("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec")
_MONTHS = N_("January February March April May June July August September October November December")


def weekday_name(day: date) -> str:
    return _(_WEEKDAYS).split()[day.weekday()]


def _short_month(day: date) -> str:
    return _(_SHORT_MONTHS).split()[day.month - 1]


def day_and_month(day: date) -> str:
    return _("{day} {month}").format(day=day.day, month=_short_month(day))


def column_date(day: date) -> str:
    """Write a date in at most six cells, which in Chinese takes figures."""
    return _("{day} {short_month}").format(day=day.day, short_month=_short_month(day))


def month_name(day: date, today: date) -> str:
    """Name the month, with its year unless that is this one."""
    month = _(_MONTHS).split()[day.month - 1]
    return month if day.year == today.year else _("{month} {year}").format(month=month, year=day.year)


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
