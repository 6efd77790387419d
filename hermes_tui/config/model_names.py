"""A model's name as its provider wants it. Hermes accepts other spellings, so profiles hold them."""

import re

from hermes_tui.config.known_providers import ALIASES, WireName

_DROP_OWN_PREFIX = re.compile(r"anthropic|deepseek|zai|kimi-.*|minimax.*|alibaba|xiaomi|arcee|ollama-cloud|gemini|xai")
_OTHER_PREFIXES = {"qwen": "alibaba", "aliyun": "alibaba", "deep-seek": "deepseek"}
_KEEP_DOTS = re.compile(r"dashscope|aliyuncs|minimax|opencode\.ai|api\.z\.ai|bigmodel\.cn|xiaomimimo")


def _without_vendor(model: str, provider: str) -> str:
    prefix, _slash, rest = model.partition("/")
    prefix = prefix.strip().lower()
    if provider == "custom":
        drops = prefix in ("custom", "ollama")
    elif provider.startswith("opencode-"):
        drops = True
    else:
        vendor = _OTHER_PREFIXES.get(prefix) or ALIASES.get(prefix, prefix)
        drops = vendor == provider and _DROP_OWN_PREFIX.fullmatch(provider) is not None
    return rest.strip() if drops and rest.strip() else model


def _deepseek_name(model: str) -> str:
    if re.fullmatch(r"deepseek-v\d+([-.].+)?", model):
        return model
    return "deepseek-reasoner" if re.search("reason(er|ing)|r1|think|cot", model) else "deepseek-chat"


def provider_spelling(model: str, provider: str) -> str:
    name = _without_vendor(model, provider)
    if provider == "xiaomi":
        return name.lower()
    if "/" in name or not name:
        return name
    if provider == "deepseek":
        return _deepseek_name(name.lower())
    if provider == "anthropic" or (provider == "opencode-zen" and name.lower().startswith("claude-")):
        return name.replace(".", "-")
    return name


def protocol_spelling(model: str, protocol: WireName, base_url: str) -> str:
    """Over Messages, Claude goes by Anthropic's own names at most hosts."""
    if protocol != "messages":
        return model
    name = re.sub("(?i)^anthropic/", "", model)
    return name.replace(".", "-") if name.lower().startswith("claude-") and not _KEEP_DOTS.search(base_url) else name
