"""Hermes' providers that take an API key, as data: names, variables, endpoints and protocols."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

WireName = Literal["chat", "messages", "responses"]


class KnownProvider(NamedTuple):
    base_url: str
    keys: str
    """The variables that may hold the key, in order."""
    url_variable: str = ""
    aliases: str = ""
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
        return tuple(self.keys.split())


_OPENCODE: dict[str, WireName] = {
    **dict.fromkeys(("claude-", "qwen", "union-alpha"), "messages"),
    **dict.fromkeys(("gpt-", "grok-", "muse-spark"), "responses"),
}
# In the order in which Hermes picks one when the profile names none.
KNOWN = {
    "openrouter": KnownProvider(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY OPENAI_API_KEY", "OPENROUTER_BASE_URL", "or"
    ),
    "openai-api": KnownProvider(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        "openai",
        catalogue="openai",
        usual_protocol="responses",
    ),
    "lmstudio": KnownProvider(
        "http://127.0.0.1:1234/v1", "LM_API_KEY", "LM_BASE_URL", "lm-studio lm_studio", needs_key=False
    ),
    "gemini": KnownProvider(
        "https://generativelanguage.googleapis.com/v1beta",
        "GOOGLE_API_KEY GEMINI_API_KEY",
        "GEMINI_BASE_URL",
        "google google-gemini google-ai-studio",
        catalogue="google",
    ),
    "zai": KnownProvider(
        "https://api.z.ai/api/paas/v4", "GLM_API_KEY ZAI_API_KEY Z_AI_API_KEY", "GLM_BASE_URL", "glm z-ai z.ai zhipu"
    ),
    "kimi-coding": KnownProvider(
        "https://api.moonshot.ai/v1",
        "KIMI_API_KEY KIMI_CODING_API_KEY",
        "KIMI_BASE_URL",
        "kimi moonshot kimi-for-coding",
        catalogue="kimi-for-coding",
        max_tokens=32_000,
    ),
    "kimi-coding-cn": KnownProvider(
        "https://api.moonshot.cn/v1",
        "KIMI_CN_API_KEY",
        "",
        "kimi-cn moonshot-cn",
        catalogue="kimi-for-coding",
        max_tokens=32_000,
    ),
    "stepfun": KnownProvider(
        "https://api.stepfun.ai/step_plan/v1", "STEPFUN_API_KEY", "STEPFUN_BASE_URL", "step stepfun-coding-plan"
    ),
    "arcee": KnownProvider("https://api.arcee.ai/api/v1", "ARCEEAI_API_KEY", "ARCEE_BASE_URL", "arcee-ai arceeai"),
    "gmi": KnownProvider("https://api.gmi-serving.com/v1", "GMI_API_KEY", "GMI_BASE_URL", "gmi-cloud gmicloud"),
    "actual": KnownProvider(
        "https://api.actual.inc/v1",
        "ACTUAL_API_KEY",
        "ACTUAL_BASE_URL",
        "actual-computer actualcomputer aci",
        protocols={"": "chat"},
    ),
    "minimax": KnownProvider("https://api.minimax.io/anthropic", "MINIMAX_API_KEY", "MINIMAX_BASE_URL", "mini-max"),
    "anthropic": KnownProvider(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "claude claude-code claude-oauth",
        protocols={"": "messages"},
    ),
    "alibaba": KnownProvider(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_API_KEY",
        "DASHSCOPE_BASE_URL",
        "dashscope alibaba-cloud qwen-dashscope aliyun",
    ),
    "alibaba-coding-plan": KnownProvider(
        "https://coding-intl.dashscope.aliyuncs.com/v1",
        "ALIBABA_CODING_PLAN_API_KEY DASHSCOPE_API_KEY",
        "ALIBABA_CODING_PLAN_BASE_URL",
        "alibaba-coding alibaba_coding alibaba_coding_plan dashscope-coding",
    ),
    "minimax-cn": KnownProvider(
        "https://api.minimaxi.com/anthropic", "MINIMAX_CN_API_KEY", "MINIMAX_CN_BASE_URL", "minimax-china minimax_cn"
    ),
    "deepseek": KnownProvider(
        "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL", "deepseek-chat deep-seek"
    ),
    "xai": KnownProvider(
        "https://api.x.ai/v1", "XAI_API_KEY", "XAI_BASE_URL", "grok x-ai x.ai", protocols={"": "responses"}
    ),
    "nvidia": KnownProvider(
        "https://integrate.api.nvidia.com/v1",
        "NVIDIA_API_KEY",
        "NVIDIA_BASE_URL",
        "nvidia-nim nim build-nvidia nemotron",
        max_tokens=16_384,
    ),
    "ai-gateway": KnownProvider(
        "https://ai-gateway.vercel.sh/v1",
        "AI_GATEWAY_API_KEY",
        "AI_GATEWAY_BASE_URL",
        "vercel vercel-ai-gateway ai_gateway aigateway",
        catalogue="vercel",
    ),
    "opencode-zen": KnownProvider(
        "https://opencode.ai/zen/v1",
        "OPENCODE_ZEN_API_KEY",
        "OPENCODE_ZEN_BASE_URL",
        "opencode opencode_zen zen",
        catalogue="opencode",
        protocols={**_OPENCODE, "": "chat"},
    ),
    "opencode-go": KnownProvider(
        "https://opencode.ai/zen/go/v1",
        "OPENCODE_GO_API_KEY",
        "OPENCODE_GO_BASE_URL",
        "go opencode_go opencode-go-sub",
        protocols={**_OPENCODE, "minimax-": "messages", "": "chat"},
    ),
    "kilocode": KnownProvider(
        "https://api.kilo.ai/api/gateway",
        "KILOCODE_API_KEY",
        "KILOCODE_BASE_URL",
        "kilo kilo-code kilo-gateway",
        catalogue="kilo",
    ),
    "huggingface": KnownProvider(
        "https://router.huggingface.co/v1", "HF_TOKEN", "HF_BASE_URL", "hf hugging-face huggingface-hub"
    ),
    "xiaomi": KnownProvider("https://api.xiaomimimo.com/v1", "XIAOMI_API_KEY", "XIAOMI_BASE_URL", "mimo xiaomi-mimo"),
    "tencent-tokenhub": KnownProvider(
        "https://tokenhub.tencentmaas.com/v1",
        "TOKENHUB_API_KEY",
        "TOKENHUB_BASE_URL",
        "tencent tokenhub tencent-cloud tencentmaas",
    ),
    "tencent-tokenplan": KnownProvider(
        "https://api.lkeap.cloud.tencent.com/plan/anthropic",
        "TOKENPLAN_API_KEY",
        "TOKENPLAN_BASE_URL",
        "tokenplan tencent-lkeap",
    ),
    "ollama-cloud": KnownProvider("https://ollama.com/v1", "OLLAMA_API_KEY", "OLLAMA_BASE_URL", "ollama_cloud"),
    "azure-foundry": KnownProvider(
        "",
        "AZURE_FOUNDRY_API_KEY",
        "AZURE_FOUNDRY_BASE_URL",
        "azure azure-ai azure-ai-foundry",
        protocols=dict.fromkeys(("gpt-5", "codex", "o1", "o3", "o4"), "responses"),
    ),
    "alibaba-cn": KnownProvider(
        "https://dashscope.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_API_KEY",
        "DASHSCOPE_CN_BASE_URL",
        "dashscope-cn alibaba-cloud-cn",
    ),
    "alibaba-token-plan": KnownProvider(
        "https://token-plan.ap-southeast-1.maas.aliyuncs.com/compatible-mode/v1",
        "ALIBABA_TOKEN_PLAN_API_KEY",
        "ALIBABA_TOKEN_PLAN_BASE_URL",
        "dashscope-token-plan",
    ),
    "alibaba-token-plan-cn": KnownProvider(
        "https://token-plan.cn-beijing.maas.aliyuncs.com/compatible-mode/v1",
        "ALIBABA_TOKEN_PLAN_CN_API_KEY ALIBABA_TOKEN_PLAN_API_KEY",
        "ALIBABA_TOKEN_PLAN_CN_BASE_URL",
        "dashscope-token-plan-cn",
    ),
    "alibaba-coding-plan-cn": KnownProvider(
        "https://coding.dashscope.aliyuncs.com/v1",
        "ALIBABA_CODING_PLAN_CN_API_KEY ALIBABA_CODING_PLAN_API_KEY DASHSCOPE_API_KEY",
        "ALIBABA_CODING_PLAN_CN_BASE_URL",
        "alibaba-coding-cn dashscope-coding-cn",
    ),
    "commandcode": KnownProvider(
        "https://api.commandcode.ai/provider/v1", "COMMANDCODE_API_KEY", "COMMANDCODE_BASE_URL", "commandcode-chat"
    ),
    "commandcode-anthropic": KnownProvider(
        "https://api.commandcode.ai/provider/v1",
        "COMMANDCODE_API_KEY",
        "COMMANDCODE_ANTHROPIC_BASE_URL",
        "commandcode-claude",
        usual_protocol="messages",
    ),
    "deepinfra": KnownProvider(
        "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY", "DEEPINFRA_BASE_URL", "deep-infra deepinfra-ai"
    ),
    "fireworks": KnownProvider(
        "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", "", "fireworks-ai fw", catalogue="fireworks-ai"
    ),
    "meta-ai": KnownProvider(
        "https://api.meta.ai/v1",
        "MODEL_API_KEY META_API_KEY META_MODEL_API_KEY",
        "META_BASE_URL",
        "meta muse muse-spark model-api msl",
        catalogue="meta",
        max_tokens=16_384,
        usual_protocol="responses",
    ),
    "nebius-token-factory": KnownProvider(
        "https://api.tokenfactory.nebius.com/v1",
        "NEBIUS_API_KEY NEBIUS_TOKEN_FACTORY_API_KEY",
        "NEBIUS_BASE_URL",
        "nebius nebius-tokenfactory nebius-tf token-factory tokenfactory",
    ),
    "novita": KnownProvider(
        "https://api.novita.ai/openai/v1",
        "NOVITA_API_KEY",
        "NOVITA_BASE_URL",
        "novita-ai novitaai",
        catalogue="novita-ai",
    ),
    "router": KnownProvider(
        "https://api.router.com/v1",
        "RAMP_ROUTER_API_KEY ROUTER_API_KEY",
        "RAMP_ROUTER_BASE_URL",
        "ramp-router ramp router.com",
        usual_protocol="responses",
    ),
    "upstage": KnownProvider("https://api.upstage.ai/v1", "UPSTAGE_API_KEY", "UPSTAGE_BASE_URL", "solar"),
    "custom": KnownProvider(
        "", "", "CUSTOM_BASE_URL", "ollama local vllm llamacpp llama.cpp llama-cpp", needs_key=False
    ),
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
    """Subdomains count."""
    return f".{urlsplit(url).hostname}".removesuffix(".").endswith(tuple(f".{domain}" for domain in domains))


def vendor_variable(url: str) -> str:
    """The variable for the key that belongs to this host. Most hosts have none."""
    domain = next((domain for domain in _VENDOR_DOMAINS.split() if is_hosted_at(url, domain)), "")
    vendor = "xai" if domain == "x.ai" else domain.partition(".")[0]
    return vendor and f"{vendor.upper()}_API_KEY"


def is_real_key(value: str) -> bool:
    return len(value) >= 4 and not _PLACEHOLDER.fullmatch(value.lower().replace("-", "_"))


def is_openrouter_key(value: str) -> bool:
    return value.startswith("sk-or-")


def provider_at(url: str) -> str:
    """The hosted provider that this address belongs to, if any."""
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
