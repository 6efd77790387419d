"""Adding up the usage table. SQLite does it, so that memory does not grow with the archive."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from sqlite3 import Connection
from typing import Any, NamedTuple

from hermes_tui.index.catalogue import Catalogue, Condition
from hermes_tui.index.file import FIGURES
from hermes_tui.model.usage import Caveats, Days, Span, Usage, period_of
from hermes_tui.system.sqlite import AMONG

_HALF_YEAR = 182 * 86400
_KEYS = {
    **{name: name for name in ("model", "source", "job")},
    "session": "conversation",
    "chat": "CASE WHEN job IS NULL THEN conversation END",
    "part": "session || CASE WHEN task > '' THEN ':' || task ELSE '' END",
    "day": "{day}",
    "week": "week_of({day})",
    "month": "month_of({day})",
}
# `sum` would raise on an overflow.
_SUMS = ", ".join(
    f"total({name})" if name in ("actual", "estimated") else f"CAST(total({name}) AS INT)" for name in FIGURES
)
_COSTLIEST_FIRST = "total(actual) + total(estimated) DESC, total(input + output + cache_read + cache_write) DESC, 1"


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


def time_zone() -> str:
    """Describe the local time zone well enough to notice another."""
    return " ".join(time.strftime("%z", time.localtime(1_700_000_000 + step * _HALF_YEAR)) for step in range(12))


def is_usage_current(catalogue: Catalogue, runs: Mapping[str, int]) -> bool:
    basis = catalogue.file.query("SELECT zone, runs FROM profiles WHERE number = ?", (catalogue.profile,))
    return basis == [(time_zone(), json.dumps(runs))] and not catalogue.select(
        "1", Condition("NOT has_usage"), "LIMIT 1"
    )


class Spending:
    """Adds up some conversations' usage in one snapshot, so that every grouping has the same total."""

    def __init__(
        self, connection: Connection, profile: int, chosen: Condition, days: Days | None, started: Span | None
    ) -> None:
        """Usage counts on the `days` of its calls, or with `started`, at the start of its session."""
        self._connection = connection
        self._by_start = started is not None
        self._day = "start_day" if self._by_start else "day"
        where = Condition(f"profile = {profile}")
        if chosen != Condition():
            ids = f"SELECT id FROM conversations WHERE profile = {profile} AND ({chosen.sql})"
            where &= Condition(f"conversation IN ({ids})", chosen.values)
        if days:
            where &= Condition(f"{self._day} BETWEEN ? AND ?", tuple(days))
        self._where = (
            where & Condition("started_at >= ? AND started_at < ?", started) if started and started != Span() else where
        )
        for name in ("week", "month"):
            connection.create_function(f"{name}_of", 1, cache(partial(period_of, grouping=name)))

    def _key(self, grouping: str) -> str:
        return _KEYS[grouping].format(day=self._day)

    def _select(self, columns: str, rest: str = "", *values: object) -> Iterator[Any]:
        sql = f"SELECT {columns} FROM usage WHERE {self._where.sql} {rest}"
        return self._connection.execute(sql, (*self._where.values, *values))

    def _sums(self, key: str, rest: str = "", *values: object) -> Iterator[Sum]:
        size = len(Usage._fields)
        for name, count, last, *figures in self._select(
            f"{key} AS key, count(DISTINCT conversation), max(conversation), {_SUMS}", rest, *values
        ):
            caveats = Caveats() if self._by_start else Caveats._make(figures[size:])
            yield Sum(name, count, last or "", Usage._make(figures[:size]), caveats)

    def total(self) -> Sum:
        return next(self._sums("''"))

    def sums(self, grouping: str, limit: int | None = None) -> Iterator[Sum]:
        """Add up each group, and give the costliest first."""
        return self._sums(
            self._key(grouping), f"GROUP BY 1 HAVING key NOT NULL ORDER BY {_COSTLIEST_FIRST} LIMIT {limit or -1}"
        )

    def cut_short(self, split_days: Sequence[str]) -> list[str]:
        """Find the conversations with usage on these days, or whose unpriced or included session began before."""
        began_before = "total(caveat_unpriced + caveat_included) AND NOT total(unpriced + included)"
        rows = self._select(
            "conversation", f"GROUP BY 1 HAVING max(day {AMONG}) OR ({began_before})", json.dumps(split_days)
        )
        return [key for (key,) in rows]

    def unpriced(self, grouping: str) -> Iterator[Unpriced]:
        rows = self._select(f"{self._key(grouping)}, model, provider, {', '.join(Usage._fields)}", "AND estimable")
        return (Unpriced(key, model, provider, Usage._make(usage)) for key, model, provider, *usage in rows)

    def layers(self, period: str, layer: str) -> Iterator[tuple[str, str, float, float]]:
        """Give the cost and the tokens of each model or source in each period."""
        figures = "total(actual + estimated), total(input + output + cache_read + cache_write)"
        return self._select(f"{self._key(period)}, {self._key(layer)}, {figures}", "GROUP BY 1, 2")

    def conversations_with(self, grouping: str, key: str) -> Iterator[Sum]:
        """Give each conversation's share of one group, costliest first."""
        return self._sums("conversation", f"AND {self._key(grouping)} = ? GROUP BY 1 ORDER BY {_COSTLIEST_FIRST}", key)
