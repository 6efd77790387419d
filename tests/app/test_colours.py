"""Colours that come from the theme."""

import pytest

from hermes_tui.config.settings import Settings
from tests.app.driver import running


@pytest.mark.parametrize("theme", ["tokyo-night", "catppuccin-latte", "ansi-dark"])
async def test_telegram_and_discord_can_be_told_apart(history, theme):
    async with running(history.home, settings=Settings(theme=theme)) as ui:
        assert ui.app.colours.source("telegram") != ui.app.colours.source("discord")
