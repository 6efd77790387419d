"""A session's calls, priced and added up in the common columns."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from hermes_tui.config.prices import price_of
from hermes_tui.config.settings import Price
from hermes_tui.model.call_log import LoggedCall
from hermes_tui.model.usage import COUNTER_COLUMNS
from hermes_tui.readers.jsonl.outline import Call
from hermes_tui.text.safe import valid_unicode

_STEP = 8000
"""Prices go up at prompt sizes that are multiples of this. Asking the list for each call would take 0.2 ms."""
_LONG_WRITE = 2
"""Anthropic bills a write that is cached for an hour at twice the price of input."""


@lru_cache(maxsize=4096)
def _rates(model: str, size: int, own: Price | None) -> tuple[float, ...] | None:
    """Give the dollars for one token of input, output, cache read and cache write, in a prompt of this size."""
    probes = (size, 0, 0, 0), (size, size, 0, 0), (0, 0, size, 0), (0, 0, 0, size)
    prices = [price_of(tokens, model, "", "", {model: own} if own else {}) for tokens in probes]
    if None in prices:
        return None
    uncached, both, read, write = ((price or 0) / size for price in prices)
    return uncached, both - uncached, read, write


def _cost(call: Call, own_prices: Mapping[str, Price]) -> float | None:
    if call.cost:
        return call.cost
    steps = max(1, -(-(call.input + call.cache_read + call.cache_write) // _STEP))
    if (rates := _rates(call.model, steps * _STEP, own_prices.get(call.model)) if call.model else None) is None:
        return None
    long = min(call.long_cache_write, call.cache_write)
    tokens = call.input + _LONG_WRITE * long, call.output, call.cache_read, call.cache_write - long
    return round(sum(count * rate for count, rate in zip(tokens, rates, strict=True)), 12)


def logged_calls(session_id: str, calls: Mapping[str, Call], own_prices: Mapping[str, Price]) -> list[LoggedCall]:
    return [
        LoggedCall(
            session=session_id,
            clock="",
            number=number,
            model=valid_unicode(call.model),
            prompt=call.input + call.cache_read + call.cache_write,
            output=call.output,
            cache_read=call.cache_read,
            cache_write=call.cache_write,
            key=key,
            at=call.at,
            reasoning=call.reasoning,
            cost=_cost(call, own_prices),
        )
        for number, (key, call) in enumerate(calls.items(), 1)
    ]


def summed(calls: list[LoggedCall]) -> dict[str, Any]:
    counts = map(sum, zip(*(call.counts for call in calls), strict=True))
    return dict(zip(COUNTER_COLUMNS, counts, strict=False)) | {
        "estimated_cost_usd": round(sum(call.cost or 0 for call in calls), 12),
        "cost_status": "unknown" if any(call.cost is None for call in calls) else "estimated" if calls else None,
    }


def by_model(calls: list[LoggedCall]) -> list[dict[str, Any]]:
    grouped = defaultdict(list)
    for call in calls:
        grouped[call.model].append(call)
    return [{"model": model, **summed(own)} for model, own in grouped.items()]
