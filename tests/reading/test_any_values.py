"""Seeded properties: any value in any cell, any graph of parents, any zeroed page."""

import json
import random
import sqlite3
from contextlib import suppress

import pytest

from hermes_tui.model.lineage import Lineage
from hermes_tui.model.records import Session
from hermes_tui.model.usage import Usage
from hermes_tui.model.wrappers import summary_content
from tests.support.commands import cli
from tests.support.damage import found, leaf_pages, listed, loosen, run_everything, texts, zero_page
from tests.support.history import START, call

SQL_VALUES = [
    *("NULL", "0", "-1", "2", "9223372036854775807", "-9223372036854775808", "0.5", "1e308", "9e999", "-9e999"),
    *("''", "' '", "x''", "x'00'", "x'fffe'", "CAST(x'6f6be282' AS TEXT)", "CAST(x'610062' AS TEXT)", "'-rf'"),
    *("CAST('user' AS BLOB)", "CAST(x'eda080' AS TEXT)", "'0001-01-01'", "'9999-12-31T23:59:59'", "'../x'"),
]
JSON_TEXTS = [
    *('{"a":', "[]", "{}", "null", "NaN", "[1e999]", '"\\ud800"', "[" * 3000, "[" * 900 + "]" * 900, "9" * 5000),
    *('[{"function": 1}]', '[{"id": [], "name": {}, "arguments": 1e999}]', '{"_branched_from": ["x"]}'),
    *('[{"type": ["image"]}, {"type": "image", "source": {"data": 1}}]', '{"\\udc00": "\\ud800", "text": []}'),
    *("tool", "assistant", "compression", "hidden", "cron", summary_content("notes"), "\ufffdrow-99999999999999999999"),
]
HEAD_COLUMNS = {
    "sessions": "created_source hidden pinned last_activity_at transcript_revision",
    "messages": "display_kind display_metadata message_uid _compressed_summary",
}
REASONS = ["compression", "compression", "compression", "branched", "session_reset", "cli_close", None]


def conversation(history, name, **columns):
    history.session(name, f"the {name} asks", title=f"T {name}", model="m", input_tokens=10, **columns)
    history.message(name, "assistant", "looking", calls=[call("ls", path=".")])
    history.message(name, "tool", '{"output": "the file"}', tool_call_id="c1")
    history.message(name, "assistant", "done")
    history.insert("session_model_usage", session_id=name, model="other", input_tokens=4)
    history.insert("session_model_usage", session_id=name, model="m", task="vision", input_tokens=1)


def spoil(history, rng, table, rowid):
    columns = [row[1] for row in history.sql(f"PRAGMA table_info({table})") if (table, row[1]) != ("messages", "id")]
    for column in rng.sample(columns, rng.choice([2, 6, len(columns) // 2])):
        text = rng.choice(["", "\0json:"]) + rng.choice(JSON_TEXTS)
        value, bound = rng.choice([(rng.choice(SQL_VALUES), ()), ("?", (text,))])
        with suppress(sqlite3.IntegrityError):
            history.sql(f"UPDATE {table} SET {column} = {value} WHERE rowid = {rowid}", *bound)


def assert_totals_add_up():
    conversations = listed().values()
    for grouping in ("week", "week --by-call", "model", "source"):
        stats = cli("stats", "--by", *grouping.split(), "--json").json
        for name, total in stats["totals"].items():
            for usages in ([each["usage"] for each in stats["groups"]], [c["usage_total"] for c in conversations]):
                assert sum(usage[name] or 0 for usage in usages) == pytest.approx(total or 0)


@pytest.mark.quick_cases("0")
@pytest.mark.parametrize("seed", range(4))
def test_any_value_in_any_cell(history, seed):
    rng = random.Random(seed)
    loosen(history)
    for table, names in HEAD_COLUMNS.items():
        for name in names.split():
            history.sql(f"ALTER TABLE {table} ADD COLUMN {name}")
    for number in range(10):
        conversation(history, f"odd{number}", parent_session_id=f"odd{number - 1}", end_reason=rng.choice(REASONS))
    rows = [
        (table, rowid)
        for table in ("sessions", "messages", "session_model_usage")
        for (rowid,) in history.sql(f"SELECT rowid FROM {table}")
    ]
    conversation(history, "healthy")
    if seed % 2:  # The cache has seen the file while it was well.
        found("the")
    for table, rowid in rows:
        spoil(history, rng, table, rowid)
    run_everything()
    assert texts("healthy") == ["the healthy asks", "looking", "the file", "done"]
    assert found("healthy") == ["healthy"]
    members = [key for each in listed().values() for key in each["chain"] + each["subagents"]]
    assert len(members) == len(set(members)) >= 11
    assert_totals_add_up()
    assert cli("export", "--query", "", "-o", "out").status == 0


def random_sessions(rng, count):
    names = [f"s{number}" for number in range(count)]
    for name in names:
        parent = rng.choice([*names, None, "gone"])
        yield Session(
            name,
            rng.choice(["cli", "cli", "tool"]),
            parent_id=parent,
            started_at=rng.choice([None, START + rng.randrange(30)]),
            ended_at=rng.choice([None, START + rng.randrange(30)]),
            end_reason=rng.choice(REASONS),
            session_key=rng.choice([None, "k"]),
            delegate_from=rng.choice([None, None, None, parent]),
            branched_from=rng.choice([None, None, None, parent]),
            usage=Usage(input=rng.randrange(1000)),
        )


class Evidence:
    def has_several_prompts(self, session_id):
        return session_id[-1] in "0123"

    def has_called(self, session_id, tool):
        return session_id[-1] in "05"


def test_any_graph_puts_each_session_in_one_place():
    for seed in range(1500):
        rng = random.Random(seed)
        sessions = list(random_sessions(rng, rng.randint(1, 9)))
        lineage = Lineage(sessions, Evidence())
        conversations = sorted(lineage.conversations())
        owners = sorted((key, each.id) for each in conversations for key in each.chain + each.subagents)
        assert owners == sorted((each.id, lineage.root_of(each.id)) for each in sessions)
        assert sum(each.usage_total.input for each in conversations) == sum(each.usage.input for each in sessions)
        assert sorted(Lineage(rng.sample(sessions, len(sessions)), Evidence()).conversations()) == conversations
        assert all(each.id in {key for _depth, key in lineage.tree(each.id)} for each in sessions)


@pytest.mark.quick_cases("0")
@pytest.mark.parametrize("seed", range(3))
def test_the_commands_follow_a_graph_that_keeps_changing(history, seed):
    rng = random.Random(seed)
    for number in range(10):
        conversation(history, f"s{number}")
    for _round in range(4):
        for each in rng.sample(list(random_sessions(rng, 10)), 5):
            config = json.dumps({"_delegate_from": each.delegate_from, "_branched_from": each.branched_from})
            change = "UPDATE sessions SET parent_session_id = ?, end_reason = ?, model_config = ? WHERE id = ?"
            history.sql(change, each.parent_id, each.end_reason, config, each.id)
        owners = sorted((key, each["id"]) for each in listed().values() for key in each["chain"] + each["subagents"])
        assert owners == [(f"s{number}", cli("show", f"s{number}", "--json").json["id"]) for number in range(10)]
        assert cli("stats", "--json").json["totals"]["input_tokens"] == 110
    assert_totals_add_up()


@pytest.mark.parametrize("seed", range(4))
def test_a_catalogue_made_in_groups_equals_one_made_at_once(history, seed, monkeypatch):
    rng = random.Random(seed)
    loosen(history)
    history.sql("CREATE INDEX IF NOT EXISTS idx_messages_session ON messages (session_id, timestamp)")
    history.sql("CREATE INDEX IF NOT EXISTS idx_sessions_parent ON sessions (parent_session_id)")
    for each in random_sessions(rng, 20):
        parent = rng.choice([each.parent_id, None])
        conversation(history, each.id, parent_session_id=parent, end_reason=each.end_reason)
    history.sql("DELETE FROM sessions WHERE id IN ('s3', 's4')")
    history.sql("UPDATE sessions SET id = NULL WHERE id = 's5'")
    history.sql("UPDATE messages SET session_id = NULL WHERE session_id = 's6'")
    monkeypatch.setattr("hermes_tui.index.derive._SESSIONS_AT_ONCE", 3)
    in_groups = listed(), cli("stats", "--json").json
    history.sql("DROP INDEX idx_sessions_parent")
    cli("index", "--clear")
    assert (listed(), cli("stats", "--json").json) == in_groups
    assert sum(len(each["chain"] + each["subagents"]) for each in in_groups[0].values()) == 22


@pytest.mark.thorough
@pytest.mark.parametrize("seed", [0, 2])
def test_several_zeroed_pages_at_once(history, seed):
    rng = random.Random(seed)
    history.sql("BEGIN")
    for number in range(14):
        history.session(f"s{number}", *[f"the line {turn} " * 9 for turn in range(16)], system_prompt="p" * 500)
    history.sql("COMMIT")
    names = [name for (name,) in history.sql("SELECT name FROM sqlite_master WHERE rootpage > 0")]
    history.close()
    for page in [rng.choice(leaf_pages(history.path, name)) for name in names if rng.random() < 0.7]:
        zero_page(history.path, page)
    run_everything()
    assert sum(len(texts(key)) for key in listed()) >= 14 * 16 - 40
