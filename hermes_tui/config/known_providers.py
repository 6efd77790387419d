"""Hermes' providers that take an API key: their names, variables, endpoints, protocols and spellings of models."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from hermes_tui.config.endpoints import WireName, is_loopback


class KnownProvider(NamedTuple):
    base_url: str
    stem: str
    """`STEM_BASE_URL` names another address, and `STEM_API_KEY` holds the key."""
    aliases: str
    keys: str | None = None
    """The variables that may hold the key, in order, where that is not just `STEM_API_KEY`."""
    catalogue: str = ""
    """Its id at models.dev, where that is not Hermes' id."""
    protocols: Mapping[str, WireName] = {}
    """By the start of the model's name. With no match, `api_mode` and the address decide."""
    max_tokens: int = 0
    """Asked for where the server's own default would cut replies short."""
    needs_key: bool = True
    usual_protocol: WireName = "chat"
    """At an address that implies none."""

    @property
    def key_variables(self) -> tuple[str, ...]:
        return (f"{self.stem}_API_KEY",) if self.keys is None else tuple(self.keys.split())

    @property
    def url_variable(self) -> str:
        return self.stem and f"{self.stem}_BASE_URL"


_OPENCODE: dict[str, WireName] = {
    **dict.fromkeys(("claude-", "qwen", "union-alpha"), "messages"),
    **dict.fromkeys(("gpt-", "grok-", "muse-spark"), "responses"),
}
# In the order in which Hermes picks one when the profile names none.
KNOWN = {
    "openrouter": KnownProvider(
        "https://openrouter.ai/api/v1", "OPENROUTER", "or", keys="OPENROUTER_API_KEY OPENAI_API_KEY"
    ),
    "openai-api": KnownProvider(
        "https://api.openai.com/v1", "OPENAI", "openai", catalogue="openai", usual_protocol="responses"
    ),
    "lmstudio": KnownProvider("http://127.0.0.1:1234/v1", "LM", "lm-studio lm_studio", needs_key=False),
    "gemini": KnownProvider(
        "https://generativelanguage.googleapis.com/v1beta",
        "GEMINI",
        "google google-gemini google-ai-studio",
        keys="GOOGLE_API_KEY GEMINI_API_KEY",
        catalogue="google",
    ),
    "zai": KnownProvider(
        "https://api.z.ai/api/paas/v4", "GLM", "glm z-ai z.ai zhipu", keys="GLM_API_KEY ZAI_API_KEY Z_AI_API_KEY"
    ),
    "kimi-coding": KnownProvider(
        "https://api.moonshot.ai/v1",
        "KIMI",
        "kimi moonshot kimi-for-coding",
        keys="KIMI_API_KEY KIMI_CODING_API_KEY",
        catalogue="kimi-for-coding",
        max_tokens=32_000,
    ),
    "kimi-coding-cn": KnownProvider(
        "https://api.moonshot.cn/v1",
        "",
        "kimi-cn moonshot-cn",
        keys="KIMI_CN_API_KEY",
        catalogue="kimi-for-coding",
        max_tokens=32_000,
    ),
    "stepfun": KnownProvider("https://api.stepfun.ai/step_plan/v1", "STEPFUN", "step stepfun-coding-plan"),
    "arcee": KnownProvider("https://api.arcee.ai/api/v1", "ARCEE", "arcee-ai arceeai", keys="ARCEEAI_API_KEY"),
    "gmi": KnownProvider("https://api.gmi-serving.com/v1", "GMI", "gmi-cloud gmicloud"),
    "actual": KnownProvider(
        "https://api.actual.inc/v1", "ACTUAL", "actual-computer actualcomputer aci", protocols={"": "chat"}
    ),
    "minimax": KnownProvider("https://api.minimax.io/anthropic", "MINIMAX", "mini-max"),
    "anthropic": KnownProvider(
        "https://api.anthropic.com", "ANTHROPIC", "claude claude-code claude-oauth", protocols={"": "messages"}
    ),
    "alibaba": KnownProvider(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE",
        "dashscope alibaba-cloud qwen-dashscope aliyun",
    ),
    "alibaba-coding-plan": KnownProvider(
        "https://coding-intl.dashscope.aliyuncs.com/v1",
        "ALIBABA_CODING_PLAN",
        "alibaba-coding alibaba_coding alibaba_coding_plan dashscope-coding",
        keys="ALIBABA_CODING_PLAN_API_KEY DASHSCOPE_API_KEY",
    ),
    "minimax-cn": KnownProvider("https://api.minimaxi.com/anthropic", "MINIMAX_CN", "minimax-china minimax_cn"),
    "deepseek": KnownProvider("https://api.deepseek.com/v1", "DEEPSEEK", "deepseek-chat deep-seek"),
    "xai": KnownProvider("https://api.x.ai/v1", "XAI", "grok x-ai x.ai", protocols={"": "responses"}),
    "nvidia": KnownProvider(
        "https://integrate.api.nvidia.com/v1", "NVIDIA", "nvidia-nim nim build-nvidia nemotron", max_tokens=16_384
    ),
    "ai-gateway": KnownProvider(
        "https://ai-gateway.vercel.sh/v1",
        "AI_GATEWAY",
        "vercel vercel-ai-gateway ai_gateway aigateway",
        catalogue="vercel",
    ),
    "opencode-zen": KnownProvider(
        "https://opencode.ai/zen/v1",
        "OPENCODE_ZEN",
        "opencode opencode_zen zen",
        catalogue="opencode",
        protocols={**_OPENCODE, "": "chat"},
    ),
    "opencode-go": KnownProvider(
        "https://opencode.ai/zen/go/v1",
        "OPENCODE_GO",
        "go opencode_go opencode-go-sub",
        protocols={**_OPENCODE, "minimax-": "messages", "": "chat"},
    ),
    "kilocode": KnownProvider(
        "https://api.kilo.ai/api/gateway", "KILOCODE", "kilo kilo-code kilo-gateway", catalogue="kilo"
    ),
    "huggingface": KnownProvider(
        "https://router.huggingface.co/v1", "HF", "hf hugging-face huggingface-hub", keys="HF_TOKEN"
    ),
    "xiaomi": KnownProvider("https://api.xiaomimimo.com/v1", "XIAOMI", "mimo xiaomi-mimo"),
    "tencent-tokenhub": KnownProvider(
        "https://tokenhub.tencentmaas.com/v1", "TOKENHUB", "tencent tokenhub tencent-cloud tencentmaas"
    ),
    "tencent-tokenplan": KnownProvider(
        "https://api.lkeap.cloud.tencent.com/plan/anthropic", "TOKENPLAN", "tokenplan tencent-lkeap"
    ),
    "ollama-cloud": KnownProvider("https://ollama.com/v1", "OLLAMA", "ollama_cloud"),
    "azure-foundry": KnownProvider(
        "",
        "AZURE_FOUNDRY",
        "azure azure-ai azure-ai-foundry",
        protocols=dict.fromkeys(("gpt-5", "codex", "o1", "o3", "o4"), "responses"),
    ),
    "alibaba-cn": KnownProvider(
        "https://dashscope.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_CN",
        "dashscope-cn alibaba-cloud-cn",
        keys="DASHSCOPE_API_KEY",
    ),
    "alibaba-token-plan": KnownProvider(
        "https://token-plan.ap-southeast-1.maas.aliyuncs.com/compatible-mode/v1",
        "ALIBABA_TOKEN_PLAN",
        "dashscope-token-plan",
    ),
    "alibaba-token-plan-cn": KnownProvider(
        "https://token-plan.cn-beijing.maas.aliyuncs.com/compatible-mode/v1",
        "ALIBABA_TOKEN_PLAN_CN",
        "dashscope-token-plan-cn",
        keys="ALIBABA_TOKEN_PLAN_CN_API_KEY ALIBABA_TOKEN_PLAN_API_KEY",
    ),
    "alibaba-coding-plan-cn": KnownProvider(
        "https://coding.dashscope.aliyuncs.com/v1",
        "ALIBABA_CODING_PLAN_CN",
        "alibaba-coding-cn dashscope-coding-cn",
        keys="ALIBABA_CODING_PLAN_CN_API_KEY ALIBABA_CODING_PLAN_API_KEY DASHSCOPE_API_KEY",
    ),
    "commandcode": KnownProvider("https://api.commandcode.ai/provider/v1", "COMMANDCODE", "commandcode-chat"),
    "commandcode-anthropic": KnownProvider(
        "https://api.commandcode.ai/provider/v1",
        "COMMANDCODE_ANTHROPIC",
        "commandcode-claude",
        keys="COMMANDCODE_API_KEY",
        usual_protocol="messages",
    ),
    "deepinfra": KnownProvider("https://api.deepinfra.com/v1/openai", "DEEPINFRA", "deep-infra deepinfra-ai"),
    "fireworks": KnownProvider(
        "https://api.fireworks.ai/inference/v1",
        "",
        "fireworks-ai fw",
        keys="FIREWORKS_API_KEY",
        catalogue="fireworks-ai",
    ),
    "meta-ai": KnownProvider(
        "https://api.meta.ai/v1",
        "META",
        "meta muse muse-spark model-api msl",
        keys="MODEL_API_KEY META_API_KEY META_MODEL_API_KEY",
        catalogue="meta",
        max_tokens=16_384,
        usual_protocol="responses",
    ),
    "nebius-token-factory": KnownProvider(
        "https://api.tokenfactory.nebius.com/v1",
        "NEBIUS",
        "nebius nebius-tokenfactory nebius-tf token-factory tokenfactory",
        keys="NEBIUS_API_KEY NEBIUS_TOKEN_FACTORY_API_KEY",
    ),
    "novita": KnownProvider("https://api.novita.ai/openai/v1", "NOVITA", "novita-ai novitaai", catalogue="novita-ai"),
    "router": KnownProvider(
        "https://api.router.com/v1",
        "RAMP_ROUTER",
        "ramp-router ramp router.com",
        keys="RAMP_ROUTER_API_KEY ROUTER_API_KEY",
        usual_protocol="responses",
    ),
    "upstage": KnownProvider("https://api.upstage.ai/v1", "UPSTAGE", "solar"),
    "custom": KnownProvider("", "CUSTOM", "ollama local vllm llamacpp llama.cpp llama-cpp", keys="", needs_key=False),
}
ALIASES = {alias: name for name, known in KNOWN.items() for alias in known.aliases.split()}
PLUGINS = frozenset(list(KNOWN)[list(KNOWN).index("alibaba-cn") : -1])
"""Hermes has these only as plugins, whose aliases heed `model.base_url` as an id does."""
_LOGINS = """
    nous nous-portal openai-codex codex xai-oauth grok-oauth qwen-oauth qwen qwen-portal qwen-cli minimax-oauth
    copilot copilot-acp github github-copilot bedrock aws aws-bedrock vertex vertex-ai google-vertex moa
    nousresearch openai_codex chatgpt chatgpt-codex x-ai-oauth xai-grok-oauth minimax_oauth minimax-portal
    minimax-global minimax-oauth-io github-models github-model github-copilot-acp copilot-acp-agent amazon
    amazon-bedrock gcp-vertex vertexai solstice solstice-oauth
"""
HERMES_ONLY = frozenset(_LOGINS.split())
_LOGIN_IDS = ("nous", "openai-codex", "xai-oauth", "qwen-oauth", "minimax-oauth", "copilot", "bedrock", "vertex")
IDS = frozenset({*KNOWN, *_LOGIN_IDS}) - {"custom"}
"""The names that an entry in config.yaml cannot take over."""
OAUTH_VARIABLES = ("ANTHROPIC_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
KIMI_CODING_URL = "https://api.kimi.com/coding"

# Hermes names a key after any host's second-last label, which would give GROQ_API_KEY to groq.example too.
_VENDOR_DOMAINS = """
    ai21.com anthropic.com arcee.ai baseten.co bigmodel.cn cerebras.ai chutes.ai cohere.ai cohere.com deepinfra.com
    deepseek.com featherless.ai fireworks.ai friendli.ai groq.com huggingface.co hyperbolic.xyz kilo.ai kimi.com
    minimax.io minimaxi.com mistral.ai moonshot.ai moonshot.cn nebius.com novita.ai nvidia.com ollama.com
    openai.azure.com openai.com opencode.ai openrouter.ai perplexity.ai poe.com sambanova.ai siliconflow.cn
    siliconflow.com stepfun.ai stepfun.com together.ai together.xyz upstage.ai venice.ai x.ai xiaomimimo.com
"""
_PLACEHOLDER = re.compile(
    r"changeme|dummy|example|none|null|placeholder|your_api_key|your_.*_here|(sk_|ghp_|hf_)?[x_ ]+"
)


def is_hosted_at(url: str, *domains: str) -> bool:
    """Say whether an address is at one of these domains, or below one."""
    return f".{urlsplit(url).hostname}".removesuffix(".").endswith(tuple(f".{domain}" for domain in domains))


def vendor_variable(url: str) -> str:
    """Name the variable for the key that belongs to this host. Most hosts have none."""
    domain = next((domain for domain in _VENDOR_DOMAINS.split() if is_hosted_at(url, domain)), "")
    vendor = "xai" if domain == "x.ai" else domain.partition(".")[0]
    return vendor and f"{vendor.upper()}_API_KEY"


def is_real_key(value: str) -> bool:
    return len(value) >= 4 and not _PLACEHOLDER.fullmatch(value.lower().replace("-", "_"))


def is_openrouter_key(value: str) -> bool:
    return value.startswith("sk-or-")


def provider_at(url: str) -> str:
    """Name the hosted provider that this address belongs to, if any."""
    host = urlsplit(url).hostname
    hosted = [name for name, known in KNOWN.items() if known.needs_key and urlsplit(known.base_url).hostname == host]
    return next((name for name in hosted if url.startswith(KNOWN[name].base_url)), hosted[0] if host and hosted else "")


def implied_protocol(url: str) -> WireName:
    parts = urlsplit(url)
    path = parts.path.lower().rstrip("/").removesuffix("/v1")
    if is_hosted_at(url, "api.openai.com", "api.x.ai", "api.meta.ai", "api.router.com"):
        return "responses"
    is_messages = parts.hostname == "api.anthropic.com" or path.endswith("/anthropic")
    return "messages" if is_messages or url.startswith(KIMI_CODING_URL) else "chat"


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
    """Spell a model's name as its provider wants it. Hermes accepts other spellings, so profiles hold them."""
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
    """Spell Claude's name as Anthropic does, which most hosts want over Messages."""
    if protocol != "messages":
        return model
    name = re.sub("(?i)^anthropic/", "", model)
    return name.replace(".", "-") if name.lower().startswith("claude-") and not _KEEP_DOTS.search(base_url) else name


def api_root(name: str, url: str) -> str:
    """Give the address under which a provider has the protocols that we speak."""
    if name == "lmstudio":
        return re.sub(r"(/api)?(/v1)?$", "", url, count=1) + "/v1"
    if name == "actual" and not urlsplit(url).path and (is_loopback(url) or provider_at(url) == name):
        return f"{url}/v1"
    if name.startswith("opencode-") and is_hosted_at(url, "opencode.ai"):
        return url.removesuffix("/v1") + "/v1"
    return f"{url}/openai" if name == "gemini" and url.endswith("/v1beta") else url
