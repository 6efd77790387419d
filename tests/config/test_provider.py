"""config.yaml and .env. Nothing here sends anything."""

import pytest

from hermes_tui.config.models import listed_context_window, price_of
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.config.settings import Price, ProviderSettings
from hermes_tui.errors import UserError

LAB = """# 模型
model:
  default: qwen-plus
  provider: lab
  context_length: 131072
providers:
  lab:
    api: http://localhost:9/v1
    key_env: LAB_KEY
"""
KEYS = "# 密钥\nLAB_KEY=test-key\n"
SAMPLE = "{default: m, provider: auto, base_url: 'https://openrouter.ai/api/v1'}"
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "gbk": lambda text: text.encode("gbk"),
    "no-break spaces": lambda text: text.replace("  ", "\u00a0\u00a0").replace(": ", ":\u00a0").encode(),
    "capitals": lambda text: text.replace("provider: lab", "Provider: ＬＡＢ").encode(),
    "quoted number": lambda text: text.replace("131072", '"131,072"').encode(),
    "full address": lambda text: text.replace("/v1", "/v1/chat/completions/").encode(),
}


@pytest.fixture
def provider(tmp_path):
    def read(config="", keys="", **override):
        for name, content in (("config.yaml", config), (".env", keys)):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ProfileConfig(tmp_path).provider(ProviderSettings(**override))

    return read


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_are_read_as_people_save_them(provider, form):
    found = provider(SAVED_AS[form](LAB), SAVED_AS[form](KEYS))
    assert (found.model, found.base_url, found.context_length) == ("qwen-plus", "http://localhost:9/v1", 131072)
    assert found.key.value == "test-key"


@pytest.mark.parametrize(
    "keys",
    [
        'export LAB_KEY="test-key"',
        "LAB_KEY = 'test-key'  # mine",
        "LAB_KEY=old\nnot a setting\nLAB_KEY=test-key ",
        "BASE=test\nLAB_KEY=${BASE}-key",
    ],
)
def test_dotenv_beats_the_shell_however_it_is_written(provider, monkeypatch, keys):
    monkeypatch.setenv("LAB_KEY", "from the shell")
    found = provider(LAB, keys)
    assert (found.key.value, "test-key" in repr(found)) == ("test-key", False)


@pytest.mark.parametrize(
    ("model", "keys", "url", "protocol"),
    [
        ("m", "OPENAI_API_KEY=sk-proj-k", "https://api.openai.com/v1", "responses"),
        ("m", "OPENAI_API_KEY=sk-or-k", "https://openrouter.ai/api/v1", "chat"),
        (SAMPLE, "OPENAI_API_KEY=sk-proj-k", "https://api.openai.com/v1", "responses"),
        (SAMPLE, "OPENROUTER_API_KEY=sk-or-k", "https://openrouter.ai/api/v1", "chat"),
        ("{default: m, provider: xai, base_url: 'http://gate'}", "XAI_API_KEY=test-k", "http://gate", "responses"),
        (
            "{default: m, provider: dashscope-cn, base_url: 'http://gate'}",
            "DASHSCOPE_API_KEY=test-k",
            "http://gate",
            "chat",
        ),
        (
            "{default: {provider: zai, model: m}}",
            "GLM_API_KEY=test-k\nOPENAI_API_KEY=other",
            "https://api.z.ai/api/paas/v4",
            "chat",
        ),
        ("{default: m, provider: deepseek, key_env: K}", "K=test-k", "https://api.deepseek.com/v1", "chat"),
        ("{default: m, base_url: 'http://h', api_mode: anthropic, key_env: K}", "K=test-k", "http://h", "messages"),
        (
            "{default: m, provider: l}\nproviders: {l: {api: 'http://h', api_mode: responses, api_key: a-k}}",
            "",
            "http://h",
            "responses",
        ),
        ("m", "DEEPSEEK_API_KEY=test-k", "https://api.deepseek.com/v1", "chat"),
        (
            "m",
            "HERMES_INFERENCE_PROVIDER=glm\nOPENAI_API_KEY=x\nZAI_API_KEY=test-k",
            "https://api.z.ai/api/paas/v4",
            "chat",
        ),
        ("{model: m, provider: claude}", "ANTHROPIC_API_KEY=test-k", "https://api.anthropic.com", "messages"),
        ("{model: m, provider: minimax}", "MINIMAX_API_KEY=test-k", "https://api.minimax.io/anthropic", "messages"),
        ("{model: m, provider: kimi}", "KIMI_API_KEY=test-k", "https://api.moonshot.ai/v1", "chat"),
        ("{model: m, provider: kimi}", "KIMI_API_KEY=sk-kimi-k", "https://api.kimi.com/coding", "messages"),
        (
            "{model: m, provider: google}",
            "GEMINI_API_KEY=test-k\nGEMINI_BASE_URL=http://g/v1beta",
            "http://g/v1beta/openai",
            "chat",
        ),
        ("{model: m, base_url: 'http://h/anthropic', api_key: '${K}'}", "K=test-k", "http://h/anthropic", "messages"),
        (
            "{model: m, base_url: 'https://api.deepseek.com'}",
            "DEEPSEEK_API_KEY=test-k",
            "https://api.deepseek.com",
            "chat",
        ),
        (
            "{model: m, provider: deepseek, base_url: 'https://openrouter.ai/api/v1'}",
            "DEEPSEEK_API_KEY=test-k",
            "https://api.deepseek.com/v1",
            "chat",
        ),
        (
            "{model: m, provider: 'custom:my-lab'}\ncustom_providers: [{name: My Lab, url: 'http://h', api_key: a-k}]",
            "",
            "http://h",
            "chat",
        ),
    ],
)
def test_the_provider_is_chosen_as_in_hermes(provider, model, keys, url, protocol):
    found = provider(f"model: {model}", keys)
    assert (found.base_url, found.protocol, found.key.value[-1]) == (url, protocol, "k")


VENDORS = ("OPENAI", "OPENROUTER", "OLLAMA", "GROQ", "DEEPSEEK", "ANTHROPIC", "GLM", "CUSTOM", "LAB")
EVERY_KEY = "".join(f"{name}_API_KEY=key-of-{name}\n" for name in VENDORS)
LEFT = "base_url: 'http://left/v1', api_key: left-key, key_env: LAB_API_KEY"


@pytest.mark.parametrize(
    ("model", "variables", "url", "origin"),
    [
        (f"provider: deepseek, {LEFT}", "", "http://left/v1", "DEEPSEEK_API_KEY"),
        (f"provider: deepseek, {LEFT}", "DEEPSEEK_BASE_URL=http://over", "http://over", "DEEPSEEK_API_KEY"),
        (f"provider: glm, {LEFT}", "", "https://api.z.ai/api/paas/v4", "GLM_API_KEY"),
        (LEFT, "HERMES_INFERENCE_PROVIDER=deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
        (f"provider: openrouter, {LEFT}", "", "http://left/v1", "OPENROUTER_API_KEY"),
        (
            "provider: openrouter, base_url: 'https://openrouter.ai/api/v1'",
            "OPENROUTER_BASE_URL=http://over",
            "http://over",
            "OPENROUTER_API_KEY",
        ),
        (
            "provider: openrouter",
            "OPENROUTER_API_KEY=changeme\nOPENAI_API_KEY=sk-or-k",
            "https://openrouter.ai/api/v1",
            "OPENAI_API_KEY",
        ),
        (f"provider: anthropic, {LEFT}", "", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
        (f"provider: anthropic, {LEFT}", "ANTHROPIC_BASE_URL=http://over", "http://over", "ANTHROPIC_API_KEY"),
        (
            "provider: anthropic, base_url: 'http://h/anthropic'",
            "ANTHROPIC_BASE_URL=http://over",
            "http://h/anthropic",
            "ANTHROPIC_API_KEY",
        ),
        ("provider: anthropic, base_url: 'https://a.azure.com'", "", "https://a.azure.com", "ANTHROPIC_API_KEY"),
        (f"provider: lab, {LEFT}", "", "http://lab/v1", ""),
        (f"provider: 'custom:deepseek', {LEFT}", "", "http://entry", "LAB_API_KEY"),
        (f"provider: kimi, {LEFT}", "", "http://entry", "LAB_API_KEY"),
        (f"provider: vllm, {LEFT}", "", "http://left/v1", "config.yaml"),
        (f"provider: openai, {LEFT}", "", "http://left/v1", "config.yaml"),
        (LEFT, "CUSTOM_BASE_URL=http://over", "http://over", "config.yaml"),
        ("base_url: 'http://h/v1'", "OPENAI_BASE_URL=http://h/v1", "http://h/v1", ""),
        ("base_url: 'http://h/v1', api_mode: codex_responses", "", "http://h/v1", ""),
        ("base_url: 'https://api.groq.com', api_key: none", "", "https://api.groq.com", "GROQ_API_KEY"),
    ],
)
def test_what_another_provider_left_behind_is_not_used(provider, model, variables, url, origin):
    entries = "{lab: {api: 'http://lab/v1'}, deepseek: {name: Kimi, api: 'http://entry', key_env: LAB_API_KEY}}"
    found = provider(f"model: {{default: m, {model}}}\nproviders: {entries}", EVERY_KEY + variables)
    assert (found.base_url, found.key.origin) == (url, origin)


@pytest.mark.parametrize(
    ("host", "vendor"),
    [
        ("api.openai.com", "OPENAI"),
        ("mine.openai.azure.com", "OPENAI"),
        ("openrouter.ai", "OPENROUTER"),
        ("ollama.com", "OLLAMA"),
        ("API.Groq.com:443", "GROQ"),
        *((host, "") for host in ("groq.example", "notgroq.com", "api.groq.com.lab.example", "other.azure.com")),
        *((host, "") for host in ("localhost:9", "127.0.0.1", "[::1]", "h/api.openai.com", "api.openai.com@h")),
    ],
)
def test_a_vendors_key_goes_only_to_its_own_domain(provider, host, vendor):
    key, url = vendor and f"key-of-{vendor}", f"'https://{host}/v1'"
    assert provider(f"model: {{default: m, provider: custom, base_url: {url}}}", EVERY_KEY).key.value == key
    named = provider(f"model: {{default: m, provider: lab}}\nproviders: {{lab: {{api: {url}}}}}", EVERY_KEY)
    assert named.key.value == ("" if vendor == "OLLAMA" else key)


def test_a_named_endpoint_takes_no_credentials_from_the_model(provider):
    config = LAB.replace(
        "  default", "  extra_headers: {X-Key: left, X-Log: never}\n  api_mode: anthropic_messages\n  default"
    )
    assert (provider(config, KEYS).extra_headers, provider(config, KEYS).protocol) == ({"X-Log": "never"}, "chat")


def test_headers_and_body_come_from_an_entry_at_the_same_address(provider):
    found = provider(
        "model: {default: m, provider: custom, base_url: 'http://h/v1', default_headers: {A: a}}\n"
        "providers: {lab: {api: 'http://h/v1', extra_headers: {B: b}, extra_body: {store: false}}}"
    )
    assert (found.extra_headers, found.extra_body) == ({"A": "a", "B": "b"}, {"store": False})


def test_routing_goes_to_openrouter_alone_with_the_models_own_on_top(provider):
    routing = "provider_routing: {data_collection: deny, sort: odd, only: [a], models: {claude-4-5: {only: [b]}}}\n"
    config, keys = routing + "model: {default: m, provider: %s}", "OPENROUTER_API_KEY=sk-or-k\nGLM_API_KEY=test-k"
    general = {"provider": {"data_collection": "deny", "only": ["a"]}}
    assert provider(config % "openrouter", keys).extra_body == general
    assert provider(config % "openrouter", keys, model="anthropic/claude-4.5").extra_body["provider"]["only"] == ["b"]
    assert provider(config % "zai", keys).extra_body == {}
    assert provider(config % "zai", keys, base_url="https://openrouter.ai/api/v1").extra_body == general


def test_the_managed_files_override_the_profile(provider, tmp_path, monkeypatch):
    managed = tmp_path / "managed"
    managed.mkdir()
    (managed / "config.yaml").write_text("providers: {lab: {api: 'http://gateway/v1'}}")
    (managed / ".env").write_text("LAB_KEY=managed-key")
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(managed))
    found = provider(LAB, KEYS)
    assert (found.model, found.base_url, found.key.value) == ("qwen-plus", "http://gateway/v1", "managed-key")


def test_an_address_left_behind_does_not_vouch_for_a_sessions(provider, tmp_path):
    provider(LAB.replace("  default", "  base_url: http://left/v1\n  default"), KEYS)
    assert set(ProfileConfig(tmp_path).named_urls()) == {"http://localhost:9/v1"}


def test_an_override_does_not_take_the_profiles_key_elsewhere(provider):
    assert provider(LAB, KEYS, base_url="http://other/v1").key.value == ""
    assert provider(LAB, KEYS, base_url="http://other/v1", key_env="LAB_KEY").key.value == "test-key"
    other_model = provider(LAB, KEYS, model="other")
    assert (other_model.model, other_model.key.value, other_model.context_length) == ("other", "test-key", 0)


@pytest.mark.parametrize(
    ("config", "keys", "cause"),
    [
        ("", "", "No provider is set"),
        ("", "DEEPSEEK_API_KEY=test-k", "No model is set"),
        ("just words", "", "name: value"),
        (LAB, "LAB_KEY=\n# LAB_KEY=test-key", "Set LAB_KEY in"),
        (LAB, '\nLAB_KEY="test-key', "Line 2 of"),
        (LAB, "set LAB_KEY=test-key", "Line 1 of"),
        (LAB, "LAB_KEY: test-key", "Line 1 of"),
        (LAB, "LAB_KEY=“test-key”", "characters that no key has"),
        (LAB.replace("  default", "\tdefault"), KEYS, r"line 3\): it is indented with a tab"),
        (LAB + "    api_key: [test-key", KEYS, "not valid YAML"),
        (LAB + "    extra_headers: {X-Title: 发票}", KEYS, "extra_headers.X-Title"),
        (LAB.replace("provider: lab", "provider: lab."), KEYS, "Did you mean “lab”"),
        (LAB.replace("131072", "lots"), KEYS, "“context_length” must be a number"),
        (LAB.replace("http://", ""), KEYS, "must start with http"),
        (LAB.replace("qwen-plus", "通义").encode("gbk"), KEYS, "not UTF-8"),
        ("model: {default: m, provider: ollama}", "OPENAI_BASE_URL=http://h", "No endpoint is set"),
        ("model: {default: m, provider: acme, base_url: 'http://left', api_key: test-key}", "", "gives no endpoint"),
        ("model: {default: m, provider: xai, api_key: test-key}", "", "Set XAI_API_KEY in"),
        ("model: {default: m, provider: azure}", "AZURE_FOUNDRY_API_KEY=test-key", "No endpoint is set"),
        ("model: {default: m, provider: xai}\nproviders: {xai: {enabled: false}}", "XAI_API_KEY=test-key", "disables"),
        (LAB + "    extra_body: &loop {a: *loop}", KEYS, "extra_body"),
        (LAB + "    enabled: false", KEYS, "gives no endpoint"),
        ("model: {default: m, provider: deepseek, api_key: test-key}", "", "Set DEEPSEEK_API_KEY in"),
        ("model: {default: m, provider: deepseek}", "DEEPSEEK_API_KEY=your-api-key", "holds a placeholder"),
        ("model: {default: m, base_url: 'https://api.groq.com'}", "OPENAI_API_KEY=test-key", "Set GROQ_API_KEY in"),
        ("model: {default: m, base_url: 'http://h', api_key: '${env:MINE}'}", "", "Set MINE in"),
        ("model: {default: m, provider: openrouter}", "OPENAI_API_KEY=test-key", "Set OPENROUTER_API_KEY in"),
        ("model: {default: m, provider: openrouter}", "OPENROUTER_API_KEY=sk-proj-test-key", "another provider"),
        ("model: m", "OPENAI_API_KEY=test-key\nOPENAI_BASE_URL=https://openrouter.ai/api/v1", "another provider"),
        ("model: {default: m, provider: openai}", "OPENAI_API_KEY=sk-or-test-key", "another provider"),
        (LAB + "    key_cmd: print-token test-key", KEYS, "key_cmd"),
        ("model: {default: m, provider: nous}", "", "Use the Hermes engine"),
        ("model: {default: m, provider: anthropic}", "ANTHROPIC_TOKEN=token", "Use the Hermes engine"),
        (LAB + "    api_mode: bedrock_converse", KEYS, "Use the Hermes engine"),
    ],
)
def test_a_problem_is_named_without_showing_the_key(provider, config, keys, cause):
    with pytest.raises(UserError, match=cause) as raised:
        provider(config, keys)
    assert "test-key" not in str(raised.value)


def test_listed_prices_count_cached_tokens_at_their_own_rate():
    def price(*tokens):
        return price_of(tokens, "claude-sonnet-4-5", "anthropic", "https://api.anthropic.com", {})

    assert 0 < price(0, 0, 1000, 0) < price(1000, 0, 0, 0) < price(0, 0, 0, 1000) < price(0, 1000, 0, 0)
    assert listed_context_window("claude-sonnet-4-5", "anthropic", "") >= 200_000


def test_a_local_model_has_only_the_users_own_price():
    local = ((1e6, 1e6, 1e6, 0), "gpt-4o", "custom", "http://localhost:9/v1")
    assert price_of(*local, {}) is None
    assert price_of(*local, {"gpt-4o": Price(1, 5)}) == 7
