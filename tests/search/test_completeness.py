"""Results equal a plain scan, while the archive changes under the index."""

import os
import random

import pytest

from hermes_tui.api.results import ListRequest
from hermes_tui.api.search import Searcher, search
from hermes_tui.query.language import parse_query
from tests.search.naive import World

SEEDS = range(int(os.environ.get("SEARCH_SEEDS", "2")))


def check(archive, world):
    question = world.question()
    expected, query = world.answer(question), parse_query(str(question))
    searcher, early = Searcher(archive), []
    final = searcher.find(query, early.append)
    assert sorted(match.id for match in final.matches) == sorted(expected), str(question)
    for page in early:
        assert {match.id for match in page.matches} <= expected.keys(), str(question)
    message_ids = {name: set() for name in expected}
    for hit in searcher.hits(query, list(expected)):
        message_ids[hit.conversation].add(hit.message_id)
    assert message_ids == expected, str(question)
    for row in search([archive], ListRequest(query)).load(stop=3):
        assert row.snippet.highlights, str(question)
        assert row.snippet.message_id in {None, *expected[row.conversation.id]}, str(question)
    return bool(expected), bool(early)


def exercise(history, seed):
    world, outcomes = World(history, random.Random(seed)), []
    for _ in range(10):
        world.start()
    with history.archive() as archive:
        for round_number in range(6):
            for step in range(12):
                world.change()
                if step % 5 == 0:
                    archive.syncer.refresh_newest()
            archive.refresh()
            archive.index_text(purge=round_number % 2 == 0)
            outcomes += [check(archive, world) for _ in range(15)]
    assert sum(has_results for has_results, _early in outcomes) > len(outcomes) / 4
    return any(early for _has_results, early in outcomes)


@pytest.mark.quick_cases("fts5-0")
@pytest.mark.parametrize("seed", SEEDS)
def test_search_equals_a_naive_matcher(history, engine, seed):
    exercise(history, seed)


@pytest.mark.quick_cases("fts4-0")
@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_holds_across_many_shards_with_early_pages(history, indexed, small_shards, seed):
    assert exercise(history, 1000 + seed)
