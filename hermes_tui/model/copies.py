"""Recognising the rows that compression copied.

A new generation opens with some of the first messages, the summary, and some of the last. Older Hermes gives the
copies new timestamps, so they are matched by content, and only there: people do repeat themselves.
"""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from hermes_tui.model.decode import text_and_images, tool_calls
from hermes_tui.model.records import Row
from hermes_tui.model.wrappers import without_memory

MAX_HEAD = 40
MAX_TAIL = 2000
# Copies with new timestamps are written in one burst with their summary.
_BURST_SECONDS = 5
_NEAR_SECONDS = 60

T = TypeVar("T")


def _essence(row: Row) -> object:
    # Compression may shorten tool output and arguments, so call ids stand in for them.
    if row.role == "tool":
        return row.tool_call_id or row.content
    calls = [(call.name, call.id or call.arguments) for call in tool_calls(row.tool_calls)]
    return without_memory(text_and_images(row.content)[0]), calls


def same_message(one: Row, other: Row) -> bool:
    if one.uid and one.uid == other.uid:
        return True
    return one.role == other.role and _essence(one) == _essence(other)


class CopyFinder(Generic[T]):
    """Pairs a generation's opening items with their originals. Rows are fetched only where they are compared."""

    def __init__(self, row_of: Callable[[T], Row], role_of: Callable[[T], str]) -> None:
        self._row = row_of
        self._role = role_of

    def _same(self, one: T, other: T) -> bool:
        return self._role(one) == self._role(other) and same_message(self._row(one), self._row(other))

    def _written_with(self, copy: T, original: T, moment: float | None, seconds: float) -> bool:
        written = self._row(copy).timestamp
        if written is None or moment is None:
            return True
        return written == self._row(original).timestamp or abs(written - moment) <= seconds

    def common_start(self, previous: Sequence[T], opening: Sequence[T]) -> int:
        """Count the items at the start of `opening` that repeat the start of `previous`."""
        count, limit = 0, min(len(previous), len(opening))
        while count < limit and self._same(previous[count], opening[count]):
            count += 1
        return count

    def head_length(self, rows: Sequence[T], summary: T, following: T | None) -> int:
        """Count the items at the end of `rows`, just before a summary, that repeat its start."""
        moment = self._row(summary).timestamp
        counts = range(min(MAX_HEAD, len(rows) // 2), 0, -1)
        matching = [count for count in counts if self.common_start(rows[:count], rows[-count:]) == count]
        for count in matching:
            if self._in_one_burst([*rows[-count:], summary], rows):
                return count
        # Where the times give away the copies after the summary, they would give away these too.
        after = self._row(following).timestamp if following is not None else None
        times_tell = moment is not None and after is not None and after - moment <= _BURST_SECONDS
        return matching[0] if matching and not times_tell else 0

    def _in_one_burst(self, copies: Sequence[T], originals: Sequence[T]) -> bool:
        return all(
            self._written_with(copy, original, self._row(following).timestamp, _BURST_SECONDS)
            for copy, following, original in zip(copies, copies[1:], originals, strict=False)
        )

    def tail(self, previous: Sequence[T], opening: Sequence[T], moment: float | None) -> list[tuple[T, T]]:
        """Pair the items after a summary, which was written at `moment`, with their originals."""
        previous = previous[-MAX_TAIL:]
        longest: list[tuple[T, T]] = []
        for count in range(min(len(previous), len(opening)), 0, -1):
            if self._same(previous[-count], opening[0]) and self.common_start(previous[-count:], opening) == count:
                pairs = list(zip(opening, previous[-count:], strict=False))
                if all(self._written_with(*pair, moment, _BURST_SECONDS) for pair in pairs):
                    return pairs
                longest = longest or pairs
        return longest or self._scattered(previous, opening, moment)

    def _scattered(self, previous: Sequence[T], opening: Sequence[T], moment: float | None) -> list[tuple[T, T]]:
        """Pair copies that are in order, but not the very end of the generation before."""
        pairs: list[tuple[T, T]] = []
        remaining = iter(previous)
        for item in opening:
            matches = (old for old in remaining if self._same(old, item))
            original = next((old for old in matches if self._written_with(item, old, moment, _NEAR_SECONDS)), None)
            if original is None:
                # A prompt that goes on to new tool calls was compressed in mid-turn: it exists only here.
                if pairs and self._role(pairs[-1][0]) == "user" and self._row(item).tool_calls:
                    pairs.pop()
                break
            pairs.append((item, original))
        return pairs
