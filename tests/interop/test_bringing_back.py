"""Importing what real Hermes releases wrote as backups and exports."""

from pathlib import Path

import pytest

from tests.interop.releases import VERSIONS
from tests.support.commands import cli
from tests.support.damage import found, listed, texts

pytestmark = pytest.mark.interop


def everything():
    conversations = {key: cli("show", key, "--json").json for key in listed()}
    told = {key: (each["title"], each["usage"], each["messages"]) for key, each in conversations.items()}
    return told, found("walruses"), found("海象")


def test_what_hermes_saved_and_then_deleted_comes_back_the_same(hermes, monkeypatch, tmp_path):
    hermes.chat("about walruses")
    hermes.chat("关于海象", resume=(session := hermes.session_of("about walruses")))
    before, totals = everything(), cli("stats", "--json").json["totals"]
    hermes.command("backup", "-o", str(backup := tmp_path / "backup.zip"))
    hermes.command("sessions", "export", str(export := tmp_path / "export.jsonl"))
    hermes.command("backup", "--quick")
    (snapshot,) = hermes.home.glob("state-snapshots/*/state.db")
    hermes.command("sessions", "delete", session, "--yes")
    assert (list(before[0]), listed()) == ([session], {})

    for saved in (backup, export, snapshot):
        for folder in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
            monkeypatch.setenv(folder, str(tmp_path / folder / saved.name))
        assert str(snapshot) in cli("keep", "status").out
        for path, account in ((saved, "1 new, 0 known"), (backup, "0 new, 1 known. Messages added: 0")):
            done = cli("keep", "import", path)
            assert (done.status, account in done.err) == (0, True), done.err
            assert everything() == before
            assert path == export or cli("stats", "--json").json["totals"] == totals  # An export lacks side tasks.
    assert hermes.sql("SELECT count(*) FROM sessions") == [(0,)]


def test_the_export_of_a_profile(hermes, tmp_path):
    hermes.chat("about walruses")
    hermes.command("profile", "create", "work", "--no-alias")
    hermes.sql(f"VACUUM INTO '{hermes.home / 'profiles' / 'work' / 'state.db'}'")
    hermes.command("profile", "export", "work", "-o", str(packed := tmp_path / "work.tar.gz"))
    assert "1 new" in cli("keep", "import", packed, "-p", "own:copy").err
    assert len(cli("search", "walruses", "--json", "-p", "own:copy").json) == 1


@pytest.mark.parametrize("unused_hermes", [version for version in VERSIONS if version == "0.13.0"], indirect=True)
def test_the_transcript_files_of_an_old_release_outlast_its_database(hermes):
    hermes.chat("about walruses")
    hermes.chat("关于海象", resume=(session := hermes.session_of("about walruses")))
    before = texts(session)
    assert "0 new, 1 known. Messages added: 0" in cli("keep", "import", hermes.home / "sessions").err
    other = Path("other.db").absolute()
    assert "1 new" in cli("keep", "import", hermes.home / "sessions", "--db", other).err
    assert [each["text"] for each in cli("show", session, "--json", "--db", other).json["messages"]] == before
