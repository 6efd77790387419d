"""config.yaml keeps every byte that is not ours."""

import pytest
import yaml

from tests.support.commands import cli

RESTORED = [
    "plugins:  # mine\n  enabled:  # none\nmcp_servers:  # later\n",
    "# only a comment\n",
    "model: x  # mine\n\n# the end\n",
    "\ufeffmodel: 模型\r\nplugins:\r\n  enabled:\r\n  - other  # why\r\n  # more\r\nlast: 1\r\n",
    "plugins:\n    # a comment\n    disabled:\n        - old\n\nnote: |\n  text\n\n",
    "plugins:\n  enabled: []  # none\nmcp_servers:\n  history:\n    command: theirs\n    args: [a]\n  # next\n",
    "plugins:\n  enabled: [\n    one,  # first\n    'two',\n  ]\nmcp_servers: {}\nyes: on\n",
    "plugins:\n  entries:\n    x:\n      note: |\n        text\n      none:\nmcp_servers:\n  a: {url: 'http://localhost'}\n",
    "---\nplugins: {enabled: [other]}\n",
]
EQUIVALENT = [
    "model: x",
    "plugins:\nmcp_servers: null\n",
    "{model: x}\n",
    "plugins: {}\n",
]


@pytest.mark.parametrize("text", RESTORED + EQUIVALENT)
def test_ours_is_added_once_and_taken_away(history, text):
    (path := history.home / "config.yaml").write_bytes(text.encode())
    path.chmod(0o640)
    assert cli("setup", "--yes", "--mcp", "--no-schedule").status == 0
    after, old = path.read_bytes().decode(), yaml.safe_load(text) or {}
    config = yaml.safe_load(after)
    assert config["plugins"]["enabled"] == [*((old.get("plugins") or {}).get("enabled") or ()), "hermes-tui"]
    assert len(config["mcp_servers"]) == len(old.get("mcp_servers") or ()) + 1
    assert after.count("#") == text.count("#") and path.stat().st_mode & 0o777 == 0o640
    assert "nothing to change" in cli("setup", "--mcp", "--no-schedule").err
    assert cli("setup", "--yes", "--remove").status == 0
    left = path.read_bytes().decode() if path.exists() else ""
    assert left == text if text in RESTORED else "hermes" not in left


@pytest.mark.parametrize(
    "text",
    [b"a: &all [x]\nplugins:\n  enabled: *all\n", b"plugins:\n  enabled: '[\"x\"]'\n", b"# caf\xe9\na: 1\n", b"a: [\n"],
)
def test_a_file_that_cannot_be_changed_safely_is_left_alone(history, text):
    (path := history.home / "config.yaml").write_bytes(text)
    (history.home / "profiles" / "work").mkdir(parents=True)
    done = cli("setup", "--yes", "--no-schedule")
    assert done.status == 1 and "config.yaml" in done.err and path.read_bytes() == text
    assert not (history.home / "plugins").exists() and (history.home / "profiles" / "work" / "plugins").exists()
