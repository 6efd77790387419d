import shutil

import pytest

from hermes_tui.system.folders import settings_file
from tests.support.commands import cli

KEY = "a-key-of-no-known-shape"


def test_a_healthy_set_up_is_described(hermes, history, server):
    server.configure(history.home)
    cli("index")
    done = cli("doctor", "--debug")
    assert done.status == 0
    expected = ("1 conversation", "messages.compacted", "SQLite 3", "up to date", "test-model", "entry")
    assert [phrase for phrase in (*expected, "Clipboard") if phrase not in done.out] == []
    assert hermes.heard == []


@pytest.mark.parametrize(
    "config",
    [
        "model: {default: m, provider: deepseek}",
        f"model: {{default: m, provider: custom, base_url: 'http://lab.invalid/v1', api_key: {KEY}}}",
        f"model: {{default: m, provider: custom, base_url: 'http://me:{KEY}@lab.invalid/v1'}}",
        f"model: {{default: m, provider: custom, base_url: 'http://lab.invalid/v1?key={KEY}'}}",
        f"model: {{api_key: {KEY}: broken",
    ],
)
def test_the_key_is_never_shown(history, config):
    (history.home / ".env").write_text(f"DEEPSEEK_API_KEY={KEY}\n")
    (history.home / "config.yaml").write_text(config)
    done = cli("doctor")
    assert "Provider" in done.out
    assert KEY not in done.out + done.err


def test_every_problem_has_a_remedy(hermes, gateway_package):
    shutil.rmtree(gateway_package)
    settings_file().parent.mkdir(parents=True)
    settings_file().write_text("them = 'nord'\n")
    lines = cli("doctor").out.splitlines()
    problems = {line: lines[at + 1] for at, line in enumerate(lines) if line.startswith("  !")}
    assert all(remedy.startswith("    →") for remedy in problems.values())
    assert [each for each in ("“theme”", "not wholly copied", "too old") if each not in "".join(problems)] == []


def test_without_a_profile_it_still_reports_on_hermes():
    done = cli("doctor")
    assert done.status == 0
    assert "--demo" in done.out
    assert "Hermes is not installed" in done.out


def test_a_file_that_is_no_database_is_a_failure(tmp_path):
    (tmp_path / "notes.txt").write_text("plain words " * 100)
    done = cli("doctor", "--db", tmp_path / "notes.txt")
    assert done.status == 1
    assert "notes.txt" in done.out


def test_json_says_where_a_request_would_go_and_never_the_key(history):
    (history.home / "config.yaml").write_text("model: {default: m, provider: deepseek}")
    assert "DEEPSEEK_API_KEY" in cli("doctor", "--json").json["provider"]["problem"]
    (history.home / ".env").write_text(f"DEEPSEEK_API_KEY={KEY}\n")
    done = cli("doctor", "--json")
    found = {"base_url": "https://api.deepseek.com/v1", "protocol": "chat", "key_from": "DEEPSEEK_API_KEY"}
    assert done.json["provider"] == {**found, "problem": None}
    assert "SQLite" in {finding["section"] for finding in done.json["findings"]}
    assert KEY not in done.out
