"""Looks up a model's window, output limit and inputs: in the caches that Hermes keeps, else by its family."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from hermes_tui.config.files import read_config_text, table
from hermes_tui.config.known_providers import KNOWN, is_hosted_at, provider_at
from hermes_tui.config.settings import Price
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled, suppress_and_log

# The first pattern that is found in the name counts. Dots and hyphens are the same.
_WINDOWS = (
    (r"claude-(fable|(opus|sonnet)-5|sonnet-4-6|opus-4-[678])", 1_000_000),
    (r"claude|grok-composer", 200_000),
    (r"gpt-5-(3-codex-spark|1-chat)", 128_000),
    (r"gpt-5-(4(?!-mini|-nano)|5|6-(luna|terra|sol))|gpt-6", 1_050_000),
    (r"gpt-5", 400_000),
    (r"gpt-4-1", 1_047_576),
    (r"glm-5-2:free", 256_000),
    (r"glm-5-3(?!.*(:batch|:us|flashx))", 1_310_720),
    (r"gemini|qwen3-[67]-plus|glm-5-[23]|kimi-k3|^k3$|mimo-v2-(pro|5|6)", 1_048_576),
    (r"muse-spark|inkling|hy4|x-preview-f|ox-alpha", 1_048_576),
    (r"deepseek-(v4-(pro|(1-)?flash)|flash|chat|reasoner)|qwen3-(coder-plus|8-(max|flash))", 1_000_000),
    (r"minimax-m3|grok-4-3|nemotron-3-5-(lightning|super-vl)", 1_000_000),
    (r"grok-4-(fast|20)", 2_000_000),
    (r"grok-(4-[56]|build-latest)", 500_000),
    (r"gemma-?4|grok-(4|build|code-fast)", 256_000),
    (r"gemma(?!-3)|grok-2-vision", 8_192),
    (r"gpt-4|deepseek", 128_000),
    (r"qwen3-(coder|max)|kimi|solar-open2|hy3|trinity|elephant|union-alpha|laguna|mimo-v2-(omni|flash)", 262_144),
    (r"glm-4-6v", 131_072),
    (r"minimax|glm-(4-6|4-7(?!-flash)|5(?!v?-turbo))", 204_800),
    (r"glm", 202_752),
    (r"solar-pro2", 65_536),
    (r"solar-mini", 32_768),
    (r"gemma|llama|qwen|grok|solar-pro3|nemotron", 131_072),
    (r"solar-", 524_288),
)
_OUTPUT_LIMITS = (
    (r"claude-3-(opus|sonnet|haiku)", 4_096),
    (r"claude-3-5", 8_192),
    (r"claude-(sonnet-4|opus-4-5|haiku-4-5)", 64_000),
    (r"claude-opus-4(?!-[678])", 32_000),
    (r"qwen3", 65_536),
    (r"minimax", 131_072),
)
_OTHER_OUTPUT_LIMIT = 128_000
# Hosts that models.dev lists, beside the providers' default ones.
_CATALOGUES = {
    "bigmodel.cn": "zai",
    "kimi.com": "kimi-for-coding",
    "stepfun.com": "stepfun",
    "dashscope.aliyuncs.com": "alibaba",
    "xiaomimimo.com": "xiaomi",
    "groq.com": "groq",
    "mistral.ai": "mistral",
    "together.xyz": "togetherai",
    "cerebras.ai": "cerebras",
}


class ModelFacts(NamedTuple):
    """What is known of a model. Zero and None mean unknown."""

    window: int = 0
    output_limit: int = 0
    takes_images: bool | None = None


def _by_family(figures: tuple[tuple[str, int], ...], model: str) -> int:
    name = model.lower().replace(".", "-")
    return next((figure for pattern, figure in figures if re.search(pattern, name)), 0)


def family_window(model: str) -> int:
    return _by_family(_WINDOWS, model)


def family_output_limit(model: str) -> int:
    return _by_family(_OUTPUT_LIMITS, model) or _OTHER_OUTPUT_LIMIT


def token_count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 64 <= value < 1e9 else 0


def _models_dev(text: str) -> dict[str, dict[str, ModelFacts]]:
    def facts(entry: dict[str, Any]) -> ModelFacts:
        limit, inputs = table(entry.get("limit")), table(entry.get("modalities")).get("input")
        images = "image" in inputs if isinstance(inputs, list) else None
        return ModelFacts(token_count(limit.get("context")), token_count(limit.get("output")), images)

    return {
        provider: {name: facts(table(entry)) for name, entry in table(table(listed).get("models")).items()}
        for provider, listed in table(json.loads(text)).items()
    }


def _openrouter_windows(text: str) -> dict[str, int]:
    return {name: token_count(table(entry).get("context_length")) for name, entry in table(json.loads(text)).items()}


def _learnt_windows(text: str) -> dict[str, int]:
    import yaml

    with suppress_and_log(yaml.YAMLError):
        stored = table(yaml.load(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        return {str(key).rstrip("/"): token_count(size) for key, size in table(stored.get("context_lengths")).items()}
    return {}


def _offered_names(text: str) -> dict[str, list[str]]:
    listed = {provider: table(entry).get("models") for provider, entry in table(json.loads(text)).items()}
    return {provider: list(map(str, names)) for provider, names in listed.items() if isinstance(names, list)}


@lru_cache(maxsize=8)
def _parsed(path: Path, stamp: tuple[int, int], parse: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    with suppress_and_log(UserError, ValueError, RecursionError):
        return parse(read_config_text(path))
    return {}


def _cache(path: Path, parse: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    """Read one of Hermes' caches, once until it changes. A missing or damaged one says nothing."""
    with suppress_and_log(OSError):
        if path.is_file():
            status = path.stat()
            return _parsed(path, (status.st_mtime_ns, status.st_size), parse)
    return {}


class HermesCaches:
    """What Hermes' caches hold for one endpoint."""

    def __init__(self, folder: Path, provider: str, base_url: str) -> None:
        self._folder = folder
        self._provider = provider_at(base_url) if provider == "custom" else provider
        # Hermes calls Gemini at the address without this ending.
        self._urls = (base_url, base_url.removesuffix("/openai"), base_url.removesuffix("/v1"))

    def _catalogue(self) -> dict[str, ModelFacts]:
        """Give models.dev's list for the host. An unknown one has none: it may borrow a famous model's name."""
        name = KNOWN[self._provider].catalogue or self._provider if self._provider else ""
        if not name and urlsplit(self._urls[0]).hostname:
            name = next((name for host, name in _CATALOGUES.items() if is_hosted_at(self._urls[0], host)), "")
        return table(name and _cache(self._folder / "models_dev_cache.json", _models_dev).get(name))

    def _learnt(self) -> dict[str, int]:
        """Give the windows that Hermes has noted, except LM Studio's, which differ with each load."""
        if self._provider == "lmstudio":
            return {}
        return _cache(self._folder / "context_length_cache.yaml", _learnt_windows)

    def facts(self, model: str) -> ModelFacts:
        listed = {name.lower(): facts for name, facts in self._catalogue().items()}
        spellings = (model.lower() + ending for ending in ("", ":cloud", "-cloud"))
        found = next((listed[name] for name in spellings if name in listed), ModelFacts())
        window = next(filter(None, (self._learnt().get(f"{model}@{url}") for url in self._urls)), 0)
        if not window and self._provider == "openrouter":
            window = _cache(self._folder / "cache/openrouter_model_metadata.json", _openrouter_windows).get(model, 0)
        return found._replace(window=window or found.window)

    def names(self) -> list[str]:
        offered = _cache(self._folder / "provider_models_cache.json", _offered_names).get(self._provider, [])
        used = [key.removesuffix(f"@{url}") for key in self._learnt() for url in self._urls if key.endswith(f"@{url}")]
        return [*offered, *used, *self._catalogue()]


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
