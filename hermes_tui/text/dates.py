"""Days and months by name. `strftime` would follow the system's locale, and not the language that was chosen."""

from datetime import date

from hermes_tui.text.i18n import N_, _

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
