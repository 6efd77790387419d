"""Searches that are slow, half typed, reused or misspelt."""

import threading

import pytest

from hermes_tui.archive.searching import Searcher
from hermes_tui.index.query import as_finished, parse_query
from tests.app.driver import running


@pytest.fixture
def chats(history):
    history.session("a", "miniflux restarts", "docker says why", "docker again", "docker once more", input_tokens=5)
    history.session("b", "tea", "yes")
    return history


@pytest.fixture
def held(monkeypatch):
    """Makes a method of Searcher wait, and counts how often it was started."""

    def hold(name):
        gate, starts, method = threading.Event(), [], getattr(Searcher, name)

        def waiting(self, *arguments):
            starts.append(name)
            gate.wait(60)
            return method(self, *arguments)

        monkeypatch.setattr(Searcher, name, waiting)
        return gate, starts

    return hold


async def append(ui, chats, text):
    size = ui.browser.archive.family("a").conversation.size + 1
    chats.message("a", "user", text)
    await ui.until(lambda: ui.browser.archive.conversations(["a"])[0].size == size)


@pytest.mark.parametrize("typed", ["minifl", '"home serv', '"home s', "a b sou", "x after:", "发票", "docker ", "a OR"])
def test_a_finished_query_means_what_was_being_typed(typed):
    assert parse_query(f"{as_finished(typed)} ") == parse_query(typed, typing=True)


async def test_a_prefix_survives_the_stats_screen_and_the_history(chats):
    async with running(chats.home) as ui:
        await ui.press("/", *"minifl", "enter", "escape", "s")
        await ui.see("Total · 1 conversation")
        await ui.press("enter")
        await ui.until(lambda: ui.browser.listing.results.wanted.query.filters and ui.listed() == ["a"])
        assert ui.app.preferences.queries() == ["minifl*"]


async def test_a_slow_search_outlasts_writes_and_never_passes_old_rows_off(chats, held):
    async with running(chats.home) as ui:
        gate, starts = held("find")
        ui.browser.searching.search_for("docker")
        await ui.see("Searching…")
        assert ui.listed() == []
        await append(ui, chats, "more")
        await ui.until(lambda: ui.browser.listing._outdated)
        gate.set()
        await ui.until(lambda: ui.listed() == ["a"])
        await ui.until(lambda: len(starts) >= 2)


async def test_steps_through_hits_outlast_writes(chats, held):
    async with running(chats.home) as ui:
        gate, _starts = held("hits")
        await ui.press("/", *"docker ", "enter", "n")
        await append(ui, chats, "the newest line")
        await ui.see("the newest line")
        gate.set()
        await ui.see(" of 3 ·")
        assert "1 of 3 ·" not in ui.text()


async def test_one_enter_takes_the_offered_spelling(chats):
    async with running(chats.home) as ui:
        await ui.press("/", *"dokcer")
        await ui.see("Did you mean")
        await ui.press("enter")
        await ui.until(lambda: ui.listed() == ["a"])


async def test_a_filter_that_means_nothing_is_explained(chats):
    async with running(chats.home) as ui:
        await ui.press("/", *"after:banana", "enter")
        await ui.see("“after:banana” is not understood")


async def test_next_hit_brings_a_hidden_reader_forward(chats):
    async with running(chats.home, size=(80, 24)) as ui:
        await ui.press("/", *"docker ", "escape")
        await ui.until(lambda: ui.listed() == ["a"])
        await ui.press("n")
        await ui.see(" of 3 ·")
