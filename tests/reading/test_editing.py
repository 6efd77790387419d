"""Renaming, archiving, pinning and tagging, each with its undo; and finding a call's sub-agents."""

import pytest

from hermes_tui.api import edit
from hermes_tui.api.origins import Delegations
from hermes_tui.errors import UserError
from hermes_tui.model.records import ToolCall
from tests.support.commands import cli
from tests.support.history import START, call


@pytest.fixture
def chain(history):
    history.session("a", "hello", title="Jam", end_reason="compression")
    history.session("b", "more", title="Jam #2", parent_session_id="a")
    history.session("other", "pear", title="Taken")
    return history


@pytest.fixture
def archive(chain):
    with chain.archive() as opened:
        yield opened


def column(history, name):
    return [value for (value,) in history.sql(f"SELECT {name} FROM sessions ORDER BY id")]


def ids(*filters):
    return sorted(each["id"] for each in cli("list", *filters, "--json").json)


def conversations(archive, *keys):
    return [archive.family(key).conversation for key in keys]


@pytest.mark.parametrize(
    ("typed", "titles"), [("  果酱\u200b\n 2\x1b ", ["Jam", "果酱 2"]), ("Jam", [None, "Jam"]), (" ", [None, None])]
)
def test_rename_and_undo(chain, archive, typed, titles):
    undo = edit.rename(archive, archive.family("a"), typed)
    assert column(chain, "title")[:2] == titles
    undo()
    assert column(chain, "title")[:2] == ["Jam", "Jam #2"]


@pytest.mark.parametrize(("typed", "cause"), [("Taken", "already called"), ("x" * 101, "at most 100")])
def test_a_refused_title_changes_nothing(chain, archive, typed, cause):
    with pytest.raises(UserError, match=cause):
        edit.rename(archive, archive.family("a"), typed)
    assert column(chain, "title") == ["Jam", "Jam #2", "Taken"]


def test_archiving_marks_the_whole_chain(chain, archive):
    chain.sql("UPDATE sessions SET archived = 1 WHERE id = 'other'")
    undo = edit.set_archived(archive, conversations(archive, "a", "other"), True)
    assert (column(chain, "archived"), ids()) == ([1, 1, 1], [])
    undo()
    assert (column(chain, "archived"), ids()) == ([0, 0, 1], ["a"])


def test_without_the_column_the_notes_remember(chain):
    chain.sql("ALTER TABLE sessions DROP COLUMN archived")
    with chain.archive(read_only=True) as archive:
        edit.set_archived(archive, conversations(archive, "a"), True)
        assert (ids(), ids("is:archived")) == (["other"], ["a"])
        edit.set_archived(archive, conversations(archive, "a"), False)
        assert ids() == ["a", "other"]


def test_a_recovered_conversation(chain, archive):
    chain.message("lost", "user", "hello")
    edit.set_archived(archive, conversations(archive, "lost"), True)
    assert ids("is:archived") == ["lost"]
    with pytest.raises(UserError, match="cannot be renamed"):
        edit.rename(archive, archive.family("lost"), "Found")


def test_read_only(chain):
    with chain.archive(read_only=True) as archive:
        with pytest.raises(UserError, match="read-only"):
            edit.rename(archive, archive.family("a"), "New")
        with pytest.raises(UserError, match="read-only"):
            edit.set_archived(archive, conversations(archive, "a"), True)
    assert (column(chain, "archived"), column(chain, "title")[1]) == ([0, 0, 0], "Jam #2")


def test_undo_takes_back_only_what_the_action_changed(archive):
    edit.set_pinned(archive, conversations(archive, "a"), True)
    edit.edit_tags(archive, conversations(archive, "a"), "#food，旧")
    undo_pins = edit.set_pinned(archive, conversations(archive, "a", "other"), True)
    undo_tags = edit.edit_tags(archive, conversations(archive, "a", "other"), "food -旧")
    assert (ids("is:pinned"), ids("tag:food"), ids("tag:旧")) == (["a", "other"], ["a", "other"], [])
    undo_pins()
    undo_tags()
    assert ids("is:pinned") == ids("tag:food") == ids("tag:旧") == ["a"]


def test_undoing_a_pin_restores_each_row(chain):
    chain.sql("ALTER TABLE sessions ADD COLUMN pinned INTEGER DEFAULT 0")
    chain.sql("UPDATE sessions SET pinned = 1 WHERE id = 'b'")
    with chain.archive() as archive:
        undo = edit.set_pinned(archive, conversations(archive, "a", "other"), True)
        assert column(chain, "pinned") == [1, 1, 1]
        undo()
    assert column(chain, "pinned") == [0, 1, 0]


def test_a_call_finds_the_subagents_that_it_spawned(chain, archive):
    for name in ("one", "two", "three"):
        chain.session(name, f"goal {name}", parent_session_id="other")
    delegations = Delegations(archive, archive.family("other"))

    def spawned(name, moment, **arguments):
        return delegations.spawned_by(ToolCall("c1", name, call(name, **arguments)["function"]["arguments"]), moment)

    assert spawned("delegate_task", START, tasks=[{"goal": "goal three"}, {"goal": "goal one"}]) == ["three", "one"]
    assert spawned("delegate_task", chain.clock, goal="reworded") == ["three"]
    assert spawned("delegate_task", START - 9000, goal="failed") == spawned("ls", START, goal="goal one") == []
