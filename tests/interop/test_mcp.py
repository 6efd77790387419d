"""A real Hermes remembers through `hermes-tui mcp`."""

import json

import pytest

from tests.interop.model import call
from tests.support.commands import PROGRAM
from tests.support.history import History

pytestmark = pytest.mark.interop


@pytest.mark.parametrize("unused_hermes", ["0.19.0"], indirect=True)
def test_hermes_recalls_and_reads_what_its_own_database_lacks(hermes, model, tmp_path):
    old = History(tmp_path / "old")
    _prompt, answer = old.session("gone", "the payment test fails, token=Zx81kQp0Lm55Tt", "Freeze the clock.")
    old.close()
    config = json.loads((hermes.home / "config.yaml").read_text())
    config["mcp_servers"] = {"history": {"command": PROGRAM[0], "args": [*PROGRAM[1:], "--db", str(old.path), "mcp"]}}
    (hermes.home / "config.yaml").write_text(json.dumps(config))

    def result_of(tool, **arguments):
        hermes.chat(call(f"mcp__history__{tool}", **arguments))
        last = (body["messages"][-1] for body in reversed(model.requests))
        return next(message["content"] for message in last if message["role"] == "tool")

    recalled = result_of("recall", text="that time the payments kept failing")
    assert "the payment test fails" in recalled
    assert "Zx81" not in recalled
    assert "Freeze the clock." in result_of("read", session="gone", around=answer)
