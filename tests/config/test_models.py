"""What a profile's files say of a model. tests/interop/test_providers.py compares far more with a real Hermes."""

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

EVERY_KEY = "".join(f"{name}=key-of-{name}\n" for known in KNOWN.values() for name in known.key_variables)
ZAI, LAB = KNOWN["zai"].base_url, "https://lab.example/v1"
GLM = {"limit": {"context": 77_000, "output": 7000}, "modalities": {"input": ["text"]}}
CATALOGUE = {
    "models_dev_cache.json": {"zai": {"models": {"GLM-X": GLM, "glm-v": {"modalities": {"input": ["image"]}}}}}
}
LEARNT = {"context_length_cache.yaml": {"context_lengths": {f"glm-x@{ZAI}/": 88_000, f"noted@{LAB}": 66_000}}}


@pytest.fixture
def config(tmp_path):
    def read(model, files=(), keys=EVERY_KEY, **more):
        for name, content in {"config.yaml": {"model": model, **more}, ".env": keys, **dict(files)}.items():
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return ProfileConfig(tmp_path)

    return read


def chosen(config, **override):
    return config.provider(ProviderSettings(**override))


def test_each_provider_takes_its_own_key_under_each_name(config):
    keys = EVERY_KEY + f"AZURE_FOUNDRY_BASE_URL={LAB}"
    for name, known in KNOWN.items():
        for written in (name, *known.aliases.split()[-1:]) if name != "custom" else ():
            found = chosen(config({"default": "m", "provider": written}, keys=keys))
            assert (found.name, found.key.origin) == (name, known.key_variables[0])
            assert found.base_url.startswith(known.base_url or LAB)


@pytest.mark.parametrize(
    ("provider", "written", "sent", "protocol"),
    [
        ("anthropic", "anthropic/claude-sonnet-4.5", "claude-sonnet-4-5", "messages"),
        ("openrouter", "anthropic/claude-sonnet-4.5", "anthropic/claude-sonnet-4.5", "chat"),
        ("deepseek", "deepseek-flash", "deepseek-flash", "chat"),
        ("deepseek", "deepseek/DeepSeek-Reasoner", "deepseek-flash", "chat"),
        ("deepseek", "deepseek:deepseek-next", "deepseek-next", "chat"),
        ("commandcode-claude", "claude-opus-5", "claude-opus-5", "messages"),
        ("meta", "muse-spark", "muse-spark", "responses"),
        ("mimo", "xiaomi/MiMo-V2-Pro", "mimo-v2-pro", "chat"),
        ("nvidia", "nvidia/nemotron", "nvidia/nemotron", "chat"),
        ("zen", "openai/gpt-5.4", "gpt-5.4", "responses"),
        ("go", "minimax-m2.5", "minimax-m2.5", "messages"),
        ("grok", "x-ai/grok-4", "grok-4", "responses"),
        ("openai-api", "o3", "o3", "responses"),
    ],
)
def test_a_model_gets_its_providers_spelling_and_protocol(config, provider, written, sent, protocol):
    found = chosen(config({"default": "other", "provider": provider}), model=written)
    assert (found.model, found.protocol) == (sent, protocol)


def test_where_a_window_comes_from(config):
    def window(table, files, **override):
        return chosen(config(table, files, providers={"lab": lab}), **override).context_length

    lab = {"api": LAB, "models": [{"id": "listed", "context_length": 55_000}, "bare", {"id": []}]}
    glm, both = {"default": "z-ai/glm-x", "provider": "zai"}, CATALOGUE | LEARNT
    assert [window(glm, files) for files in ({}, CATALOGUE, both)] == [0, 77_000, 88_000]
    assert window(glm | {"context_length": 44_000}, both, model="glm-x") == 44_000
    assert window({"default": "big", "provider": "zai", "context_length": 44_000}, both, model="glm-x") == 88_000
    on_lab = [window({"default": name, "provider": "lab"}, both) for name in ("listed", "noted", "glm-x")]
    assert on_lab == [55_000, 66_000, 0]
    assert [listed_context_window(name, "zai", ZAI) for name in ("GLM-5.2", "glm-x")] == [1_048_576, 202_752]


@pytest.mark.parametrize("damage", ["", "{", "[1]", '{"zai": {"models": {"glm-x": {"limit": {"context": NaN}}}}}'])
def test_a_damaged_cache_says_nothing(config, damage):
    files = dict.fromkeys((*CATALOGUE, *LEARNT, "provider_models_cache.json", "auth.json"), damage)
    read = config({"default": "glm-x", "provider": "zai"}, files)
    assert (chosen(read).context_length, read.known_models(ProviderSettings())) == (0, ["glm-x"])


def test_whether_a_model_takes_images(config):
    read = config({"default": "glm-x", "provider": "zai"}, CATALOGUE)
    assert [chosen(read, model=name).takes_images for name in ("", "glm-v", "unheard-of")] == [False, True, None]
    entry = {"zai": {"models": {"glm-v": {"supports_vision": "no"}}}}
    read = config({"default": "glm-x", "provider": "zai", "supports_vision": True}, providers=entry)
    assert [chosen(read, model=name).takes_images for name in ("", "glm-v")] == [True, False]


def test_the_output_limit_that_is_asked_for(config):
    def asked(provider, model, **more):
        found = chosen(config({"default": model, "provider": provider, **more}, CATALOGUE))
        return Context(found, "S.", [], "full", 999).prepare([Row(1, "user", "q")]).body.get("max_tokens")

    names = ("claude-3-haiku", "claude-opus-4.1", "claude-sonnet-4.5", "claude-opus-4.6")
    assert [asked("anthropic", name) for name in names] == [4096, 32_000, 64_000, 128_000]
    assert (asked("anthropic", "m", context_length=9000), asked("anthropic", "m", max_tokens=77)) == (4500, 77)
    assert (asked("zai", "glm-x", api_mode="anthropic_messages"), asked("zai", "glm-x")) == (7000, None)
    assert asked("nvidia", "m") == 16_384


def test_known_models_need_no_key(config):
    files = CATALOGUE | LEARNT | {"provider_models_cache.json": {"zai": {"models": ["offered", "\x1b[2J"]}}}
    known = config({"default": "mine", "provider": "glm"}, files, keys="").known_models
    assert known(ProviderSettings(model="now")) == ["now", "mine", "offered", "glm-x", "GLM-X", "glm-v"]
    lab = config({"default": "mine", "provider": "lab"}, providers={"lab": {"api": LAB, "models": ["listed"]}})
    assert lab.known_models(ProviderSettings()) == ["mine", "listed", "noted"]


def pool(provider, **fields):
    entry = {"auth_type": "api_key", "source": "manual", "access_token": "pooled-key", **fields}
    return {"auth.json": {"credential_pool": {provider: [entry]}}}


def test_a_pooled_key_goes_only_to_the_address_that_it_was_given_for(config):
    def place(model, files, **more):
        found = chosen(config({"default": "m", **model}, files, **more))
        return found.base_url, found.key.value

    zai, left = {"provider": "zai", "base_url": "https://left.example"}, "GLM_BASE_URL=https://left.example"
    assert place(zai, pool("zai", base_url=LAB), keys=left) == (LAB, "pooled-key")
    assert place({"provider": "zai"}, pool("zai", auth_type="oauth")) == (ZAI, "key-of-GLM_API_KEY")
    lab = {"providers": {"lab": {"api": LAB}}}
    assert place({"provider": "lab"}, pool("custom:lab", base_url=LAB), **lab) == (LAB, "pooled-key")
    assert place({"provider": "lab"}, pool("custom:lab", base_url=ZAI), **lab) == (LAB, "")
    entries = [{"name": "Lab", "baseUrl": LAB, "apiKey": "entrys-key"}]
    for url, key in ((LAB, "entrys-key"), (ZAI, "")):
        assert place({"provider": "custom", "base_url": url}, {}, custom_providers=entries) == (url, key)


def test_zais_detected_endpoint_counts_for_its_key_and_at_its_own_hosts(config):
    def url(detected, key):
        noted = {"base_url": detected, "key_hash": hashlib.sha256(key.encode()).hexdigest()[:16]}
        files = {"auth.json": {"providers": {"zai": {"detected_endpoint": noted}}}}
        return chosen(config({"default": "m", "provider": "zai"}, files)).base_url

    china, key = "https://open.bigmodel.cn/api/paas/v4", "key-of-GLM_API_KEY"
    assert [url(china, key), url(china, "an earlier key"), url(LAB, key)] == [china, ZAI, ZAI]


def test_the_top_level_fills_gaps_and_variables_expand_in_the_body(config):
    model = {"name": "m", "extra_body": {"user": ["${LM_API_KEY}"]}}
    found = chosen(config(model, provider="custom", api_base=LAB, context_length=70_000))
    assert (found.base_url, found.context_length, found.extra_body) == (LAB, 70_000, {"user": ["key-of-LM_API_KEY"]})


def test_the_manual_lists_every_provider_with_its_variables():
    lines = (Path(__file__).parents[2] / "docs/providers.md").read_text(encoding="utf-8").splitlines()
    for name, known in KNOWN.items():
        row = next(line for line in lines if line.startswith(f"| `{name}`"))
        assert all(f"`{variable}`" in row for variable in (*known.key_variables, *known.url_variable.split()))
