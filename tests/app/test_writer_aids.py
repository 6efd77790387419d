"""Completion, commands, earlier inputs, the queue and what goes along with a message, from the keyboard."""

import threading
from pathlib import Path

import pytest

from hermes_tui.agent.builtin.wire.client import Client
from tests.app.driver import running
from tests.continuing.driver import texts
from tests.support.model_server import Step


@pytest.fixture
def chat(history, server):
    history.session("c", "about cats", "They purr.", "and lions", "They roar.", title="Cats")
    history.session("b", "about dogs", "They bark.", title="Dogs")
    history.session("a", "first", "one", "second\nline", "two", model="test-model", title="Counting")
    server.configure(history.home)
    return history


async def test_no_slip_takes_the_keys_from_a_draft_and_up_recalls_without_losing_it(chat, monkeypatch):
    loaded_in = []
    monkeypatch.setattr(
        "hermes_tui.agent.builtin.engine.Client",
        lambda provider: loaded_in.append(threading.current_thread()) or Client(provider),
    )
    async with running(chat.home) as ui:
        await ui.press("c")
        await ui.until(lambda: loaded_in)
        assert loaded_in != [threading.current_thread()]
        await ui.press("x")
        slips = ("tab", "shift+tab", "escape", "ctrl+c", "pageup", "pagedown", "down", "ctrl+n", "escape")
        await ui.press(*(key for slip in slips for key in (slip, "a")))
        assert (ui.draft(), ui.focus()) == ("x" + "a" * 9, None)
        seen = []
        for key in ("up", "up", "up", "down"):
            await ui.press(key)
            seen.append(ui.draft())
        assert seen == ["second\nline", "first", "first", "second\nline"]
        await ui.press("escape", "escape")
        assert ui.focus() == "reader"
        await ui.press("c")
        assert ui.draft() == "x" + "a" * 9
    assert chat.sql("SELECT id FROM sessions WHERE archived") == []


async def test_files_and_conversations_go_along_and_the_header_says_so_first(chat, server):
    Path("notes.txt").write_text("buy milk")
    Path("data.bin").write_bytes(b"\0\1")
    async with running(chat.home) as ui:
        await ui.press("G", "enter", "g", "]", "v", "J", "@", "escape", "k", "space", "g", "c", *"see @da", "tab")
        await ui.see("data.bin cannot be attached")
        await ui.press("enter")
        await ui.see("picture. Nothing was")
        assert ui.draft() == "see @data.bin " and not server.requests
        await ui.press("ctrl+u", *"/queue see @no", "enter")
        for line in ("+ notes.txt · ", "+ “Dogs” · ", "+ “Cats” · "):
            await ui.see(line)
        await ui.press("enter")
        await ui.run_ended()
        sent = texts(server.requests[0])[-1]
        assert all(text in sent for text in ("buy milk", "They bark.", "They roar.")) and "They purr." not in sent

        await ui.press("tab", "G", "[", "E", *" again", "enter")
        await ui.run_ended()
        assert texts(server.requests[1])[-1] == sent.replace("@notes.txt", "@notes.txt again")
        await ui.press(*"/with dog")
        await ui.see("▌Dogs")
        await ui.press("enter")
        await ui.see("+ “Dogs” · ")
        await ui.press(*"/detach", "enter", *"alone", "enter")
        await ui.run_ended()
    assert texts(server.requests[2])[-1] == "alone"


async def test_commands_act_and_are_never_sent(chat, server):
    async with running(chat.home) as ui:
        await ui.press("c", *"/modell", "enter")
        await ui.see("Did you mean “/model”?")
        await ui.press("ctrl+u", *"/reg", "tab", *"oth")
        await ui.see("other-model")
        await ui.press("tab", "enter")
        await ui.until(lambda: len(ui.listed()) == 4)
        await ui.run_ended()
        await ui.press(*"/new /etc/hosts is odd", "enter", "enter")
        await ui.until(lambda: len(ui.listed()) == 5)
        await ui.run_ended()
        await ui.press(*"/title Hosts", "enter")
        await ui.until(lambda: ui.text().count("─ Hosts ─") == 2)
        await ui.press(*"/model test", "enter", *"/yolo", "enter", "enter")
        await ui.run_ended()
    sent = [(body["model"], texts(body)) for body in server.requests]
    assert sent[:2] == [("other-model", ["first", "one", "second\nline"]), ("other-model", ["/etc/hosts is odd"])]
    assert (sent[2][0], sent[2][1][-1], len(sent), len(chat.rows("a"))) == ("test", "/yolo", 3, 4)


async def test_messages_typed_during_a_run_follow_it_in_order_and_none_is_lost(chat, server):
    hold = threading.Event()
    server.script = [Step("slow", hold=hold), Step("quick"), Step("stuck", hold=threading.Event())]
    server.script.append(Step("stuck again", hold=threading.Event()))
    async with running(chat.home) as ui:
        await ui.press("ctrl+n", *"m1", "enter", *"m2", "enter", *"mx", "enter", "up", "backspace", "3", "enter")
        await ui.press(*"m4", "enter", *"draft")
        await ui.see("queued › m4")
        hold.set()
        await ui.see("stuck")
        await ui.press("escape")
        await ui.run_ended()
        assert ui.draft() == "m4\ndraft"
        assert texts(server.requests[-1]) == ["m1", "slow", "m2", "quick", "m3"]
        await ui.press("enter")
        await ui.see("stuck again")
        await ui.press(*"m5", "enter")
        await ui.see("queued › m5")
    async with running(chat.home) as ui:
        await ui.press("c")
        assert ui.draft() == "m5"
        await ui.press("ctrl+o", "ctrl+n")
        assert ui.draft() == ""
