"""Answering an approval in the writer, and a draft on a full disk."""

import json
from pathlib import Path

import pytest

from hermes_tui.agent.prompts import NOT_RUN
from hermes_tui.errors import UserError
from hermes_tui.notes.notes import NotesFile
from hermes_tui.ui import questions
from hermes_tui.ui.browser.bars import Notice
from hermes_tui.ui.panes.writer import drafts
from tests.app.driver import running
from tests.support.model_server import Step


@pytest.fixture
def chat(history, server):
    history.session("a", "hello", "hi", model="test-model")
    server.configure(history.home)
    return history


async def test_one_key_answers_but_not_in_typing_and_not_before_the_change_was_in_view(chat, server, monkeypatch):
    def quiet(before, after):
        monkeypatch.setattr(questions, "QUIET_BEFORE_SECONDS", before)
        monkeypatch.setattr(questions, "QUIET_AFTER_SECONDS", after)

    Path("notes.txt").write_text("".join(f"old {number}\n" for number in range(40)))
    calls = [("terminal", {"command": command}) for command in ("echo > typed", "echo one", "echo two")]
    calls.append(("write_file", {"path": "notes.txt", "content": "new\n"}))
    server.script = [Step(calls=[each]) for each in calls]
    async with running(chat.home, size=(80, 24)) as ui:
        await ui.press("c", *"go", "enter")
        await ui.see("Allow once (1)")
        quiet(600, 0.001)
        await ui.press("1")
        await ui.idle()
        quiet(0, 600)
        await ui.press(*"11 more")
        await ui.press("enter", "1", "enter", "enter", "escape")
        await ui.see("│   echo one")
        quiet(0, 0.001)
        await ui.press("enter")
        assert ui.draft() == "11 more1"
        await ui.press("3")
        await ui.see("Change notes.txt? (+1 −40)")
        await ui.see("-old 9")
        await ui.press("enter", "1")
        await ui.see("-old 15")
        await ui.press("up", "up", "enter")
        await ui.lose("-old 15")
        assert "old 0" in Path("notes.txt").read_text()
        await ui.press("end")
        await ui.until(lambda: "+new" in ui.text() and "Allow once (1)" in ui.text())
        await ui.press("home", "1")
        await ui.see("Understood.")
    assert sorted(path.name for path in Path().iterdir()) == ["notes.txt"]
    results = [json.loads(text) for role, text in chat.rows("a") if role == "tool"]
    assert [result["output"].split()[-1] for result in results[1:3]] == ["one", "two"]
    assert Path("notes.txt").read_text() == "new\n"


async def test_every_answer_is_in_view_above_the_notices_and_leaving_runs_nothing(chat, server):
    server.script = [Step(calls=[("write_file", {"path": "new.txt", "content": "line\n" * 60})])]
    async with running(chat.home, size=(80, 24)) as ui:
        await ui.press("c", *"go", "enter")
        await ui.see("Allow once")
        ui.browser.notices.show("backups", *[Notice("mind this")] * 3)
        await ui.until(lambda: "mind this" in ui.text() and "Deny" in ui.text())
    assert [json.loads(text) for role, text in chat.rows("a") if role == "tool"] == [{"error": NOT_RUN}]


@pytest.mark.quick_cases("meanwhile", "never")
@pytest.mark.parametrize("room", ["meanwhile", "on leaving", "never"])
async def test_a_draft_outlasts_a_full_disk(chat, monkeypatch, room):
    write, disk = NotesFile.write, {"full": True}

    def write_if_room(*arguments):
        if disk["full"]:
            raise UserError("The disk is full.")
        write(*arguments)

    monkeypatch.setattr(NotesFile, "write", write_if_room)
    monkeypatch.setattr(drafts, "RETRY_SECONDS", 0.02 if room == "meanwhile" else 600)
    async with running(chat.home) as ui:
        await ui.press("c", *"mine")
        await ui.see("The disk is full. Your draft is not saved.")
        await ui.until(lambda: ui.draft() == "mine")
        disk["full"] = room == "never"
        if room == "meanwhile":
            await ui.see("Your draft is saved now.")
        await ui.press("ctrl+q")
    with chat.archive() as archive:
        kept = archive.notes.get("draft", "a"), [words.splitlines()[1] for words in ui.app.exit_messages]
    assert kept == ((None, ["mine"]) if room == "never" else ("mine", []))
