"""The trash in the app."""

import json
from pathlib import Path

import pytest

from hermes_tui.agent.attachments import Reference, quoted
from hermes_tui.api.archive import NoSession
from hermes_tui.api.listing import filter_values
from hermes_tui.export.batch import Batch
from hermes_tui.export.document import ExportItem, ExportOptions
from hermes_tui.system.folders import cache_folder, data_folder
from tests.app.driver import running
from tests.keeping.hermes import files_holding, keep, prune
from tests.support.commands import cli
from tests.support.deeds import run


@pytest.fixture
def fruit(history):
    """An older chat stays, so the others look deleted and not pruned when they go."""
    history.session("old", "a walnut", "yes", ended_at=history.clock + 400)
    for name in ("plum", "quince", "fig"):
        history.session(name, f"about a {name}", "yes", input_tokens=10, estimated_cost_usd=1.0)
    keep()
    return history


def in_trash():
    return sorted(each["id"] for each in cli("list", "--json", "is:deleted").json)


async def test_a_deletion_is_said_once_also_when_it_happened_while_the_app_was_closed(fruit):
    prune(fruit, "plum")
    keep()
    async with running(fruit.home) as ui:
        await ui.see("1 deleted conversation went to the trash.")
        await ui.see("about a fig")
        prune(fruit, "fig")
        await ui.see("2 deleted conversations went to the trash.")
        await ui.lose("about a fig")
        await ui.idle()
    async with running(fruit.home) as ui:
        assert ui.listed() == ["quince", "old"] and "trash" not in ui.text()


async def test_several_are_undeleted_restored_and_forgotten(fruit):
    prune(fruit, "plum", "quince", "fig")
    async with running(fruit.home) as ui:
        await ui.see("3 deleted conversations")
        await ui.press("X")
        await ui.until(lambda: ui.listed() == ["fig", "quince", "plum"] and "about a fig" in ui.reader_text())
        await ui.lose("went to the trash")
        await ui.press("c")
        await ui.see("It is in the trash. Z takes it out.")
        await ui.press("space", "space", "Z")
        await ui.until(lambda: ui.listed() == ["plum"] and "about a plum" in ui.reader_text())
        await ui.press("D")
        await ui.see("Forget for good")
        await ui.press("enter")
        await ui.idle()
        assert in_trash() == ["plum"]
        await ui.press("D")
        await ui.see("• about a plum")
        await ui.press("up", "enter")
        await ui.see("The trash is empty.")
        await ui.press("X")
        await ui.until(lambda: ui.listed() == ["fig", "quince", "old"] and "only here" in ui.list_text())
        await ui.press("space", "space", "ctrl+r")
        await ui.see("Put 2 conversations back")
        await ui.press("up", "enter")
        await ui.lose("only here")
    assert fruit.rows("fig") and fruit.rows("quince") and not fruit.rows("plum")
    assert not files_holding(data_folder(), "about a plum") + files_holding(cache_folder(), "about a plum")


async def test_nothing_of_the_trash_shows_on_other_screens(fruit):
    fork = {"parent_session_id": "plum", "model_config": json.dumps({"_branched_from": "plum"})}
    fruit.session("fork", "another way", "fine", **fork)
    fruit.sql("UPDATE sessions SET title = 'Damson' WHERE id = 'plum'")
    run(fruit, "plum", "echo damson")
    cli("edit", "plum", "--tag", "damson")
    prune(fruit, "plum")
    async with running(fruit.home, "fork") as ui:
        for keys, sign in (("l", "Family tree"), ("ds", "Activity"), ("ss[", "(in the trash)")):
            await ui.press(*keys)
            await ui.see(sign)
            await ui.idle()
            assert "damson" not in ui.text().lower() and "plum" not in ui.text()
            await ui.press("escape")
    assert "amson" not in cli("review", "on:2026-05").out
    with fruit.archive() as archive:
        assert "damson" not in str(filter_values(archive)).lower()
        with pytest.raises(NoSession):
            quoted([Reference(archive, "plum")], 100_000)
        with pytest.raises(NoSession):
            Batch([ExportItem(archive, "plum")], ExportOptions()).write(Path("out"), mirror=False)


async def test_cancel_restores_and_forgets_nothing(history):
    history.session("a", "a quince", "yes", title="Quince")
    async with running(history.home) as ui:
        for key, question in (("ctrl+r", "Put 1 conversation back"), ("D", "Erase 1 conversation")):
            await ui.press(key)
            await ui.see(question)
            await ui.press("enter")
            await ui.idle()
            assert not ui.app._notifications
        await ui.press("P", "G", "enter")
        await ui.see("Forget a profile…")
        await ui.press("enter")
        await ui.see("Erase all of the profile")
        await ui.press("enter")
        await ui.idle()
        assert ui.listed() == ["a"]
    assert [row["id"] for row in cli("list", "--json").json] == ["a"]
