"""Usage at the time of each model call."""

import csv
import io
import os
import random
import time
from contextlib import closing
from datetime import date

import pytest

from hermes_tui.api.stats import JointStats, Stats, compared
from hermes_tui.index.usage import UsageTable
from hermes_tui.model.calls import shared
from hermes_tui.model.wrappers import summary_content
from hermes_tui.query.language import Query, parse_query
from hermes_tui.system.folders import cache_folder
from tests.costs.chats import COUNTERS, DAY, NOON, Chat, append, days, line, log_of, prompt_size, stats
from tests.support.commands import cli
from tests.support.history import History
from tests.support.model_server import Step
from tests.support.samples import HOMES


def test_usage_is_at_the_time_of_each_call_unless_the_start_is_asked_for(history):
    chat = Chat(history, "s")
    chat.turn(NOON, 9000)
    chat.turn(NOON + DAY, 1000)
    assert days() == {2: 9000, 3: 1000}
    assert stats("--by", "day") == stats("--by-call")
    assert [(each["key"], prompt_size(each)) for each in stats("--by", "day", "--by-start")] == [("2026-03-02", 10_000)]
    assert [each["key"] for each in stats()] == [each["key"] for each in stats("--by-start")] == ["m"]
    assert [each["key"] for each in stats("--by", "week")] == ["2026-W10"]


def test_without_a_log_usage_follows_the_size_of_the_context(history):
    chat = Chat(history, "s")
    for day, size in enumerate((2000, 12_000, 22_000)):
        chat.turn(NOON + day * DAY, size, text="word" * 10_000 * bool(day), logged=False)
    chat.say(NOON + 3 * DAY, "user", summary_content("short"))
    history.sql("UPDATE messages SET active = 0, compacted = 1 WHERE timestamp < ?", NOON + 3 * DAY)
    chat.say(NOON + 3 * DAY + 0.1, "assistant", "done")  # A copy, which cost nothing.
    chat.turn(NOON + 4 * DAY, 2000, logged=False)
    found = {day: int(figure.removeprefix("~")) for day, figure in days().items()}
    assert found == pytest.approx({2: 2000, 3: 12_000, 4: 22_000, 6: 2000}, abs=100)
    done = cli("stats", "--by-call")
    assert ("≈unpriced" in done.out.splitlines()[1], "shared out" in done.err) == (True, True)
    rows = csv.DictReader(io.StringIO(cli("stats", "--by-call", "--csv").out))
    assert {row["apportioned"] for row in rows} == {"True"}


def test_a_branch_is_not_charged_for_the_replies_it_inherited(history):
    Chat(history, "s", end_reason="branched").turn(NOON, 100)
    branch = Chat(history, "b", NOON + DAY, parent_session_id="s", model_config='{"_branched_from": "s"}')
    branch.say(NOON, "user", "go on")
    branch.say(NOON + 5.1, "assistant", "done")
    branch.turn(NOON + 2 * DAY, 700, logged=False)
    assert days() == {2: 100, 4: "~700"}


def test_a_background_review_counts_only_where_hermes_counted_it(history):
    chat = Chat(history, "s")
    chat.turn(NOON, 50_000, logged=False)
    chat.turn(NOON + DAY, 1000)
    append(history, line("s", NOON + DAY + 20, 1500, 1) + line("s", NOON + DAY + 30, 1600, 1, number=2))
    chat.turn(NOON + 2 * DAY, 2000)
    assert days() == {2: "~50000", 3: 1000, 4: 2000}
    review = {"session_id": "s", "model": "m", "task": "background_review"}
    history.insert("session_model_usage", **review, input_tokens=3100 + 600, output_tokens=2, api_call_count=3)
    assert days() == {2: "~50600", 3: 4100, 4: 2000}


def test_a_log_that_claims_more_than_the_database_is_not_believed(history):
    chat = Chat(history, "s")
    chat.turn(NOON, 1000)
    chat.turn(NOON + DAY, 1000)
    append(history, line("s", NOON + 2 * DAY, 5000, number=3))
    assert days() == {2: 1000, 3: 1000}
    history.sql("UPDATE sessions SET input_tokens = 10")
    assert days() == {2: "~4", 3: "~6"}


def test_calls_logged_under_the_parent_after_a_compression_belong_to_the_child(history):
    Chat(history, "s", end_reason="compression", ended_at=NOON + DAY).turn(NOON, 1000)
    child = Chat(history, "c", NOON + DAY, parent_session_id="s")
    child.turn(NOON + DAY, 300, logged=False)
    append(history, line("s", NOON + DAY + 5, 300, number=2))
    assert days() == {2: 1000, 3: 300}


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be set")
def test_days_are_ours_when_hermes_logs_in_another_time_zone(history, monkeypatch):
    chat = Chat(history, "s")
    chat.turn(NOON, 9000)
    chat.turn(NOON + 5 * 3600, 1000)
    assert days() == {2: 10_000}
    monkeypatch.setenv("TZ", "CST-8")
    time.tzset()
    assert days() == {2: 9000, 3: 1000}


def test_a_cost_is_divided_by_the_models_own_prices(history):
    chat = Chat(history, "s", model="gpt-4o", billing_provider="openai")
    chat.turn(NOON, 100_000, 0, 0, 0.25, model="gpt-4o")
    chat.turn(NOON + DAY, 100_000, 0, 100_000, 0.125, model="gpt-4o")
    chat.turn(NOON + 2 * DAY, 0, 100_000, 0, 1.0, model="gpt-4o")
    assert [each["usage"]["cost_usd"] for each in stats("--by-call")] == pytest.approx([0.25, 0.125, 1.0])


def test_every_day_of_an_unpriced_or_included_session_says_so(history):
    for key, status, first in (("u", "unknown", 0), ("i", "included", 2)):
        chat = Chat(history, key, NOON + first * DAY, cost_status=status, model="gpt-4o")
        chat.turn(NOON + first * DAY, 1_000_000, 0)
        chat.turn(NOON + (first + 1) * DAY, 100_000, 0)
    labels = [row.split("\t")[-1] for row in cli("stats", "--by-call").out.splitlines()]
    assert labels[:4] == ["unpriced", "unpriced", "included", "included"]
    assert [each["our_estimate_usd"] for each in stats("--by-call", "--estimate")] == [2.5, 0.25, None, None]


def test_our_own_runs_are_exact_with_no_log(history, server):
    Chat(history, "s").turn(NOON, 7000, logged=False)
    server.configure(history.home)
    server.script = [Step("One.", usage={"prompt_tokens": 123, "completion_tokens": 4}), Step("Two.")]
    assert days() == {2: "~7000"}
    for text in ("first", "second"):
        assert cli("send", "s", text, "--engine", "builtin", "--yes").status == 0
    assert [*days().values()][-1] == 1123 and not stats("--by-call")[-1]["apportioned"]
    turns = [(each["usage"]["output_tokens"], each["apportioned"]) for each in stats("s", "--by", "turn")]
    assert turns == [(10, True), (4, False), (50, False)]


def test_shares_are_whole_add_up_and_stay_within_their_weights():
    chance = random.Random(1)
    for _case in range(300):
        weights = [chance.choice((0, 1, 7, 10**15)) for _weight in range(chance.randint(1, 6))]
        amount = chance.randint(0, sum(weights))
        parts = shared(amount, weights)
        assert sum(parts) == amount and all(0 <= part <= weight for part, weight in zip(parts, weights, strict=True))


def test_any_history_adds_up_and_an_update_gives_what_a_fresh_index_does(history):
    chance, chats = random.Random(2), []
    for round_ in range(4):
        for number in range(12):
            parent = chance.choice([None, *(chat.key for chat in chats[-2:])])
            odd = {name: chance.choice((0, 0, 3, 999)) for name in COUNTERS}
            chats.append(Chat(history, f"{round_}-{number}", NOON + number * DAY / 3, parent_session_id=parent, **odd))
            for model, task in chance.sample([("x", ""), ("x", "vision"), ("m", "compression")], 2):
                key = {"session_id": chats[-1].key, "model": model, "task": task}
                history.insert("session_model_usage", **key, input_tokens=50, estimated_cost_usd=0.01)
        for chat in chance.choices(chats, k=40):
            prompt, at = chance.randint(1, 5000), NOON + chance.uniform(0, 9 * DAY)
            options = {
                "logged": chance.random() < 0.7,
                "model": chance.choice("mxy"),
                "rest": chance.choice(("", " write=1")),
            }
            chat.turn(at, prompt, chance.randint(0, 99), chance.randint(0, prompt - 1), chance.random(), **options)
        gone = chats.pop(chance.randrange(len(chats))).key
        history.sql("DELETE FROM messages WHERE session_id = ?", gone)
        history.sql("DELETE FROM sessions WHERE id = ?", gone)
        updated = stats("--by-call")
        assert all(figure >= 0 for group in updated for figure in group["usage"].values() if figure)
    with history.archive() as archive:
        quick = JointStats([Stats(archive, Query())]).report("day").groups
    assert [group.usage.input for group in quick] == [group["usage"]["input_tokens"] for group in updated]
    (cache_folder() / "index.db").write_bytes(b"damaged" * 1000)
    assert [each["usage"] for each in stats("--by-call")] == [pytest.approx(each["usage"]) for each in updated]
    for chat in chats[:4]:
        stats(chat.key, "--by", "turn")


def test_an_update_reads_only_the_conversations_that_changed_and_span_days(history, monkeypatch):
    short, long, other = (Chat(history, key) for key in ("short", "long", "other"))
    for chat, day in ((short, 0), (long, 0), (long, 1), (other, 0), (other, 1)):
        chat.turn(NOON + day * DAY, 100)
    read, place = [], UsageTable.place
    monkeypatch.setattr(UsageTable, "place", lambda self, parts: read.append(parts[0].id) or place(self, parts))
    assert (days(), read) == ({2: 300, 3: 200}, ["long", "other"])
    long.turn(NOON + 2 * DAY, 100)
    assert (days(), days(), read[2:]) == ({2: 300, 3: 200, 4: 100}, {2: 300, 3: 200, 4: 100}, ["long"])
    history.sql("DELETE FROM messages WHERE session_id = 'other'")
    history.sql("DELETE FROM sessions WHERE id = 'other'")
    cli("keep", "forget", "other", "--yes")
    assert days() == {2: 200, 3: 100, 4: 100}


def test_it_works_where_the_cache_cannot_be_written(history, monkeypatch):
    Chat(history, "s").turn(NOON + DAY, 100)
    for name in ("XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, os.fspath(log_of(history)))
    assert days() == {3: 100}


@pytest.mark.parametrize("name", HOMES[:3])
def test_the_homes_of_real_releases_add_up(sample_home, name):
    sample_home(name)
    stats("--by-call")
    for conversation in cli("list", "--all", "--json").json:
        if len(conversation["chain"]) > 1 or conversation["subagents"]:
            stats(conversation["id"], "--by", "turn")


def test_all_profiles(history):
    Chat(history, "s").turn(NOON, 100, 10, 0, 1.0)
    with closing(History(history.home / "profiles" / "work")) as work:
        chat = Chat(work, "s", title="Payroll")
        chat.turn(NOON, 20, 10, 0, 2.0)
        chat.turn(NOON + DAY, 3)
        Chat(work, "only").turn(NOON, 4000)
    assert days("--all-profiles") == {2: 4120, 3: 3}
    by_session = stats("--all-profiles", "--by", "session")
    assert [(each["profile"], each["key"]) for each in by_session] == [
        ("work", "s"),
        ("default", "s"),
        ("work", "only"),
    ]
    assert [(each["key"], each["conversations"]) for each in stats("--all-profiles", "--by", "profile")] == [
        ("work", 2),
        ("default", 1),
    ]
    assert cli("stats", "--all-profiles", "--by", "session").out.startswith("s  work  Payroll\t")
    assert days("--all-profiles", "only") == {2: 4000}


def test_a_period_is_compared_with_as_much_of_the_one_before(history):
    chat = Chat(history, "chat", title="Garden", model="big")
    for day, cost in ((0, 1.0), (5, 50.0), (7, 4.0)):
        chat.turn(NOON + day * DAY, int(cost * 1000), 0, 0, cost, model="big")
    for day, cost in ((1, 2.0), (8, 0.5)):
        run = Chat(history, f"cron_j_2026030{day}_0", NOON + day * DAY, source="cron", title=f"Digest · {day}")
        run.turn(NOON + day * DAY, 10, 0, 0, cost)
    with history.archive() as archive:
        figures = Stats(archive, Query())
        so_far, whole = (compared(JointStats([figures]), "2026-W11", "week", date(2026, 3, day)) for day in (10, 20))
        dated = compared(
            JointStats([Stats(archive, parse_query("on:2026-W11"))]), "2026-W11", "week", date(2026, 3, 20)
        )
    assert (so_far.now, so_far.before, so_far.is_partial) == (4.5, 3.0, True)
    assert so_far.movers == [
        ("model", "big", 3),
        ("job", "Digest (j)", -1.5),
        ("chat", "Garden", 3),
        ("model", "m", -1.5),
    ]
    assert [(name, part.usage.cost) for name, part in so_far.costliest] == [("Garden", 4.0), ("Digest (j)", 0.5)]
    assert (whole.before, whole.is_partial) == (53.0, False)
    assert dated == whole
