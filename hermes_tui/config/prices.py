"""Prices tokens, by the user's own prices or else the genai-prices list. An unknown price stays unknown."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from hermes_tui.config.model_facts import family_window
from hermes_tui.config.settings import Price
from hermes_tui.system.log import handled

_LIST_NAMES = {
    "openai-api": "openai",
    "kimi-coding": "moonshotai",
    "kimi-coding-cn": "moonshotai",
    "gemini": "google",
    "xai": "x-ai",
    "azure-foundry": "azure",
}


def _listed(tokens: Sequence[float], model: str, provider: str, base_url: str) -> Any:
    import genai_prices  # 200 ms

    uncached, output, cache_read, cache_write, *_others = tokens
    usage = genai_prices.Usage(
        input_tokens=uncached + cache_read + cache_write,
        output_tokens=output,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
    )
    try:
        if provider and provider != "custom":
            return genai_prices.calc_price(usage, model, provider_id=_LIST_NAMES.get(provider, provider))
        if urlsplit(base_url).hostname:
            # A local server may borrow a famous model's name; its price is not that model's.
            return genai_prices.calc_price(usage, model, provider_api_url=base_url)
        return genai_prices.calc_price(usage, model, provider_id="openrouter" if "/" in model else None)
    except (LookupError, ValueError) as error:
        handled(error)
        return None


def price_of(
    tokens: Sequence[float], model: str, provider: str, base_url: str, own_prices: Mapping[str, Price]
) -> float | None:
    """Give the dollars for (uncached input, output, cache read, cache write)."""
    if own := own_prices.get(model):
        rates = (own.input if rate < 0 else rate for rate in own)
        return sum(count * rate for count, rate in zip(tokens, rates, strict=False)) / 1e6
    calculation = _listed(tokens, model, provider, base_url)
    return None if calculation is None else float(calculation.total_price)


def listed_context_window(model: str, provider: str, base_url: str) -> int | None:
    """Guess the window of a model of which neither the profile nor Hermes' caches say anything."""
    if usual := family_window(model):
        return usual
    calculation = _listed((1, 1, 0, 0), model, provider, base_url)
    window: int | None = calculation and calculation.model.context_window
    return window
