"""Hermes' names for providers, with their key variables and endpoints."""

from typing import NamedTuple
from urllib.parse import urlsplit


class KnownProvider(NamedTuple):
    key_variables: tuple[str, ...]
    base_url: str
    url_variable: str
    needs_key: bool = True


# In the order in which Hermes picks one when the profile names none.
KNOWN = {
    "openrouter": KnownProvider(
        ("OPENROUTER_API_KEY", "OPENAI_API_KEY"), "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL"
    ),
    "openai-api": KnownProvider(("OPENAI_API_KEY",), "https://api.openai.com/v1", "OPENAI_BASE_URL"),
    "gemini": KnownProvider(
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "https://generativelanguage.googleapis.com/v1beta", "GEMINI_BASE_URL"
    ),
    "zai": KnownProvider(
        ("GLM_API_KEY", "ZAI_API_KEY", "Z_AI_API_KEY"), "https://api.z.ai/api/paas/v4", "GLM_BASE_URL"
    ),
    "kimi-coding": KnownProvider(
        ("KIMI_API_KEY", "KIMI_CODING_API_KEY"), "https://api.moonshot.ai/v1", "KIMI_BASE_URL"
    ),
    "minimax": KnownProvider(("MINIMAX_API_KEY",), "https://api.minimax.io/anthropic", "MINIMAX_BASE_URL"),
    "anthropic": KnownProvider(("ANTHROPIC_API_KEY",), "https://api.anthropic.com", "ANTHROPIC_BASE_URL"),
    "alibaba": KnownProvider(
        ("DASHSCOPE_API_KEY",), "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_BASE_URL"
    ),
    "deepseek": KnownProvider(("DEEPSEEK_API_KEY",), "https://api.deepseek.com/v1", "DEEPSEEK_BASE_URL"),
    "ollama-cloud": KnownProvider(("OLLAMA_API_KEY",), "https://ollama.com/v1", "OLLAMA_BASE_URL"),
    "lmstudio": KnownProvider(("LM_API_KEY",), "http://127.0.0.1:1234/v1", "LM_BASE_URL", needs_key=False),
    "custom": KnownProvider((), "", "CUSTOM_BASE_URL", needs_key=False),
}
ALIASES = {
    "claude": "anthropic",
    "dashscope": "alibaba",
    "kimi": "kimi-coding",
    "moonshot": "kimi-coding",
    "glm": "zai",
    "zhipu": "zai",
    "google": "gemini",
    "openai": "openai-api",
    **dict.fromkeys(("ollama", "local", "vllm", "llamacpp", "llama.cpp"), "custom"),
}
HERMES_ONLY = frozenset(
    {"nous", "openai-codex", "xai-oauth", "qwen-oauth", "minimax-oauth", "copilot", "bedrock", "vertex"}
)
OAUTH_VARIABLES = ("ANTHROPIC_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
KIMI_CODING_URL = "https://api.kimi.com/coding"

# Hermes names a key after any host's second-last label, which would give GROQ_API_KEY to groq.example too.
_VENDOR_DOMAINS = """
    ai21.com anthropic.com arcee.ai baseten.co bigmodel.cn cerebras.ai chutes.ai cohere.ai cohere.com deepinfra.com
    deepseek.com featherless.ai fireworks.ai friendli.ai groq.com huggingface.co hyperbolic.xyz kilo.ai kimi.com
    minimax.io minimaxi.com mistral.ai moonshot.ai moonshot.cn nebius.com novita.ai nvidia.com ollama.com
    openai.azure.com openai.com opencode.ai openrouter.ai perplexity.ai poe.com sambanova.ai siliconflow.cn
    siliconflow.com stepfun.ai stepfun.com together.ai together.xyz upstage.ai venice.ai xiaomimimo.com
"""
_PLACEHOLDERS = ("changeme", "dummy", "example", "none", "null", "placeholder", "your_api_key", "your_api_key_here")


def is_hosted_at(url: str, *domains: str) -> bool:
    """Subdomains count."""
    return f".{urlsplit(url).hostname}".removesuffix(".").endswith(tuple(f".{domain}" for domain in domains))


def vendor_variable(url: str) -> str:
    """The variable for the key that belongs to this host. Most hosts have none."""
    domain = next((domain for domain in _VENDOR_DOMAINS.split() if is_hosted_at(url, domain)), "")
    return domain and f"{domain.partition('.')[0].upper()}_API_KEY"


def is_real_key(value: str) -> bool:
    return len(value) >= 4 and value.lower().replace("-", "_") not in _PLACEHOLDERS
