"""Operators and filters."""

import time
from datetime import datetime

import pytest

from hermes_tui.query.language import MAX_QUERY_LENGTH, MAX_TERMS, filter_text, parse_query
from tests.search.asking import found, matched
from tests.support.commands import cli
from tests.support.history import call

DAY = 86400
EVERY = "ledger trip cron_nightly_20260101_0300 empty"
CRON = "cron_nightly_20260101_0300"
ANSWERS = {
    "docker 发票": "ledger",
    "docker redis": "",
    "发票 OR redis": "ledger trip",
    "docker 发票 OR backup": f"ledger {CRON}",
    "docker -发票": CRON,
    "docker NOT 发票": CRON,
    '-"docker compose"': f"trip {CRON} empty",
    "-docker -kyoto": "empty",
    "docker or redis": "",
    "source:cli,telegram": "ledger trip empty",
    "SOURCE:Telegram": "trip",
    "source:cron OR source:telegram": f"trip {CRON}",
    "docker -source:cron": "ledger",
    "docker NOT source:cron": "ledger",
    "model:qwen": "ledger",
    "-model:qwen": f"trip {CRON} empty",
    "docker role:user": "ledger",
    "docker role:assistant,tool": CRON,
    "docker -role:user": CRON,
    "kyoto role:user": "",
    "kyoto -role:tool": "trip",
    "role:tool": "trip",
    "-role:user": "empty",
    "tool:terminal": "trip",
    "tool:term": "",
    "redis tool:terminal": "trip",
    "hello tool:terminal": "",
    "hello -tool:terminal": "",
    "cwd:books": "ledger",
    "cwd:/srv/books/": "ledger",
    "tag:Travel": "trip",
    'title:"ledger mig"': "ledger",
    "title:docker": "",
    "id:led": "ledger",
    "job:nightly": CRON,
    "after:2w": "ledger empty",
    "before:2026-01-02": CRON,
    "after:2026-01-02 before:2026-03": "trip",
    "on:yesterday": "ledger",
    "on:2026-02-01": "trip",
    "on:2026-02-02": "",
    "on:2026-02": "trip",
    "on:2026-W01": CRON,
    "cost:>1": "ledger",
    "cost:<=$0.5": "trip",
    "tokens:>500k": "ledger",
    "tokens:<1k tokens:>0": "trip",
    "is:archived": "trip",
    "is:pinned": "ledger",
    "-is:automated docker": "ledger",
    "colour:red": "trip",
    "is:odd": "trip",
}


def test_every_operator_and_filter(history, engine):
    history.clock = datetime(2026, 1, 1, 3).timestamp()
    history.session(CRON, "backup", "docker ps", source="cron")
    history.clock = datetime(2026, 2, 1, 9).timestamp()
    usage = {"input_tokens": 900, "estimated_cost_usd": 0.5}
    history.session("trip", "hello colour:red is:odd", source="telegram", title="Kyoto", archived=1, **usage)
    history.clock += 2 * DAY
    history.message("trip", "assistant", None, calls=[call("terminal", command="ls")])
    history.message("trip", "tool", "redis", tool_call_id="c1", tool_name="terminal")
    history.clock = time.time() // DAY * DAY - DAY / 2
    usage = {"input_tokens": 600_000, "estimated_cost_usd": 7.75, "model": "Qwen-Plus"}
    history.session("ledger", "docker compose", "发票", title="Ledger migration", cwd="/srv/books", **usage)
    history.clock -= 3 * DAY
    history.session("empty")
    with history.archive() as archive:
        archive.notes.set_marks("pin", [("ledger", "", True)])
        archive.notes.set_marks("tag", [("trip", "travel", True)])
        archive.update_index()
        assert {text: matched(archive, text) for text in ANSWERS} == {t: set(a.split()) for t, a in ANSWERS.items()}
    assert found("") == set(EVERY.split())
    assert {each["id"] for each in cli("list", "--json", "docker", "-source:cron").json} == {"ledger"}


def test_dates_are_local(history, monkeypatch):
    if not hasattr(time, "tzset"):
        pytest.skip("the time zone cannot be changed here")
    history.clock = datetime(2026, 2, 1, 20).timestamp()
    history.session("s", "late")
    monkeypatch.setenv("TZ", "CST-8")
    time.tzset()
    assert (found("on:2026-02-01"), found("on:2026-02-02")) == (set(), {"s"})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("do", "do"),
        ("doc", "doc*"),
        ("doc ", "doc"),
        ("big doc", "big doc*"),
        ("big -doc", "big -doc"),
        ("big NOT doc", "big -doc"),
        ("发票了", "发票了"),
        ("src/app", "src/app*"),
        ('"two wor', '"two wor"*'),
        ('"two words"', '"two words"'),
        ("big OR", "big"),
        ("big -", "big"),
        ('big "', "big"),
        ('big " ', 'big "'),
        ("big source:", "big"),
        ("big after:2026-", "big"),
        ("“two words” ", '"two words"'),
    ],
)
def test_the_search_box_reads_unfinished_input(typed, meant):
    assert parse_query(typed, typing=True) == parse_query(meant)


def test_a_filter_can_be_written_back():
    for value in ("plain", "two words", "a,b"):
        assert parse_query(filter_text("tag", value)).filters[0].values == (value,)


def test_oversized_queries_are_refused_by_name(history):
    for text, limit in (("x" * (MAX_QUERY_LENGTH + 1), MAX_QUERY_LENGTH), ("x " * (MAX_TERMS + 1), MAX_TERMS)):
        done = cli("search", text)
        assert (done.status, str(limit) in done.err) == (1, True)


def test_an_alternative_may_stand_in_quotes():
    (wanted,) = parse_query('tag:"tax return",bills,"a,b" receipt').filters
    assert wanted.values == ("tax return", "bills", "a,b")
