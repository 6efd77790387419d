import json
import re
import threading

import pytest

from hermes_tui.config.settings import Settings
from hermes_tui.model.wrappers import summary_content
from hermes_tui.sync.loop import Sync
from tests.app.driver import running
from tests.support.commands import cli
from tests.support.history import call
from tests.support.samples import HOMES, expected


@pytest.fixture
def family(history):
    history.session("a", "first walnut", "first answer", title="Nuts", end_reason="compression", estimated_cost_usd=1.0)
    history.session("b", parent_session_id="a", estimated_cost_usd=2.0)
    history.message("b", "user", summary_content("They spoke of nuts."))
    history.message("b", "user", "regretted", active=0)
    history.message("b", "user", "count them")
    history.message(
        "b", "assistant", "", calls=[call("delegate_task", goal="Count nuts")], reasoning="hm\nsecret thought"
    )
    marker = json.dumps({"_delegate_from": "b"})
    history.session(
        "sub", "Count nuts", "one walnut", parent_session_id="b", model_config=marker, estimated_cost_usd=0.5
    )
    history.message("b", "tool", json.dumps({"output": "line\nhidden walnut"}), tool_call_id="c1")
    history.message("b", "assistant", "Use:\n\n```python\nprint(1)\n```")
    return history


async def test_a_chain_reads_as_one_transcript(family):
    async with running(family.home, "a", size=(120, 40)) as ui:
        await ui.see("print(1)")
        text = ui.text()
        assert "Compressed" in text and "Summary" in text and "CONTEXT COMPACTION" not in text
        assert text.count("no longer seen by the model") == 1 and "$3.50" in text
        assert "hidden walnut" not in text and "regretted" not in text
        await ui.press("t")
        await ui.see("hidden walnut")
        await ui.press("t", "U")
        await ui.see("regretted")


async def test_hits_are_stepped_through_folds_and_sub_agents(family):
    async with running(family.home) as ui:
        await ui.press("/", *"walnut", "enter")
        await ui.see("1 of 3")
        await ui.press("n")
        await ui.see("2 of 3")
        await ui.until(lambda: "sub-agent ›" in ui.text() and "one walnut" in ui.reader_text())
        await ui.press("n")
        await ui.see("hidden walnut")
        await ui.see("3 of 3")


async def test_find_leaves_the_list_alone(family):
    family.session("other", "unrelated")
    async with running(family.home, "a") as ui:
        await ui.press("f", *"tok")
        await ui.idle()
        assert "tokens:" not in ui.text()
        await ui.press(*["backspace"] * 3, *"hidden", "ctrl+r")
        await ui.see("previous hit")
        assert "earlier searches" not in ui.text()
        await ui.press("enter")
        await ui.see("hidden walnut")
        assert ui.listed() == ["other", "a"] and ui.focus() == "reader"


async def test_a_sub_agent_opens_from_its_call_and_escape_returns(family):
    async with running(family.home, "a") as ui:
        await ui.press("K", ">")
        await ui.see("one walnut")
        await ui.press("escape")
        await ui.see("print(1)")
        await ui.press("l")
        await ui.see("3 sessions · $3.50")
        await ui.press("G", "enter")
        await ui.see("sub-agent › Count nuts")


async def test_copying_falls_back_to_osc_52_and_a_file(family, tmp_path):
    async with running(family.home, "a") as ui:
        await ui.press("Y")
        await ui.until(lambda: ui.app.clipboard == "print(1)")
        await ui.press("I")
        await ui.until(lambda: ui.app.clipboard == "a")
        await ui.press("[", "y")
        await ui.until(lambda: ui.app.clipboard == "count them")
        await ui.press("W")
        assert [path.read_text() for path in (tmp_path / "work").iterdir()] == ["count them"]


async def test_the_mouse_selects_across_wrapped_chinese(history):
    history.session("a", "开头" + "汉字" * 40 + "结尾 rest")
    history.message("a", "assistant", "ok")
    history.sql("UPDATE sessions SET title = 'T'")
    async with running(history.home, "a") as ui:
        await ui.pilot.mouse_down(offset=ui.position_of("头"))
        await ui.pilot.hover(offset=ui.position_of("尾"))
        await ui.pilot.mouse_up(offset=ui.position_of("尾"))
        await ui.press("y")
        await ui.until(lambda: ui.app.clipboard == "头" + "汉字" * 40 + "结尾")


async def test_it_reopens_where_the_user_left_off_and_reads_little(history):
    history.session("a", *(f"turn {number}." for number in range(2000)))
    async with running(history.home, "a") as ui:
        await ui.see("turn 1999.")
        assert ui.messages_loaded() < 100
        await ui.press("o")
        await ui.see("Outline of prompts")
        await ui.press(*"turn 1000.", "enter")
        await ui.see("turn 1001.")
        history.message("a", "user", "meanwhile")
        await ui.until(lambda: ui.messages_in_reader() == 2001)
        assert "turn 1001." in ui.text()
        await ui.press("q")
    async with running(history.home, "a") as ui:
        await ui.see("turn 1001.")


async def test_a_long_conversation_is_shown_before_it_is_compared_and_then_corrected(history, monkeypatch):
    history.session("a", *(f"turn {number}." for number in range(2400)))
    history.session("b", *["later"] * 400)
    cli("keep")
    history.sql("UPDATE messages SET content = 'mended' WHERE content = 'turn 2399.'")
    allowed, compare = threading.Event(), Sync.compare
    async with running(history.home) as ui:
        monkeypatch.setattr(Sync, "compare", lambda *given, **named: allowed.wait(60) and compare(*given, **named))
        await ui.press("j")
        await ui.see("turn 2399.")
        allowed.set()
        await ui.see("mended")


async def test_stored_text_is_shown_exactly_and_never_acts(history):
    texts = ["[/", "see [/srv/x]", "list[int]", "List<String>", "[bold]x[/bold]"]
    history.session(
        "a", *texts, "\x1b]0;x\x07\x1b[2J &#27;[1m \u202e", title="[/ list[int]", model="\x1b[2J", source="\x9b[/"
    )
    async with running(history.home, "a") as ui:
        await ui.see("[bold]x[/bold]")
        assert all(text in ui.text() for text in (*texts, "─ [/ list[int] ─"))
        for keys in ((), ("l",), ("escape", "i"), ("right",), ("escape", "o")):
            await ui.press(*keys)
            await ui.idle()
            assert not set(ui.text()) & set("\x1b\x07\x9b\u202e")


async def test_export_writes_the_whole_conversation_or_a_range(family, tmp_path):
    async with running(family.home, "a") as ui:
        await ui.press("e", "enter")
        await ui.see("Exported to")
        (whole,) = (tmp_path / "work").iterdir()
        assert all(text in whole.read_text() for text in ("first walnut", "hidden walnut", "one walnut"))
        await ui.press("g", "v")
        await ui.see("Esc unmark")
        await ui.press("J", "e", "j", "j", "space", "enter")
        await ui.until(lambda: "first answer" in ui.app.clipboard)
        assert "count them" not in ui.app.clipboard


async def test_a_locked_database_does_not_freeze_the_reader(history):
    history.session("a", *(f"turn {number}." for number in range(400)))
    history.sql("PRAGMA journal_mode = DELETE")
    async with running(history.home, "a") as ui:
        history.sql("BEGIN EXCLUSIVE")
        await ui.press("g")
        await ui.see("turn 1.")
        history.sql("ROLLBACK")


@pytest.mark.thorough
@pytest.mark.parametrize("name", [name for name in HOMES if "/" not in name])
async def test_every_sample_conversation_reads_and_the_file_is_untouched(sample_home, name):
    home = sample_home(name)
    before = (home / "state.db").read_bytes()
    async with running(home) as ui:
        await ui.press("t", "T", "U", "/", *"after:2020 ", "escape")
        wanted = [each["root"] for each in expected(home)["conversations"]]
        await ui.until(lambda: ui.listed() == wanted)
        for root in wanted:
            shown, lines = await ui.draw_whole_conversation()
            assert shown == root and lines > ui.messages_in_reader()
            await ui.press("j")
    assert (home / "state.db").read_bytes() == before


async def test_the_mouse_picks_rows_and_tabs_unfolds_and_scrolls(family):
    for number in range(60):
        family.session(f"s{number}", f"prompt {number}.", "ok", source="telegram")
    async with running(family.home) as ui:
        await ui.pilot.click(offset=ui.list_corner())
        await ui.see("Nuts")
        await ui.pilot.click(offset=ui.position_of("Nuts"))
        await ui.see("delegate_task")
        await ui.pilot.click(offset=ui.position_of("delegate_task"))
        await ui.see("hidden walnut")
        await ui.pilot.click(offset=ui.position_of("cli 1"))
        await ui.until(lambda: ui.listed() == ["a"])


@pytest.mark.thorough
async def test_walking_from_a_narrow_list_shows_the_reader(family):
    async with running(family.home, size=(80, 24)) as ui:
        await ui.press("l", "G", "enter")
        await ui.see("one walnut")


@pytest.mark.thorough
async def test_an_unknown_users_folder_is_a_plain_name(family, tmp_path):
    async with running(family.home, "a", settings=Settings(export_folder="~nobody-here")) as ui:
        await ui.press("e", "enter")
        await ui.see("Exported to")
    assert len(list((tmp_path / "work" / "~nobody-here").iterdir())) == 1


async def test_the_header_counts_the_work_and_a_run_is_walked_by_keys(history):
    history.session("a", "Build it", model="vendor/small", cwd="/srv/shop", source="telegram", estimated_cost_usd=1.5)
    for number in range(5):
        text = "" if number else "On it."
        history.message("a", "assistant", text, calls=[call("terminal", command=f"make {number}")])
        history.message("a", "tool", json.dumps({"output": f"out\t{number}", "exit_code": number // 4}))
    history.message("a", "assistant", "", calls=[call("write_file", path="/srv/shop/x", content="x")])
    history.message("a", "tool", "{}")
    history.message("a", "assistant", "Built.")
    async with running(history.home, "a", size=(80, 24)) as ui:
        await ui.see("1 file changed · 5 commands · 1 failed")
        assert all(fact in ui.reader_text() for fact in ("telegram · vendor/small", "May", "$1.50", "/srv/shop"))
        await ui.press("K", "enter")
        await ui.see("$ make 4")
        await ui.press("J", "enter", "y")
        await ui.until(lambda: ui.app.clipboard == "out\t0")
        await ui.press("J", "x", "y")
        await ui.until(lambda: ui.app.clipboard == '{"output": "out\\t1", "exit_code": 0}')
        assert ui.app.clipboard in ui.reader_text()
        await ui.press("x")
        await ui.see("out 1")
        await ui.press("K", "K", "enter")
        await ui.lose("$ make")
        await ui.press("J", "y")
        await ui.until(lambda: ui.app.clipboard == "Built.")


@pytest.mark.parametrize("columns", [32, 50, 120])
@pytest.mark.thorough
async def test_a_label_is_never_lost_to_a_date(history, columns):
    history.clock = 1_000_000_000
    history.session("a")
    history.message("a", "user", "old words", active=0, compacted=1)
    history.message("a", "user", "[CONTEXT SUMMARY]: so far")
    async with running(history.home, "a", size=(columns, 40)) as ui:
        await ui.see("so far")
        words = " ".join(re.findall(r"\w+", ui.reader_text()))
        assert "no longer seen by the model" in words and "the model sees what follows" in words
