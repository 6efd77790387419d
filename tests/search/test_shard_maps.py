"""A common word's hits are grouped with a shard's map, and come out as they would without it."""

import random
import sqlite3
from contextlib import closing

import pytest
from hermes_tui.index.cache_file import folder_for

from hermes_tui.api.search import Searcher
from hermes_tui.query.language import parse_query
from tests.search.asking import delete_session, found, undo

pytestmark = pytest.mark.usefixtures("indexed", "small_shards")


def in_index(history, sql):
    with closing(sqlite3.connect(folder_for(history.path) / "text.db")) as connection, connection:
        return connection.execute(sql).fetchall()


def hits(archive, text):
    return {match.id: match.hits for match in Searcher(archive).find(parse_query(text)).matches}


def counts(archive, text):
    archive.refresh()
    archive.update_index(purge=False)
    return {key: best.messages for key, (best,) in hits(archive, text).items()}


def test_a_map_gives_the_hits_that_sql_gives(history):
    chance = random.Random(1)
    for number in range(30):
        history.session(f"s{number}", "hello")
        for _message in range(chance.randrange(12)):
            history.message(f"s{number}", chance.choice(["user", "assistant", "tool"]), chance.choice(["word", "no"]))
    with history.archive() as archive:
        archive.update_index()
        assert len(in_index(history, "SELECT shard FROM shard_maps")) > 5
        mapped = hits(archive, "word")
        in_index(history, "DELETE FROM shard_maps")
        assert mapped == hits(archive, "word")
    assert {best.weight for (best,) in mapped.values()} == {3, 9, 10}


def test_a_map_follows_every_change(history):
    ids = {name: history.session(name, *["word"] * 4) for name in "abcdefghijklm"}
    expected = dict.fromkeys(ids, 4)
    with history.archive() as archive:
        assert counts(archive, "word") == expected
        history.message("m", "user", "word")
        expected["m"] += 1
        assert counts(archive, "word") == expected
        undo(history, *ids["f"][2:])
        assert counts(archive, "word") == expected | {"f": 2}
        history.sql("UPDATE messages SET active = 1")
        assert counts(archive, "word") == expected
        delegated = '{"_delegate_from": "a"}'
        history.sql("UPDATE sessions SET parent_session_id = 'a', model_config = ? WHERE id = 'f'", delegated)
        expected["a"] += expected.pop("f")
        assert counts(archive, "word") == expected
        history.sql("DELETE FROM messages WHERE id = ?", ids["g"][-1])
        delete_session(history, "h")
        del expected["h"]
        assert counts(archive, "word") == expected | {"g": 3}


@pytest.mark.parametrize("harm", ["ranks = zeroblob(length(ranks))", "weights = NULL", "chains = 'nonsense'"])
def test_a_damaged_map_is_not_believed(history, harm):
    names = set("abcdefghijklm")
    for name in sorted(names):
        history.session(name, *["word"] * 4)
    assert found("word") == names
    in_index(history, f"UPDATE shard_maps SET {harm}")
    assert found("word") == names
