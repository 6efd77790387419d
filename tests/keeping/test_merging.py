"""Sessions from backups and exports."""

from tests.keeping.hermes import everything, ids, keep, merge, merge_file, prune, remove, replace, snapshot, spent
from tests.support.commands import cli
from tests.support.damage import listed, texts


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


def test_what_two_machines_spent_on_one_chat_adds_up(history, tmp_path):
    def go_on(cost, *words):
        for role, word in zip(("user", "assistant"), words, strict=True):
            history.message("a", role, word)
        history.sql("UPDATE sessions SET estimated_cost_usd = ?1, input_tokens = ?1", cost)

    history.session("a", cost_status="estimated")
    go_on(1, "u1", "a1")
    keep()
    shared = snapshot(history, tmp_path / "shared.db")
    go_on(4, "there", "far")
    theirs = snapshot(history, tmp_path / "theirs.db")
    replace(history, shared)
    go_on(2, "here", "near")
    for _again in range(2):
        keep("import", theirs)
        assert spent() == 5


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
