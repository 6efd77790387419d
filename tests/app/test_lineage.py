import json

import pytest

from hermes_tui.api.origins import departures
from hermes_tui.errors import never_cancelled
from hermes_tui.model.lineage import fork_title
from hermes_tui.model.wrappers import summary_content
from tests.app.driver import running

ONE, TWO = summary_content("So far one."), summary_content("So far two.")


@pytest.fixture
def chain(history):
    history.session("a", "plant", "planted", "yes", "good", title="Jam", end_reason="compression", estimated_cost_usd=1)
    part = {"parent_session_id": "a", "title": "Jam #2", "end_reason": "compression"}
    history.session("b", ONE, "good", "pick", "picked", **part)
    history.session("c", TWO, "picked", "yes", "boiled", parent_session_id="b", title="Jam #3", estimated_cost_usd=2)
    return history


def fork(history, *turns, **columns):
    history.session("f", *turns, parent_session_id="c", model_config=json.dumps({"_branched_from": "c"}), **columns)


@pytest.mark.parametrize(
    ("turns", "part", "words"),
    [
        (("plant", "planted", "prune"), "a", "prune"),
        (("sow", "sown"), "a", "sow"),
        (("plant", "planted", "pick"), "a", "pick"),
        (("plant", "planted", "yes", "good", "pick", "picked", "dry"), "b", "dry"),
        ((TWO, "picked", "yes", "boiled", "yes"), "c", "yes"),
        ((TWO, "picked", "no"), "c", "no"),
        (("plant", "planted", summary_content("All of it."), "boiled", "jar"), "c", "jar"),
        ((), "c", None),
    ],
)
def test_a_fork_left_where_its_copies_end(chain, turns, part, words):
    fork(chain, *turns)
    with chain.archive() as archive:
        found = departures(archive, archive.family("f").lineage, ["f"], never_cancelled)["f"]
    assert (found.part, next((said.words for said in found.opening), None)) == (part, words)


def test_a_forks_title_says_so_once_and_leaves_room_for_a_number():
    assert [fork_title(title) for title in ("Jam #3", "Jam (fork) #2")] == ["Jam (fork)"] * 2
    assert len(fork_title("x" * 100)) <= 92


async def test_the_tree_hangs_a_fork_where_it_came_from(chain):
    fork(chain, "plant", "planted", "prune", "**pruned**", title="Jam #4", estimated_cost_usd=0.5)
    async with running(chain.home, "f", size=(80, 24)) as ui:
        await ui.press("l")
        await ui.see("pick")
        tree = [line[2:30].rstrip() for line in ui.lines()[1:12]]
        assert tree == [
            *(" ○ Part 1  Jam", " │ plant", " │", " ├──● Fork", " │    prune", " │"),
            *(" ○ Part 2", " │ pick", " │", " ○ Part 3", "   yes"),
        ]
        assert "May" in ui.lines()[4] and "$0.50" in ui.lines()[4]
        await ui.press("g", "right")
        await ui.see("Hermes  pruned")
        await ui.press("enter")
        await ui.see("Jam #4")
        await ui.press("<")
        await ui.see("Jam #3")
        assert ui.browser.reader.current_session() == "a"
