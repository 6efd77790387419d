"""A send that is refused or repeated leaves the history as it was."""

from pathlib import Path

import pytest

from tests.support.commands import cli
from tests.support.model_server import Step


@pytest.fixture(autouse=True)
def _provider(history, server):
    server.configure(history.home, context_length=8000)


def changes_nothing(history, *arguments):
    before = list(history.db.iterdump())
    done = cli("send", *arguments)
    assert list(history.db.iterdump()) == before
    return done


def test_a_refused_message_does_not_reset_its_chat(history):
    assert cli("send", "--chat", "bot:1", "hi").status == 0
    Path("long.txt").write_text("word " * 40_000)
    Path(".env").write_text("A=b")
    for name in ("long.txt", ".env"):
        done = changes_nothing(history, "--chat", "bot:1", "--reset", "--attach", name, "hi")
        assert done.status == 1
        assert name in done.err
    (history.home / "config.yaml").unlink()
    assert changes_nothing(history, "--chat", "bot:1", "--reset", "hi").status == 1


def test_a_refused_message_restores_nothing(history):
    history.session("a", "hello", "hi")
    assert cli("keep").status == 0
    history.sql("DELETE FROM messages")
    history.sql("DELETE FROM sessions")
    Path("long.txt").write_text("word " * 40_000)
    assert "long.txt cannot be attached" in changes_nothing(history, "a", "--yes", "--attach", "long.txt", "hi").err


def test_a_repeated_reset_does_not_end_the_next_conversation(history):
    reset = ("--chat", "bot:1", "--reset", "--input-id", "7")
    assert cli("send", *reset).status == 0
    assert cli("send", "--chat", "bot:1", "hi").status == 0
    done = changes_nothing(history, *reset)
    assert (done.status, done.out, done.err) == (0, "", "This message was sent before, so it was not sent again.\n")
    assert cli("send", "--chat", "bot:1", "--reset", "--input-id", "8").status == 0
    assert history.sql("SELECT end_reason FROM sessions") == [("session_reset",)]


def test_a_repeat_gets_its_reply_when_the_file_has_gone(history, server):
    server.script = [Step("A list.")]
    Path("note.txt").write_text("milk")
    message = ("--new", "--attach", "note.txt", "What is it?", "--input-id")
    assert cli("send", *message, "1").status == 0
    Path("note.txt").unlink()
    assert changes_nothing(history, *message, "1")[:2] == (0, "A list.\n")
    assert changes_nothing(history, *message, "2").status == 1
