"""A key that we know reaches no model in a tool's result without a question. All keys here are made up."""

import json
import sys
from pathlib import Path

import pytest

from hermes_tui.agent.builtin.tools.approvals import without_keys
from hermes_tui.agent.builtin.tools.file_worker import is_credential
from hermes_tui.api.masking import Masking
from hermes_tui.config.known_secrets import known_secrets
from tests.support.commands import cli
from tests.support.model_server import Step

KEY = "made0up1f00d2cafe3b4d4beef5c0de6"


@pytest.fixture
def keyed(agent, history, server):
    server.configure(history.home, api_key=KEY)
    Path(".bashrc").write_text(f"alias l=ls\nexport LAB={KEY}\n")
    return agent


def sent(server):
    return json.dumps(server.requests)


def test_which_values_are_known_as_secrets(history, monkeypatch, tmp_path):
    (other := history.home / "profiles" / "work").mkdir(parents=True)
    dotenv = "\ufeffexport bot_token='from-dotenv'\r\nDB=postgres://ann:from%2Furl@db/x\r\nLAB=from-key-env\r\n"
    harmless = f"MAX_TOKENS=10000000\nSSH_KEY={tmp_path}\nKEYBOARD=us-international\nA_KEY=your-api-key-here\n"
    (history.home / ".env").write_text(dotenv + harmless + "TOKEN_URL=https://example.com/token\n", encoding="utf-8")
    headers = {
        "extra_headers": {"Authorization": "Bearer from-header"},
        "key_env": "LAB",
        "api_key": "${NOT_SET_AT_ALL}",
    }
    (other / "config.yaml").write_text(json.dumps({"custom_providers": [{"apiKey": "from-config"}, headers]}))
    (other / "auth.json").write_text('{"pool": [{"access_token": "from-login", "token_type": "not-a-secret"}]}')
    monkeypatch.setenv("GH_PAT", "from-the-shell")
    found = {value for value in known_secrets(history.home) if "from" in value or value in harmless or "not" in value}
    names = ("dotenv", "key-env", "header", "config", "login", "the-shell")
    assert found == {*(f"from-{name}" for name in names), "from%2Furl", "from/url"}
    assert "${NOT_SET_AT_ALL}" not in known_secrets(history.home)


@pytest.mark.parametrize(
    "written", [KEY[:20], KEY[9:], f"{KEY[:5]}\x1b[31m{KEY[5:9]}\x1b[0m{KEY[9:15]}", "\0".join(KEY), 'pa\\"ss/word']
)
def test_a_key_is_found_when_it_is_cut_coloured_or_escaped(written):
    masked, names = without_keys({"list": [f"a {written} b"], "n": 1}, {KEY: "K", 'pa"ss/word': "K"})
    assert (masked, names) == ({"list": ["a [REDACTED] b"], "n": 1}, ["K"])


async def test_a_result_with_a_key_is_withheld_masked_or_sent_as_the_user_says(keyed, history, server):
    assert "withheld" in (await keyed.call("read_file", {"path": ".bashrc"}, None))["error"]
    (question,) = keyed.questions
    assert ("config.yaml" in question.text, "LAB=[REDACTED]" in question.detail) == (True, True)
    assert (question.with_yes, question.unattended, KEY in repr(question)) == (None, None, False)
    masked = await keyed.call("read_file", {"path": ".bashrc"}, "mask")
    assert masked["content"] == "1|alias l=ls\n2|export LAB=[REDACTED]"
    assert KEY not in sent(server) + str(history.rows("a"))
    assert KEY in (await keyed.call("read_file", {"path": ".bashrc"}, "send"))["content"]


@pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")
async def test_no_tool_gets_round_the_question(keyed, history, server):
    history.session("b", f"my key is {KEY}", "noted")
    Path("long.txt").write_text("x" * 1990 + KEY)
    Path(f"{KEY}.txt").touch()
    calls = [("terminal", {"command": "cat .bashrc"}), ("session_search", {"session_id": "b"})]
    calls += [("patch", {"path": ".bashrc", "old_string": "l=ls", "new_string": "l=dir"}, "once")]
    for name, arguments, *answers in calls:
        assert "withheld" in (await keyed.call(name, arguments, "once", *answers))["error"]
    assert "withheld" in (await keyed.call("search_files", {"pattern": "*.txt", "target": "files"}))["error"]
    await keyed.call("read_file", {"path": "long.txt"})
    assert KEY[:8] not in sent(server)


async def test_a_key_cannot_be_spelt_out_by_searching_or_patching(keyed):
    found = await keyed.call("search_files", {"pattern": "LAB"})
    assert [each["content"] for each in found["matches"]] == ["export LAB=[REDACTED]"]
    assert (await keyed.call("search_files", {"pattern": "LAB=made", "output_mode": "count"}))["total_count"] == 0
    wrong_guess = await keyed.call("patch", {"path": ".bashrc", "old_string": "LAB=x", "new_string": ""})
    assert "denied" in wrong_guess["error"]


def test_without_a_terminal_the_answer_is_no(history, server):
    history.session("a", "hello", "hi")
    server.configure(history.home, api_key=KEY)
    Path("notes.txt").write_text(KEY)
    server.script = [Step(calls=[("read_file", {"path": "notes.txt"})])]
    done = cli("send", "a", "go", "--yes")
    assert (done.status, "no terminal" in done.err, KEY in sent(server) + done.err) == (0, True, False)


def test_backups_of_credential_files_are_credentials_too(history, server):
    names = ["h/config.yaml.bak.20260101_120000", "h/config.yaml~", ".env~", ".env-old", "auth.json.bak", "a.pem.orig"]
    names += ["h/config.yml", "config.yaml.bak", ".env.example~", "environment.md", "app.py.bak"]
    found = [is_credential(Path("/", name), [Path("/h/config.yaml")]) for name in names]
    assert found == [True] * 6 + [False] * 5


def test_what_agents_read_through_mcp_is_masked_by_the_same_keys(history, server):
    server.configure(history.home, api_key=KEY)
    with history.archive() as archive:
        assert Masking(archive).text(f"use {KEY}") == "use [REDACTED]"
