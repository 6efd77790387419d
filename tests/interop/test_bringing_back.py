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


def backup(hermes):
    hermes.command("backup", "-o", str(path := Path("backup.zip").absolute()))
    return path


def export(hermes):
    hermes.command("sessions", "export", str(path := Path("export.jsonl").absolute()))
    return path


def snapshot(hermes):
    hermes.command("backup", "--quick")
    (path,) = hermes.home.glob("state-snapshots/*/state.db")
    return path


@pytest.mark.parametrize("save", [backup, export, snapshot])
def test_what_hermes_saved_and_then_deleted_comes_back_the_same(hermes, save):
    hermes.chat("about walruses")
    hermes.chat("关于海象", resume=hermes.session_of("about walruses"))
    hermes.chat("about narwhals")
    before, totals, path = everything(), cli("stats", "--json").json["totals"], save(hermes)
    for (session,) in hermes.sql("SELECT id FROM sessions"):
        hermes.command("sessions", "delete", session, "--yes")
    assert (len(before[0]), listed()) == (2, {})

    for account in ("2 new, 0 known", "0 new, 2 known. Messages added: 0"):
        done = cli("keep", "import", path)
        assert (done.status, account in done.err) == (0, True), done.err
        assert everything() == before
    assert cli("stats", "--json").json["totals"] == totals
    assert hermes.sql("SELECT count(*) FROM sessions") == [(0,)]


@pytest.mark.parametrize("unused_hermes", VERSIONS[:1] if VERSIONS[0] == "0.13.0" else (), indirect=True)
def test_the_transcript_files_of_an_old_release_outlast_its_database(hermes):
    hermes.chat("about walruses")
    hermes.chat("关于海象", resume=(session := hermes.session_of("about walruses")))
    before = texts(session)
    assert "0 new, 1 known. Messages added: 0" in cli("keep", "import", hermes.home / "sessions").err
    other = Path("other.db").absolute()
    assert "1 new" in cli("keep", "import", hermes.home / "sessions", "--db", other).err
    assert [each["text"] for each in cli("show", session, "--json", "--db", other).json["messages"]] == before
