"""A list that does not wait for the catalogue is the same list."""

import json
import random

import pytest
from hermes_tui.api.indexing import delete_index

from hermes_tui.api import first_page
from tests.support.commands import cli
from tests.support.history import START


def _any_sessions(history, chance, names):
    def moment():
        seconds = START + chance.randrange(400)
        return chance.choices([seconds, 0, f"{seconds}x", "2026-05-28T20:30:00", seconds * 1000], [60, 1, 1, 1, 1])[0]

    for name in names:
        parent = chance.choice([None, None, "gone", chance.choice(names)])
        marker = chance.choice(["_delegate_from", "_branched_from", "", ""])
        history.session(
            name,
            source=chance.choice(["cli", "cli", "telegram", "cron", "tool", b"cron"]),
            parent_session_id=parent,
            model_config=json.dumps({marker: parent}),
            started_at=moment(),
            end_reason=chance.choice([None, "compression", "compression", "daily"]),
            archived=chance.choices([0, 1, "1", "no"], [12, 2, 1, 1])[0],
            hidden=chance.random() < 0.05,
        )
    for _message in range(2 * len(names)):
        history.message(chance.choice([*names, "rowless"]), "user", str(chance.random()), timestamp=moment())


@pytest.mark.quick_cases("2-True")
@pytest.mark.parametrize(("seed", "keeping"), [(0, False), (1, False), (2, True), (3, True)])
def test_it_equals_the_catalogues_list(current, monkeypatch, seed, keeping):
    chance = random.Random(seed)
    _any_sessions(current, chance, [f"s{n}" for n in range(70)])
    if keeping:
        assert cli("keep").status == 0
        for name in chance.sample(range(70), 25):
            current.sql("DELETE FROM messages WHERE session_id = ?", f"s{name}")
            current.sql("DELETE FROM sessions WHERE id = ?", f"s{name}")
            current.sql("UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id = ?", f"s{name}")
        current.sql("UPDATE sessions SET archived = NOT archived WHERE rowid % 7 = 0")
        _any_sessions(current, chance, [f"t{n}" for n in range(10)])
    with current.archive() as archive:
        archive.notes.set_marks("archive", [(f"s{n}", "", True) for n in (3, 4, 5, 6)])
    commands = [("list", "--json", "--limit", limit, *flag) for limit in (1, 4, 200) for flag in ((), ("--all",))]
    expected = [cli(*command) for command in commands]
    assert "left out" in expected[0].err

    monkeypatch.setattr(first_page, "_WORTH_IT_FROM_SESSIONS", 0)
    delete_index(archive.profile)
    assert [cli(*command) for command in commands] == expected
    assert archive.size() == 0, "the catalogue was built after all"
    archive.close()


def test_times_that_are_all_text_are_left_to_the_catalogue(history, monkeypatch):
    monkeypatch.setattr(first_page, "_WORTH_IT_FROM_SESSIONS", 0)
    for day in range(1, 30):
        history.session(f"s{day}", started_at=f" 2026-05-{day:02}" if day == 29 else f"2026-05-{day:02}")
    assert [each["id"] for each in cli("list", "--json", "--limit", 1).json] == ["s29"]
