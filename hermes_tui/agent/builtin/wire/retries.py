"""When to ask again. The SDKs follow the same rules, but Anthropic's sleeps for any length of time and tells nobody."""

import random
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from hermes_tui.system.log import suppress_and_log

RETRIES = 2
LONGEST_WAIT = 120


def is_worth_retrying(status: int, headers: Mapping[str, str]) -> bool:
    if (told := headers.get("x-should-retry")) in ("true", "false"):
        return told == "true"
    return status in (408, 409, 429) or status >= 500


def asked_wait(headers: Mapping[str, str]) -> float:
    """Seconds, or zero if the server names none."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress_and_log(ValueError):
            if 0 < (seconds := float(headers.get(name) or 0) * unit) < 1e9:
                return seconds
    with suppress_and_log(ValueError, OverflowError):
        if date := headers.get("retry-after"):
            return max(0, parsedate_to_datetime(date).timestamp() - time.time())
    return 0


def backoff(attempt: int) -> float:
    return random.uniform(0.3, 0.5) * 2.0**attempt
