"""Adding up the catalogue's usage rows. SQLite does it, so that memory does not grow with the archive."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from sqlite3 import Connection
from typing import NamedTuple

from hermes_tui.index.catalogue.catalogue import Catalogue
from hermes_tui.index.catalogue.conditions import Condition
from hermes_tui.model.periods import Span
from hermes_tui.model.usage import PERIODS, UNKNOWN_KEY, Caveats, Usage, total

# Every time zone's midnight falls on a quarter of an hour.
_QUARTER_HOUR = 900
_QUARTERS_AT_ONCE = 12
_KEYS = {
    "model": f"coalesce(nullif(model, ''), '{UNKNOWN_KEY}')",
    "source": "surface",
    "job": "job",
    "session": "conversation",
    "chat": "CASE WHEN job IS NULL THEN conversation END",
    "part": "session || CASE WHEN task > '' THEN ':' || task ELSE '' END",
    **{name: f"{name}_of(CAST(at / {_QUARTER_HOUR} AS INT))" for name in PERIODS},
}
DEAREST_FIRST = "total(actual) + total(estimated) DESC, total(input + output + cache_read + cache_write) DESC, 1"


def sums_of(columns: Iterable[str]) -> str:
    """`sum` would raise on an overflow."""
    return ", ".join(
        f"total({name})" if name in ("actual", "estimated") else f"CAST(total({name}) AS INT)" for name in columns
    )


_SUMS = sums_of(Usage._fields)


class Sum(NamedTuple):
    key: str
    conversations: int
    last_conversation: str
    """By id."""
    usage: Usage
    caveats: Caveats = Caveats()


class Unpriced(NamedTuple):
    """What a session with no known price used of one model."""

    key: str
    model: str
    provider: str | None
    usage: Usage


def _period_namer(pattern: str) -> Callable[[int | None], str]:
    @cache
    def exactly(quarter: int) -> str:
        return time.strftime(pattern, time.localtime(quarter * _QUARTER_HOUR))

    @cache
    def name(quarter: int | None) -> str:
        if quarter is None:
            return UNKNOWN_KEY
        first = quarter - quarter % _QUARTERS_AT_ONCE
        return exactly(first if exactly(first) == exactly(first + _QUARTERS_AT_ONCE) else quarter)

    return name


class Spending:
    """The rows of some conversations in one snapshot, so that every grouping adds up to the same total."""

    def __init__(self, connection: Connection, where: Condition, started: Span) -> None:
        self._connection = connection
        self._is_dated = started != Span()
        self._where = where = where & Condition("at >= ? AND at < ?", started) if self._is_dated else where
        self._summed: Usage | None = None
        """Of groups that hold every row, which saves reading them again for the total."""
        self._values = where.values
        for name, pattern in PERIODS.items():
            connection.create_function(f"{name}_of", 1, _period_namer(pattern))

    def _rows(self, grouping: str = "") -> str:
        """The join doubles the time, so it is made only for a filter or a column that needs it."""
        if self._where == Condition() and grouping not in ("source", "job", "chat"):
            return "FROM spend WHERE 1"
        return f"FROM conversations JOIN spend ON conversation = id WHERE ({self._where.sql})"

    def total(self) -> Sum:
        sql = f"SELECT count(*) FROM conversations WHERE {self._where.sql}"
        if self._is_dated:
            sql = f"SELECT count(DISTINCT id) {self._rows()}"
        ((conversations,),) = self._connection.execute(sql, self._values)
        usage = self._summed or self._connection.execute(f"SELECT {_SUMS} {self._rows()}", self._values).fetchone()
        return Sum("", conversations, "", Usage._make(usage))

    def sums(self, grouping: str, limit: int | None = None) -> Iterator[Sum]:
        """Dearest first."""
        sql = (
            f"SELECT {_KEYS[grouping]} AS key, count(DISTINCT conversation), max(conversation), {_SUMS}"
            f" {self._rows(grouping)} GROUP BY 1 HAVING key IS NOT NULL ORDER BY {DEAREST_FIRST} LIMIT {limit or -1}"
        )
        rows = self._connection.execute(sql, self._values)
        found = [Sum(key, count, last, Usage._make(usage)) for key, count, last, *usage in rows]
        if grouping in PERIODS and not limit:
            self._summed = total(each.usage for each in found)
        return iter(found)

    def unpriced(self, grouping: str) -> Iterator[Unpriced]:
        sql = (
            f"SELECT {_KEYS[grouping]}, model, provider, {', '.join(Usage._fields)} {self._rows(grouping)}"
            " AND task = '' AND session IN (SELECT session FROM spend WHERE unpriced AND NOT priced)"
        )
        for key, model, provider, *usage in self._connection.execute(sql, self._values):
            yield Unpriced(key, model, provider, Usage._make(usage))


@contextmanager
def open_spending(catalogue: Catalogue, where: Condition, started: Span) -> Iterator[Spending]:
    with catalogue.file.transaction() as connection:
        yield Spending(connection, where, started)
