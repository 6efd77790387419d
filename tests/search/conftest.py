import pytest

from hermes_tui.index.text import indexer
from hermes_tui.index.text.fts import Fts4, Fts5, works

ENGINES = {"fts5": Fts5(), "fts4": Fts4(), "scan": None}


def _use(name, monkeypatch):
    chosen = ENGINES[name]
    if chosen and not works(chosen):
        pytest.skip(f"this SQLite has no {name}")
    for module in ("text.fts", "text.lookup", "text.indexer", "recall.vocabulary"):
        monkeypatch.setattr(f"hermes_tui.index.{module}.best_engine", lambda: chosen)
    return chosen


@pytest.fixture(params=ENGINES)
def engine(request, monkeypatch):
    """Runs a test on FTS5, on FTS4 and with no index."""
    return _use(request.param, monkeypatch)


@pytest.fixture(params=["fts5", "fts4"])
def indexed(request, monkeypatch):
    return _use(request.param, monkeypatch)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(indexer, "SHARD_SIZE", 16)
    monkeypatch.setattr("hermes_tui.index.text.lookup._FIRST_PAGE_MESSAGES", 6)
    monkeypatch.setattr("hermes_tui.index.text.matching._ALL_CONFIRMED_BELOW", 2)
    monkeypatch.setattr("hermes_tui.index.text.matching._SKIPPED_FROM", 2)
    monkeypatch.setattr("hermes_tui.index.text.lookup.COMMON_FROM", 2)
    monkeypatch.setattr("hermes_tui.index.text.matching.COMMON_FROM", 4)
    monkeypatch.setattr("hermes_tui.index.text.lookup._FEW", 5)
    monkeypatch.setattr("hermes_tui.index.text.lookup._RANKED_AT_ONCE", 5)
    monkeypatch.setattr("hermes_tui.index.catalogue._CHAINS_PER_PAGE", 5)
