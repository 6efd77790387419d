"""What age took stays, what a person deleted goes to the trash, and what is forgotten is erased."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import pytest

from hermes_tui.agent.builtin.tools.session_search import SessionSearch, ToolError
from hermes_tui.api.mcp_tools import ArchiveTools
from hermes_tui.config.settings import load_settings
from hermes_tui.errors import UserError
from tests.keeping.hermes import (
    aged,
    files_holding,
    keep,
    merge_file,
    prune,
    replace,
    snapshot,
    spent,
    status,
    trashed,
)
from tests.support.commands import cli
from tests.support.damage import found, listed, run_everything, texts
from tests.support.history import call

PARTS = ("a", "a2", "helper")
WORDS = ("jam", "peel", "is:deleted", "")


@pytest.fixture
def recent(history):
    """A chain about quinces with a sub-agent and a branch, and a chat beside it."""
    history.clock = time.time() - 7200
    own = {"title": "quince jam", "cwd": "/quince", "estimated_cost_usd": 2, "cost_status": "estimated"}
    history.session("a", "a quince", "yes", end_reason="compression", ended_at=history.clock + 350, **own)
    history.session("a2", "more quince", parent_session_id="a", system_prompt="You like a quince.")
    history.message("a2", "assistant", None, calls=[call("terminal", command="cat quince.txt")])
    history.message("a2", "tool", "ripe quince", tool_call_id="c1", tool_name="terminal")
    history.session("helper", "peel the quince", parent_session_id="a2", model_config='{"_delegate_from": "a2"}')
    history.session("branch", "a pear", parent_session_id="a2", model_config='{"_branched_from": "a2"}')
    history.session("b", "a walnut", "fine")
    assert found("quince") == ["a"]
    return history


@pytest.mark.parametrize(
    ("days", "columns", "left", "goes_to_trash"),
    [
        pytest.param(95, {}, {"days": 200}, False, id="retention was due"),
        pytest.param(20, {}, {"days": 15}, False, id="pruned by hand"),
        pytest.param(20, {}, {"days": 30, "pinned": 1}, False, id="the older one is pinned"),
        pytest.param(20, {}, {"days": 30, "source": "cron"}, False, id="the older one is of another source"),
        pytest.param(20, {}, {"days": 30}, True, id="an older one is left"),
        pytest.param(13, {}, {"days": 1}, True, id="recent"),
        pytest.param(95, {"pinned": 1}, {"days": 1}, True, id="pinned"),
    ],
)
def test_age_or_a_person(current, days, columns, left, goes_to_trash):
    aged(current, "gone", days, **columns)
    aged(current, "left", **left)
    keep()
    prune(current, "gone")
    assert listed().get("gone", {}).get("kept") == (None if goes_to_trash else True)
    assert status()["deleted"] == goes_to_trash


def test_an_empty_session_goes_without_a_word(recent):
    recent.session("empty")
    keep()
    prune(recent, "empty")
    assert not trashed() and "empty" not in listed()


@pytest.mark.quick_cases("a+a2+helper")
@pytest.mark.parametrize("parts", [PARTS, ["a"], ["a2"], ["helper"]], ids="+".join)
def test_the_trash_is_hidden_whole_and_its_cost_counts(recent, parts):
    cli("activity")
    prune(recent, *parts)
    printed = run_everything("peel")
    for command in (["recall", "jam"], ["activity"], ["review"], ["stats", "--by", "source"], ["show", "branch"]):
        done = cli(*command, *["--json"] * (command != ["review"]))
        assert done.status == 0, command
        printed += done.out
    assert "quince" not in printed and spent() == 2
    assert cli("show", "quince jam").status == cli("export", "a", "-o", "-").status == 1
    assert (set(listed()), trashed(), found("quince")) == ({"b", "branch"}, {"a"}, [])
    assert texts("a")[0] == "a quince" and cli("show", "a", "--json").json["deleted"]


def test_no_agent_finds_the_trash(recent):
    class Allowing:
        async def require(self, *arguments):
            pass

    prune(recent, *PARTS)
    with recent.archive() as archive:
        served = ArchiveTools([archive], load_settings(), redact=False)
        built_in = SessionSearch(archive, "b", Allowing())._run
        asked = [partial(tool, query) for tool in (served.search, served.recall, served.listing) for query in WORDS]
        asked += [partial(tool, key) for tool in (served.read, served.activity) for key in (*PARTS, "branch")]
        asked += [served.activity, *(partial(served.stats, by=by) for by in ("session", "tool"))]
        searches = [{}, {"query": "jam OR peel"}, {"query": "is:deleted"}, *({"session_id": key} for key in PARTS)]
        asked += [lambda each=each: asyncio.run(built_in(each)) for each in searches]
        answers = []
        for ask in asked:
            with suppress(UserError, ToolError):
                answers.append(ask())
    assert "a pear" in repr(answers) and "quince" not in repr(answers)


def test_undelete_shows_it_again_and_restore_gives_it_back(recent):
    before = texts("a")
    prune(recent, *PARTS, "b")
    assert "out of the trash" in keep("undelete", "a", "b").err and "not in the trash" in keep("undelete", "a").err
    recent.session("c", "something else")
    assert (found("quince"), listed()["a"]["kept"], trashed(), recent.rows("a")) == (["a"], True, set(), [])
    keep("restore", "a")
    prune(recent, *PARTS)
    assert trashed() == {"a"}
    keep("restore", "a")
    assert (texts("a"), listed()["a"]["kept"], trashed(), found("quince")) == (before, False, set(), ["a"])


def test_the_trash_outlasts_a_new_database_and_an_import(recent, tmp_path):
    backup = snapshot(recent, tmp_path / "backup.db")
    prune(recent, *PARTS)
    keep()
    replace(recent)
    keep("import", backup)
    assert (trashed(), set(listed())) == ({"a"}, {"b", "branch"})


def test_what_was_imported_never_goes_to_the_trash(history, tmp_path):
    aged(history, "imported", 1)
    backup = snapshot(history, tmp_path / "backup.db")
    prune(history, "imported")
    keep("import", backup)
    history.session("other", "hello")
    assert set(listed()) == {"imported", "other"}


def test_an_empty_session_takes_no_imported_messages_to_the_trash(history, tmp_path):
    aged(history, "a", 1)
    backup = snapshot(history, tmp_path / "backup.db")
    history.sql("DELETE FROM messages")
    keep("import", backup)
    for statement in ("UPDATE sessions SET title = 'one'", "UPDATE sessions SET title = 'two'", "DELETE FROM sessions"):
        history.sql(statement)
        assert [*listed()] == ["a"] and texts("a") == ["hello"]


@pytest.mark.parametrize("how", ["cleared", "deleted", "deleted unseen"])
def test_a_chat_that_goes_on_under_its_id_leaves_the_deleted_turns_in_the_trash(history, how):
    aged(history, "a", 1, "a quince", "yes", estimated_cost_usd=2, input_tokens=2)
    keep()
    history.sql("DELETE FROM messages") if how == "cleared" else prune(history, "a")
    for other in ("b", "c") * (how != "deleted unseen"):
        history.session(other, "hello")
        assert trashed() == {"a"} and not status()["uncopied"]
    if how != "cleared":
        history.session("a")
    history.message("a", "user", "a plum")
    history.sql("UPDATE sessions SET estimated_cost_usd = ifnull(estimated_cost_usd, 0) + 1 WHERE id = 'a'")
    assert (texts("a"), found("quince"), spent()) == (["a plum"], [], 3)
    assert [*map(texts, trashed())] == [["a quince", "yes"]]


@pytest.mark.quick_cases("True")
@pytest.mark.parametrize("in_hermes", [True, False])
def test_what_is_forgotten_is_in_none_of_our_files_and_stays_out(recent, user_folders, tmp_path, in_hermes):
    backup = snapshot(recent, tmp_path / "backup.db")
    for command in (["edit", "a", "--tag", "quince"], ["activity"], ["recall", "jam"], ["list", "--db", backup]):
        assert cli(*command).status == 0
    with recent.archive() as archive:
        archive.notes.put("draft", "a", "more quince")
    prune(recent, *PARTS * (not in_hermes))
    assert cli("keep", "forget", "a").status == 1 and texts("a")
    assert ("still has it" in keep("forget", "a", "--yes").err) == in_hermes
    assert not files_holding(user_folders, "quince")
    assert {key for key, outcome in merge_file(recent, backup).items() if outcome == "forgotten"} == set(PARTS)
    keep("--thorough")
    assert set(listed()) == {"b", "branch"} and not trashed() and not status()["uncopied"]
    assert not files_holding(user_folders, "quince")


@pytest.mark.parametrize("way", ["appended", "compressed"])
def test_a_forgotten_chat_that_goes_on_shows_and_keeps_only_the_later_turns(recent, user_folders, way):
    keep("forget", "a", "--yes")
    key = "a2"
    if way == "compressed":
        recent.sql("UPDATE sessions SET end_reason = 'compression', ended_at = ? WHERE id = 'a2'", recent.tick())
        recent.session(key := "a3", "[CONTEXT SUMMARY]: the quince", parent_session_id="a2", title="quince jam #2")
    recent.message(key, "user", "now a plum")
    assert texts(key) == ["now a plum"] and found("plum") == [key]
    replace(recent)
    assert texts(key) == ["now a plum"] and not files_holding(user_folders, "quince")


def test_several_or_the_whole_trash_can_be_forgotten(recent, user_folders):
    prune(recent, *PARTS)
    assert cli("keep", "forget", "--trash").status == 1 and trashed() == {"a"}
    keep("forget", "--trash", "--yes")
    assert not files_holding(user_folders, "quince") and set(listed()) == {"b", "branch"}
    assert "empty" in keep("forget", "--trash", "--yes").err
    assert cli("keep", "forget", "b", "missing", "--yes").status == 1 and "b" in listed()
    keep("forget", "b", "branch", "--yes")
    assert not listed() and not files_holding(user_folders, "walnut")
