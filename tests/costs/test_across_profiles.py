"""A chat that lies in several profiles counts once."""

from contextlib import closing

import pytest

from tests.costs.chats import DAY, NOON, Chat, stats
from tests.support.commands import cli
from tests.support.deeds import run
from tests.support.history import History


@pytest.fixture
def work(history):
    with closing(History(history.home / "profiles" / "work")) as other:
        yield other


def dollar_chat(history, text="plan the move", **columns):
    chat = Chat(history, "s", **columns)
    chat.turn(NOON, 1000, 0, 0, 1.0, text=text)
    return chat


def spent(*arguments):
    """The cost and the number of conversations, which every grouping must agree on."""
    answers = set()
    for grouping in ("model", "day", "session", "profile", "day --by-start"):
        found = cli("stats", "--all-profiles", "--json", "--by", *grouping.split(), *arguments).json
        cost = round(found["totals"]["cost_usd"], 9)
        assert sum(each["usage"]["cost_usd"] or 0 for each in found["groups"]) == pytest.approx(cost)
        answers.add((cost, found["conversations"]))
    (answer,) = answers
    return answer


def rows():
    return [(each["profile"], each["usage"]["cost_usd"]) for each in stats("--all-profiles", "--by", "session")]


def test_a_chat_that_hermes_moved_counts_where_it_went(history, work):
    work.session("other", "so that the rows get other numbers")
    dollar_chat(history, end_reason="adopted_by_profile", archived=1)
    moved = dollar_chat(work)
    assert spent("id:s") == spent("on:2026-03-02") == spent("is:archived") == (1, 1)
    assert rows()[:2] == [("work", 1), ("work", None)]
    moved.turn(NOON + DAY, 2000, 0, 0, 2.0)
    assert spent("id:s") == (3, 1)
    assert [each["usage"]["cost_usd"] for each in stats("--all-profiles", "on:2026-03-02")] == [1]
    assert cli("stats", "--json").json["totals"]["cost_usd"] == 1


def test_the_side_tasks_that_a_move_leaves_behind_still_count(history, work):
    dollar_chat(history, end_reason="adopted_by_profile", archived=1)
    title = {"session_id": "s", "model": "m", "task": "title_generation"}
    history.insert("session_model_usage", **title, input_tokens=9, estimated_cost_usd=0.25)
    dollar_chat(work)
    assert (spent(), rows()) == ((1.25, 1), [("work", 1.25)])


def test_a_copied_file_counts_once_and_so_do_its_calls(history, work):
    dollar_chat(history)
    run(history, "s", "make", timestamp=NOON + 9)
    history.db.backup(work.db)
    assert spent() == (1, 1)
    assert [each["target"] for each in cli("activity", "--all-profiles", "--json").json] == ["make"]


def test_copies_that_both_went_on_share_only_their_start(history, work):
    dollar_chat(history).turn(NOON + DAY, 1000, 0, 0, 1.0, text="one way")
    dollar_chat(work).turn(NOON + 2 * DAY, 3000, 0, 0, 3.0, text="another")
    assert spent() == (5, 1)


@pytest.mark.parametrize("logged", ["default", "work"])
def test_the_log_of_either_copy_tells_what_they_share(history, work, logged):
    for home, name, size in ((history, "default", 1000), (work, "work", 3000)):
        chat = Chat(home, "s")
        chat.turn(NOON, 9000, 0, 0, 9.0, logged=name == logged)
        chat.turn(NOON + size, size, 0, 0, size / 1000, text=name, logged=name == logged)
    assert spent() == (13, 1)


def test_two_chats_under_one_id_both_count(history, work):
    dollar_chat(history)
    dollar_chat(work, "something else")
    assert (spent(), sorted(rows())) == ((2, 2), [("default", 1), ("work", 1)])
