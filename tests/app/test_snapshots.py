"""How the main screens look. docs/development.md says how to accept a change."""

import json
import os
import time
from datetime import datetime
from urllib.parse import urlsplit

import pytest
import time_machine

from hermes_tui.model.wrappers import summary_content
from tests.app.driver import matches_snapshot
from tests.support.deeds import patch, plan, run
from tests.support.history import call

WIDE, NARROW = (110, 32), (64, 20)
# Read now, since each test starts without Textual's variables.
PLUGIN_VARIABLES = {name: value for name, value in os.environ.items() if name.startswith("TEXTUAL_SNAPSHOT")}
ANSWER = "Two **invoices** had no match:\n\n- 发票 17\n- 发票 23\n\n```python\nrate = 13\n```"

# The size, then keys to press, each time with the text to wait for.
SCREENS = {
    "list": (WIDE, ([], "rate = 13")),
    "narrow_list": (NARROW, ([], "Match the invoices")),
    "search": (WIDE, (["/", *"发票 "], "2 of 4"), ([], "1 of 1")),
    "reader": (WIDE, (["z", "enter", "t", "G"], "2 unmatched")),
    "writer": (WIDE, (["c"], "test-model ·"), ([*"and July?"], "and July?")),
    "lineage": (WIDE, (["l"], "Family tree ·")),
    "stats": (WIDE, (["s"], "Total ·")),
    "activity": (WIDE, (["j", "d"], "Train at 7:05")),
    "review": (WIDE, (["w", "left"], "3 conversations")),
    "export": (WIDE, (["e"], "Mask secrets")),
    "palette": (WIDE, (["ctrl+p", *"fold"], "Fold or unfold all reasoning")),
    "help": (WIDE, (["?"], "Everywhere")),
}


def june(day, hour):
    """In local time, so that the screens read the same where the time zone cannot be set."""
    return datetime(2026, 6, day, hour).timestamp()


def spent(tokens, cost):
    return {"model": "test-model", "input_tokens": tokens, "output_tokens": tokens // 10, "estimated_cost_usd": cost}


@pytest.fixture
def still_clock(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: 0.0)  # A search then takes no time, and shows none.
    with time_machine.travel(june(15, 12), tick=False):
        yield


@pytest.fixture
def home(history, server, user_folders):
    server.configure(history.home, context_length=1_000_000)
    history.clock = june(8, 9)
    history.session(
        "tea", "上个月的发票还没有报销", "已经提交了。", source="telegram", title="报销流程", **spent(4000, 0.5)
    )
    history.clock = june(10, 3)
    history.session("cron_backup_20260610_030000", "Check the backup", "All well.", source="cron", **spent(900, 0.1))
    history.clock = june(12, 18)
    history.session("trip", "Plan a weekend in Porto", "Take the early train.", **spent(12_000, 1.25))
    patch(history, "trip", "/srv/notes/porto.md", "Train at 9:30", "Train at 7:05")
    run(history, "trip", "curl -f https://trains.example/porto", 22, output="404 Not Found")
    plan(history, "trip", "completed", "pending")
    history.clock = june(15, 9)
    history.session("books", "Read the ledger", "It has 40 rows.", **spent(90_000, 3))
    history.sql("UPDATE sessions SET end_reason = 'compression', ended_at = ? WHERE id = 'books'", history.tick())
    opening = summary_content("The ledger has 40 rows.")
    history.session("more", opening, parent_session_id="books", title="Match the invoices", **spent(30_000, 1))
    history.sql("UPDATE sessions SET cwd = ?, system_prompt = 'Be brief.' WHERE id = 'more'", str(user_folders))
    history.message("more", "user", "Match them with the invoices")
    history.message("more", "assistant", "", calls=[call("terminal", command="python match.py")], reasoning="Run it.")
    history.message("more", "tool", json.dumps({"output": "38 matched\n2 unmatched"}), tool_call_id="c1")
    marker = json.dumps({"_delegate_from": "more"})
    history.session(
        "sums", "Check the sums", "Right.", parent_session_id="more", model_config=marker, **spent(2000, 0.25)
    )
    history.message("more", "assistant", ANSWER)
    return history.home


@pytest.mark.quick_cases("list", "reader", "writer", "stats", "activity")
@pytest.mark.parametrize("name", SCREENS)
def test_screen(snap_compare, home, server, still_clock, monkeypatch, name):
    for variable, value in PLUGIN_VARIABLES.items():
        monkeypatch.setenv(variable, value)
    size, *steps = SCREENS[name]

    async def go_there(ui):
        for keys, text in steps:
            await ui.press(*keys)
            await ui.see(text)

    masks = {f":{urlsplit(server.url).port}/v1": ":50000/v1"}
    assert matches_snapshot(snap_compare, home, go_there, size=size, masks=masks)
