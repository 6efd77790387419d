"""The line that Hermes writes to `logs/agent.log` for each model call, and the time that it means."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from hermes_tui.model.usage import day_of
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.figures import unix_time

MARKER = b"API call #"
_CLOCK = r"[12]\d{3}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}"
_COUNT = r"\d{1,12}"
# From the line's start, since other lines quote what the user typed.
_LINE = re.compile(
    rf"\ufeff?(?P<clock>{_CLOCK}) INFO \[(?P<session>[^\s\0]+)\] [\w.]+: API call #(?P<number>{_COUNT}): "
    rf"model=(?P<model>[^=\0]*) provider=[^=]* in=(?P<prompt>{_COUNT}) out=(?P<output>{_COUNT}) total={_COUNT} "
    rf"latency=-?[\d.]+s(?: cache=(?P<read>{_COUNT})/{_COUNT} \(\d+%\))?(?P<rest> (?!cache=)\w+=.*?)?\r?\n",
    re.ASCII,
)
_WRITE = re.compile(rf" write=({_COUNT})\b", re.ASCII)
_ZONE_STEP, _FARTHEST_ZONE = 900, 14 * 3600
_STORED_WITHIN_SECONDS = 30


class LoggedCall(NamedTuple):
    session: str
    clock: str
    """As it was logged: the local time of Hermes' machine, with no zone."""
    number: int
    """It starts again at 1 in each process."""
    model: str
    prompt: int
    """With the cached tokens."""
    output: int
    cache_read: int
    cache_write: int | None
    """Only the current Hermes logs it."""
    key: str | None = None
    """Other agents store each call under an id, with a time that needs no `clock`, and with what follows."""
    at: float | None = None
    reasoning: int = 0
    cost: float | None = None

    @property
    def counts(self) -> tuple[int, int, int, int, int, int]:
        """Give its figures in the order of `Usage`."""
        written = self.cache_write or 0
        return self.prompt - self.cache_read - written, self.output, self.cache_read, written, self.reasoning, 1

    @property
    def day(self) -> str:
        return self.clock[:10] or day_of(self.at)


def is_clock(text: object) -> bool:
    with suppress_and_log(ValueError):
        return isinstance(text, str) and bool(re.fullmatch(_CLOCK, text)) and datetime.fromisoformat(text).year > 1970
    return False


def logged_call(line: str) -> LoggedCall | None:
    """Parse a call's line. None for any other line, and for one that was torn or runs into the next."""
    found = _LINE.fullmatch(line)
    if not found or not is_clock(found["clock"]) or re.search(_CLOCK, rest := found["rest"] or ""):
        return None
    number, prompt, output, read = (int(found[name] or 0) for name in ("number", "prompt", "output", "read"))
    written = int(write[1]) or None if (write := _WRITE.search(rest)) else None
    if read + (written or 0) > prompt:
        return None
    return LoggedCall(found["session"], found["clock"], number, found["model"], prompt, output, read, written)


def moments_of(calls: Sequence[LoggedCall], replies: Sequence[float]) -> list[float]:
    """Work out the Unix times of calls in order, given when the replies were stored, ascending.

    Hermes may run in another time zone than we do, as in a container. That shows in the replies: each is stored just
    after its call.
    """
    clocks = [datetime.fromisoformat(call.clock) for call in calls]
    best = [unix_time(clock) for clock in clocks]

    def answered(moments: Sequence[float]) -> int:
        following = ((moment, bisect_left(replies, moment - 1)) for moment in moments)
        return sum(at < len(replies) and replies[at] - moment < _STORED_WITHIN_SECONDS for moment, at in following)

    if not (calls and replies) or (to_beat := 2 * answered(best)) >= len(calls):
        return best
    walls = [clock.replace(tzinfo=UTC).timestamp() for clock in clocks]
    for end in (-1, 0):
        shift = round((replies[end] - walls[end]) / _ZONE_STEP) * _ZONE_STEP
        shifted = [wall + shift for wall in walls]
        if abs(shift) <= _FARTHEST_ZONE and (score := answered(shifted)) > to_beat:
            best, to_beat = shifted, score
    return best
