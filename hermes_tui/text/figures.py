"""Numbers and times as people read them."""

import time

from hermes_tui.text.i18n import _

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
