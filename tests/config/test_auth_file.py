"""An auth.json that was edited by hand."""

import json

import pytest

from hermes_tui.config.endpoints import ProviderNotSet
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.config.provider_keys import AuthStore
from hermes_tui.config.settings import ProviderSettings


def test_a_broken_file_is_named_only_when_no_key_is_found_elsewhere(tmp_path):
    (tmp_path / "config.yaml").write_text("model: {default: m, provider: deepseek}")
    (tmp_path / "auth.json").write_text('{"credential_pool": {"deepseek": [\n{"access_token": "sk-pooled-key",}]}}')
    with pytest.raises(ProviderNotSet, match=r"DEEPSEEK_API_KEY.*auth\.json is not valid JSON \(line 2\)") as refusal:
        ProfileConfig(tmp_path).provider(ProviderSettings())
    assert "sk-pooled" not in str(refusal.value)
    (tmp_path / ".env").write_text("DEEPSEEK_API_KEY=sk-from-the-dotenv")
    assert ProfileConfig(tmp_path).provider(ProviderSettings()).key.value == "sk-from-the-dotenv"


def test_priorities_count_however_the_numbers_are_written(tmp_path):
    entries = [
        {"source": "manual", "auth_type": "api_key", "access_token": key, "priority": priority}
        for key, priority in (("last", "10"), ("third", 2.0), ("second", 1), ("first", None))
    ]
    (tmp_path / "auth.json").write_text(json.dumps({"credential_pool": {"deepseek": entries}}))
    assert [key.value for key in AuthStore(tmp_path).pool("deepseek")] == ["first", "second", "third", "last"]
