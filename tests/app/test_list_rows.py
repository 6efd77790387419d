"""The list's date groups and columns, below the app."""

from datetime import date, datetime

import pytest
import time_machine

from hermes_tui.model.usage import Usage
from hermes_tui.ui.panes.list.drawing import columns_for, date_groups, short_cost, when


def at(*parts):
    return datetime(*parts).timestamp()


def test_groups_begin_at_midnight_on_monday_and_on_the_first():
    moments = [at(2030, 1, 1), at(2026, 1, 15), at(2026, 1, 14, 23, 59), at(2026, 1, 14), at(2026, 1, 12)]
    moments += [at(2026, 1, 11, 23), at(2026, 1, 5), at(2026, 1, 4), at(2026, 1, 1), at(2025, 12, 31), None, None]
    assert date_groups(moments, date(2026, 1, 15)) == {
        0: "In the future",
        1: "Today",
        2: "Yesterday",
        4: "This week",
        5: "Last week",
        7: "January",
        9: "December 2025",
        10: "No date",
    }


def test_on_a_monday_sunday_is_yesterday_and_saturday_last_week():
    assert date_groups([at(2026, 1, 11), at(2026, 1, 10)], date(2026, 1, 12)) == {0: "Yesterday", 1: "Last week"}


def test_a_time_says_what_its_heading_does_not():
    moments = [at(2026, 1, 15, 9), at(2026, 1, 14, 8), at(2026, 1, 6), at(2025, 12, 2), at(2024, 3, 9), None]
    with time_machine.travel(at(2026, 1, 15, 12)):
        assert [when(each, grouped=True) for each in moments] == ["09:00", "08:00", "Tue", "2 Dec", "9 Mar", "–"]
        assert [when(each, grouped=False) for each in moments] == ["09:00", "Wed", "6 Jan", "2 Dec", "2024", "–"]


@pytest.mark.parametrize(
    ("cells", "order", "labels"),
    [
        (116, "activity", "Model Source Messages Cost When"),
        (76, "activity", "Source Messages Cost When"),
        (56, "activity", "Cost When"),
        (40, "activity", "When"),
        (40, "cost", "Cost"),
        (56, "tokens", "Tokens When"),
    ],
)
def test_minor_columns_give_way_but_never_the_sorted_one(cells, order, labels):
    assert " ".join(column.label for column in columns_for(cells, order)) == labels


def test_a_cost_fits_six_cells_and_says_when_it_is_incomplete():
    usages = [Usage(actual=cost, priced=1) for cost in (0.004, 12.346, 1234.5)]
    usages += [Usage(actual=12.4, priced=1, unpriced=1), Usage(unpriced=1), Usage(priced=1, included=1)]
    assert list(map(short_cost, usages)) == ["<$0.01", "$12.35", "$1.2k", "$12+", "–", "incl."]
