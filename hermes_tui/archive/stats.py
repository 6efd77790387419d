"""Totals and their groupings. Every stored row counts once, on the day that its session started."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.selection import tool_calls_by_conversation
from hermes_tui.config.settings import Price
from hermes_tui.history.usage import Usage, total
from hermes_tui.index.catalogue import Condition, Spend
from hermes_tui.index.query import filter_text

Grouping = Literal["day", "week", "month", "model", "source", "tool", "job", "session", "part"]
UNKNOWN_KEY = "unknown"
PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
# Every time zone's midnight falls on a quarter of an hour.
_QUARTER_HOUR = 900


class Group(NamedTuple):
    key: str
    usage: Usage
    conversations: int
    query: str
    """The filter that lists this group's conversations."""
    calls: int | None = None
    our_estimate: float | None = None


class Stats:
    def __init__(self, archive: Archive, where: Condition) -> None:
        self._archive = archive
        self._rows = archive.cached(lambda: archive.catalogue.spend(where))
        self._estimates: dict[Spend, float] = {}
        self.totals = total(row.usage for row in self._rows)
        self.conversations = len({row.conversation for row in self._rows})

    def estimate_unpriced(self, own_prices: Mapping[str, Price]) -> None:
        """Price what Hermes could not from the price list. The result is kept apart from the stored costs."""
        from hermes_tui.config.prices import price_of

        unpriced = {row.session for row in self._rows if row.usage.unpriced}
        unlisted: set[tuple[str, str | None]] = set()
        for row in self._rows:
            if row.session in unpriced and not row.task and (row.model, row.provider) not in unlisted:
                local = "http://localhost" if row.provider == "custom" else ""
                price = price_of(row.usage, row.model, row.provider or "", local, own_prices)
                if price is None:
                    unlisted.add((row.model, row.provider))
                else:
                    self._estimates[row] = price

    @property
    def our_estimate(self) -> float | None:
        return sum(self._estimates.values()) if self._estimates else None

    def _group(self, key: str, rows: Sequence[Spend], query: str, calls: int | None = None) -> Group:
        estimates = [self._estimates[row] for row in rows if row in self._estimates] if self._estimates else []
        usage, conversations = total(row.usage for row in rows), len({row.conversation for row in rows})
        return Group(key, usage, conversations, query, calls, sum(estimates) if estimates else None)

    def _buckets(self, key_of: Callable[[Spend], str | None]) -> dict[str, list[Spend]]:
        buckets: dict[str, list[Spend]] = defaultdict(list)
        for row in self._rows:
            if (key := key_of(row)) is not None:
                buckets[key].append(row)
        return buckets

    def by(self, grouping: Grouping) -> list[Group]:
        """Periods come oldest first, tools by calls, and the rest dearest first."""
        if grouping in PERIODS:
            return self._by_period(PERIODS[grouping])
        if grouping == "tool":
            return self._by_tool()
        keys: dict[str, tuple[str, Callable[[Spend], str | None]]] = {
            "model": ("model", lambda row: row.model or UNKNOWN_KEY),
            "source": ("source", lambda row: row.surface),
            "job": ("job", lambda row: row.job),
            "session": ("id", lambda row: row.conversation),
            "part": ("id", lambda row: f"{row.session}:{row.task}" if row.task else row.session),
        }
        name, key_of = keys[grouping]
        groups = [
            self._group(key, rows, filter_text(name, rows[0].conversation if name == "id" else key))
            for key, rows in self._buckets(key_of).items()
        ]
        return sorted(groups, key=lambda group: (-(group.usage.cost or 0), -group.usage.tokens, group.key))

    def _by_period(self, pattern: str) -> list[Group]:
        names: dict[float, str] = {}

        def period(row: Spend) -> str:
            if row.at is None:
                return UNKNOWN_KEY
            quarter = row.at // _QUARTER_HOUR
            return names.get(quarter) or names.setdefault(quarter, time.strftime(pattern, time.localtime(row.at)))

        buckets = self._buckets(period)
        return [self._group(key, buckets[key], "" if key == UNKNOWN_KEY else f"on:{key}") for key in sorted(buckets)]

    def _by_tool(self) -> list[Group]:
        """Hermes records no tokens per tool, so a tool's usage is that of the conversations that called it."""
        spent = self._buckets(lambda row: row.conversation)
        calls: Counter[str] = Counter()
        rows: dict[str, list[Spend]] = defaultdict(list)
        for conversation, names in self._archive.cached(lambda: tool_calls_by_conversation(self._archive)).items():
            if conversation in spent:
                calls.update(names)
                for name in names:
                    rows[name] += spent[conversation]
        return [self._group(name, rows[name], filter_text("tool", name), count) for name, count in calls.most_common()]
