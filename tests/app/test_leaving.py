"""Quitting while another program holds a lock. The locks outlast the app, so one that waited would never end."""

import asyncio
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager

import pytest

from hermes_tui.system import sqlite
from tests.app.driver import running
from tests.support.commands import PROGRAM, cli
from tests.support.history import History
from tests.support.model_server import Step
from tests.support.terminal import Terminal


@pytest.fixture
def chat(history, server, monkeypatch):
    monkeypatch.setattr(sqlite, "_LEAVING_SECONDS", 0.1)
    history.session("a", "hello", "hi", system_prompt="Be brief.", model="test-model")
    server.configure(history.home)
    return history


@contextmanager
def connection_to(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        yield connection


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")
def test_a_reply_that_cannot_be_stored_goes_to_our_own_profile_and_the_terminal_says_so(chat, server):
    server.script = [Step("half a thought", hold=threading.Event())]
    with Terminal(PROGRAM, size=(200, 40)) as terminal:
        terminal.wait_for("Chats 1")
        terminal.send("cgo\r")
        terminal.wait_for("half a thought")
        chat.sql("BEGIN IMMEDIATE")
        terminal.send("\x11")
        terminal.wait_for("Stop it and leave")
        terminal.send("\x1b[A\r")
        assert terminal.wait_for_exit(60) == 0 and terminal.restored
    said = terminal.output.rpartition(b"\x1b[?1049l")[2].decode()
    (fork,) = (row for row in cli("list", "--all-profiles", "--json").json if row["id"] != "a")
    assert all(each in said for each in ("Stopping runs", "locked by another program", fork["id"], fork["profile"]))
    assert "half a thought" in cli("-p", fork["profile"], "show", fork["id"]).out


async def test_a_message_that_waits_for_the_lock_stays_a_draft(chat, server):
    async with running(chat.home) as ui:
        chat.sql("BEGIN IMMEDIATE")
        await ui.press("c", *"walnuts", "enter")
        await ui.see("Waiting: another program")
    assert ui.app.exit_messages[-1] == "This was not sent, and stays as a draft:\nwalnuts" and not server.requests
    chat.sql("ROLLBACK")
    async with running(chat.home) as ui:
        await ui.press("c")
        await ui.until(lambda: ui.browser.writer and ui.draft() == "walnuts")


async def test_locked_notes_hold_up_neither_reading_nor_leaving(chat):
    with chat.archive() as archive:
        archive.notes.put("draft", "other", "kept")
    with connection_to(archive.notes.file.path) as other:
        async with running(chat.home) as ui:
            other.execute("BEGIN IMMEDIATE")
            await ui.press("c", *"walnuts")
            ui.browser.save_state()
            assert ui.browser.archive.notes.get("draft", "other") == "kept"
            assert "is not saved" not in ui.text()  # The write is still waiting.
    (words,) = ui.app.exit_messages
    assert "notes.db is locked" in words and words.endswith("This draft could not be saved:\nwalnuts")


async def test_a_change_that_was_still_waiting_is_reported(chat):
    async with running(chat.home) as ui:
        chat.sql("BEGIN IMMEDIATE")
        await ui.press("a")
        await ui.see("Saving…")
    (words,) = ui.app.exit_messages
    assert "state.db is locked" in words and "was not saved" in words


async def test_leaving_while_the_profile_is_switched_closes_both_browsers(chat, monkeypatch):
    work = History(chat.home / "profiles" / "work")
    work.session("w", "docker at work")
    work.close()
    removing, may_go_on, closed = asyncio.Event(), asyncio.Event(), []

    async def wait_on_unmount(pane):
        removing.set()
        await may_go_on.wait()

    async with running(chat.home) as ui:
        first, close = ui.browser, type(ui.browser).close
        monkeypatch.setattr(type(first), "close", lambda browser: (closed.append(browser), close(browser)))
        monkeypatch.setattr(type(first.list), "on_unmount", wait_on_unmount, raising=False)
        await ui.press("P", "j")
        ui.send("enter")
        await removing.wait()
        ui.app.workers.cancel_all()
        await ui.until(lambda: all(each.is_finished for each in ui.app.workers))
        may_go_on.set()
    assert closed == [first, ui.browser]
