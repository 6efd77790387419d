"""The warning before Hermes prunes."""

import time

import pytest

from tests.keeping.hermes import keep
from tests.support.commands import cli
from tests.support.damage import found, listed

DAY = 86_400


def aged(history, key, days, **columns):
    history.clock = time.time() - days * DAY
    history.session(key, "hello", **{"ended_at": history.clock + 300, "end_reason": "cli_close", **columns})


def days_left():
    return {
        key: each["expires_at"] and round((each["expires_at"] - time.time()) / DAY) for key, each in listed().items()
    }


def test_todays_hermes_prunes_what_has_ended_and_is_not_pinned(current):
    aged(current, "due", 80, archived=1)
    aged(current, "later", 10)
    aged(current, "pinned", 80, pinned=1)
    aged(current, "open", 80, ended_at=None)
    aged(current, "chain", 200, end_reason="compression")
    aged(current, "tip", 30, parent_session_id="chain")
    assert days_left() == {"due": 10, "later": 80, "pinned": None, "open": None, "chain": 60}
    assert [each["id"] for each in cli("list", "is:expiring", "--json").json] == ["due"]
    assert "delete 1 conversation within 14 days" in cli("doctor").out
    assert cli("keep", "status", "--json").json["expiring"] == 1
    keep()
    aged(current, "not copied yet", 80)
    assert not any(days_left().values()) and not found("is:expiring")
    keep("off")
    assert found("is:expiring") == ["not copied yet"]


@pytest.mark.parametrize(
    ("config", "left"),
    [("auto_prune: false", None), ("retention_days: 100", 20), ("retention_days: -1", None), ("retention_days: [", 10)],
)
def test_hermes_settings_count(current, config, left):
    aged(current, "a", 80)
    (current.home / "config.yaml").write_text(f"sessions:\n  {config}\n")
    assert days_left() == {"a": left}


def test_older_hermes_prunes_only_if_told_to_and_by_each_parts_start(history):
    aged(history, "chain", 85, end_reason="compression")
    aged(history, "tip", 1, parent_session_id="chain", ended_at=None)
    assert days_left() == {"chain": None}
    (history.home / "config.yaml").write_text("sessions: {auto_prune: true}")
    assert days_left() == {"chain": 5}
