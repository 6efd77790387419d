"""Adding up the ledger."""

import json
from collections.abc import Iterator, Sequence
from functools import cache, partial
from sqlite3 import Connection

from hermes_tui.index.cache_file import AMONG
from hermes_tui.index.calls.ledger import SUMS
from hermes_tui.index.catalogue.spending import DEAREST_FIRST, Sum, Unpriced
from hermes_tui.model.periods import Days, period_of
from hermes_tui.model.usage import PERIODS, Caveats, Usage

_KEYS = {
    **{name: name for name in ("day", "model", "source", "job")},
    "session": "conversation",
    "chat": "CASE WHEN job IS NULL THEN conversation END",
    "week": "week_of(day)",
    "month": "month_of(day)",
}
_IN_DAYS = (*PERIODS, "model", "source")


def _sum(key: str, conversations: int, last: str, *figures: int) -> Sum:
    size = len(Usage._fields)
    return Sum(key, conversations, last, Usage._make(figures[:size]), Caveats._make(figures[size:]))


class CallSpending:
    """Like `Spending`, in one snapshot. Unless it is `counting`, a sum may not say how many conversations it is of."""

    def __init__(
        self, connection: Connection, conversations: Sequence[str] | None, days: Days | None, *, counting: bool
    ) -> None:
        self._connection = connection
        self._needs_portions = counting or conversations is not None
        conditions = ["day BETWEEN ? AND ?"] if days else []
        self._values = [*(days or ())]
        if conversations is not None:
            conditions.append(f"conversation {AMONG}")
            self._values.append(json.dumps(conversations))
        self._where = f"WHERE {' AND '.join(conditions) or 1}"
        for name in ("week", "month"):
            connection.create_function(f"{name}_of", 1, cache(partial(period_of, grouping=name)))

    def _source(self, grouping: str) -> tuple[str, str]:
        """The table, and the columns that count its conversations."""
        if self._needs_portions or grouping not in _IN_DAYS:
            return "portions", "count(DISTINCT conversation), max(conversation)"
        return "days", "0, ''"

    def total(self) -> Sum:
        table, counts = self._source("day")
        sql = f"SELECT '', {counts}, {SUMS} FROM {table} {self._where}"
        return _sum(*self._connection.execute(sql, self._values).fetchone())

    def sums(self, grouping: str, limit: int | None = None) -> Iterator[Sum]:
        """Dearest first."""
        table, counts = self._source(grouping)
        sql = (
            f"SELECT {_KEYS[grouping]} AS key, {counts}, {SUMS} FROM {table} {self._where}"
            f" GROUP BY 1 HAVING key IS NOT NULL ORDER BY {DEAREST_FIRST} LIMIT {limit or -1}"
        )
        return (_sum(*row) for row in self._connection.execute(sql, self._values))

    def cut_short(self, split_days: Sequence[str]) -> list[str]:
        """The conversations with usage on one of these days, or whose unpriced or included session began before."""
        sql = (
            f"SELECT conversation FROM portions {self._where} GROUP BY 1 HAVING max(day {AMONG})"
            " OR (total(caveat_unpriced + caveat_included) AND NOT total(unpriced + included))"
        )
        return [key for (key,) in self._connection.execute(sql, [*self._values, json.dumps(split_days)])]

    def unpriced(self, grouping: str) -> Iterator[Unpriced]:
        sql = f"SELECT {_KEYS[grouping]}, model, provider, {', '.join(Usage._fields)} FROM portions {self._where}"
        for key, model, provider, *usage in self._connection.execute(f"{sql} AND estimable", self._values):
            yield Unpriced(key, model, provider, Usage._make(usage))

    def layers(self, period: str, layer: str) -> Iterator[tuple[str, str, float, float]]:
        """The cost and the tokens of each model or source in each period."""
        figures = "total(actual + estimated), total(input + output + cache_read + cache_write)"
        sql = f"SELECT {_KEYS[period]}, {_KEYS[layer]}, {figures} FROM {self._source(layer)[0]} {self._where}"
        return self._connection.execute(f"{sql} GROUP BY 1, 2", self._values)

    def conversations_with(self, grouping: str, key: str) -> Iterator[Sum]:
        """Each conversation's share of one group, dearest first."""
        sql = (
            f"SELECT conversation, 1, conversation, {SUMS} FROM portions {self._where} AND {_KEYS[grouping]} = ?"
            f" GROUP BY 1 ORDER BY {DEAREST_FIRST}"
        )
        return (_sum(*row) for row in self._connection.execute(sql, [*self._values, key]))
