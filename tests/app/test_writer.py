import re
import sys
import threading

import pytest
from textual import events

from hermes_tui.ui.panes.writer.drafts import LONGEST_DRAFT
from tests.app.driver import running
from tests.support.history import call
from tests.support.model_server import ModelServer, Step


@pytest.fixture
def chat(history, server):
    history.session("other", "elsewhere", "yes")
    history.session("a", "hello", "hi", system_prompt="Be brief.", model="test-model")
    server.configure(history.home)
    return history


def draft(ui):
    return ui.browser.writer.draft.text


async def finished(ui):
    await ui.until(lambda: not ui.browser.is_busy)
    await ui.idle()


async def test_a_reply_streams_in_and_is_stored_once(chat, server):
    hold = threading.Event()
    server.script = [Step("**你好**, friend", hold=hold)]
    async with running(chat.home) as ui:
        await ui.press("c", *"line 1", "ctrl+j", *"quit", "enter")
        await ui.see("你好, friend")
        await ui.see("─ line 1 quit ─")
        assert all(fact in ui.text() for fact in ("test-model", server.url, "built-in"))
        hold.set()
        await finished(ui)
        assert ui.text().count("你好, friend") == 1 and draft(ui) == ""
    assert chat.rows("a")[2:] == [("user", "line 1\nquit"), ("assistant", "**你好**, friend")]
    async with running(chat.home) as ui:
        await ui.press("c")
        assert draft(ui) == ""


async def test_escape_cancels_and_keeps_the_partial_text(chat, server):
    server.script = [Step("half a thought", hold=threading.Event())]
    async with running(chat.home) as ui:
        await ui.press("c", *"go", "enter")
        await ui.see("half a thought")
        await ui.press("escape")
        await ui.see("This run did not finish")
    assert chat.rows("a")[-1] == ("assistant", "half a thought")


async def test_a_run_goes_on_elsewhere_and_quitting_asks_first(chat, server):
    hold = threading.Event()
    server.script = [Step("slow reply", hold=hold)]
    async with running(chat.home) as ui:
        await ui.press("c", *"go", "enter")
        await ui.see("slow reply")
        await ui.press("tab", "escape", "j", "q")
        await ui.see("still going on")
        await ui.press("enter")
        await ui.until(lambda: "elsewhere" in ui.reader_text())
        await ui.idle()
        hold.set()
        await ui.see("A reply has arrived")
    assert chat.rows("a")[-1] == ("assistant", "slow reply")


async def test_a_command_needs_approval_and_enter_alone_denies(chat, server, tmp_path):
    server.script = [Step(calls=[("terminal", {"command": f"echo x > {name}"})]) for name in ("denied", "allowed")]
    async with running(chat.home) as ui:
        await ui.press("c", *"go", "enter")
        await ui.until(lambda: "Allow once" in ui.text() and "echo x > denied" in ui.text())
        await ui.press("enter")
        await ui.until(lambda: "Allow once" in ui.text() and "│   echo x > allowed" in ui.text())
        await ui.press("up", "up", "enter")
        await ui.see("Understood.")
        await ui.run_ended()
        await ui.until(lambda: re.search(r"echo x > denied +denied", ui.reader_text()))
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["allowed"]


async def test_with_no_provider_the_text_is_kept_and_an_endpoint_can_be_entered(history, server):
    history.session("a", "hello", "hi")
    async with running(history.home) as ui:
        await ui.press("c", *"precious", "enter")
        await ui.see("No provider is set")
        await finished(ui)
        assert draft(ui) == "precious"
        await ui.press("f6", *server.url, "enter", *"test-model", "enter", "enter")
        await ui.lose("No provider is set")
        await ui.press("enter")
        await ui.see("Understood.")
    assert history.rows("a")[2:] == [("user", "precious"), ("assistant", "Understood.")]


async def test_a_key_does_not_follow_the_endpoint_to_another_host(chat, server):
    (chat.home / ".env").write_text("LAB_KEY=the-labs-key")
    with ModelServer() as lab:
        async with running(chat.home) as ui:
            ui.browser.archive.notes.put("provider", "", {"base_url": lab.url, "key_env": "LAB_KEY"})
            await ui.press("c", "f6", "ctrl+u", *server.url, "enter", "enter", "enter")
            await ui.see(f"test-model · {server.url}")
            await ui.press(*"go", "enter")
            await ui.see("Understood.")
    assert (lab.requests, "the-labs-key" in str(server.headers)) == ([], False)


@pytest.mark.thorough
async def test_a_refused_key_is_named_and_enter_tries_again(chat, server):
    server.configure(chat.home, api_key="test-key")
    server.script = [Step(status=401)]
    async with running(chat.home) as ui:
        await ui.press("c", *"go", "enter")
        await ui.see("refused the API key")
        await ui.see("This run did not finish")
        await ui.press("enter")
        await ui.see("Understood.")
    assert chat.rows("a")[2:] == [("user", "go"), ("assistant", "Understood.")]


async def test_drafts_belong_to_their_conversation_and_survive_a_restart(chat):
    async with running(chat.home) as ui:
        await ui.press("c", *"for a", "escape", "escape", "escape", "j", "c", *"for other", "ctrl+q")
    async with running(chat.home) as ui:
        await ui.press("c")
        assert draft(ui) == "for a"
        await ui.press("escape", "escape", "escape", "j", "c")
        assert draft(ui) == "for other"


async def test_a_new_chat_and_an_edited_prompt_each_start_a_conversation(chat, server):
    async with running(chat.home, "a") as ui:
        await ui.press("[", "E", *" again", "enter")
        await ui.see("Understood.")
        await finished(ui)
        assert [each["content"] for each in server.requests[0]["messages"][1:]] == ["hello again"]
        await ui.press("escape", "ctrl+n", *"fresh", "enter")
        await ui.until(lambda: len(ui.listed()) == 4)
        await finished(ui)
        assert ui.browser.reader.heading == "fresh" and ui.browser.list.key == ui.browser.reader.root_key()
    assert len(chat.rows("a")) == 2


async def test_the_recovery_check_never_reruns_unasked(chat, tmp_path):
    calls = [call("terminal", "c1", command="ls"), call("terminal", "c2", command="touch made")]
    chat.message("a", "assistant", "", calls=calls)
    chat.message("a", "tool", "ok", tool_call_id="c1")
    async with running(chat.home, "a") as ui:
        await ui.see("Started, but has no result: terminal touch made")
        assert "Done: terminal ls" in ui.text()
        await ui.press("R", "enter")
        await ui.see("Understood.")
    assert not (tmp_path / "work" / "made").exists()


async def test_the_inspector_and_the_model_picker_match_what_is_sent(chat, server):
    async with running(chat.home, size=(120, 50)) as ui:
        await ui.press("c", *"next", "f3")
        await ui.see("other-model")
        await ui.press(*"other", "enter")
        await ui.see("other-model ·")
        await ui.press("f4")
        await ui.see('"model": "other-model"')
        assert "Tool definitions" in ui.text() and not server.requests
        await ui.press("escape", "enter")
        await ui.see("Understood.")
    assert server.requests[0]["model"] == "other-model"


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for Hermes is a shell script")
async def test_a_dead_hermes_keeps_the_draft_and_one_key_switches(chat, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "hermes").write_text('#!/bin/sh\necho \'["/bin/sh", "-c", "echo it broke >&2"]\'\n')
    (tmp_path / "bin" / "hermes").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    async with running(chat.home) as ui:
        await ui.press("ctrl+y")
        await ui.until(lambda: ui.app.clipboard.endswith("hermes -p default --resume a"))
        await ui.press("c", *"keep me", "enter")
        await ui.see("it broke")
        await finished(ui)
        assert draft(ui) == "keep me" and "it is installed" in ui.text()
        await ui.press("f2", "enter")
        await ui.see("Understood.")


@pytest.mark.thorough
async def test_with_nowhere_to_write_browsing_works_and_the_text_stays(chat, tmp_path, monkeypatch):
    (tmp_path / "blocked").write_text("a file where folders should be")
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "blocked"))
    async with running(chat.home) as ui:
        await ui.press("/", *"hello", "enter")
        await ui.see("1 of 1")
        await ui.press("c", *"kept", "enter")
        await ui.see("Cannot write")
        await finished(ui)
        assert draft(ui) == "kept" and len(chat.rows("a")) == 2


async def test_an_oversized_or_hostile_paste_is_refused_or_made_safe(chat):
    async with running(chat.home) as ui:
        await ui.press("c")
        for text in ("x" * (LONGEST_DRAFT + 1), "a\x1b[2J\r\nb"):
            ui.app.post_message(events.Paste(text))
        await ui.see("too long to paste")
        await ui.until(lambda: draft(ui) == "a␛[2J\nb")


async def test_typing_ahead_never_answers_an_approval(chat, server, tmp_path):
    hold = threading.Event()
    server.script = [Step("wait", [("terminal", {"command": "touch made"})], hold=hold)]
    async with running(chat.home) as ui:
        await ui.press("c", *"go", "enter", *"o")
        hold.set()
        await ui.see("Allow once")
        await ui.press(*"k", "enter", *"gk", "enter", "enter")
        await ui.see("2 model calls")
        assert draft(ui) == "okgk"
    assert not (tmp_path / "work" / "made").exists()


@pytest.mark.thorough
async def test_a_fork_stays_a_fork_after_a_look_at_the_reader(chat):
    async with running(chat.home, "a") as ui:
        await ui.press("[", "E", "ctrl+o", "c", "enter")
        await ui.see("Understood.")
    assert len(chat.rows("a")) == 2


@pytest.mark.quick_cases("size0")
@pytest.mark.parametrize("size", [(80, 24), (60, 16), (40, 11), (160, 50)])
async def test_every_answer_to_a_long_question_is_in_view(chat, server, size):
    chat.sql("UPDATE sessions SET model = 'another-model'")
    command = "\n".join(f"echo line{number}" for number in range(60))
    server.script = [Step(calls=[("terminal", {"command": command})])]
    async with running(chat.home, size=size) as ui:
        await ui.press("c", *"go", "enter")
        for text in ("Allow once", "Allow exactly this", "▌Deny", " lines; PgDn scrolls"):
            await ui.see(text)
        assert "no result" not in ui.text()


@pytest.mark.thorough
async def test_an_abandoned_edit_gives_the_draft_back(chat):
    async with running(chat.home) as ui:
        await ui.press("c", *"mine", "ctrl+o", "[", "E")
        assert draft(ui) == "hello\nmine"
        await ui.press("escape", "escape", "c")
        assert draft(ui) == "mine"


@pytest.mark.thorough
async def test_going_to_the_list_leaves_a_chat_that_never_began(chat):
    async with running(chat.home) as ui:
        await ui.press("ctrl+n", "tab", "tab", "c")
        await ui.until(lambda: ui.text().count("─ hello ─") == 2)


@pytest.mark.thorough
async def test_a_running_reply_can_be_left_and_found_again(chat, server):
    server.script = [Step("slow reply", hold=threading.Event())]
    async with running(chat.home) as ui:
        await ui.press("c", *"go", "enter")
        await ui.until(lambda: "slow reply" in ui.text() and "Esc cancel" in ui.lines()[-1])
        await ui.press("tab", "escape", "j")
        await ui.lose("slow reply")
        await ui.press("k", "c")
        await ui.until(lambda: "slow reply" in ui.text() and "Esc cancel" in ui.lines()[-1])


@pytest.mark.thorough
async def test_the_endpoint_form_keeps_a_wrong_address_out(chat):
    async with running(chat.home) as ui:
        await ui.press("c", "f6", *"localhost:1/v1", "enter", "enter", "enter")
        await ui.see("is not an endpoint")
        assert ui.browser.archive.notes.get("provider") is None


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.thorough
async def test_a_running_command_shows_once(chat, server, tmp_path):
    command = "touch began; sleep 600"
    server.script = [Step(calls=[("terminal", {"command": command})])]
    async with running(chat.home) as ui:
        await ui.press("c", *"go", "enter")
        await ui.until(lambda: ui.browser.writer.question)
        await ui.see(f"$ {command}")
        assert ui.reader_text().count(command) == 1
        await ui.press("up", "up", "enter")
        await ui.until((tmp_path / "work" / "began").exists)
        await ui.idle()
        assert ui.text().count(command) == 1
