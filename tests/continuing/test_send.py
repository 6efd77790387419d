"""`hermes-tui send`."""

import io
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_tui.config.profiles import own_profile
from hermes_tui.system.folders import settings_file
from tests.continuing.driver import query, texts
from tests.support.commands import PROGRAM, cli
from tests.support.model_server import Step


@pytest.fixture
def home(history, server):
    history.session("a", "hello", "hi", system_prompt="Be brief.\n")
    server.configure(history.home)
    return history


def test_a_reply_is_printed_and_the_turn_appended(home, server):
    server.script = [Step("Fine, \x1b[2Jthanks.")]
    done = cli("send", "a", "how are you?")
    assert (done.status, done.out.startswith("Fine, "), "\x1b" in done.out, done.err) == (0, True, False, "")
    assert home.rows("a")[2:] == [("user", "how are you?"), ("assistant", "Fine, \x1b[2Jthanks.")]


@pytest.mark.quick_cases("utf-8-sig", "utf-16")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_can_be_piped(home, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("发票\r\ntwo\r\n".encode(encoding))))
    assert cli("send", "a", "-").status == 0
    assert home.rows("a")[2] == ("user", "发票\ntwo")


def test_an_input_is_recognised_by_its_id_and_never_by_its_text(home, server):
    server.script = [Step("First."), Step("Second.")]
    replies = [cli("send", "a", "yes", "--input-id", each).out for each in ("1", "2", "1")]
    assert (replies, len(home.rows("a")), len(server.requests)) == (["First.\n", "Second.\n", "First.\n"], 6, 2)


def test_repeating_a_failed_input_finishes_it(home, server):
    server.script = [Step(status=401)]
    assert [cli("send", "a", "x", "--input-id", "1").status for _ in range(2)] == [1, 0]
    assert home.rows("a")[2:] == [("user", "x"), ("assistant", "Understood.")]


def test_an_input_that_a_later_one_overtook_is_not_answered_late(home, server):
    server.script = [Step(status=401)]
    assert [cli("send", "a", "x", "--input-id", each).status for each in "121"] == [1, 0, 1]
    assert len(home.rows("a")) == 5


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["a"], 2),
        (["--new"], 2),
        (["a", "x", "--reset"], 2),
        (["a", "x", "--compress"], 2),
        (["--chat", "bot:1", "x", "--engine", "hermes"], 2),
        (["--chat", "bot:1", "--compress"], 1),
        (["a", "  "], 1),
        (["nobody", "x"], 1),
        (["a", "x", "--read-only"], 1),
        (["a", "x", "--dry-run", "--read-only"], 0),
        (["--chat", "bot:1", "x", "--dry-run"], 0),
    ],
)
def test_these_send_and_store_nothing(home, server, arguments, status):
    before = list(home.db.iterdump())
    assert cli("send", *arguments).status == status
    assert (list(home.db.iterdump()), server.requests) == (before, [])


def test_yes_never_approves_a_tool(home, server):
    server.script = [Step(calls=[("terminal", {"command": "echo > made"})])]
    assert cli("send", "a", "x", "--yes").status == 0
    assert ("denied" in home.rows("a")[4][1], Path("made").exists()) == (True, False)


def test_yes_answers_the_warning_about_a_messaging_chat(home):
    home.sql("UPDATE sessions SET source = 'telegram'")
    refused = cli("send", "a", "x")
    assert (refused.status, "--yes" in refused.err, len(home.rows("a"))) == (1, True, 2)
    assert cli("send", "a", "x", "--yes").status == 0


def test_each_chat_sees_only_itself_until_it_is_reset(home, server):
    for chat, text, *flags in (("1", "one"), ("2", "two"), ("1", "again"), ("1", "afresh", "--reset")):
        assert cli("send", "--chat", f"telegram:{chat}", text, *flags).status == 0
    assert list(map(texts, server.requests)) == [["one"], ["two"], ["one", "Understood.", "again"], ["afresh"]]
    assert not any("tools" in body for body in server.requests)
    assert cli("send", "--chat", "telegram:2", "--reset").status == 0
    select = "SELECT end_reason, ended_at > 0, session_key, chat_id FROM sessions WHERE source = 'telegram'"
    assert home.sql(f"{select} ORDER BY started_at") == [("session_reset", 1, None, None)] * 2 + [(None,) * 4]


@pytest.mark.parametrize("text", ["--reset", "-p", "- a list"])
def test_a_chats_text_may_look_like_a_flag(home, server, text):
    assert cli("send", "--chat", "bot:1", "--input-id", "7", "--", text).status == 0
    assert texts(server.requests[0]) == [text]


def test_input_ids_are_counted_within_each_chat(home, server):
    for chat in ("bot:1", "bot:2", "bot:1"):
        cli("send", "--chat", chat, "x", "--input-id", "7")
    assert len(server.requests) == 2


def test_a_chat_with_tools_still_cannot_search_other_conversations(home):
    settings_file().parent.mkdir(parents=True)
    settings_file().write_text("[agent]\nchat_tools = true\n")
    names = {tool["function"]["name"] for tool in cli("send", "--chat", "bot:1", "x", "--dry-run").json["tools"]}
    assert names == {"terminal", "read_file", "write_file", "patch", "search_files"}


@pytest.mark.parametrize("older", [False, True])
def test_a_chat_goes_on_after_compression(home, server, older):
    if older:
        home.sql("ALTER TABLE messages DROP COLUMN compacted")
    for text in ("one", "two", "--compress", "three"):
        server.script = [Step("NOTES" if text == "--compress" else "ok")]
        assert cli("send", "--chat", "bot:1", text).status == 0
    assert "NOTES" in texts(server.requests[-1])[0]


def test_a_chat_is_refused_where_it_could_not_be_continued(home):
    home.sql("CREATE TRIGGER messages_fts_cjk_insert AFTER INSERT ON messages BEGIN SELECT 1; END")
    done = cli("send", "--chat", "bot:1", "x")
    assert (done.status, "-p own:default" in done.err) == (1, True)


def test_without_hermes_a_new_conversation_starts_in_our_own_profile(server, tmp_path):
    settings_file().parent.mkdir(parents=True)
    settings_file().write_text(f'[provider]\nbase_url = "{server.url}"\nmodel = "m"\n')
    done = cli("send", "--new", "hello")
    ((session,),) = query(own_profile().database, "SELECT id FROM sessions")
    assert (done.out, done.err) == ("Understood.\n", f"session: {session}\n")
    assert not (tmp_path / "hermes").exists()


def test_a_dry_run_loads_no_sdk(home):
    command = [PROGRAM[0], "-X", "importtime", *PROGRAM[1:], "send", "a", "x", "--dry-run"]
    lines = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "hermes_tui.agent.sending" in loaded
    assert not loaded & {"openai", "anthropic"}
