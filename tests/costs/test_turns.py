"""`stats SESSION --by turn`, and the stats screen."""

import csv
import io

import pytest

from hermes_tui.api.mcp_tools import ArchiveTools
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.model.wrappers import summary_content
from tests.app.driver import running
from tests.costs.chats import DAY, NOON, Chat, days, prompt_size, stats
from tests.support.commands import cli
from tests.support.history import call


@pytest.fixture
def prompts(history):
    """A turn that reads a large file and delegates, one that misses the cache, and one after a compression."""
    chat = Chat(history, "s", title="Garden", source="telegram")
    ids = [chat.turn(NOON, 1000, 0, 0, 1.0, text="=hello [b]")]
    ids.append(chat.say(NOON + 60, "user", "read the diary"))
    chat.call(NOON + 61, 1100, 0, 1000, 0.2)
    chat.say(NOON + 62, "assistant", "", calls=[call("read_file", path="/home/me/diary.txt")])
    chat.say(NOON + 63, "tool", "rain\n" * 8000, tool_call_id="c1")
    helper = Chat(history, "h", NOON + 64, parent_session_id="s", model_config='{"_delegate_from": "s"}')
    helper.turn(NOON + 64, 500, 0, 0, 0.5)
    chat.call(NOON + 80, 11_000, 0, 1100, 10.01)
    chat.say(NOON + 81, "assistant", "It rained.")
    ids.append(chat.turn(NOON + DAY, 12_000, 0, 0, 12.0, text="and after that?"))
    history.sql("UPDATE messages SET active = 0, compacted = 1 WHERE session_id = 's'")
    chat.say(NOON + DAY + 60, "user", summary_content("It rained."))
    ids.append(chat.turn(NOON + DAY + 99, 2000, 0, 0, 2.0, text="thanks"))
    history.insert("session_model_usage", session_id="s", model="m", task="title_generation", input_tokens=7)
    return ids


def test_each_prompt_has_its_calls_and_says_why(prompts):
    turns = stats("s", "--by", "turn")
    assert [each["key"] for each in turns] == [*map(str, prompts)]
    assert [prompt_size(each) for each in turns] == [1007, 12_600, 12_000, 2000]
    assert [each["usage"]["cost_usd"] for each in turns] == pytest.approx([1, 10.71, 12, 2])
    facts = [
        [each[name] for name in ("context_tokens", "cache_misses", "compressions", "apportioned")] for each in turns
    ]
    assert facts == [[1000, 0, 0, False], [11_000, 0, 0, False], [12_000, 1, 0, False], [2000, 0, 1, False]]
    (result,) = turns[1]["largest_results"]
    assert result == {"message_id": prompts[1] + 2, "tool": "read_file", "target": "/home/me/diary.txt", "size": 40_000}
    remarks = [row.split("\t")[-1] for row in cli("stats", "s", "--by", "turn").out.splitlines()]
    assert remarks == ["", "40kB read_file /home/me/diary.txt", "1 cache miss", "compressed", ""]
    assert next(csv.DictReader(io.StringIO(cli("stats", "s", "--by", "turn", "--csv").out)))["prompt"] == "'=hello [b]"
    assert cli("stats", "--by", "turn")[:2] == (2, "")
    assert stats("s", "--by", "turn", "--query", "source:cron") == []


def test_a_turn_that_was_stored_at_its_end_has_the_calls_before_it(history):
    chat = Chat(history, "s")
    for start, sizes in ((NOON, (100, 200)), (NOON + DAY, (3000, 4000))):
        if start > NOON:
            chat.say(start + 60.9, "user", summary_content("So far."))
        for step, size in enumerate(sizes):
            chat.call(start + step * 60, size, logged=size > 100)
        for step, role in enumerate(("user", "assistant", "tool", "assistant")):
            chat.say(start + 61 + step / 100, role, "text")
    assert [(prompt_size(each), each["apportioned"]) for each in stats("s", "--by", "turn")] == [
        (300, True),
        (7000, False),
    ]
    assert days() == {2: "~300", 3: 7000}


def test_a_conversation_without_prompts_still_adds_up(history):
    Chat(history, "s", input_tokens=5)
    assert [(each["key"], each["message_id"]) for each in stats("s", "--by", "turn")] == [("unknown", None)]


def test_an_agent_can_ask_by_call_and_by_turn(history, prompts):
    with history.archive() as archive:
        ask = ArchiveTools([archive], Settings(), redact=True).stats
        assert [each["key"] for each in ask(by="day", by_call=True)["groups"]] == ["2026-03-03", "2026-03-02"]
        assert [each["message_id"] for each in ask(by="turn", session="Garden")["groups"]] == prompts
        with pytest.raises(UserError):
            ask(by="turn")


async def test_the_screen_says_why_and_leads_there(history, prompts):
    Chat(history, "other", NOON + DAY - 999, title="Taxes", model="small").turn(
        NOON + DAY - 999, 9, 0, 0, 6.0, model="small"
    )
    async with running(history.home, size=(120, 36)) as ui:
        await ui.press("s")
        await ui.see("$20.00  ▲ $8.29 (+71%) from the day before")
        assert ui.chart() == pytest.approx([11.71, 20])
        await ui.see("■ m  ■ small")
        assert any(all(part in row for part in ("small", "▲ $6.00", "Garden", "$14.00  70%")) for row in ui.lines())
        await ui.press("c")
        await ui.see("■ telegram  ■ cli")
        await ui.press("j")
        await ui.see("$11.71 100%")
        await ui.press("k", "enter")
        await ui.until(lambda: "$6.00  30%" in ui.list_text())
        assert ui.listed() == ["s", "other"] and "$14.00  70%" in ui.list_text()

        await ui.idle()
        await ui.press("i", "right")
        await ui.see("─ context  ■ cost  ■ sub-agents  ◆ compressed  ! cache miss")
        await ui.see("40kB read_file /home/me/diary.txt")
        assert "! and after that?" in ui.cursor_line()
        await ui.press("k", "enter")
        await ui.until(lambda: ui.focus() == "reader")
        await ui.idle()
        reader = ui.browser.reader
        assert reader.shown.entry(reader.view.cursor).id == prompts[1]

        await ui.press("i", "right")
        await ui.see("Turn 3")
        for size in ((80, 24), (31, 21), (12, 6)):
            await ui.pilot.resize_terminal(*size)
            await ui.press("m", "g")
