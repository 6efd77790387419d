"""We never checkpoint Hermes' file, so we say when its WAL has grown."""

from hermes_tui.api import append
from tests.support.commands import cli


def test_doctor_and_send_name_a_large_wal_and_leave_it_alone(history, server, monkeypatch):
    history.session("a", "hello", "hi")
    server.configure(history.home)
    history.crash()
    before, wal = history.path.read_bytes(), history.home / "state.db-wal"
    assert "state.db-wal" not in cli("send", "a", "one").err + cli("doctor").out
    monkeypatch.setattr(append, "LARGE_WAL_BYTES", size := wal.stat().st_size)
    sent = cli("send", "a", "two")
    assert sent[:2] == (0, "Understood.\n")
    for said in (sent.err, cli("doctor").out):
        assert ("state.db-wal has grown" in said, "hermes -p default sessions stats" in said) == (True, True)
    assert (history.path.read_bytes(), wal.stat().st_size > size) == (before, True)
