"""What the less common keys do on the screen. Several share one run of the app, since starting it is the slow part."""

import json
import re

import pytest

from hermes_tui.config.settings import Price, Settings
from tests.app.driver import running
from tests.support.history import call


@pytest.fixture
def family(history):
    history.session("a", "first walnut", "first answer", title="Nuts", input_tokens=7000, estimated_cost_usd=2.0)
    history.message("a", "user", "second walnut")
    history.message("a", "assistant", "", calls=[call("terminal", command="ls")])
    history.message("a", "tool", json.dumps({"output": "shell\nfolded output"}), tool_call_id="c1")
    history.message("a", "assistant", "second answer", reasoning="hm " * 100 + "\n\nfolded thought")
    history.message("a", "user", "third walnut")
    history.message("a", "assistant", "third answer")
    marker = json.dumps({"_delegate_from": "a"})
    history.session("sub", "Count them", "only one", parent_session_id="a", model_config=marker)
    return history


async def test_tabs_marks_and_the_order_of_results(history):
    history.session("best", "walnut walnut walnut", "walnut", title="Walnut")
    history.session("newest", "one walnut " + "among other things " * 20, "ok")
    history.session("chat", "tea", "yes", source="telegram")
    everything = ["chat", "newest", "best"]
    async with running(history.home) as ui:
        for key, rows in (("right", everything[1:]), ("]", ["chat"]), ("]", everything), ("left", ["chat"])):
            await ui.press(key)
            await ui.until(lambda rows=rows: ui.listed() == rows)
        await ui.press("[", "[")
        await ui.until(lambda: ui.listed() == everything)

        await ui.press("ctrl+a")
        await ui.see("3 marked")
        assert ui.list_text().count("✓") == 3
        await ui.press("ctrl+a")
        await ui.lose("✓")

        await ui.press("/", *"walnut ")
        await ui.until(lambda: ui.listed() == ["best", "newest"])
        await ui.press("down")
        await ui.until(lambda: "among other things" in ui.reader_text())
        await ui.press("up")
        await ui.until(lambda: "walnut walnut walnut" in ui.reader_text())
        await ui.press("escape", "b")
        await ui.until(lambda: ui.listed() == ["newest", "best"] and "Newest first" in ui.text())
        await ui.press("b")
        await ui.until(lambda: ui.listed() == ["best", "newest"] and "Best first" in ui.text())


async def test_pages_turn_in_the_list_and_the_reader(history):
    for number in range(60):
        history.session(f"s{number}", f"line {number}.")
    history.session("long", *(f"line {number}." for number in range(60)), title="Long")

    def numbers(text):
        return [int(number) for number in re.findall(r"line (\d+)\.", text)]

    async def turn_pages(text):
        first = numbers(text())
        for down, up in (("pagedown", "pageup"), ("ctrl+d", "ctrl+u")):
            await ui.press(down)
            await ui.until(lambda: len(set(numbers(text())) - set(first)) >= len(first) - 2)
            await ui.press(up)
            await ui.until(lambda: numbers(text()) == first)

    async with running(history.home) as ui:
        await turn_pages(ui.list_text)
        await ui.press("enter", "g")
        await ui.until(lambda: "line 0." in ui.reader_text())
        await turn_pages(ui.reader_text)


async def test_prompts_folds_and_hits_in_the_reader(family):
    async with running(family.home, "a", size=(120, 40)) as ui:
        await ui.see("third answer")
        assert "folded output" not in ui.text() and "folded thought" not in ui.text()
        await ui.press("g", "]", "J", "enter")
        await ui.see("folded output")
        await ui.press("space")
        await ui.lose("folded output")
        await ui.press("T")
        await ui.see("folded thought")
        assert "folded output" not in ui.text()
        await ui.press("T")
        await ui.lose("folded thought")

        await ui.press("f", *"walnut ")
        await ui.see("1 of 3")
        for keys, position in ((["down"], 2), (["up"], 1), (["enter", "N"], 3), (["N"], 2)):
            await ui.press(*keys)
            await ui.see(f"{position} of 3")


async def test_walking_the_family(family):
    async with running(family.home, "sub") as ui:
        await ui.see("only one")
        await ui.press("<")
        await ui.see("first answer")
        await ui.press("<")
        await ui.see("This conversation did not come from another one.")
        await ui.press("l")
        await ui.see("Family tree ·")
        for keys in zip(("right", "l", ">"), ("left", "h", "<"), strict=True):
            for key, row in zip(keys, ("sub  ", "a  cli"), strict=True):
                await ui.press(key)
                await ui.see(f"│  {row}")


async def test_the_views_measures_scopes_and_estimates_of_the_stats(family):
    family.session("unpriced", "tea", model="local", input_tokens=1_000_000, started_at=family.clock - 86400)
    async with running(family.home, settings=Settings(prices={"local": Price(3, 3)})) as ui:
        await ui.press("s")
        await ui.see("$2.00 │")
        await ui.press("m")
        await ui.see("1.0M │")
        assert "our estimate" not in ui.text()
        await ui.press("e")
        await ui.see("our estimate $3.00")
        await ui.press("left")
        await ui.until(lambda: "Nuts" in ui.cursor_line())
        assert "Stats · Profile default" in ui.text() and "Total · 2 conversations" in ui.text()
        await ui.press("s")
        await ui.see("Total · 1 conversation ")
        assert "Stats · tea" in ui.text()


async def test_a_value_goes_back_in_the_export_form_and_help_opens_from_a_text_box(family):
    async with running(family.home) as ui:
        await ui.press("e", "j")
        await ui.see("‹ Markdown ›")
        for key, value in (("left", "JSONL"), ("left", "HTML"), ("right", "JSONL")):
            await ui.press(key)
            await ui.see(f"‹ {value} ›")
        await ui.press("escape", "/", "?", "f1")
        await ui.see("Earlier searches")
        await ui.press("escape")
        await ui.lose("Earlier searches")
        assert ui.query() == "?"


async def test_read_only_does_not_leave_for_hermes(family):
    async with running(family.home, read_only=True) as ui:
        await ui.press("H")
        await ui.see("--read-only")


async def test_a_conversation_that_hermes_finds_by_its_title_is_not_renamed(history):
    history.sql("ALTER TABLE sessions ADD COLUMN hidden INTEGER DEFAULT 0")
    history.session("bot", "hello", "hi", title="Bot Chat", hidden=1)
    async with running(history.home, "bot") as ui:
        await ui.press("r", *" renamed", "enter")
        await ui.see("cannot be renamed")
    assert history.sql("SELECT title FROM sessions") == [("Bot Chat",)]
