"""The real program in a real pseudo-terminal."""

import re
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
from rich.cells import cell_len

from tests.app.driver import FAULT_IN_THE_READER
from tests.keeping.hermes import keep
from tests.support.commands import PROGRAM
from tests.support.model_server import Step
from tests.support.terminal import Terminal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def program_after(python):
    *interpreter, code = PROGRAM
    return [*interpreter, code.replace("from hermes_tui", f"{python}; from hermes_tui")]


def test_the_whole_loop(history, server, tmp_path, monkeypatch):
    history.session("a", "上个月的发票还没有报销", "\x1b]0;owned\x07 noted", title="报销")
    history.session("b", "unrelated", "yes")
    server.configure(history.home)
    server.script = [Step("找到三张\x1b]0;owned\x07")]
    monkeypatch.setenv("VISUAL", script(tmp_path / "editor", 'printf " from the editor" >> "$1"'))
    with Terminal(PROGRAM) as terminal:
        terminal.wait_for("Chats 2")
        terminal.send("/发票\r")
        terminal.wait_for("1 of 1")
        terminal.send("e\r")
        terminal.wait_for("Exported to")
        terminal.send("c继续\x07")
        terminal.wait_for("继续 from the editor")
        terminal.send("\r")
        terminal.wait_for("找到三张")
        terminal.resize(20, 5)
        terminal.settle()
        terminal.resize(120, 40)
        terminal.wait_for("找到三张")
        terminal.settle(0.5)
        terminal.send("\x11")
        assert terminal.wait_for_exit() == 0 and terminal.restored
    assert b"\x1b]0;owned" not in terminal.output and b"Traceback" not in terminal.output
    assert b"\x1b[>" not in terminal.output, "the keyboard protocol that breaks input methods was switched on"
    assert history.rows("a")[2] == ("user", "继续 from the editor")
    assert "发票" in next((tmp_path / "work").glob("报销*.md")).read_text()


@pytest.mark.thorough
def test_a_burst_after_the_key_that_opens_a_text_box_is_all_text(history):
    """Each burst is one write. As actions, its letters would archive, pin, export and quit."""
    history.session("a", "paper quarter", "hi")
    with Terminal(PROGRAM) as terminal:
        terminal.wait_for("Chats 1")
        terminal.send("/paper quarter")
        terminal.wait_for("▾  paper quarter")
        terminal.wait_for("1 of 1")
        terminal.send("\t#apeq\r")
        terminal.wait_for("#apeq")
        terminal.send("rpear quay\r")
        terminal.wait_for("Renamed")
        terminal.send("caqua pear")
        terminal.wait_for("aqua pear")
        terminal.send("\x11")
        assert terminal.wait_for_exit() == 0
    assert history.sql("SELECT title, archived FROM sessions") == [("pear quay", 0)]
    assert ("★".encode() in terminal.output, list(Path().iterdir())) == (False, [])


def test_garbage_is_collected_once_the_app_is_up(history):
    history.session("a", "hello", "hi")
    # Only the collector can free a cycle, and making many objects is what sets it off.
    probe = """
import signal, weakref
class Cycle:
    def __init__(self):
        self.itself = self
def make_garbage(*_signal):
    cycle = weakref.ref(Cycle())
    many = [[] for _ in range(100_000)]
    if cycle() is None:
        open("collected", "w").close()
signal.signal(signal.SIGUSR1, make_garbage)
"""
    with Terminal(program_after(f"exec({probe!r})")) as terminal:
        terminal.wait_for("Chats 1")
        deadline = time.monotonic() + 30
        while not Path("collected").exists():
            assert time.monotonic() < deadline, "the collector stayed off"
            terminal.process.send_signal(signal.SIGUSR1)
            terminal.read(0.2)


@pytest.mark.quick_cases("SIGTERM")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_restores_the_terminal_and_keeps_the_draft(history, name):
    history.session("a", "hello", "hi")
    with Terminal(PROGRAM) as terminal:
        terminal.wait_for("Chats 1")
        terminal.send("cnot sent yet")
        terminal.wait_for("not sent yet")
        terminal.process.send_signal(getattr(signal, name))
        assert terminal.wait_for_exit() == 128 + getattr(signal, name) and terminal.restored
    with history.archive() as archive:
        assert archive.notes.get("draft", "a") == "not sent yet"


def test_one_key_leaves_for_hermes_in_the_sessions_folder(history, tmp_path, monkeypatch):
    history.session("a", "hello", "hi", cwd=str(tmp_path))
    (tmp_path / "bin").mkdir()
    script(tmp_path / "bin" / "hermes", 'echo "ran $* in $(pwd)"')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("NO_COLOR", "1")
    with Terminal(PROGRAM) as terminal:
        terminal.wait_for("▌▪ hello")
        terminal.send("H")
        assert terminal.wait_for_exit() == 0
    assert f"ran -p default --resume a in {tmp_path}".encode() in terminal.output


def test_an_unexpected_error_is_logged_without_what_was_being_read(history, user_folders):
    history.session("a", "confidential", "hi", title="Plain")
    with Terminal(program_after(FAULT_IN_THE_READER)) as terminal:
        terminal.wait_for("confidential")
        terminal.send("\rg")
        assert terminal.wait_for_exit() == 1 and terminal.restored
    (log,) = user_folders.rglob("error-*.log")
    last_words = terminal.output.rpartition(b"\x1b[?1049l")[2].decode()
    assert str(log) in last_words and "confidential" not in last_words + log.read_text()
    assert "ValueError" in log.read_text()


def test_a_closed_window_ends_the_app_and_keeps_the_partial_reply(history, server):
    history.session("a", "hello", "hi")
    server.configure(history.home)
    server.script = [Step("half a reply", hold=threading.Event())]
    with Terminal(PROGRAM) as terminal:
        terminal.wait_for("Chats 1")
        terminal.send("cgo\r")
        terminal.wait_for("half a reply")
        terminal.hang_up()
        terminal.process.wait(120)
    assert history.rows("a")[2:] == [("user", "go"), ("assistant", "half a reply")]


@pytest.mark.parametrize("columns", [40, 80])
@pytest.mark.parametrize("command", ["list", "stats", "search 发票", "stats --by session"])
def test_no_table_is_wider_than_the_terminal(history, command, columns):
    title = "上个月的发票 and a title that goes on for a good deal longer than any column"
    history.session("local-" + "f" * 64, "发票", title=title, model="vendor/model-4.5", estimated_cost_usd=11.5)
    keep()
    with Terminal([*PROGRAM, *command.split()], size=(columns, 24)) as terminal:
        assert terminal.wait_for_exit() == 0
        lines = re.sub(r"\x1b\[\d*(;\d+)*[mK]", "", terminal.output.decode()).splitlines()
    assert len(lines) > 1 and max(map(cell_len, lines)) <= columns
