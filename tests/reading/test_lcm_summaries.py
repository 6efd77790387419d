"""The summaries that the hermes-lcm plugin stores."""

import pytest

from hermes_tui.model.wrappers import SUMMARY_MARKS, split_summary
from tests.support.commands import cli

RULE = "\n\n---\n\n"
OBJECTIVE = "[Current user objective preserved from compacted history]\nShip it"


def block(label, text):
    return f"[{label} Summary (d1, node 7)]\n{text}\n[Expand for details: the [first] steps]"


@pytest.mark.parametrize(
    ("stored", "parts"),
    [
        (block("Recent", "one"), ("one", "")),
        (RULE.join([block("Depth-3", f"a{RULE}b"), block("Durable", "c")]), (f"a{RULE}b{RULE}c", "")),
        (OBJECTIVE + RULE + block("Session Arc", "one"), (f"Ship it{RULE}one", "")),
        (OBJECTIVE, ("Ship it", "")),
        (block("Recent", "one") + "\n\nwhat next?", ("one", "what next?")),
        (block("Recent", "one") + RULE + "what next?", ("one", "what next?")),
        ("[Session Arc Summary] please", None),
        ("[Recent Summary (d0, node 7)] means what?", None),
        ("why " + block("Recent", "one"), None),
    ],
)
def test_what_is_a_summary(stored, parts):
    assert split_summary(stored) == parts
    assert not parts or any(mark in stored[:160] for mark in SUMMARY_MARKS)


def test_it_is_never_the_preview(history):
    history.session("a", block("Recent", "walnuts"), "noted", "prune the plums")
    assert cli("list", "--json").json[0]["preview"] == "prune the plums"


@pytest.mark.parametrize("role", ["user", "assistant"])
@pytest.mark.parametrize("opening", ["", OBJECTIVE + " now" * 60 + RULE], ids=["alone", "after_the_objective"])
def test_it_reads_as_a_summary_and_the_copies_after_it_show_once(history, role, opening):
    history.session("a", "Ship it", "done", "and the docs?", "written")
    history.sql("UPDATE messages SET active = 0, compacted = 1")
    history.message("a", role, opening + block("Session Arc", "shipped"))
    for speaker, text in (
        ("user", "and the docs?"),
        ("assistant", "written"),
        ("user", "[Session Arc Summary] please"),
    ):
        history.message("a", speaker, text)
    shown = cli("show", "a", "--json").json["messages"]
    assert [each["kind"] for each in shown] == ["message"] * 4 + ["summary", "message"]
