"""Forking, and the ways to handle a long conversation, from the keyboard."""

import pytest

from tests.app.driver import running
from tests.continuing.driver import texts
from tests.support.model_server import Step

TURNS = ["one", "first answer", "two", "second answer", "three", "third answer", "four", "fourth answer"]


@pytest.fixture
def chat(history, server):
    history.session("a", *TURNS, model="test-model", title="Counting")
    server.configure(history.home)
    return history


def said(history, session):
    return [text for _role, text in history.rows(session)]


async def test_a_fork_keeps_the_turns_up_to_the_current_message_and_its_prompt_is_answered_again(chat, server):
    async with running(chat.home, "a") as ui:
        await ui.press("g", "J", "F")
        await ui.see("A fork from this message")
        await ui.press(*"instead", "enter")
        await ui.see("Understood.")
        await ui.run_ended()
        assert "second answer" not in ui.text()
        server.script = [Step("Once more."), Step("By another.")]
        await ui.press("f7")
        await ui.see("Once more.")
        await ui.run_ended()
        await ui.press("f8")
        await ui.see("other-model")
        await ui.press(*"other-model", "enter")
        await ui.see("By another.")
        await ui.run_ended()
    sent = [(body["model"], texts(body)) for body in server.requests]
    assert sent == [(model, [*TURNS[:2], "instead"]) for model in ("test-model", "test-model", "other-model")]
    ((fork,),) = chat.sql("SELECT id FROM sessions WHERE parent_session_id = 'a'")
    assert (said(chat, "a"), said(chat, fork)) == (TURNS, [*TURNS[:2], "instead", "Understood."])


@pytest.mark.thorough
async def test_the_footer_names_the_key_that_regenerates(chat):
    async with running(chat.home, "a", size=(160, 30)) as ui:
        await ui.press("c")
        await ui.see("F7 regenerate")


async def test_the_context_menu_keeps_its_choice_and_compresses(chat, server):
    server.script = [Step("They counted.")]
    async with running(chat.home, "a") as ui:
        await ui.press("c", "f5")
        await ui.until(lambda: "compress the older turns" in ui.cursor_line() and "✓" in ui.cursor_line())
        await ui.press("down", "down", "enter")
        await ui.lose("Long conversations")
        await ui.press("f5", "down", "down")
        await ui.until(lambda: "full history" in ui.cursor_line() and "✓" in ui.cursor_line())
        await ui.press("down", "enter")
        await ui.see("They counted.")
        await ui.run_ended()
    assert chat.sql("SELECT active, compacted FROM messages WHERE content = 'one'") == [(0, 1)]
