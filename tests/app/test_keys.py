"""Remapping, the footer, help and the palette."""

import re
import tomllib
from pathlib import Path

import pytest

from hermes_tui.config.settings import Settings
from hermes_tui.system.folders import settings_file
from hermes_tui.ui.browser.screen import CONTROLLERS, READERS_ACTIONS
from hermes_tui.ui.keys import ACTIONS
from tests.app.driver import default_keys, keys_shown, running
from tests.support.commands import cli

RELEASED = tomllib.loads(Path(__file__).with_name("released_keys.toml").read_text(encoding="utf-8"))


@pytest.fixture
def chat(history):
    history.session("a", "hello", "hi")
    return history


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"serach": "x"}, r"keys\.serach.*keys\.search"),
        ({"search": "ctrl+kk"}, r"keys\.search.*must be keys"),
        ({"search": "x", "read": "x"}, "given to both"),
    ],
)
def test_a_wrong_remapping_is_named(chat, keys, complaint):
    settings_file().parent.mkdir(parents=True)
    settings_file().write_text("[keys]\n" + "".join(f'{name} = "{key}"\n' for name, key in keys.items()))
    assert re.search(complaint, cli("doctor").out)


def test_released_actions_keep_their_ids_and_keys():
    assert {name: default_keys().get(name) for name in RELEASED} == RELEASED


def test_every_default_key_is_a_valid_remapping():
    for action, keys in default_keys().items():
        assert keys_shown(action, {action: keys}) == keys_shown(action, {})


async def test_one_key_can_serve_in_two_places_that_never_meet(chat):
    async with running(chat.home, settings=Settings(keys={"sort": "x", "outline": "x"})) as ui:
        await ui.press("x")
        await ui.see("Sort by…")
        await ui.press("escape", "enter", "x")
        await ui.see("Outline of prompts")


async def test_the_footer_does_not_offer_a_key_that_was_taken(chat):
    async with running(chat.home, settings=Settings(keys={"search": "e"})) as ui:
        assert "e search" in ui.lines()[-1] and "export" not in ui.lines()[-1]


@pytest.mark.parametrize(("text", "named"), [('theme = "nrod"', "nrod"), ('[keys]\nserach = "x"', "keys.search")])
def test_doctor_names_what_would_stop_the_app(chat, text, named):
    settings_file().parent.mkdir(parents=True)
    settings_file().write_text(text)
    assert named in cli("doctor").out


@pytest.mark.quick_cases("exprt-Mask secrets")
@pytest.mark.parametrize(
    ("typed", "title"), [("stats", "Stats ·"), ("lineage", "Family tree ·"), ("exprt", "Mask secrets")]
)
async def test_the_palette_knows_the_footers_words(chat, typed, title):
    async with running(chat.home) as ui:
        await ui.press("ctrl+p", *typed, "enter")
        await ui.see(title)


async def test_the_narrow_footer_keeps_the_way_back_and_help_toggles(chat):
    async with running(chat.home, size=(60, 20)) as ui:
        await ui.press("enter")
        await ui.until(lambda: "Esc back  ? help" in ui.lines()[-1])
        await ui.press("?")
        await ui.see("Next message")
        await ui.press("?")
        await ui.lose("Next message")


async def test_a_previewed_theme_is_dropped_on_escape(chat):
    async with running(chat.home) as ui:
        before = ui.app.theme
        await ui.press("ctrl+t", "up")
        await ui.until(lambda: ui.app.theme != before)
        await ui.press("escape")
        await ui.until(lambda: ui.app.theme == before)


async def test_every_action_of_the_browser_and_its_panes_has_exactly_one_method(chat):
    async with running(chat.home) as ui:
        for action in ACTIONS["browse"]:
            listed = [ui.browser.controller(name) for name, own in CONTROLLERS.items() if action.id in own]
            (owner,) = listed or [ui.browser.reader if action.id in READERS_ACTIONS else ui.browser]
            assert hasattr(owner, f"action_{action.id}"), action.id
        for scope, pane in (("reader", ui.browser.reader), ("writer", await ui.browser.conversation.need_writer())):
            for action in ACTIONS[scope]:
                assert sum(hasattr(part, f"action_{action.id}") for part in pane.parts) == 1, action.id


async def test_help_opens_on_the_keys_of_the_place_and_leaves_the_rest_to_the_palette(chat):
    async with running(chat.home, size=(80, 24)) as ui:
        await ui.press("enter", "?")
        await ui.see("Copy a code block")
        assert "Find any action" in ui.text() and "Rename" not in ui.text()
        await ui.see("PgDn more")
        await ui.press("G")
        await ui.lose("PgDn more")
        await ui.press("escape", "ctrl+p", *"rena")
        await ui.see("Rename")
