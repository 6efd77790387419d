"""A session's model calls, added up and priced in the common columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from hermes_tui.config.models import price_of
from hermes_tui.config.settings import Price
from hermes_tui.model.call_log import LoggedCall
from hermes_tui.model.usage import COUNTER_COLUMNS
from hermes_tui.text.safe import valid_unicode

_STEP = 8000
"""Prices go up at prompt sizes that are multiples of this. Asking the list for each call would take 0.2 ms."""
_LONG_WRITE = 2
"""Anthropic bills a write that is cached for an hour at twice the price of input."""
Totals = dict[str, list[Any]]
"""The summed figures and the number of the calls that have one price, by their prompt's size and their model."""


class Call(NamedTuple):
    """One model call. `input` leaves out the cached tokens."""

    at: float | None
    model: str
    input: int
    output: int
    cache_read: int
    cache_write: int
    reasoning: int = 0
    long_cache_write: int = 0
    """The part of the writes that is kept for an hour."""
    cost: float = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def priced_size(self) -> int:
        """The prompt's size, rounded up to a step of the price list. Zero if the agent has stored the cost."""
        return 0 if self.cost else max(1, -(-self.prompt // _STEP)) * _STEP


def add_call(totals: Totals, call: Call, times: int = 1) -> None:
    figures = totals.setdefault(f"{call.priced_size} {call.model}", [0] * 8)
    for at, figure in enumerate((*call[2:], 1)):
        figures[at] += times * figure


@lru_cache(maxsize=4096)
def _rates(model: str, size: int, own: Price | None) -> tuple[float, ...] | None:
    """Give the dollars for one token of input, output, cache read and cache write, in a prompt of this size."""
    probes = (size, 0, 0, 0), (size, size, 0, 0), (0, 0, size, 0), (0, 0, 0, size)
    prices = [price_of(tokens, model, "", "", {model: own} if own else {}) for tokens in probes]
    if None in prices:
        return None
    uncached, both, read, write = ((price or 0) / size for price in prices)
    return uncached, both - uncached, read, write


def _cost(call: Call, size: int, own_prices: Mapping[str, Price]) -> float | None:
    if not size:
        return call.cost
    if not call.model or (rates := _rates(call.model, size, own_prices.get(call.model))) is None:
        return None
    long = call.long_cache_write
    tokens = call.input + _LONG_WRITE * long, call.output, call.cache_read, call.cache_write - long
    return round(sum(count * rate for count, rate in zip(tokens, rates, strict=True)), 12)


def logged_call(session_id: str, number: int, key: str, call: Call, own_prices: Mapping[str, Price]) -> LoggedCall:
    counts = call.prompt, call.output, call.cache_read, call.cache_write
    cost = _cost(call, call.priced_size, own_prices)
    return LoggedCall(session_id, "", number, valid_unicode(call.model), *counts, key, call.at, call.reasoning, cost)


def _summed(groups: Sequence[tuple[Iterable[int], float | None]]) -> dict[str, Any]:
    counts = map(sum, zip(*(counts for counts, _cost in groups), strict=True))
    costs = [cost for _counts, cost in groups]
    return dict(zip(COUNTER_COLUMNS, counts, strict=False)) | {
        "estimated_cost_usd": round(sum(cost or 0 for cost in costs), 12),
        "cost_status": "unknown" if None in costs else "estimated" if costs else None,
    }


def usage_columns(totals: Totals, own_prices: Mapping[str, Price]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Give a session's own usage columns, and its row for each model."""
    by_model = defaultdict(list)
    for key, (*figures, calls) in totals.items():
        size, model = key.split(" ", 1)
        if calls:
            cost = _cost(Call(None, model, *figures), int(size), own_prices)
            by_model[valid_unicode(model)].append(((*figures[:5], calls), cost))
    rows = [{"model": model, **_summed(groups)} for model, groups in by_model.items()]
    busiest = max(rows, key=lambda row: row["api_call_count"])["model"] if rows else None
    return _summed([each for groups in by_model.values() for each in groups]) | {"model": busiest}, rows
