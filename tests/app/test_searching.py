"""Searches that are slow, half typed, reused or misspelt."""

import pytest

from hermes_tui.query.language import as_finished, parse_query
from tests.app.driver import hold_searches, running


@pytest.fixture
def chats(history):
    history.session("a", "miniflux restarts", "docker says why", "docker again", "docker once more", input_tokens=5)
    history.session("b", "tea", "yes")
    return history


async def append(ui, chats, text):
    size = ui.messages_known("a") + 1
    chats.message("a", "user", text)
    await ui.until(lambda: ui.messages_known("a") == size)


@pytest.mark.parametrize("typed", ["minifl", '"home serv', '"home s', "a b sou", "x after:", "发票", "docker ", "a OR"])
def test_a_finished_query_means_what_was_being_typed(typed):
    assert parse_query(f"{as_finished(typed)} ") == parse_query(typed, typing=True)


async def test_a_prefix_survives_the_stats_screen_and_the_history(chats):
    async with running(chats.home) as ui:
        await ui.press("/", *"minifl", "enter", "escape", "s")
        await ui.see("Total · 1 conversation")
        await ui.press("enter")
        await ui.until(lambda: ui.query().startswith("minifl* on:"))
        await ui.idle()
        assert ui.listed() == ["a"]
        await ui.press("escape", "/", "ctrl+r")
        await ui.until(lambda: ui.cursor_line().strip() == "minifl*")


async def test_a_slow_search_outlasts_writes_and_never_passes_old_rows_off(chats, monkeypatch):
    async with running(chats.home) as ui:
        gate, starts = hold_searches(monkeypatch, "find")
        await ui.press("/", *"docker ")
        await ui.see("Searching…")
        assert ui.listed() == []
        await append(ui, chats, "more")
        await ui.until(ui.list_awaits_reload)
        gate.set()
        await ui.until(lambda: ui.listed() == ["a"])
        await ui.until(lambda: len(starts) >= 2)


async def test_steps_through_hits_outlast_writes(chats, monkeypatch):
    async with running(chats.home) as ui:
        gate, _starts = hold_searches(monkeypatch, "hits")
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


async def test_a_second_search_replaces_the_first_unless_it_is_edited(history):
    history.session("a", "the landlord called")
    history.session("b", "turn the compost")
    async with running(history.home) as ui:
        await ui.press("/", *"landlord", "enter")
        await ui.until(lambda: ui.focus() == "reader")
        await ui.press("escape", "/", *"compost")
        await ui.until(lambda: ui.listed() == ["b"])
        assert ui.query() == "compost"
        await ui.press("escape", "/", "right", *" turn")
        assert ui.query() == "compost turn"
        await ui.press("escape", "escape", "A", "/", *"turn")
        assert ui.query() == "is:archived turn"
