"""The closest conversations in the list, and related ones."""

import threading

import pytest

from hermes_tui.api.recall import recall
from tests.app.driver import running
from tests.support.commands import cli


@pytest.fixture
def chats(history):
    talk = [f"small talk {number}" for number in range(40)]
    history.session(
        "long", "good morning", *talk, "The payment test fails in the checkout fixture", *talk, title="Odds"
    )
    history.session("exact", "payments failing at checkout", "Which fixture?", title="Shop")
    history.session("tea", "tea", "yes", title="Tea")
    cli("index")
    return history


async def test_enter_on_a_description_lands_on_the_passage(chats):
    async with running(chats.home) as ui:
        await ui.listing_done()
        await ui.press("/", *"that time the payment tests kept failing", "enter")
        await ui.until(lambda: "The payment test fails" in ui.reader_text() and ui.browser.reader.has_focus)
        assert "Nothing matches exactly." in ui.list_text()
        await ui.press("escape", "up", "g")
        assert ui.selected() == "long"


async def test_the_closest_follow_the_exact_and_outlast_a_change(chats):
    async with running(chats.home) as ui:
        await ui.press("/", *"payments failing ")
        await ui.see("Closest")
        text = ui.list_text()
        assert text.index("Shop") < text.index("Closest") < text.index("Odds")
        assert (text.count("Shop"), ui.selected()) == (1, "exact")
        await ui.press("down")
        assert ui.selected() == "long"
        chats.session("newer", "more payments failing", title="Newer")
        await ui.see("Newer")
        await ui.idle()
        assert ui.selected() == "long"
        await ui.press("up")
        assert ui.selected() in ("exact", "newer")
        await ui.press(*"-tea ")
        await ui.idle()
        assert "Closest" not in ui.text()


async def test_typing_does_not_wait_for_recall(chats, monkeypatch):
    entered, go_on = threading.Event(), threading.Event()

    def held(*arguments):
        entered.set()
        go_on.wait(60)
        return recall(*arguments[:2])

    monkeypatch.setattr("hermes_tui.api.recall.recall", held)
    async with running(chats.home) as ui:
        await ui.press("/", *"failed ")
        await ui.until(entered.is_set)
        await ui.press(*["backspace"] * 7, *"tea")
        await ui.until(lambda: ui.listed() == ["tea"])
        go_on.set()
        await ui.idle()
        assert "Odds" not in ui.list_text()


async def test_a_related_conversation_opens_at_what_they_share_and_esc_leads_back(chats):
    async with running(chats.home, "exact") as ui:
        await ui.listing_done()
        await ui.press("m")
        await ui.see("Related")
        await ui.press("enter")
        await ui.until(lambda: "The payment test fails" in ui.reader_text())
        await ui.press("escape")
        await ui.until(lambda: "Which fixture?" in ui.reader_text())
