"""Killed and competing processes."""

import itertools
import os
import signal
import subprocess
import sys
import threading

import pytest

from hermes_tui.config.profiles import own_profile
from tests.continuing.driver import query, texts
from tests.continuing.processes import finish, start
from tests.support.commands import PROGRAM, cli
from tests.support.model_server import Step
from tests.support.terminal import Terminal

posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
ROWS = "SELECT id, session_id, role, content FROM messages ORDER BY id"


def call_then_reply(body):
    return Step("Done.") if body["messages"][-1]["role"] == "tool" else Step(calls=[("x", {})])


@pytest.mark.quick_cases("--chat bot:1-5")
@posix
@pytest.mark.parametrize(("words", "stride"), [("a", 1), ("--new", 1), ("--chat bot:1", 1), ("--chat bot:1", 5)])
def test_a_kill_at_any_step_loses_no_row_and_doubles_none(history, server, leases, words, stride):
    target = words.split()
    history.session("a", "hello", "hi")
    server.configure(history.home)
    server.answer = call_then_reply
    assert cli("send", *target, "the notes exist from here on").status == 0
    progress = set()
    for step in itertools.count(step=stride):
        command = ["send", *target, "the same text", "--input-id", f"input {step}"]
        before, requests = len(history.sql(ROWS)), len(server.requests)
        status = finish(start(command, die_at=step))
        assert status in (0, -signal.SIGKILL)
        confirmed = history.sql(ROWS)[before:]
        progress.add(len(confirmed))
        # Whatever the model was sent had been stored.
        assert len(confirmed) >= 2 * (len(server.requests) - requests) - 1
        repeated = cli(*command)
        assert (repeated.status, repeated.out) == (0, "Done.\n"), repeated.err
        rows = history.sql(ROWS)[before:]
        assert rows[: len(confirmed)] == confirmed
        # A call that lost its result is left open, never run again.
        roles = ["user", "assistant", *(["tool"] if len(confirmed) != 2 else []), "assistant"]
        assert [role for _id, _session, role, _text in rows] == roles
        assert len({session for _id, session, _role, _text in rows}) == 1
        if status == 0:
            break
    assert (progress >= ({0, 1, 2, 3, 4} if stride == 1 else {0, 4}), len(progress) > 2, server.rejected) == (
        True,
        True,
        [],
    )
    assert history.sql("SELECT sum(message_count) + 2 FROM sessions") == [(len(history.sql(ROWS)),)]


@posix
def test_a_kill_in_mid_stream_frees_the_conversation(history, server, leases):
    history.session("a", "hello", "hi")
    server.configure(history.home)
    server.script = [Step("Half", before=(arrived := threading.Event()).set, hold=(hold := threading.Event()))]
    process = start(["send", "a", "one"])
    assert arrived.wait(60)
    process.kill()
    finish(process)
    hold.set()
    assert len(leases()) == 1
    assert cli("send", "a", "two").status == 0
    assert (history.rows("a")[2:], leases()) == ([("user", "one"), ("user", "two"), ("assistant", "Understood.")], [])


@posix
def test_ctrl_c_keeps_the_partial_text(history, server):
    history.session("a", "hello", "hi")
    server.configure(history.home)
    server.script = [Step("Half", hold=(hold := threading.Event()))]
    with subprocess.Popen([*PROGRAM, "send", "a", "x"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert os.read(process.stdout.fileno(), 4) == b"Half"
        process.send_signal(signal.SIGINT)
        assert b"hermes-tui: Cancelled.\n" in process.communicate(timeout=60)[1]
    hold.set()
    assert (process.returncode, history.rows("a")[-1]) == (130, ("assistant", "Half"))


@posix
def test_a_terminal_is_asked_for_approval_and_typing_ahead_is_no_answer(history, server):
    history.session("a", "hello", "hi")
    server.configure(history.home)
    server.script = [Step(calls=[("terminal", {"command": f"touch {name}"})]) for name in ("denied", "made")]
    with Terminal([*PROGRAM, "send", "a", "x"]) as terminal:
        terminal.send("1\n")
        for asked, answer in enumerate(("4\n", "1\n"), 1):
            while terminal.text().count("4. Deny") < asked:
                assert terminal.read(60)
            terminal.send(answer)
        assert (terminal.wait_for_exit(), os.listdir()) == (0, ["made"])


def echo(body):
    return Step(f"re {texts(body)[-1]}")


def test_turns_of_one_conversation_never_interleave(history, server):
    history.session("a", "hello", "hi")
    server.configure(history.home)
    server.answer = echo
    processes = [start(*(["send", "a", f"{who}{turn}"] for turn in range(3))) for who in "xy"]
    assert list(map(finish, processes)) == [0, 0]
    said = [text for _role, text in history.rows("a")[2:]]
    assert (len(said), said[1::2]) == (12, [f"re {text}" for text in said[::2]])
    assert [len(body["messages"]) for body in server.requests] == list(range(4, 16, 2))


def test_one_input_id_from_two_processes_is_stored_once(history, server):
    server.configure(history.home)
    processes = [start(["send", "--new", "x", "--input-id", "one"]) for _ in range(2)]
    assert list(map(finish, processes)) == [0, 0]
    assert (len(history.sql(ROWS)), len(server.requests)) == (2, 1)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["hermes", "own"])
def test_sixteen_chats_at_once_lose_nothing_while_a_reader_browses(request, server, kind):
    home = request.getfixturevalue("history").home if kind == "hermes" else own_profile().folder
    home.mkdir(parents=True, exist_ok=True)
    server.configure(home)
    server.answer = echo
    processes = [start(*(["send", "--chat", f"bot:{n}", f"{n}.{turn}"] for turn in range(2))) for n in range(16)]
    while any(process.is_alive() for process in processes):
        if server.requests:
            assert cli("list", "--all", "--json").json
        processes[-1].join(0.2)
        processes.sort(key=lambda process: process.is_alive())
    assert list(map(finish, processes)) == [0] * 16
    chats = {}
    for _id, session, _role, text in query(home / "state.db", ROWS):
        chats.setdefault(session, []).append(text)
    assert sorted(chats.values()) == sorted([f"{n}.0", f"re {n}.0", f"{n}.1", f"re {n}.1"] for n in range(16))
    assert cli("stats", "--json").json["totals"]["api_call_count"] == 32
    assert query(home / "state.db", "PRAGMA integrity_check") == [("ok",)]
