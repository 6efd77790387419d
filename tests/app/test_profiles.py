"""All profiles together, and a first launch."""

import sqlite3
from argparse import Namespace
from contextlib import closing

import pytest

from hermes_tui.archive.file import ArchiveFile
from hermes_tui.cli.commands import browse
from hermes_tui.system.folders import cache_folder, data_folder
from tests.app.driver import running
from tests.keeping.hermes import files_holding, keep, remove
from tests.support.commands import cli
from tests.support.deeds import run
from tests.support.history import History
from tests.support.platforms import needs_links


@pytest.fixture
def work(history):
    history.session("home", "a walnut", "yes", estimated_cost_usd=1.0, input_tokens=5)
    with closing(History(history.home / "profiles" / "work")) as made:
        made.clock += 5000
        made.session("job", "a quince", "yes", estimated_cost_usd=2.0, input_tokens=5)
        run(made, "job", "make jelly")
        yield made


def place(**given):
    options = {"profile": None, "db": None, "demo": False, "session": None, "all_profiles": False, "read_only": False}
    home, together = browse._open(Namespace(**options | given))
    for archive in {home, *together}:
        archive.close()
    return home.profile.name, len(together)


async def test_all_profiles_are_listed_followed_and_counted_together(history, work):
    async with running(history.home, size=(80, 24)) as ui:
        assert ui.listed() == ["home"]
        await ui.press("*")
        await ui.until(lambda: ui.listed() == ["job", "home"])
        await ui.see("All profiles")
        assert "work" in next(line for line in ui.lines() if "a quince" in line)
        work.session("later", "a plum")
        await ui.see("a plum")
        await ui.press("s")
        await ui.see("$3.00")
        await ui.press("escape", "d")
        await ui.see("make jelly")
        await ui.press("escape", "/", *"profile:work ")
        await ui.until(lambda: ui.listed() == ["later", "job"])
        await ui.press("tab", "escape", "*")
        await ui.until(lambda: ui.listed() == ["home"])


async def test_a_mixed_choice_from_several_profiles_is_pinned_as_one(history, work):
    cli("edit", "home", "--pin")
    async with running(history.home) as ui:
        await ui.press("*")
        await ui.until(lambda: len(ui.listed()) == 2)
        await ui.press("ctrl+a", "p")
        await ui.see("Pinned: 2 conversations")
    assert len(cli("list", "--all-profiles", "--json", "is:pinned").json) == 2


@needs_links
async def test_the_app_opens_where_it_was_left_unless_a_profile_is_named(history, work, monkeypatch, user_folders):
    (user_folders / ".hermes").symlink_to(history.home, target_is_directory=True)
    monkeypatch.delenv("HERMES_HOME")
    assert place() == ("default", 0)
    async with running(user_folders / ".hermes") as ui:
        await ui.press("P")
        await ui.see("Switch profile")
        await ui.press("down", "enter")
        await ui.until(lambda: ui.listed() == ["job"])
        await ui.idle()
        assert place() == ("work", 0)
        await ui.press("*")
        await ui.until(lambda: ui.listed() == ["job", "home"])
        await ui.idle()
    assert place() == ("work", 2) and place(profile="default") == place(db=str(history.path)) == ("default", 0)
    monkeypatch.setenv("HERMES_HOME", str(history.home))
    assert (place(), place(all_profiles=True)) == (("default", 0), ("default", 2))


async def test_a_whole_profile_is_forgotten(history, work, tmp_path):
    keep()
    cli("-p", "work", "export", "--query", "", "-o", mirror := tmp_path / "mirror")
    remove(work)
    async with running(history.home) as ui:
        await ui.press("*")
        await ui.until(lambda: ui.listed() == ["job", "home"])
        await ui.press("P")
        await ui.see("Forget a profile")
        await ui.press("end", "enter")
        await ui.lose("Switch profile")
        await ui.press("down", "enter")
        await ui.see("Erase all of the profile “work”")
        await ui.press("up", "enter")
        await ui.see("Mirrors have notes of it.")
        await ui.press("up", "enter")
        await ui.see("is forgotten")
        await ui.until(lambda: ui.listed() == ["home"])
    assert not files_holding(data_folder(), "quince") + files_holding(cache_folder(), "quince") + [*mirror.glob("*.md")]


async def test_only_the_first_launch_says_that_keeping_is_on(history):
    history.session("a", "a walnut")
    async with running(history.home, size=(80, 24), first_launch=True) as ui:
        await ui.see("Keeping is on")
        assert "stops that." in ui.text() and ui.focus() == "list"
    async with running(history.home, first_launch=True) as ui:
        assert "Keeping" not in ui.text()


async def test_a_temporary_archive_is_said_and_hides_no_tab(history):
    history.session("a", "a walnut")
    data_folder().parent.mkdir(parents=True)
    data_folder().write_text("")
    async with running(history.home, first_launch=True) as ui:
        await ui.see("Nothing is being kept")
        assert "Chats 1" in ui.text() and "Keeping is on" not in ui.text()


async def test_keys_work_while_another_process_holds_the_archive(history):
    history.session("a", "a walnut")
    keep("status")
    with closing(ArchiveFile(data_folder())) as file, closing(sqlite3.connect(file.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        async with running(history.home, first_launch=True, listed=False) as ui:
            await ui.see("Reading the history")
            await ui.press("?")
            await ui.see("Next source")
            await ui.press("escape")
            other.rollback()
            await ui.see("a walnut")
