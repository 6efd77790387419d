"""Finding the agents, counting a chat once across them, and going on with one."""

import json
import os
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest

from hermes_tui.api.archive import Archive
from hermes_tui.api.storage import named_profile
from hermes_tui.config.profiles import other_profiles
from hermes_tui.config.settings import Settings
from hermes_tui.system.folders import cache_folder, data_folder
from hermes_tui.ui.app import HermesApp
from hermes_tui.ui.browser.bars import Notices
from tests.agents.homes import Claude, Codex, OpenClaw, calls, listed, spent
from tests.app.driver import Driver, running
from tests.support.commands import PROGRAM, cli
from tests.support.model_server import Step
from tests.support.terminal import Terminal

KEY = "sk-ant-api03-" + "Zq7x" * 12


def everything(*query):
    return {each["id"] for each in cli("list", "--all-profiles", "--json", *query).json}


def test_the_index_is_rebuilt_and_cleared_without_hermes():
    Claude("a")
    assert cli("index", "--rebuild", "--all-profiles").status == cli("index", "--clear", "--all-profiles").status == 0
    assert not list(cache_folder().rglob("index*.db"))


def test_homes_are_found_by_their_names_and_variables(monkeypatch, tmp_path):
    Claude("a")
    for home in (".openclaw-work", ".clawdbot", ".openclaw.pre-migration"):
        OpenClaw("a", home=home)
    (tmp_path / "elsewhere/projects").mkdir(parents=True)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "elsewhere"))
    assert {each.name: each.folder.name for each in other_profiles()} == {
        "claude-code:default": "elsewhere",
        "claude-code:claude": ".claude",
        "openclaw:work": ".openclaw-work",
        "openclaw:default": ".clawdbot",
        "openclaw:openclaw-pre-migration": ".openclaw.pre-migration",
    }


def test_another_agent_is_kept_only_once_it_is_asked_for_and_its_size_was_named(history):
    history.session("h", "hello", "hi")
    chat = Claude("a")
    chat.turn("one")
    for command in (["list"], ["keep"], ["doctor"], ["profiles"], ["-p", "claude-code", "keep", "status"], ["keep"]):
        cli(*command)
    with closing(Archive(named_profile("claude-code"))) as archive:
        assert not archive.records.session_ids("1")
    first = cli("list", "--all-profiles", first_run=True).err
    assert "Claude Code (0" in first and "hermes-tui -p claude-code:default keep off" in first
    assert everything() == {"a", "h"} and everything("agent:claude-code") == {"a"}
    assert "Claude Code" not in cli("list", "--all-profiles", first_run=True).err


def test_a_chat_in_two_stores_counts_once(history):
    original, driven = Claude("original"), Claude("driven")
    original.turn("one")
    driven.turn("two")
    history.session("import", "one", "done", origin_json='{"imported_from": {"foreign_session_id": "original"}}')
    driver = OpenClaw("driver")
    driver.turn("two")
    driver.into_database("agent:main:main", entry_json=json.dumps({"cliSessionIds": {"claude-cli": "driven"}}))
    copy = Codex()
    copy.ask("one")
    imports = {"records": [{"imported_thread_id": copy.key, "source_path": str(original.path)}]}
    (Path.home() / ".codex/external_agent_session_imports.json").write_text(json.dumps(imports))
    thread = Codex(originator="hermes")
    thread.turn("three")
    history.session("runner", "three", "done", model_config=json.dumps({"codex_thread_id": thread.key}))
    assert everything() == {"original", "driver", "runner"} and spent("--all-profiles") == calls(3)
    assert listed("claude-code").keys() == {"original", "driven"}
    copy.turn("and on")
    assert copy.key in everything()


@pytest.fixture
def chat(tmp_path):
    chat = Claude("a")
    (folder := tmp_path / "project").mkdir()
    chat.cwd = str(folder)
    chat.turn(f"deploy with {KEY}", "deployed to staging")
    return chat


def test_send_carries_it_on_masked_and_only_once_the_destination_is_agreed(chat, history, server):
    server.configure(history.home)
    server.script = [Step("on it")]
    refused = cli("-p", "claude-code", "send", "a", "now production")
    assert refused.status == 1 and server.url in refused.err and not server.requests
    assert cli("-p", "claude-code", "send", "a", "now production", "--yes").status == 0
    sent = repr(server.requests)
    assert "deployed to staging" in sent and "claude-code:default a" in sent and KEY not in sent
    assert history.sql("SELECT cwd FROM sessions") == [(chat.cwd,)]


async def test_a_question_from_a_chat_with_no_row_yet_is_not_forgotten(chat, history, server):
    history.session("h", "hello", "hi")
    server.configure(history.home)
    async with running(history.home) as ui:
        await ui.press("*")
        await ui.until(lambda: len(ui.listed()) == 2)
        await ui.press("g")
        await ui.see("deployed to staging")
        await ui.press("c")
        await ui.until(lambda: ui.browser.writer and ui.browser.writer.takes_keys)
        await ui.press(*"go", "enter")
        await ui.see("Send it (1)")
        await ui.press("ctrl+o", "escape", "j")
        await ui.see("A new conversation is waiting for your answer.")
        await ui.press("ctrl+n")
        await ui.until(lambda: "Send it (1)" in ui.text() and "is waiting for your answer" not in ui.text())


@pytest.mark.thorough
async def test_c_carries_it_on_and_the_new_chat_links_back(chat, history, server):
    history.session("h", "hello", "hi")
    server.configure(history.home)
    server.script = [Step("on it")]
    async with running(history.home) as ui:
        await ui.see("Also on this machine: Claude Code")
        await ui.press("*")
        await ui.see("keep off")
        await ui.until(lambda: ui.selected() == "a" or (ui.listed()[:1] == ["a"] and ui.browser.list.move_to(0)))
        await ui.see("deployed to staging")
        await ui.press("c")
        await ui.see("project")
        await ui.press(*"go", "enter")
        await ui.see("Send it (1)")
        assert server.url in ui.text() and not server.requests
        await ui.pilot.pause(0.6)
        await ui.press("1")
        await ui.see("on it")
        await ui.until(lambda: not ui.browser.is_busy and ui.browser.reader.family)
        await ui.press("escape", "<")
        await ui.until(lambda: ui.browser.reader.family.conversation.id == "a")
    assert KEY not in repr(server.requests)


async def test_a_narrow_app_announces_every_agent_and_names_it_in_the_tree(chat, history, monkeypatch):
    history.session("h", "hello", "hi")
    Codex().turn("one")
    OpenClaw("b").turn("two")
    drawn, lines = set(), Notices._lines

    def noted(notices):
        drawn.update(notice.text for _spans, notice in lines(notices))
        return lines(notices)

    monkeypatch.setattr(Notices, "_lines", noted)
    monkeypatch.setattr("hermes_tui.ui.browser.keeping._ANNOUNCED_SECONDS", 0.05)
    async with running(history.home, size=(80, 24)) as ui:
        await ui.press("*")
        await ui.until(lambda: sum("Keeping is on" in text for text in drawn) == 3)
        await ui.lose("Keeping is on")
        await ui.press("/", *"staging")
        await ui.until(lambda: ui.listed()[:1] == ["a"])
        await ui.press("enter", "ctrl+r")
        await ui.see("Only Hermes' conversations")
        await ui.press("l")
        await ui.until(lambda: "Family tree" in ui.text() and "deployed to staging" in ui.text())
        assert "Claude Code  deployed" in ui.text() and "Tool calls" not in ui.text()


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is no Windows program")
async def test_one_key_resumes_it_in_its_own_program_and_folder(chat, tmp_path, monkeypatch):
    (program := tmp_path / "claude").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    app = HermesApp(Settings(), Archive(named_profile("claude-code")))
    async with app.run_test(size=(120, 36)) as pilot:
        ui = Driver(app, pilot)
        await ui.see("deployed to staging")
        chat.turn("while it is open", "and it is followed")
        await ui.see("and it is followed")
        await pilot.press("H")
    app.close()
    assert (app.return_value.command, app.return_value.folder) == ([str(program), "--resume", "a"], Path(chat.cwd))
    assert "CLAUDE_CONFIG_DIR" not in app.return_value.environment


def test_the_demo_has_an_agent_of_its_own_and_never_opens_a_real_one():
    Claude("real").turn("private")
    found = cli("--demo", "list", "--all-profiles", "--json", "agent:claude-code").json
    assert [each["title"] for each in found] == ["Retry-After as a date"]


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_with_no_hermes_the_app_opens_on_what_it_found(chat):
    with Terminal(PROGRAM) as terminal:
        terminal.wait_for("deployed to staging")
        terminal.wait_for("Claude Code (")
        terminal.send("c")
        terminal.wait_for("A new conversation")


@pytest.mark.parametrize("is_opened", [True, False])
def test_a_backups_chats_join_the_agent_that_is_first_used_after_the_import(user_folders, tmp_path, is_opened):
    Claude("before").user("on the old machine")
    assert everything("profile:claude-code") == {"before"} and not everything("-profile:claude-code")
    cli("keep", "backup", tmp_path / "all.backup")
    for folder in (data_folder(), user_folders / ".claude"):
        shutil.rmtree(folder)
    cli("keep", "import", tmp_path / "all.backup")
    assert not is_opened or cli("-p", "claude-code", "list").err == ""
    Claude("after").user("on the new one")
    cli("keep", "--auto")
    shutil.rmtree(user_folders / ".claude")
    assert listed("claude-code").keys() == {"before", "after"}


def test_keep_needs_no_hermes_and_can_cover_every_agent():
    Claude("c").turn("one")
    Codex().turn("two")
    assert cli("keep", "--all-profiles").status == cli("keep").status == 0
    found = cli("keep", "status", "--all-profiles", "--json").json
    assert {each["profile"]: each["conversations"] for each in found} == {"claude-code:default": 1, "codex:default": 1}
    assert cli("keep", "off", "--all-profiles").status == 2


@pytest.mark.parametrize("command", [["secrets"], ["keep", "status"]])
def test_an_all_clear_says_when_it_covers_only_one_profile(history, command):
    history.session("a", "hello")
    assert "--all-profiles" not in cli(*command).err
    Claude("c").turn("one")
    assert "--all-profiles" in cli(*command).err and "Add --all" not in cli(*command, "--all-profiles").err


def test_a_profile_that_cannot_be_read_costs_keep_only_itself(tmp_path):
    (tmp_path / "hermes").mkdir()
    (tmp_path / "hermes/state.db").write_text("not a database" * 100)
    Claude("c").turn("one")
    assert cli("keep", "--all-profiles").status == 1
    done = cli("keep", "status", "--all-profiles", "--json")
    assert (done.status, [each["conversations"] for each in json.loads(done.out)]) == (1, [1])
