"""The tool calls with which a fork opens, and which it only copied."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

# Older Hermes gives the copies new timestamps, and writes them in one burst as the fork starts.
_BURST_SECONDS = 5


class CallMark(NamedTuple):
    message_id: int
    at: float | None
    call_id: object
    subject: str | None
    """Its path or command. Some providers use the same ids again and again."""


def repeated_calls(related: Iterable[tuple[float, Sequence[CallMark]]]) -> Iterator[int]:
    """Find the messages that repeat a call of an earlier conversation.

    `related` is a conversation and its forks, oldest first, each as its start and its calls in order.
    """
    timed: set[tuple[object, float | None]] = set()
    named: set[tuple[object, str | None]] = set()
    for started, calls in related:
        burst: float | None = started
        for call in calls:
            at, is_known = call.at or 0, (call.call_id, call.subject) in named
            is_inherited = at < started
            burst = at if burst and is_known and not is_inherited and at - burst <= _BURST_SECONDS else None
            if (call.call_id, call.at) in timed or (is_known and is_inherited) or burst:
                yield call.message_id
        timed.update((call.call_id, call.at) for call in calls)
        named.update((call.call_id, call.subject) for call in calls)
