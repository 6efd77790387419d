"""The warning before Hermes prunes."""

import time

import pytest

from tests.keeping.hermes import DAY, aged, keep, status
from tests.support.commands import cli
from tests.support.damage import found, listed


@pytest.fixture(autouse=True)
def not_keeping(history):
    keep("off")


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
    assert status()["expiring"] == 1
    keep()
    assert not any(days_left().values()) and not found("is:expiring") and not status()["expiring"]
    keep("off")
    aged(current, "not kept", 80)
    assert found("is:expiring") == ["not kept"]


def test_what_was_never_copied_is_expiring_and_asking_copies_nothing(current):
    aged(current, "copied", 86)
    keep()
    aged(current, "never copied", 85)
    aged(current, "recent", 1)
    for _again in range(2):
        assert status().items() >= {"on": True, "conversations": 1, "uncopied": 2, "expiring": 1}.items()
        report = cli("doctor").out
        assert "delete 1 conversation within 14 days" in report and "2 conversations are not wholly copied" in report
    keep("--auto")
    assert status().items() >= {"conversations": 3, "uncopied": 0, "expiring": 0}.items()
    current.message("recent", "user", "more")
    assert status().items() >= {"conversations": 2, "uncopied": 1}.items()


def test_old_chats_of_an_older_hermes_are_at_risk_until_they_are_copied(history):
    aged(history, "old", 200)
    aged(history, "new", 2)
    assert status()["at_risk"] == 1 and "would delete 1 old conversation" in cli("doctor").out
    keep()
    assert status()["at_risk"] == 0 and "would delete" not in cli("doctor").out


def test_retention_is_read_as_hermes_reads_it(current, tmp_path):
    aged(current, "a", 20)
    (current.home / "config.yaml").write_text("sessions:\n  retention_days: ${DAYS}\n")
    (current.home / ".env").write_text("DAYS=30\n")
    assert days_left() == {"a": 10}
    (tmp_path / "managed").mkdir()
    (tmp_path / "managed" / "config.yaml").write_text("sessions:\n  retention_days: 25\n")
    assert days_left() == {"a": 5}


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
