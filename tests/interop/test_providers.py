"""For the same files, we choose the endpoint, key, protocol, model and window that Hermes does. Nothing is sent."""

import hashlib
import json
from pathlib import Path

import pytest

from hermes_tui.agent.builtin.context import Context
from hermes_tui.config.known_providers import KNOWN
from hermes_tui.config.models import listed_context_window
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.model.records import Row
from tests.interop.releases import CURRENT, VERSIONS

pytestmark = [pytest.mark.interop, pytest.mark.skipif(CURRENT not in VERSIONS, reason="run .ci/run interop_current")]
SCRIPT = Path(__file__).with_name("resolving.py").read_text()
MODES = {"chat_completions": "chat", "anthropic_messages": "messages", "codex_responses": "responses"}
NO_KEY = ("no-key-required", "dummy-lm-api-key", "dummy-actual-local-api-key")
HERMES_GUESS = 256_000
AZURE = {"AZURE_FOUNDRY_BASE_URL": "https://mine.example/openai/v1"}
# Only from models.dev does Hermes know at which address MiniMax speaks Messages.
MINIMAX = {"models_dev_cache.json": {name: {"api": KNOWN[name].base_url} for name in ("minimax", "minimax-cn")}}
LAB, LEFT = "https://lab.example/v1", "https://left.example/v1"


def profile(model, variables=(), files=(), **config):
    lines = "".join(f"{name}={value}\n" for name, value in dict(variables).items())
    return {"config.yaml": {"model": model, **config}, ".env": lines, **dict(files)}


def keys(*variables):
    return {name: f"key-of-{name}" for name in variables}


def root(url):
    """The SDKs add `/v1`, and we reach Gemini through its Chat Completions."""
    return url.replace("/v1beta/openai", "/v1beta").removesuffix("/v1")


def assert_same(hermes, folder, profiles):
    folders = [folder / "profiles-to-resolve" / str(number) for number in range(len(profiles))]
    for each, files in zip(folders, profiles, strict=True):
        each.mkdir(parents=True)
        for name, content in files.items():
            (each / name).parent.mkdir(exist_ok=True)
            (each / name).write_text(content if isinstance(content, str) else json.dumps(content))
    ours = [ProfileConfig(each).provider(ProviderSettings()) for each in folders]  # First: Hermes writes files.
    answers = map(json.loads, hermes._run("python", "-c", SCRIPT, *folders).splitlines())
    found = []
    for files, provider, theirs in zip(profiles, ours, answers, strict=True):
        assert "error" not in theirs, (files, theirs)
        window = provider.context_length or listed_context_window(provider.model, provider.name, provider.base_url)
        compared = {
            "url": (root(provider.base_url), root(theirs["url"])),
            "key": (provider.key.value, "" if theirs["key"] in NO_KEY else theirs["key"]),
            "protocol": (provider.protocol, MODES[theirs["mode"]]),
            "model": (provider.model, theirs["model"]),
        }
        if theirs["window"] != HERMES_GUESS or window == HERMES_GUESS or provider.model.startswith("grok"):
            compared["window"] = (window, theirs["window"])
        if theirs.get("max_tokens", theirs["window"]) < theirs["window"] and not provider.output_limit:
            body = Context(provider, "System.", [], "full", 1000).prepare([Row(1, "user", "q")]).body
            compared["max_tokens"] = (body.get("max_tokens"), theirs["max_tokens"])
        found += [
            f"{what} {pair}: {files['config.yaml']} {files['.env'][-60:]!r}"
            for what, pair in compared.items()
            if pair[0] != pair[1]
        ]
    assert not found, "\n".join(found)


@pytest.fixture
def theirs(unused_hermes):
    return json.loads(unused_hermes._run("python", "-c", SCRIPT))


def test_every_provider_by_every_name_and_variable(unused_hermes, theirs, tmp_path):
    assert list(theirs) == [name for name in KNOWN if name != "custom"]
    everyones = keys(*(name for facts in theirs.values() for name in facts["keys"])) | AZURE
    left = {"base_url": LEFT, "api_key": "left-key", "api_mode": "anthropic_messages"}
    profiles = []
    for name, facts in theirs.items():
        chosen = {"default": "m", "provider": name}
        profiles += [profile(chosen, keys(variable) | AZURE) for variable in facts["keys"]]
        # Only under the alias `or` would Hermes heed an api_mode that was left behind at OpenRouter.
        profiles += [
            profile(chosen | {"provider": each} | (left if each != "or" else {}), everyones)
            for each in (name, *facts["aliases"])
        ]
        profiles += [profile(chosen, everyones | {facts["url_variable"] or "UNUSED": LAB}, MINIMAX)]
        profiles += [profile("m", keys(facts["keys"][-1]) | AZURE)] if name != "lmstudio" else []
    assert_same(unused_hermes, tmp_path, profiles)


def test_every_model_that_hermes_offers_and_other_spellings(unused_hermes, theirs, tmp_path):
    spellings = {
        "anthropic": ["anthropic/claude-sonnet-4.5", "claude/claude-opus-4.1", "claude-3-5-haiku-latest"],
        "deepseek": [
            "deepseek/DeepSeek-V4-Pro",
            "DeepSeek-R1",
            "deepseek-chat",
            "deepseek:deepseek-reasoner",
            "other/deepseek-v3",
        ],
        "zai": ["z-ai/glm-5", "zai-org/glm-5"],
        "kimi-coding": ["moonshot/kimi-k2.5", "moonshotai/kimi-k2.5"],
        "minimax": ["minimax/MiniMax-M2.5"],
        "alibaba": ["qwen/qwen3-max"],
        "xiaomi": ["xiaomi/MiMo-V2-Pro"],
        "gemini": ["google/gemini-2.5-pro"],
        "xai": ["x-ai/grok-4"],
        "nvidia": ["nvidia/nemotron-3-nano"],
        "openrouter": ["anthropic/claude-sonnet-4.5", "gpt-5"],
        "opencode-zen": ["opencode-zen/claude-sonnet-4.5", "opencode-zen/gpt-5.4", "qwen3.6-plus"],
        "opencode-go": ["opencode-go/minimax-m2.5"],
        "azure-foundry": ["gpt-5.4", "o3", "gpt-4o"],
    }
    profiles = [
        profile({"default": model, "provider": name}, keys(facts["keys"][0]) | AZURE)
        for name, facts in theirs.items()
        for model in (*facts["models"], *spellings.get(name, ()))
    ]
    assert len(profiles) > 200
    assert_same(unused_hermes, tmp_path, profiles)


def test_the_forms_of_the_files(unused_hermes, tmp_path):
    def pool(provider, **fields):
        entry = {"id": "a1", "label": "mine", "auth_type": "api_key", "priority": 0, "source": "manual"}
        return {"auth.json": {"credential_pool": {provider: [{**entry, "access_token": "pooled-key", **fields}]}}}

    def on(provider, model="m", **more):
        return {"default": model, "provider": provider, **more}

    lab, variables = {"base_url": LAB, "key_env": "LAB_KEY"}, keys("LAB_KEY", "OPENAI_API_KEY", "GROQ_API_KEY")
    sample = on("auto", base_url=KNOWN["openrouter"].base_url)
    modes = ("responses", "openai-responses", "Anthropic", "messages", "anthropic-messages", "openai")
    glm, deepseek = keys("GLM_API_KEY"), keys("DEEPSEEK_API_KEY")
    coding = {"base_url": "https://open.bigmodel.cn/api/coding/paas/v4"}
    digest = hashlib.sha256(glm["GLM_API_KEY"].encode()).hexdigest()[:16]
    detected = [{"providers": {"zai": {"detected_endpoint": {**coding, "key_hash": each}}}} for each in (digest, "0")]
    catalogue = {"models": {"M": {"limit": {"context": 77_000, "output": 7000}}}}
    caches = {"models_dev_cache.json": dict.fromkeys(("zai", "google", "kilo", "openrouter", "openai"), catalogue)}
    learnt = {
        "context_length_cache.yaml": {"context_lengths": {f"m@{LAB}": 88_000, f"m@{KNOWN['zai'].base_url}": 99_000}}
    }
    profiles = [
        profile(on("lab", api_key="left-key", base_url=LEFT), variables, providers={"lab": lab}),
        profile(on("custom:my-lab"), variables, providers={"x": {"name": "My Lab", **lab}}),
        profile(on("custom:lab"), variables, providers={"custom:lab": lab}),
        profile(on("lab"), variables, providers={"lab": {"api": LAB, "api_key": "written", "key_env": "LAB_KEY"}}),
        profile(on("lab"), variables, providers={"lab": {"url": LAB, "api_key": "${LAB_KEY}"}}),
        profile(on("lab"), variables, providers={"lab": {**lab, "transport": "codex_responses"}}),
        profile(on("lab", "anthropic/claude-opus-4.6"), providers={"lab": {"api": "https://lab.example/anthropic"}}),
        profile({"provider": "lab"}, variables, providers={"lab": {**lab, "default_model": "entrys"}}),
        profile(on("kimi"), variables, providers={"kimi": lab}),
        profile(on("qwen"), variables, providers={"qwen": lab}),
        profile(on("deepseek"), variables | deepseek, providers={"deepseek": lab}),
        profile(on("my-lab"), variables, custom_providers=[{"name": "My Lab", "baseUrl": LAB, "apiKey": "camel"}]),
        profile(on("custom", base_url=LAB), custom_providers=[{"name": "L", "base_url": LAB, "api_key": "entrys"}]),
        profile(on("custom", base_url=LAB), custom_providers=[{"name": "L", "base_url": LEFT, "api_key": "entrys"}]),
        profile(on("custom", "ollama/qwen3", base_url=LAB, api_mode="codex_responses"), variables),
        profile(on("vllm", "vllm/m", base_url=LAB, api_key="written", api_mode="unheard-of"), variables),
        profile(on("custom", base_url="https://api.openai.com/v1"), variables),
        profile(on("custom", base_url="https://api.groq.com/openai/v1"), variables),
        profile(on("custom", api_base=LAB), variables),
        profile({"name": "m", "base_url": LAB, "api_key": "written"}, variables),
        profile("m", variables, provider="custom", base_url=LAB, context_length=70_000),
        profile("m", variables | glm | {"HERMES_INFERENCE_PROVIDER": "glm"}),
        profile(on("lmstudio", base_url="http://lab.example:1234/api/v1")),
        profile(on("kimi-coding", base_url=LEFT), {"KIMI_API_KEY": "sk-kimi-test"}),
        profile(on("minimax", base_url="https://api.minimax.io/v1"), keys("MINIMAX_API_KEY"), MINIMAX),
        profile(on("anthropic", base_url="https://a.azure.com/anthropic"), keys("AZURE_ANTHROPIC_KEY")),
        profile(on("azure-foundry", "o3", base_url=LAB, api_mode="anthropic_messages"), keys("AZURE_FOUNDRY_API_KEY")),
        *(profile(model, {"OPENAI_API_KEY": key}) for model in ("m", sample) for key in ("sk-proj-test", "sk-or-test")),
        profile(sample, deepseek),
        profile(on("openrouter", base_url=LAB), keys("OPENROUTER_API_KEY") | {"OPENROUTER_BASE_URL": LEFT}),
        profile(on("xai", base_url=LAB), keys("XAI_API_KEY")),
        profile(on("openai"), variables),
        profile(on("deepseek", key_env="LAB_KEY"), variables),
        profile(on("actual", base_url="http://localhost:9")),
        profile({"default": {"provider": "deepseek", "model": "m"}, "provider": "auto"}, variables | deepseek),
        profile({"default": {"provider": "deepseek", "default": "m"}, "provider": "zai"}, glm | deepseek),
        *(profile(on("lab"), variables, providers={"lab": {**lab, "api_mode": mode}}) for mode in modes),
        profile(on("custom", base_url="https://eu.api.openai.com/v1"), variables),
        profile(on("lab", "gpt-5.4"), variables, providers={"lab": {**lab, "base_url": KNOWN["opencode-go"].base_url}}),
        profile(on("zai"), glm, caches, model_overrides={"zai": {"M": {"context_window": 65_000}}}),
        *(profile(on("zai"), glm, {"auth.json": each}) for each in detected),
        profile(on("deepseek"), {}, pool("deepseek", base_url=KNOWN["deepseek"].base_url)),
        profile(on("deepseek", base_url=LEFT), deepseek, pool("deepseek", base_url=LAB)),
        profile("m", {}, pool("openrouter", base_url=KNOWN["openrouter"].base_url)),
        profile(on("lab"), {}, pool("custom:lab", base_url=LAB), providers={"lab": {"api": LAB}}),
        profile(on("lab"), variables, learnt, providers={"lab": {**lab, "models": {"m": {"context_length": 66_000}}}}),
        profile(on("lab"), variables, providers={"lab": {**lab, "models": [{"id": "m", "context_length": 66_000}]}}),
        profile(on("lab"), variables, learnt | caches, providers={"lab": lab}),
        profile(on("zai", context_length=55_000), glm, learnt | caches),
        profile(on("zai"), glm, learnt | caches),
        profile(on("zai"), glm, caches),
        profile(on("gemini"), keys("GEMINI_API_KEY"), caches),
        profile(on("kilocode"), keys("KILOCODE_API_KEY"), caches),
        profile(on("openrouter"), keys("OPENROUTER_API_KEY"), caches),
        profile(
            on("openrouter"),
            keys("OPENROUTER_API_KEY"),
            {"cache/openrouter_model_metadata.json": {"m": {"context_length": 44_000}}},
        ),
    ]
    assert_same(unused_hermes, tmp_path, profiles)
