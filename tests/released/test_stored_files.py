"""Going on from where a release left off. `record.py` says what was done with it."""

import sqlite3
import tomllib
from contextlib import closing

import pytest

from hermes_tui.api.archive import Archive
from hermes_tui.api.preferences import Preferences
from hermes_tui.api.storage import named_profile
from hermes_tui.config.settings import load_settings
from hermes_tui.system.folders import data_folder, settings_file
from tests.app.driver import keys_shown, running
from tests.support.commands import cli
from tests.support.model_server import Step
from tests.support.platforms import WINDOWS

OWN = ("-p", "own:default")


def rows_of(path, columns=None):
    """Returns the columns of each of our tables, and the rows in those columns."""
    with closing(sqlite3.connect(path)) as database:
        names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '*_version'"
        columns = columns or {
            table: ", ".join(name for _number, name, *_rest in database.execute(f"PRAGMA table_info({table})"))
            for (table,) in database.execute(names + " AND name NOT GLOB '*_fts*'").fetchall()
        }
        return columns, {table: set(database.execute(f"SELECT {columns[table]} FROM {table}")) for table in columns}


def test_opening_loses_no_row_and_every_kind_of_note_is_read(upgraded):
    ids, files = upgraded["ids"], (data_folder() / "notes.db", named_profile("own:default").database)
    before = list(map(rows_of, files))
    with closing(Archive(named_profile("own:default"))) as own:
        assert own.notes.get("draft", ids["invoices"]) == "还没写完"
        assert own.notes.get("position", ids["ledger"])[0] == 2
        assert ["echo" in subject for subject in own.notes.approvals(ids["invoices"])] == [True]
        assert own.notes.facts(ids["ledger"])["ours"]
        run = own.notes.last_run(ids["invoices"])
        assert (run.outcome, [call.usage.output for call in run.calls]) == ("delivered", [50, 50])
    with closing(Archive(named_profile("default"))) as hermes:
        assert hermes.notes.provider()[:2] == (upgraded["server"], "test-model-b")
    with closing(Preferences(None)) as preferences:
        chosen = [preferences.get(name) for name in ("theme", "order", "one_pane", "export_folder")]
        assert (chosen, preferences.queries()) == (["gruvbox", "cost", True, "~/exports"], ["train*"])
    assert [rows_of(file, columns) for file, (columns, _rows) in zip(files, before, strict=True)] == before


def test_every_setting_keeps_its_value(upgraded):
    written, settings = tomllib.loads(settings_file().read_text(encoding="utf-8")), load_settings()
    written["provider"]["max_tokens"] = int(written["provider"].pop("Max-Tokens"))
    written["agent"]["own_compression"] = "in_place"
    read = settings._asdict() | {"prices": {model: price._asdict() for model, price in settings.prices.items()}}
    for table in ("provider", "agent"):
        read[table] = {name: getattr(read[table], name) for name in written[table]}
    assert {name: read[name] for name in written} == written


async def test_the_app_opens_on_its_notes_and_a_remapped_key_beats_a_newer_default(upgraded, tmp_path):
    settings = load_settings()
    newer = ("activity", "related", "review", "bring_along", "raw", "bring_back", "keep", "regenerate", "to_reader")
    assert {keys_shown(action, settings.keys) for action in (*newer, "stack")} == {""}
    assert (keys_shown("earlier_input", settings.keys), keys_shown("up", settings.keys)) == ("↑", "k ↑ ,")
    async with running(tmp_path / "hermes", settings=settings) as ui:
        assert ui.listed() == ["trip"] and "travel" in ui.text()
        for key, title in (("d", "Stats ·"), ("w", "Family tree ·"), ("x", "Sort by…")):
            await ui.press(key)
            await ui.see(title)
            await ui.press("escape")
        await ui.press("@", *"night")
        await ui.until(lambda: ui.query() == "night")


def test_a_compressed_conversation_goes_on_and_a_repeated_input_is_known(upgraded, server):
    ledger = upgraded["ids"]["ledger"]
    before = cli(*OWN, "show", ledger, "--json").json
    assert cli(*OWN, "send", ledger, "--input-id", "last", "Reconcile it").out.strip() == "Reconciled."
    assert cli(*OWN, "send", "Ledger", "And now?").out.strip() == "Understood."

    (request,) = server.requests
    sent = "\n".join(str(message["content"]) for message in request["messages"])
    assert "The ledger was planned and moved." in sent and "Do step 1" not in sent and sent.count("Do step 3") == 1
    assert server.headers[0]["authorization"] == "Bearer key-of-the-lab"
    after = cli(*OWN, "show", ledger, "--json").json
    assert (after["chain"], after["messages"][:-2]) == (before["chain"], before["messages"])
    assert [message["text"] for message in after["messages"][-2:]] == ["And now?", "Understood."]

    assert cli(*OWN, "send", "--chat", "matrix:room", "again").status == 0
    assert cli(*OWN, "show", upgraded["ids"]["chat"], "--json").json["stored_messages"] == 4
    assert server.rejected == []


@pytest.mark.skipif(WINDOWS, reason="the approval is for a POSIX folder")
def test_a_standing_approval_holds(upgraded, server):
    settings_file().write_bytes(settings_file().read_bytes().replace(b"tools = false", b"tools = true"))
    server.script = [Step(calls=[("terminal", {"command": "echo balanced"})])]
    assert cli(*OWN, "send", upgraded["ids"]["invoices"], "再算一次").status == 0
    assert '"output": "balanced"' in server.requests[1]["messages"][-1]["content"]


def test_the_mirror_goes_on(upgraded, tmp_path):
    def notes():
        return {path.name: path.read_bytes() for path in (tmp_path / "mirror").glob("*.md")}

    def export():
        return cli(*OWN, "export", "--query", "", "-o", tmp_path / "mirror")

    ids, names = upgraded["ids"], notes().keys()
    edited, ledger = (next(name for name in names if ids[key] in name) for key in ("invoices", "ledger"))
    mine = notes()[edited] + "\n我的批注\n".encode()
    (tmp_path / "mirror" / edited).write_bytes(mine)
    assert export().status == 0
    assert (notes().keys(), notes()[edited]) == (names, mine)

    for key in ("invoices", "ledger"):
        assert cli(*OWN, "send", ids[key], "One more thing").status == 0
    done = export()
    assert done.status == 1 and edited in done.err
    assert (notes().keys(), notes()[edited]) == (names, mine)
    assert notes()[ledger].count(b"One more thing") == notes()[ledger].count(b"Reconcile it") == 1
