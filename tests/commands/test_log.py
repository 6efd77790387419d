"""The debug log."""

from hermes_tui.system.folders import cache_folder
from tests.support.commands import cli


def test_it_is_off_unless_asked_for_and_holds_no_transcript_or_key(history, server, monkeypatch, tmp_path):
    server.configure(history.home, api_key="sk-private")
    history.session("s", "quince", "jelly", title="Jam", ended_at=history.clock)
    cli("search", "quince")
    assert not (cache_folder() / "logs").exists()
    monkeypatch.setenv("HERMES_TUI_LOG", str(tmp_path / "my.log"))
    for file in cache_folder().rglob("index.db"):
        file.write_bytes(b"quince" * 1000)
    assert [cli(*each).status for each in (("search", "quince"), ("send", "Jam", "medlar"))] == [0, 0]
    logged = (tmp_path / "my.log").read_text()
    assert "handled DatabaseError SQLITE_NOTADB" in logged
    assert all(line in logged for line in ("by the builtin engine", "request of", "run ended: delivered"))
    assert not any(word in logged for word in ("quince", "jelly", "Jam", "medlar", "sk-private"))
    monkeypatch.delenv("HERMES_TUI_LOG")
    assert "debug.log" in cli("list", "--debug").err
    assert " list" in (cache_folder() / "logs" / "debug.log").read_text()
    monkeypatch.delenv("HERMES_TUI_LOG")
