"""A model's name as its provider wants it. Hermes accepts other spellings, so profiles hold them."""

import re

from hermes_tui.config.known_providers import ALIASES, WireName

_DROP_OWN_PREFIX = re.compile(
    r"anthropic|deepseek|zai|kimi-.*|minimax.*|alibaba|xiaomi|arcee|ollama-cloud|nebius-.*|gemini|xai"
)
_KEEP_DOTS = re.compile(r"dashscope|aliyuncs|minimax|opencode\.ai|api\.z\.ai|bigmodel\.cn|xiaomimimo")
_RETIRED_AT_DEEPSEEK = ("deepseek-chat", "deepseek-reasoner")


def _without_vendor(model: str, provider: str) -> str:
    if provider.startswith("opencode-"):
        return model.partition("/")[2].strip() or model
    if not (parts := re.fullmatch(r"([^/:]+?)\s*[/:]\s*(.+)", model)):
        return model
    prefix = parts[1].lower()
    vendor = "alibaba" if prefix == "qwen" else ALIASES.get(prefix, prefix)
    drops = prefix == "custom" if provider == "custom" else vendor == provider and _DROP_OWN_PREFIX.fullmatch(provider)
    return parts[2] if drops else model


def provider_spelling(model: str, provider: str) -> str:
    name = _without_vendor(model, provider)
    if provider == "xiaomi":
        return name.lower()
    if "/" in name or not name:
        return name
    if provider == "deepseek":
        return "deepseek-flash" if name.lower() in _RETIRED_AT_DEEPSEEK else name.lower()
    if provider == "anthropic" or (provider == "opencode-zen" and name.lower().startswith("claude-")):
        return name.replace(".", "-")
    return name


def protocol_spelling(model: str, protocol: WireName, base_url: str) -> str:
    """Over Messages, Claude goes by Anthropic's own names at most hosts."""
    if protocol != "messages":
        return model
    name = re.sub("(?i)^anthropic/", "", model)
    return name.replace(".", "-") if name.lower().startswith("claude-") and not _KEEP_DOTS.search(base_url) else name
