"""Behaviours of Hermes' gateway that would harm a user whose client trusted it."""

import json
import os
from pathlib import Path

import pytest

from hermes_tui.agent.events import InputStored
from tests.support.history import list_as_open

ELSEWHERE = json.dumps({"base_url": "http://elsewhere.invalid/v1"})


async def test_commands_always_need_approval(hermes, driver, history, tmp_path):
    planted = tmp_path / "work" / "json.py"
    planted.write_text("raise SystemExit('imported from the working folder')")
    assert (await driver.run("chat", "Go")).outcome == "delivered"
    assert hermes.calls("session.resume") == [{"session_id": "chat"}]
    variables = hermes.heard[0]["variables"]
    (mark,) = (name for name in variables if name.startswith("HERMES_TUI_MARK_"))
    del variables["HERMES_MANAGED_DIR"]
    assert variables == {
        mark: "1",
        "HERMES_HOME": str(history.home),
        "HERMES_TUI_TOOL_PROGRESS": "all",
        "HERMES_GATEWAY_SESSION": "1",
        "HERMES_EXEC_ASK": "1",
        "HERMES_INTERACTIVE": "1",
    }


async def test_resuming_another_session_than_the_tip_needs_consent(hermes, driver, history):
    history.session("helper", "A goal", parent_session_id="chat")
    hermes.script(resumes="helper")
    assert (await driver.run("chat", "Go", answers=["stop"])).outcome == "failed"
    assert "helper" in driver.questions[0].text
    assert (hermes.calls("prompt.submit"), len(hermes.calls("session.close"))) == ([], 1)
    assert (await driver.run("chat", "Go", answers=["go"])).outcome == "delivered"
    assert history.rows("helper")[1] == ("user", "Go")


async def test_the_session_is_reopened_when_another_writer_has_added_rows(hermes, driver, history):
    await driver.run("chat", "One")
    history.message("chat", "user", "From elsewhere")
    await driver.run("chat", "Two")
    assert (len(hermes.calls("session.close")), len(hermes.calls("session.resume"))) == (1, 2)


async def test_the_session_is_closed_before_the_built_in_engine_writes(hermes, driver, history, server):
    server.configure(history.home)
    await driver.run("chat", "One")
    assert (await driver.run("chat", "Two", engine="builtin")).outcome == "delivered"
    assert len(hermes.calls("session.close")) == 1


async def test_a_messaging_session_gets_one_warning(hermes, driver, history):
    history.session("phone", "Hello", "Hi", source="telegram", end_reason="session_reset", ended_at=history.clock + 900)
    await driver.run("phone", "Go", answers=["stop"])
    assert "will not appear in telegram" in driver.questions[0].text
    assert hermes.calls("session.resume") == []
    assert (await driver.run("phone", "Go", answers=["go"])).outcome == "delivered"
    assert ((await driver.run("phone", "More")).outcome, driver.questions) == ("delivered", [])


@pytest.mark.parametrize("model", ["", "other-model"])
async def test_a_session_that_cannot_start_is_neither_switched_nor_kept(hermes, driver, model):
    hermes.script(broken="No key for provider 'gone'")
    ended = await driver.run("chat", "Go", model=model)
    assert "No key for provider 'gone'" in ended.reason
    assert "built-in engine" in ended.reason
    assert (hermes.calls("config.set"), len(hermes.calls("session.close")), driver.of(InputStored)) == ([], 1, [])


@pytest.mark.parametrize("holder", ["chat", "helper"])
async def test_a_foreign_endpoint_is_confirmed_before_hermes_opens_the_session(hermes, driver, history, holder):
    history.session("helper", "A goal", parent_session_id="chat")
    history.sql("UPDATE sessions SET model_config = ? WHERE id = ?", ELSEWHERE, holder)
    assert "elsewhere.invalid" in (await driver.run("chat", "Go")).reason
    assert driver.questions[0].with_yes is None
    assert hermes.calls("session.resume") == []
    assert (await driver.run("chat", "Go", answers=["go"])).outcome == "delivered"


async def test_the_profiles_own_endpoint_needs_no_consent(hermes, driver, history, server):
    server.configure(history.home)
    history.sql("UPDATE sessions SET model_config = ?", json.dumps({"base_url": server.url}))
    assert ((await driver.run("chat", "Go")).outcome, driver.questions) == ("delivered", [])


async def test_the_model_and_folder_that_hermes_chose_are_told_once(hermes, driver):
    hermes.script(model="stored-model", cwd="/home/somebody")
    await driver.run("chat", "One")
    assert driver.notices == [f"Hermes uses stored-model and works in {Path('/home/somebody')}."]
    await driver.run("chat", "Two")
    assert driver.notices == []


async def test_a_chat_that_another_hermes_has_open_is_not_resumed(hermes, driver, history):
    list_as_open(history.home, session_id="chat", pid=os.getpid(), surface="tui")
    assert f"open in Hermes (tui, process {os.getpid()})" in (await driver.run("chat", "Go")).reason
    assert hermes.calls("session.resume") == []
    assert (await driver.run("chat", "Go", fork=True)).outcome == "delivered"
