"""Converting between Unix time and the local clock."""

import time
from datetime import datetime, timedelta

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
