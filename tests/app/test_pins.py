"""Pins, and Hermes' pruning."""

import pytest

from tests.app.driver import running
from tests.support.commands import cli


@pytest.mark.parametrize(("keys", "pinned"), [(("up", "enter"), 1), (("enter",), 0)])
async def test_older_pins_are_offered_to_hermes_once(history, keys, pinned):
    history.session("s", "quince")
    cli("keep", "off")
    async with running(history.home) as driver:
        await driver.press("p")
        await driver.see("will not stop it from pruning")
    history.sql("ALTER TABLE sessions ADD COLUMN pinned INTEGER NOT NULL DEFAULT 0")
    async with running(history.home) as driver:
        await driver.see("Protect your pins?")
        await driver.press(*keys)
        await driver.idle()
    assert (history.sql("SELECT pinned FROM sessions"), cli("list", "--json").json[0]["pinned"]) == ([(pinned,)], True)
    async with running(history.home) as driver:
        assert "Protect your pins?" not in driver.text()
