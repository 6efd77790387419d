"""Whoever has a webhook's address can post to it. Those here are made up."""

import pytest

from tests.support.commands import cli


@pytest.mark.parametrize(
    "address", ["hooks.slack.com/services/T0AB/B0CD", "discord.com/api/webhooks/1234", "discordapp.com/api/webhooks/1"]
)
def test_a_webhooks_address_is_masked(history, address):
    history.session("a", f"post it to https://{address}/" + "Xw4Kp9Lm2" * 3)
    assert "Kp9" in cli("export", "a", "-o", "-").out
    masked = cli("export", "a", "--redact", "-o", "-").out
    assert ("Kp9" in masked, address.partition("/")[0] in masked) == (False, True)
