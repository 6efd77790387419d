"""A question about costs gets the figure that it asks for, and the same one everywhere."""

import csv
import io

import pytest

from tests.app.driver import running
from tests.commands.test_for_agents import connected
from tests.costs.chats import DAY, NOON, Chat, stats
from tests.support.commands import cli
from tests.support.deeds import run

GROUPINGS = ("model", "source", "day", "week", "month", "session", "profile")


@pytest.fixture
def month(history):
    """A chat of $2.55 over March, of which $0.36 on the 30th: $0.12 in the morning and $0.24 in the evening."""
    chat = Chat(history, "long", title="Training diary")
    for days, cents in ((0, 100), (10, 100), (27.9, 12), (28.3, 24), (29, 19)):
        chat.turn(NOON + days * DAY, cents * 100, 0, 0, cents / 100, text=f"ran {cents} km")
        if cents == 24:
            run(history, "long", "gnuplot pace", timestamp=NOON + days * DAY + 6)
    return history


@pytest.fixture
def jobs(history):
    """Thirty runs for $0.73 in all, the last of them untitled, and a chat for $0.13."""
    for number in range(30):
        title = f"Morning digest · run {number}" if number < 29 else None
        cost = 0.03 if number < 13 else 0.02
        job = Chat(history, f"cron_ab12_20260302_12{number:02}00", NOON + number * 60, source="cron", title=title)
        job.turn(NOON + number * 60, 100, 0, 0, cost)
    Chat(history, "chat", title="Expensive chat").turn(NOON, 100, 0, 0, 0.13)
    return history


def cost(*arguments):
    return round(cli("stats", "--json", *arguments).json["totals"]["cost_usd"] or 0, 9)


@pytest.mark.quick_cases("on:2026-03-30-0.36", "after:2026-03-30T12:00-0.43", "ran:gnuplot-0.24")
@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("on:2026-03-30", 0.36),
        ("on:2026-03-30 km", 0.36),
        ("on:2026-03-30 -km", 0),
        ("on:2026-03-20", 0),
        ("after:2026-03-12 before:2026-03-31", 1.36),
        ("after:2026-03-30T12:00", 0.43),
        ("after:2026-03-30T06:00 before:2026-03-30T12:00", 0.12),
        ("after:2026-03-31 before:2026-03-01", 0),
        ("after:99999y before:9999-01-01", 2.55),
        ("-on:2026-03-20", 2.55),
        ("ran:gnuplot", 0.24),
        ("ran:gnuplot on:2026-03-12", 0),
    ],
)
def test_a_query_narrows_the_usage_in_every_grouping(month, query, wanted):
    assert cost(*query.split()) == cost("--query", query, "--only") == wanted
    for arguments in (*(("--by", each) for each in GROUPINGS), ("long",), ("long", "--by", "turn")):
        assert sum(each["usage"]["cost_usd"] for each in stats("--query", query, *arguments)) == pytest.approx(wanted)


def test_the_other_choices(month):
    assert cost("on:2026-03-30", "--whole") == cost("ran:gnuplot", "--whole") == cost("Training", "diary") == 2.55
    assert (cost("on:2026-03-30", "--by-start"), cost("on:2026-03-02", "--by-start")) == (0, 2.55)
    assert [each["key"] for each in stats("on:2026-03-30", "--whole", "--by-start", "--by", "day")] == ["2026-03-02"]
    assert [each["key"] for each in stats("ran:gnuplot", "--by-start", "--by", "day")] == ["2026-03-02"]
    assert "taken as a query" in cli("stats", "Trainig").err


def test_tool_calls_are_those_of_the_dates(month):
    run(month, "long", "ls", timestamp=NOON + 29 * DAY + 6)
    for query, calls in (("", [2]), ("on:2026-03-30", [1]), ("on:2026-03-12", [])):
        assert [
            each["calls"] for each in cli("stats", "--query", query, "--by", "tool", "--json").json["groups"]
        ] == calls


def test_a_later_day_of_an_unpriced_session_is_not_passed_off_as_priced(history):
    chat = Chat(history, "s", model="gpt-4o", cost_status="unknown")
    for days in (0, 1, 1.1):
        chat.turn(NOON + days * DAY, 1_000_000, 0, model="gpt-4o")
    found = cli("stats", "on:2026-03-03", "--estimate", "--json").json
    assert (found["totals"]["unpriced_sessions"], found["our_estimate_usd"]) == (1, 5)


def test_a_figure_that_was_shared_out_is_marked_in_every_grouping(history):
    chat = Chat(history, "s")
    for days in (0, 1):
        chat.turn(NOON + days * DAY, 1000, 0, 0, 1.0, logged=False)
    assert [each["apportioned"] for each in (*stats(), *stats("on:2026-03-03"))] == [False, True]
    assert cli("stats", "on:2026-03-03").out.split("\t")[-1].startswith("≈$")


@pytest.mark.quick_cases("after:2026-03-30T12:00-0.24")
@pytest.mark.parametrize(("narrower", "wanted"), [("", 0.36), ("after:2026-03-30T12:00", 0.24)])
async def test_the_commands_the_app_the_review_and_mcp_agree(month, narrower, wanted):
    query, label = f"on:2026-03-30 {narrower}".strip(), f"${wanted}"
    assert cost(query) == wanted
    review = cli("review", "--query", query).out
    assert review == cli("review", query).out and review.count(label) == 3
    async with connected(month) as ask:
        answers = [await ask("stats", query=query, **more) for more in ({}, {"only": False}, {"by_call": False})]
        calls = [
            len((await ask("activity", query="on:2026-03-12", **more))["results"]) for more in ({}, {"only": False})
        ]
    assert ([each["totals"]["cost_usd"] for each in answers], calls) == ([wanted, 2.55, None], [0, 1])
    async with running(month.home) as ui:
        await ui.press("/", *f"{query} ", "escape", "s")
        for key in ("right", "right", "right", "right", "left"):
            await ui.until(
                lambda: any("Total · 1 conversation" in line and label in line for line in ui.text().split("\n"))
            )
            assert "$2.55" not in ui.text()
            await ui.press(key)
        await ui.press("escape", "w")
        await ui.see(f"1 conversation · {label}")


async def test_a_cron_job_is_one_row_under_its_name(jobs):
    (job,) = cli("stats", "--by", "job", "--json").json["groups"]
    assert (job["key"], job["name"], job["conversations"], job["usage"]["cost_usd"]) == (
        "ab12",
        "Morning digest",
        30,
        0.73,
    )
    assert cli("stats", "--by", "job").out.startswith("ab12  Morning digest\t")
    assert next(csv.DictReader(io.StringIO(cli("stats", "--by", "job", "--csv").out)))["name"] == "Morning digest"
    costliest = cli("review", "on:2026-03-02").out.partition("## Costliest\n\n")[2]
    assert costliest.replace("\\", "") == "- **Morning digest (ab12)** · $0.73\n- **Expensive chat** · $0.13\n"
    async with connected(jobs) as ask:
        assert (await ask("stats", by="job"))["groups"][0]["quoted_name"] == "Morning digest"

    def leads(heading):
        lines = [*ui.text().partition(heading)[2].split("\n"), "", ""]
        return "Morning digest (ab12)" in lines[1] and "$0.73" in lines[1] and "Expensive chat" in lines[2]

    async with running(jobs.home) as ui:
        await ui.press("/", *"on:2026-03-02 ", "escape", "s")
        await ui.until(lambda: leads("What cost most"))
        await ui.press("escape", "w", "G")
        await ui.until(lambda: leads("Costliest"))
