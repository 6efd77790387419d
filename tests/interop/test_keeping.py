"""Real Hermes prunes a conversation, and resumes it once it is restored."""

import sqlite3
from contextlib import closing

import pytest

from tests.interop.releases import VERSIONS
from tests.keeping.hermes import everything, keep, status, trashed
from tests.support.commands import cli
from tests.support.damage import found, texts

pytestmark = [pytest.mark.interop, pytest.mark.parametrize("unused_hermes", VERSIONS[-1:], indirect=True)]


def let_time_pass(hermes, days):
    with closing(sqlite3.connect(hermes.home / "state.db")) as connection, connection:
        columns = {row[1] for row in connection.execute("PRAGMA table_info(sessions)")}
        connection.execute(
            "UPDATE sessions SET ended_at = started_at + 60, end_reason = 'cli_close' WHERE ended_at IS NULL"
        )
        for column in columns & {"started_at", "ended_at", "last_activity_at"}:
            connection.execute(f"UPDATE sessions SET {column} = {column} - {days * 86_400}")
        connection.execute(f"UPDATE messages SET timestamp = timestamp - {days * 86_400}")
        connection.execute("DELETE FROM state_meta WHERE key = 'last_auto_prune'")


def test_what_hermes_prunes_is_kept_and_can_be_resumed(hermes, model):
    hermes.command("config", "set", "sessions.auto_prune", "true")
    hermes.chat("remember the walnut 发票")
    session = hermes.session_of("remember the walnut 发票")
    let_time_pass(hermes, 100)
    assert status()["expiring"] == 1
    before = everything("walnut", "发票")
    keep()
    hermes.command("sessions", "prune", "--older-than", "90", "--yes")
    assert not hermes.sql("SELECT 1 FROM messages")
    assert everything("walnut", "发票") == before and found("is:kept") == [session]

    keep("restore", session)
    assert session in hermes.listed() and hermes.sessions_with("walnut") == {session}
    for start in ("a first start", "a second start"):
        with closing(sqlite3.connect(hermes.home / "state.db")) as connection, connection:
            connection.execute("DELETE FROM state_meta WHERE key = 'last_auto_prune'")
        hermes.chat(start)
        assert hermes.sql("SELECT 1 FROM state_meta WHERE key = 'last_auto_prune'")
        assert hermes.session_of("remember the walnut 发票") == session
    hermes.chat("which nut was it?", resume=session)
    assert any("walnut" in str(body["messages"]) and "which nut" in str(body["messages"]) for body in model.requests)
    assert len(texts(session)) == 4 and not cli("show", session, "--json").json["kept"]


def test_what_a_person_deletes_goes_to_the_trash_and_can_be_restored(hermes):
    hermes.chat("remember the quince")
    session = hermes.session_of("remember the quince")
    keep()
    hermes.command("sessions", "delete", session, "--yes")
    assert not found("quince") and trashed() == {session}
    keep("restore", session)
    assert session in hermes.listed() and found("quince") == [session] and not trashed()
