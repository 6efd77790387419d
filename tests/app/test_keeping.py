"""The warning before Hermes prunes, and kept conversations in the app."""

import time

from tests.app.driver import running
from tests.keeping.hermes import keep, prune, remove, snapshot
from tests.support.damage import listed
from tests.support.model_server import Step


def backed_up(history):
    history.session("old", "a walnut", "yes")
    (folder := history.home / "state-snapshots" / "20260101-000000").mkdir(parents=True)
    snapshot(history, folder / "state.db")
    prune(history, "old")


async def test_one_key_keeps_what_hermes_will_prune_and_it_can_be_continued(current, server):
    current.clock = time.time() - 85 * 86_400
    keep("off")
    current.session("a", "a walnut", "yes", ended_at=current.clock + 400, end_reason="cli_close")
    server.configure(current.home)
    server.script = [Step("Gladly.")]
    async with running(current.home) as driver:
        await driver.see("Hermes may delete 1 chat within 14 days")
        await driver.press("ctrl+k")
        await driver.see("Keeping is on")
        await driver.lose("Hermes may delete")
        prune(current, "a")
        await driver.until(lambda: "only here" in driver.list_text() and "only here" in driver.lines()[-2])
        await driver.press("c", *"more", "enter")
        await driver.see("Restore it and continue")
        assert not current.rows("a")
        await driver.press("up", "enter")
        await driver.see("Gladly.")
        await driver.run_ended()
    assert [content for _role, content in current.rows("a")] == ["a walnut", "yes", "more", "Gladly."]


async def test_backups_are_offered_until_they_are_declined(history):
    backed_up(history)
    async with running(history.home) as driver:
        await driver.see("Backups hold 1 session")
        await driver.press("B")
        await driver.see("Import this history?")
        await driver.press("enter")
        await driver.lose("Backups hold")
        await driver.press("B")
        await driver.see("Import this history?")
        assert not listed()
        await driver.press("up", "enter")
        await driver.until(lambda: "a walnut" in driver.list_text())


async def test_with_no_database_the_kept_history_opens(history):
    history.session("a", "a walnut", "yes", "an unanswered prompt")
    keep()
    remove(history)
    async with running(history.home) as driver:
        await driver.see("Only what the archive holds is shown")
        await driver.until(lambda: "an unanswered prompt" in driver.reader_text())


async def test_with_no_database_the_writer_does_not_blame_the_endpoint(history, server):
    history.session("a", "a walnut", "yes")
    server.configure(history.home)
    keep()
    remove(history)
    async with running(history.home) as driver:
        await driver.see("a walnut")
        await driver.press("c")
        await driver.until(lambda: driver.browser.writer and driver.browser.writer.destination.resolved.problem)
        await driver.see("Write a message")
        assert "enters an endpoint" not in driver.text()


async def test_the_resume_command_is_copied_only_once_the_conversation_is_restored(history):
    history.session("a", "a walnut", "yes")
    keep()
    prune(history, "a")
    async with running(history.home) as driver:
        await driver.see("a walnut")
        await driver.press("ctrl+y")
        await driver.see("Restore it?")
        assert not history.rows("a") and not driver.app.clipboard
        await driver.press("up", "enter")
        await driver.until(lambda: "--resume a" in driver.app.clipboard)
    assert [content for _role, content in history.rows("a")] == ["a walnut", "yes"]
