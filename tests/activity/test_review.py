"""`review`."""

from datetime import date, datetime

import pytest
from markdown_it import MarkdownIt

from hermes_tui.api.review import ReviewPeriod, period_in
from hermes_tui.query.language import parse_query
from tests.support.commands import cli
from tests.support.deeds import patch, run

KEY = "sk-proj-" + "a1B2" * 12


def noon(day):
    return datetime(2026, 6, day, 12).timestamp()


def test_it_holds_what_happened_in_the_period_and_no_more(history):
    history.clock = noon(1)
    history.session("long", "start", "ok", title="Long one", source="telegram")
    patch(history, "long", "/before.txt", "a", "b")
    run(history, "long", "failed earlier", 1)
    history.clock = noon(10)
    history.message("long", "user", "go on")
    patch(history, "long", "/during.txt", "a", "b")
    run(history, "long", "failed during", 2)
    history.clock = noon(20)
    history.session("later", "after it", "ok", estimated_cost_usd=9.0, input_tokens=5)
    text = cli("review", "on:2026-W24").out
    assert "2026-06-08 – 2026-06-14" in text and text.count("\n## Wednesday 2026-06-10") == 1
    assert all(part in text for part in ("`/during.txt`", "`failed during` · exit 2", "**Long one** · no final reply"))
    assert not any(part in text for part in ("before.txt", "earlier", "after it", "9.00", "Monday"))
    assert "0 conversations" in cli("review", "on:2026-W24", "-source:telegram").out


def test_stored_text_stays_text_and_secrets_can_be_masked(history):
    history.clock = noon(10)
    history.session("s", "go", title="1. <img src=x> [a](b) *x*")
    run(history, "s", f"curl -H 'Bearer {KEY}' `x`\n# <script>", 7)
    history.session("t", "x" * 146 + f" {KEY}")
    text = cli("review", "on:2026-06-10").out
    page = MarkdownIt().render(text)
    assert not any(tag in page for tag in ("<img", "<a ", "<em", "<script", "<ol"))
    assert "a1B2" not in text and KEY in cli("review", "on:2026-06-10", "--no-redact").out


@pytest.mark.parametrize(
    ("query", "first", "days", "filters_left"),
    [
        ("source:cli", date(2026, 3, 9), 7, 1),
        ("after:2026-02-01 before:2026-03-01", date(2026, 2, 1), 28, 0),
        ("on:2026-02 after:2026-02-10", date(2026, 2, 10), 19, 0),
        ("after:2026-03-01", date(2026, 3, 1), 11, 0),
        ("before:2026-03-01", date(2026, 2, 22), 7, 0),
        ("after:2026-03-10T12:00", date(2026, 3, 10), 2, 1),
        ("on:2026-02 after:2026-03-05", date(2026, 3, 5), 1, 2),
    ],
)
def test_the_dates_of_a_query_choose_the_period(query, first, days, filters_left):
    period, rest = period_in(parse_query(query), date(2026, 3, 11))
    assert (period, len(rest.filters)) == ((first, days), filters_left)


def test_periods_step_by_their_own_length():
    assert ReviewPeriod.month_of(date(2028, 3, 31)).shifted(-1) == (date(2028, 2, 1), 29)
    assert ReviewPeriod.month_of(date(2026, 12, 5)).shifted(1) == (date(2027, 1, 1), 31)
    assert ReviewPeriod.week_of(date(2027, 1, 3)).shifted(1) == (date(2027, 1, 4), 7)
