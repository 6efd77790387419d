"""Attachments and steering."""

from pathlib import Path

from hermes_tui.agent.attachments import read_attachments
from hermes_tui.agent.events import Steered
from hermes_tui.agent.request import FollowUp, FollowUps
from hermes_tui.model.content import JOINER, Attachment, prompt_content, without_nul
from tests.agents.homes import Claude
from tests.hermes_engine.driver import TOOL_END, TOOL_START
from tests.support.commands import cli
from tests.support.model_server import Step
from tests.support.pictures import PNG, PNG_ADDRESS

STEERED = ["await_file", "steered"]


async def test_hermes_gets_pictures_as_files_and_follows_no_reference_in_quoted_text(hermes, driver):
    Path("a.txt").write_text("@url:http://127.0.0.1/ @diff @property")
    Path("plain.png").write_bytes(PNG)
    Path("odd name.dat").write_bytes(PNG)
    files = read_attachments(driver.archive, ["a.txt", "plain.png", "odd name.dat"], Path.cwd())
    assert (await driver.run("chat", "look", attachments=tuple(files))).outcome == "delivered"
    assert f"@{JOINER}url:http://127.0.0.1/ @{JOINER}diff @property" in hermes.calls("prompt.submit")[0]["text"]
    own, copy = (Path(call["path"]) for call in hermes.calls("image.attach"))
    assert (own, copy.suffix) == (Path.cwd() / "plain.png", ".png")
    assert [entry["picture"] for entry in hermes.heard if "picture" in entry] == [PNG.hex()] * 2
    await driver.run("chat", "@diff")
    assert hermes.calls("prompt.submit")[1]["text"] == "@diff"
    await driver.engines.close()
    assert not copy.exists()


async def test_a_picture_that_hermes_cannot_load_goes_along_once(hermes, driver, history):
    content = prompt_content("look", [Attachment("shot", image=PNG_ADDRESS)])
    history.message("chat", "user", content)
    history.message("chat", **without_nul({"role": "user", "content": content}))
    history.message("chat", "assistant", "two dots")
    for text in ("which colour?", "thanks"):
        assert (await driver.run("chat", text)).outcome == "delivered"
        assert [entry["picture"] for entry in hermes.heard if "picture" in entry] == [PNG.hex()]


async def test_a_message_stays_pending_until_it_has_reached_the_model(hermes, driver, history, monkeypatch):
    monkeypatch.setattr("hermes_tui.agent.hermes.run.POSSIBLE_TURN_SECONDS", 0)

    async def outcome(turn, may_steer=True, **script):
        (history.home / "steered").unlink(missing_ok=True)
        hermes.script(turn=turn, **script)
        (follow_ups := FollowUps()).add(FollowUp("left", may_steer=may_steer))
        assert (await driver.run("chat", "go", follow_ups=follow_ups)).outcome == "delivered"
        return len(follow_ups.pending), len(driver.of(Steered)), any("not store" in text for text in driver.notices)

    assert await outcome([]) == await outcome([TOOL_START, TOOL_END], may_steer=False) == (1, 0, False)
    assert hermes.calls("session.steer") == []
    assert await outcome([TOOL_START, STEERED, TOOL_END]) == (0, 1, True)
    assert await outcome([TOOL_START, STEERED, TOOL_END, ["store", "user", "left"]]) == (0, 1, False)
    assert await outcome([TOOL_START, STEERED]) == (1, 0, False)
    assert await outcome([TOOL_START, STEERED, ["store", "user", "left"]]) == (0, 1, False)
    assert await outcome([TOOL_START, STEERED, TOOL_END], steers={"status": "rejected"}) == (1, 0, False)


def test_a_long_chat_of_another_agent_reaches_hermes_summarised_and_keeps_its_folder(hermes, history, server, tmp_path):
    server.configure(history.home, context_length=8000)
    server.answer = lambda body: Step("The notes.")
    chat = Claude("long")
    chat.cwd = str(tmp_path)
    for number in range(30):
        chat.turn(f"turn {number}. " + "words " * 100)
    assert cli("-p", "claude-code", "send", "long", "go on", "--yes")[:2] == (0, "Done.\n")
    ((prompt,), (created,)) = hermes.calls("prompt.submit"), hermes.calls("session.create")
    assert ("The notes." in prompt["text"], "turn 29." in prompt["text"], created) == (True, True, {"cwd": chat.cwd})
    assert history.sql("SELECT task, api_call_count FROM session_model_usage") == [
        ("compression", len(server.requests))
    ]
