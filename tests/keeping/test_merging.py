"""Sessions from backups and exports."""

from contextlib import closing, contextmanager

import pytest

from tests.keeping.hermes import everything, ids, keep, merge, merge_file, prune, remove, replace, snapshot, spent
from tests.support.commands import cli
from tests.support.damage import listed, texts
from tests.support.history import History


def test_backups_in_any_order_double_and_shorten_nothing(history, tmp_path):
    history.session("a", "a walnut", "yes", input_tokens=5)
    older = snapshot(history, tmp_path / "older.db")
    history.message("a", "user", "a walnut")
    history.sql("UPDATE sessions SET input_tokens = 9, title = 'Nuts'")
    newer, before = snapshot(history, tmp_path / "newer.db"), everything("walnut")
    keep("forget", "--everything", "--yes")
    prune(history, "a")
    outcomes = [merge_file(history, path)["a"] for path in (older, newer, newer, older)]
    assert outcomes == ["new", "extended", "known", "known"]
    assert merge(history, ("a", ["a walnut", "yes"], {"input_tokens": 0})) == {"a": "known"}
    assert everything("walnut") == before and cli("keep", "status", "--json").json["on"]


def test_another_machines_ids_never_meet_those_that_hermes_gives_out(history, tmp_path):
    history.session("theirs", "one", "two", "three")
    theirs = snapshot(history, tmp_path / "theirs.db")
    replace(history)
    history.session("ours", "four")
    merge_file(history, theirs)
    history.message("ours", "assistant", "five")
    keep()
    assert (texts("theirs"), texts("ours"), ids("ours")) == (["one", "two", "three"], ["four", "five"], [1, 2])
    assert min(ids("theirs")) > 2


def test_an_end_that_diverges_becomes_one_branch(history):
    history.session("a", "u1", "a1", "here", "done", input_tokens=5)
    stories = (["there", "done"], ["there", "done"], ["there", "done", "and on"])
    outcomes = [merge(history, ("a", ["u1", "a1", *end], {"input_tokens": 7}))["a"] for end in stories]
    assert outcomes == ["branched", "known", "extended"]
    (branch,) = listed().keys() - {"a"}
    assert (texts("a"), texts(branch)) == (["u1", "a1", "here", "done"], ["u1", "a1", "there", "done", "and on"])
    assert cli("show", branch, "--json").json["parts"][0]["link"] == "branch"


def go_on(history, cost, word):
    history.message("a", "user", word), history.message("a", "assistant", f"{word}!")
    history.sql(
        "UPDATE sessions SET actual_cost_usd = ifnull(actual_cost_usd, 0) + ?1, input_tokens = input_tokens + 100 * ?1",
        cost,
    )


@contextmanager
def parted(history, tmp_path, *, synced_after):
    """A chat that costs 11, and then 2 more here and 4 more in the copy that this gives."""
    history.session("a", cost_status="actual")
    for word, cost in (("one", 10), ("two", 1)):
        go_on(history, cost, word)
        if word == synced_after:
            keep()
    with closing(History(tmp_path / "there")) as there:
        history.db.backup(there.db)
        go_on(history, 2, "here")
        there.clock = history.clock
        go_on(there, 4, "there")
        yield there


@pytest.mark.parametrize("ways", [[()], [("--as", "box")], [(), ("--as", "box")]])
def test_what_two_machines_spent_on_one_chat_adds_up(history, tmp_path, ways):
    with parted(history, tmp_path, synced_after="two") as there:
        for total in (17, 20):
            for options in ways:
                keep("import", snapshot(there, tmp_path / "theirs.db"), *options)
            found = cli("stats", "--json", "--all-profiles", "--by", "source").json
            assert (found["totals"]["cost_usd"], found["totals"]["input_tokens"]) == (total, total * 100)
            assert not found["apportioned"]
            go_on(history, 1, "here again"), go_on(there, 2, "there again")


def test_what_no_sync_has_recorded_of_a_shared_start_is_an_estimate(history, tmp_path):
    with parted(history, tmp_path, synced_after="one") as there:
        keep("import", theirs := snapshot(there, tmp_path / "theirs.db"))
    found = cli("stats", "--json").json
    assert (found["actual_cost_usd"], found["estimated_cost_usd"]) == (13, 3.5)
    keep("import", theirs, "--as", "box")
    assert cli("stats", "--json", "--all-profiles", "--by", "source").json["apportioned"]


@pytest.mark.parametrize("form", ["backup", "export"])
def test_our_version_adds_nothing_when_it_comes_back_as_the_other_machines_branch(history, tmp_path, monkeypatch, form):
    with parted(history, tmp_path, synced_after="two") as there, monkeypatch.context() as patch:
        patch.setenv("HERMES_HOME", str(there.home))
        for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
            patch.setenv(name, str(tmp_path / "their" / name))
        keep("import", snapshot(history, tmp_path / "ours.db"))
        file = tmp_path / "theirs.jsonl"
        keep("backup", file) if form == "backup" else cli("export", "--query", "", "--format", "jsonl", "-o", file)
    keep("import", file)
    assert (spent(), len(listed())) == (17, 2)


def test_forgetting_one_conversation_keeps_out_all_of_it_and_no_other(history, tmp_path):
    chat = {"source": "telegram", "session_key": "chat"}
    history.session("first", "a quince", "yes", end_reason="compression", ended_at=history.clock + 350, **chat)
    keep()
    keep("forget", "first", "--yes")
    history.session("second", "quince jam", parent_session_id="first", end_reason="session_reset", **chat)
    history.sql("UPDATE sessions SET ended_at = ? WHERE id = 'second'", history.tick())
    history.session("reset", "a plum", parent_session_id="second", model_config='{"_reset_from": "second"}', **chat)
    history.session("branch", "a pear", parent_session_id="first", model_config='{"_branched_from": "first"}')
    backup = snapshot(history, tmp_path / "backup.db")
    replace(history)
    keep("import", backup)
    assert {key: texts(key) for key in listed()} == {"reset": ["a plum"], "branch": ["a pear"]}


def test_an_old_backup_does_not_bring_a_scrubbed_password_back(history, tmp_path):
    history.session("a", "it is hunter2", "noted")
    older = snapshot(history, tmp_path / "older.db")
    history.sql("UPDATE messages SET content = 'it is ***' WHERE role = 'user'")
    keep()
    prune(history, "a")
    assert merge_file(history, older) == {"a": "known"} and texts("a") == ["it is ***", "noted"]


def test_a_profile_needs_no_database_and_made_up_columns_do_no_harm(history):
    remove(history)
    made_up = {f"column {number}": 1 for number in range(200)} | {"rowid": 1, "kept_x": 1, "TITLE": 1, '"': 2**70}
    assert merge(history, ("a", ["hello"], made_up), ("b", ["again"], {"model": "m"})) == {"a": "new", "b": "new"}
    assert (texts("a"), texts("b"), listed()["b"]["model"]) == (["hello"], ["again"], "m")
