"""config.yaml and .env. Nothing here sends anything."""

import pytest

from hermes_tui.config.prices import listed_context_window, price_of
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
        ("m", "OPENAI_API_KEY=k", "https://openrouter.ai/api/v1", "chat"),
        ("m", "DEEPSEEK_API_KEY=k", "https://api.deepseek.com/v1", "chat"),
        ("m", "HERMES_INFERENCE_PROVIDER=glm\nOPENAI_API_KEY=x\nZAI_API_KEY=k", "https://api.z.ai/api/paas/v4", "chat"),
        ("{model: m, provider: claude}", "ANTHROPIC_API_KEY=k", "https://api.anthropic.com", "messages"),
        ("{model: m, provider: minimax}", "MINIMAX_API_KEY=k", "https://api.minimax.io/anthropic", "messages"),
        ("{model: m, provider: kimi}", "KIMI_API_KEY=k", "https://api.moonshot.ai/v1", "chat"),
        ("{model: m, provider: kimi}", "KIMI_API_KEY=sk-kimi-k", "https://api.kimi.com/coding", "messages"),
        (
            "{model: m, provider: google}",
            "GEMINI_API_KEY=k\nGEMINI_BASE_URL=http://g/v1beta",
            "http://g/v1beta/openai",
            "chat",
        ),
        ("{model: m, base_url: 'http://h/anthropic', api_key: '${K}'}", "K=k", "http://h/anthropic", "messages"),
        ("{model: m, base_url: 'https://api.deepseek.com'}", "DEEPSEEK_API_KEY=k", "https://api.deepseek.com", "chat"),
        (
            "{model: m, provider: deepseek, base_url: 'https://openrouter.ai/api/v1'}",
            "DEEPSEEK_API_KEY=k",
            "https://api.deepseek.com/v1",
            "chat",
        ),
        (
            "{model: m, provider: 'custom:my-lab'}\ncustom_providers: [{name: My Lab, url: 'http://h', api_key: k}]",
            "",
            "http://h",
            "chat",
        ),
    ],
)
def test_the_provider_is_chosen_as_in_hermes(provider, model, keys, url, protocol):
    found = provider(f"model: {model}", keys)
    assert (found.model, found.base_url, found.protocol, found.key.value[-1]) == ("m", url, protocol, "k")


def test_the_shells_openai_key_goes_only_to_the_shells_endpoint(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://work/v1")
    config = "model: {{default: m, provider: custom, base_url: 'http://{}/v1'}}"
    assert [provider(config.format(host)).key.value for host in ("work", "other")] == ["test-key", ""]


def test_an_override_does_not_take_the_profiles_key_elsewhere(provider):
    assert provider(LAB, KEYS, base_url="http://other/v1").key.value == ""
    assert provider(LAB, KEYS, base_url="http://other/v1", key_env="LAB_KEY").key.value == "test-key"
    other_model = provider(LAB, KEYS, model="other")
    assert (other_model.model, other_model.key.value, other_model.context_length) == ("other", "test-key", 0)


@pytest.mark.parametrize(
    ("config", "keys", "cause"),
    [
        ("", "", "No provider is set"),
        ("", "DEEPSEEK_API_KEY=k", "No model is set"),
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
        ("model: {default: m, provider: ollama}", "", "No endpoint is set"),
        ("model: {default: m, provider: nous}", "", "Use the Hermes engine"),
        ("model: {default: m, provider: anthropic}", "ANTHROPIC_TOKEN=t", "Use the Hermes engine"),
        (LAB + "    api_mode: codex_responses", KEYS, "Use the Hermes engine"),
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
