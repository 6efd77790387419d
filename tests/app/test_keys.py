"""Remapping, the footer, help and the palette."""

import pytest

from hermes_tui.config.folders import settings_file
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.ui.keys import ACTIONS, Keymap
from tests.app.driver import running
from tests.support.commands import cli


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
def test_a_wrong_remapping_is_named(keys, complaint):
    with pytest.raises(UserError, match=complaint):
        Keymap(keys)


def test_every_default_key_is_a_valid_remapping():
    for action in (action for actions in ACTIONS.values() for action in actions):
        assert Keymap({action.id: action.keys}).all_shown(action.id) == Keymap({}).all_shown(action.id)


def test_one_key_can_serve_in_two_places_that_never_meet():
    keymap = Keymap({"sort": "x", "outline": "x"})
    assert (keymap.bound_to(["list"], "x"), keymap.bound_to(["reader"], "x")) == (["sort"], ["outline"])


async def test_the_footer_does_not_offer_a_key_that_was_taken(chat):
    async with running(chat.home, settings=Settings(keys={"search": "e"})) as ui:
        assert "e search" in ui.lines()[-1] and "export" not in ui.lines()[-1]


@pytest.mark.parametrize(("text", "named"), [('theme = "nrod"', "nrod"), ('[keys]\nserach = "x"', "keys.search")])
def test_doctor_names_what_would_stop_the_app(chat, text, named):
    settings_file().parent.mkdir(parents=True)
    settings_file().write_text(text)
    assert named in cli("doctor").out


@pytest.mark.parametrize(
    ("typed", "title"), [("stats", "Stats ·"), ("lineage", "Lineage ·"), ("exprt", "Mask secrets")]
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
