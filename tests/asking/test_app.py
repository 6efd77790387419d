"""Asking from the search box, and the offer of recall by meaning."""

import threading

import pytest

from tests.app.driver import running
from tests.search.test_own_model import stand_in_for_the_hub
from tests.support.model_server import Step


@pytest.fixture
def chat(history, server):
    server.configure(history.home)
    history.session(
        "long", *["small talk"] * 61, "The queue moves to [b]Redis[/b].", *["more talk"] * 60, title="Plans"
    )
    history.session("newer", "a soup recipe", "Lentils.")
    server.answer = lambda body: Step("It is Redis [4] [99].")


async def test_a_source_opens_at_its_message_and_the_answer_goes_on_in_the_writer(history, server, chat):
    async with running(history.home) as ui:
        await ui.listing_done()
        await ui.press("/", *"queue", "ctrl+g")
        await ui.see("test-model at")
        assert server.requests == []
        await ui.press("up", "enter")
        await ui.see("It is Redis [4].")
        await ui.until(lambda: "1,050 tokens" in ui.text() and "moves to [b]Redis[/b]" in ui.text())
        await ui.press("enter")
        await ui.until(lambda: ui.app.screen is ui.browser and "Redis" in ui.reader_text())
        await ui.press("/", "ctrl+g")
        await ui.see("Continue from this answer")
        assert (len(server.requests), history.sql("SELECT count(*) FROM sessions")) == (1, [(2,)])
        await ui.press("down", "enter")
        await ui.see("“queue”")
        await ui.press(*"why", "enter")
        await ui.until(lambda: len(server.requests) > 1)
        await ui.run_ended()
    assert "Answer: It is Redis [4]." in server.requests[1]["messages"][-1]["content"]


@pytest.mark.thorough
async def test_declining_sends_nothing_and_closing_cancels(history, server, chat):
    server.script = [Step("Half an ans", hold=(hold := threading.Event())), Step(status=401, error="bad key")]
    async with running(history.home) as ui:
        await ui.listing_done()
        await ui.press("/", *"queue", "ctrl+g")
        await ui.see("test-model at")
        await ui.press("escape", "ctrl+g")
        await ui.see("test-model at")
        assert server.requests == []
        await ui.press("up", "enter")
        await ui.see("Half")
        await ui.press("escape", "ctrl+g")
        hold.set()
        await ui.see("test-model at")
        await ui.press("up", "enter")
        await ui.see("bad key")
        await ui.until(lambda: ui.app.screen is ui.browser)


async def test_meaning_is_offered_when_a_description_finds_little(history, tmp_path, monkeypatch):
    fetched = stand_in_for_the_hub(monkeypatch, tmp_path / "hub")
    for word in ("cat", "train", "invoice", "grey"):
        history.session(word, word)
    async with running(history.home) as ui:
        await ui.listing_done()
        await ui.press("/", *"kitten kitten grey old tower")
        await ui.see("looks by meaning")
        assert "[weak] grey" in ui.list_text()
        await ui.press("f9")
        await ui.see("219 MB")
        assert fetched == []
        await ui.press("up", "enter")
        await ui.lose("looks by meaning")
        await ui.press("ctrl+u", *"kitten")
        await ui.see("You: cat")
