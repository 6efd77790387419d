"""The cache is disposable: whatever happens to it, answers stay right."""

import os
import random
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from hermes_tui.api.results import ListRequest
from hermes_tui.api.search import search
from hermes_tui.query.language import parse_query
from hermes_tui.system.folders import cache_folder
from tests.search.asking import cache_files, found, matched, results
from tests.support.commands import PROGRAM, cli

_DIES_IN_MID_BUILD = """
import os, sys
from pathlib import Path
from hermes_tui.api.archive import Archive
from hermes_tui.config.profiles import Profile
from hermes_tui.index.text import fts, indexer

indexer.best_engine, indexer.SHARD_SIZE = getattr(fts, sys.argv[2]), 16
opened = Archive(Profile("default", Path(sys.argv[1]), "hermes"))
opened.refresh()
opened.update_index(lambda done, total: done > 90 and os._exit(9))
"""


def fill(history, sessions=10, messages=20):
    return {f"s{n}": history.session(f"s{n}", *(f"word {n} {m}" for m in range(messages))) for n in range(sessions)}


def message_ids(query):
    return {each["id"]: each["message_ids"] for each in results(query)}


def test_a_killed_build_resumes_and_searches_say_that_they_are_partial(history, indexed):
    stored = fill(history)
    command = [sys.executable, "-c", _DIES_IN_MID_BUILD, history.path, type(indexed).__name__]
    assert subprocess.run(command).returncode == 9
    request = ListRequest(parse_query("word"))
    with history.archive() as archive:
        assert 0 < archive.text_index(wait=False).backlog() <= 140
        hasty = search([archive], request, early_page=lambda page: None)
        assert hasty.index_is_behind
        assert {"s9", "s8"} <= {key.id for key in hasty.keys} <= stored.keys() - {"s0"}
        assert matched(archive, "word") == stored.keys()
        assert not search([archive], request, early_page=lambda page: None).index_is_behind
        assert archive.catalogue.file.query("SELECT sum(size) FROM shards") == [(200,)]
    assert message_ids("word") == stored


@pytest.mark.quick_cases("fts5")
def test_two_instances_share_one_index(history, indexed, small_shards):
    stored = fill(history)

    def instance(name):
        with history.archive() as archive:
            for _ in range(5):
                archive.refresh()
                archive.update_index()
                assert matched(archive, "word") == stored.keys()

    with ThreadPoolExecutor(3) as pool:
        running = [pool.submit(instance, name) for name in "abc"]
        while not all(each.done() for each in running) and len(stored["s3"]) < 200:
            stored["s3"].append(history.message("s3", "user", f"word more {len(stored['s3'])}"))
        for each in running:
            each.result()
    assert message_ids("word") == stored


def test_processes_that_start_together_all_answer(history):
    stored = fill(history)
    started = [subprocess.Popen([*PROGRAM, "search", "word"], stdout=subprocess.PIPE) for _ in range(3)]
    assert [len(each.communicate()[0].splitlines()) for each in started] == [len(stored)] * 3


def test_a_second_instance_does_not_wait_for_the_first(history, indexed):
    fill(history, 2)
    with history.archive() as first, history.archive() as second:
        lock = first.catalogue.file.lock(f"index-{first.catalogue.profile}")
        assert lock.acquire()
        assert not second.index_text(wait=False)
        lock.release()
        assert matched(second, "word") == {"s0", "s1"}


def test_clearing_the_index_under_a_running_instance(history, indexed):
    stored = fill(history, 2)
    with history.archive() as archive:
        archive.update_index()
        assert cli("index", "--clear").status == (1 if os.name == "nt" else 0)  # Windows keeps an open file.
        assert matched(archive, "word") == stored.keys()


def _overwrite(path):
    path.write_bytes(b"rubbish " * 1000)


def _truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def _scramble(path):
    data = path.read_bytes()
    path.write_bytes(data[:8192] + random.Random(1).randbytes(max(0, len(data) - 8192)))


def _other_version(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 999")


@pytest.mark.quick_cases("fts5-_overwrite", "fts5-_truncate", "fts4-_scramble", "fts5-_other_version", "fts5-remove")
@pytest.mark.parametrize("harm", [_overwrite, _truncate, _scramble, _other_version, os.remove])
def test_a_damaged_cache_file_is_rebuilt(history, indexed, harm):
    stored = fill(history, 3)
    assert message_ids("word") == stored
    for name in ("index.db", "locks/index-1"):
        harm(cache_folder() / name)
        stored["s1"].append(history.message("s1", "user", f"word after {name}"))
        assert message_ids("word") == stored
        assert "up to date" in cli("index").err


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE records SET record = substr(record, 5)",
        "UPDATE chains SET parts = 'x', indexed = NULL",
        "UPDATE profiles SET runs = '7'",
        "UPDATE chains SET tool_calls = '{'",
        "DROP TABLE text_1",
    ],
)
def test_nonsense_in_a_sound_cache_file_is_damage_too(history, statement):
    stored = fill(history, 2)
    assert message_ids("word") == stored
    with closing(sqlite3.connect(cache_folder() / "index.db", isolation_level=None)) as connection:
        connection.execute(statement)
    assert message_ids("word") == stored
    assert cli("stats", "--by", "tool").status == 0


def test_an_unwritable_cache_folder_costs_only_speed(history, engine):
    stored = fill(history, 3)
    cache_folder().parent.mkdir(parents=True, exist_ok=True)
    cache_folder().write_text("a file stops even root from making the folder")
    assert message_ids("word") == stored
    assert found("role:user") == stored.keys()
    assert len(cli("list", "--json").json) == 3
    assert cli("index").status == 1


def test_a_disk_that_fills_during_the_build_is_named(history, indexed):
    stored = fill(history)
    with history.archive() as archive:
        archive.catalogue.file.close()
        archive.catalogue.file.query("PRAGMA max_page_count = 1")
        archive.update_index()
        assert "is full" in archive.damage_report() and archive.size() == len(stored)
    assert message_ids("word") == stored


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_the_cache_is_private(history):
    fill(history, 1)
    with history.archive() as archive:
        archive.update_index()
        assert {path.stat().st_mode & 0o777 for path in cache_files()} == {0o600}
        assert cache_folder().stat().st_mode & 0o777 == 0o700
