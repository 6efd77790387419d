"""The activity screen and the review."""

import time
from datetime import date, datetime

from hermes_tui.api.review import ReviewPeriod
from hermes_tui.text.figures import range_of_days
from tests.app.driver import running
from tests.support.commands import cli
from tests.support.deeds import diff_of, patch, plan, run, write

SCRIPT = "#!/bin/sh\r\necho [bold]hi[/]\r\n"


def _a_week_of_work(history, monday):
    history.clock = datetime.combine(monday, datetime.min.time()).timestamp()
    history.session("old", "set it up", title="First [b]draft", estimated_cost_usd=1.5, input_tokens=900)
    patch(history, "old", "/etc/nginx.conf", "listen 80", "listen 8080")
    history.message("old", "assistant", "Done.")
    history.session("new", *["filler"] * 60, "make it safe", title="TLS")
    patch(history, "new", "/etc/nginx.conf", "listen 8080", "listen 443")
    write(history, "new", "/srv/run.sh", SCRIPT)
    run(history, "new", "cd /etc && nginx -t", 3, output="unknown directive")
    plan(history, "new", "completed", "pending")
    for _turn in range(30):
        history.message("new", "assistant", f"more filler {history.clock}")
    history.session("cron_digest_20260101_0700", "report", "ok", source="cron")


async def test_files_commands_and_failures(history):
    _a_week_of_work(history, date(2026, 6, 1))
    async with running(history.home, "new") as ui:
        await ui.press("d")
        await ui.see("Activity · TLS")
        await ui.see("echo [bold]hi[/]")
        await ui.press("y")
        await ui.until(lambda: ui.app.last_copied == SCRIPT)

        await ui.press("j", "enter")
        await ui.see("Activity · /etc/nginx.conf")
        await ui.see("First [b]draft")
        await ui.press("j", "y", "J", "K")
        await ui.until(lambda: ui.app.last_copied == diff_of("/etc/nginx.conf", "listen 80", "listen 8080"))
        await ui.press("escape", "right", "right", "left")
        await ui.see("unknown directive")
        assert "$ nginx -t" in ui.cursor_line() and "exit 3" in ui.cursor_line()
        await ui.press("y")
        await ui.until(lambda: ui.app.last_copied == "cd /etc && nginx -t")
        await ui.press("s")
        await ui.see("Activity · Profile default")
        await ui.press("enter")
        await ui.until(lambda: ui.app.screen is ui.browser and "unknown directive" in ui.reader_text())

        await ui.press("escape", "/", *"ran:nginx ", "escape", "d")
        await ui.until(lambda: "Activity · ran:nginx" in ui.text() and "nginx -t" in ui.cursor_line())


async def test_the_week_in_review(history, tmp_path):
    period = ReviewPeriod.week_of(date.fromtimestamp(time.time())).shifted(-1)
    _a_week_of_work(history, period.first)
    async with running(history.home) as ui:
        await ui.press("w")
        await ui.see("Nothing happened in this period.")
        await ui.press("m")
        month = ReviewPeriod.month_of(date.today())
        await ui.see(range_of_days(month.first, month.last))
        await ui.press("m", "right", "left", "left")
        await ui.see("3 conversations")
        assert all(part in ui.text() for part in ("$1.50", "2 files changed", "1 open to-do", "exit 3", "1 automated"))
        await ui.press("y", "e")
        await ui.see("Exported to")
        (note,) = (tmp_path / "work").glob("review-*.md")
        assert note.read_text(encoding="utf-8") == ui.app.last_copied == cli("review", "on:last-week").out
        note.write_text("my own notes")
        await ui.press("e")
        await ui.see("-2.md")
        assert note.read_text() == "my own notes"
        await ui.press("tab", "tab")
        await ui.until(lambda: "run.sh" in ui.cursor_line())
        await ui.press("g", "j", "enter")
        await ui.until(lambda: ui.app.screen is ui.browser and "set it up" in ui.reader_text())
