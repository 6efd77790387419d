"""Colours that come from the theme."""

import pytest
from textual.theme import BUILTIN_THEMES

from hermes_tui.config.settings import Settings
from hermes_tui.ui.spans import default_theme
from tests.app.driver import running


@pytest.mark.parametrize("theme", ["tokyo-night", "catppuccin-latte", "ansi-dark"])
async def test_telegram_and_discord_can_be_told_apart(history, theme):
    async with running(history.home, settings=Settings(theme=theme)) as ui:
        assert ui.app.colours.source("telegram") != ui.app.colours.source("discord")


@pytest.mark.parametrize(("value", "dark"), [("0;15", False), ("0;default;7", False), ("15;0", True), ("", True)])
def test_the_first_theme_follows_the_terminal(monkeypatch, value, dark):
    monkeypatch.setenv("COLORFGBG", value)
    assert BUILTIN_THEMES[default_theme()].dark == dark


async def test_light_finds_every_light_theme_and_a_choice_beats_the_terminal(history, monkeypatch):
    monkeypatch.setenv("COLORFGBG", "0;15")
    async with running(history.home, settings=Settings(theme="nord")) as ui:
        assert ui.app.theme == "nord"
        await ui.press("ctrl+t", *"light")
        await ui.lose("dracula")
        assert {name for name in BUILTIN_THEMES if f"{name} " in ui.text()} == {
            name for name, theme in BUILTIN_THEMES.items() if not theme.dark
        }
