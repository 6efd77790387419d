"""The screen of secrets, the question before sending, past searches, and what `keep forget` offers."""

from contextlib import closing

import pytest

from hermes_tui.api.preferences import Preferences
from hermes_tui.secrets.masker import MASK
from tests.app.driver import running
from tests.keeping.hermes import files_holding, keep, prune
from tests.secrets.test_scrubbing import KEY, OTHER_KEY, id_of, secrets
from tests.support.commands import cli
from tests.support.damage import listed
from tests.support.history import History


async def test_the_screen_opens_dismisses_and_scrubs(history, user_folders):
    history.session("a", *(f"turn {n}" for n in range(40)), f"use {KEY}", *(f"later {n}" for n in range(40)))
    history.session("b", "hello", f"not {OTHER_KEY}")
    async with running(history.home) as ui:
        await ui.press("!")
        await ui.see(f"sk-ant-…{KEY[-4:]}")
        assert KEY[13:21] not in ui.text()
        await ui.press("x")
        await ui.see("1 dismissed")
        await ui.press("enter")
        await ui.until(lambda: KEY[:30] in ui.reader_text())
        await ui.press("!")
        await ui.see(f"sk-ant-…{KEY[-4:]}")
        await ui.press("D")
        await ui.see("The value is in 1 place")
        await ui.press("up", "enter")
        await ui.see("First revoke")
        await ui.press("escape")
        await ui.see("No secrets were found.")
        await ui.press("escape")
        await ui.until(lambda: f"use {MASK}" in ui.reader_text())
    assert files_holding(user_folders, KEY[13:]) == []


async def test_the_writer_does_not_bring_a_scrubbed_value_back(history, user_folders):
    history.session("a", f"use {KEY}", "ok")
    async with running(history.home) as ui:
        await ui.press("c")
        await ui.until(lambda: ui.browser.writer and ui.browser.writer.takes_keys)
        ui.browser.writer.draft.put(f"and {KEY}")
        await ui.press("ctrl+o", "!")
        await ui.see(f"sk-ant-…{KEY[-4:]}")
        await ui.press("D")
        await ui.see("The value is in")
        await ui.press("up", "enter")
        await ui.see("First revoke")
        await ui.press("escape", "escape", "c", "x")
        await ui.until(lambda: ui.draft() == f"and {MASK}x")
    assert files_holding(user_folders, KEY[13:]) == []


async def test_a_secret_is_not_remembered_as_a_search_and_searches_can_be_cleared(history, user_folders):
    history.session("a", "hello")
    (history.home / ".env").write_text("DB_PASSWORD=correcthorsebattery\n")
    for query in (KEY, "correcthorsebattery", "xK9#pLw2qZ", "parseConfig2", "id:20260814_0417_ab12cd"):
        (preferences := Preferences(None)).add_query(query)
        preferences.close()
    async with running(history.home) as ui:
        assert ui.app.preferences.queries() == ["id:20260814_0417_ab12cd", "parseConfig2"]
        await ui.press("/", "ctrl+r", "down", "down", "enter")
        await ui.app.saved()
        assert files_holding(user_folders, "parseConfig2") == []


def test_continuing_a_scrubbed_chat_asks_first_until_hermes_has_the_clean_copy(history, server):
    (history.home / "config.yaml").write_text(f"model:\n  provider: custom\n  base_url: {server.url}\n  default: m\n")
    history.session("a", f"use {KEY}", "ok", ended_at=history.clock + 400)
    cli("secrets", "scrub", id_of(KEY), "--yes")
    for options in ([], ["--fork"]):
        done = cli("send", "a", "go on", "--engine", "builtin", *options)
        assert (done.status, "send it to the model again" in done.err, server.requests) == (1, True, [])
    prune(history, "a")
    keep("restore", "a")
    assert "model again" not in cli("send", "a", "go on", "--engine", "builtin").err
    assert MASK in str(server.requests)
    assert KEY not in str(server.requests)
    assert secrets() == []


@pytest.fixture
def branched(history, user_folders):
    history.session("a", "about a plum", title="Plum")
    for key, parent in (("b", "a"), ("c", "b")):
        history.session(key, "about a plum", parent_session_id=parent, model_config=f'{{"_branched_from": "{parent}"}}')
    history.session("d", "about a fig", title="Fig")
    cli("export", "--query", "", "-o", user_folders / "mirror")
    return history


def test_forgetting_names_branches_and_mirrors_and_takes_them_only_if_asked(branched, user_folders):
    said = keep("forget", "b", "--yes").err
    assert "(--branches):\n  c\n" in said
    assert "-b.md" in said
    assert (sorted(listed()), len([*user_folders.glob("mirror/*.md")])) == (["a", "c", "d"], 4)


def test_forgetting_a_profile_takes_its_notes_and_not_those_of_its_clone(branched, user_folders):
    with closing(History(branched.home / "profiles/work")) as clone:
        clone.session("a", "about a plum", title="Plum")
    cli("-p", "work", "export", "--query", "", "-o", user_folders / "other")
    keep("forget", "--everything", "--yes", "--mirrors")
    assert [path.parent.name for path in user_folders.glob("*/*.md")] == ["other"]


def test_forgetting_with_branches_and_mirrors(branched, user_folders):
    keep("forget", "a", "--yes", "--branches", "--mirrors")
    assert ([*listed()], files_holding(user_folders, "plum") + files_holding(user_folders, "Plum")) == (["d"], [])
    assert [path.name for path in user_folders.glob("mirror/*.md")] == ["Fig-d.md"]


@pytest.mark.thorough
async def test_the_app_offers_the_same(branched, user_folders):
    async with running(branched.home, "a") as ui:
        await ui.see("about a plum")
        await ui.press("D")
        await ui.see("with its forks and its notes in mirrors")
        await ui.press("up", "up", "up", "up", "enter")
        await ui.see("Forgotten: 3 conversations")
    assert files_holding(user_folders, "plum") == []
