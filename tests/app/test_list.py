import gc
import time
import weakref
from contextlib import suppress

import pytest
from rich.cells import cell_len

from hermes_tui.config.settings import Settings
from tests.app.driver import running
from tests.support.history import History


@pytest.fixture
def chats(history):
    history.session("old", "about 发票 and docker", "noted", title="Invoices", estimated_cost_usd=5.0, input_tokens=9)
    history.session("shelved", "docker again", "yes", archived=1)
    for day in (1, 2, 3):
        history.session(f"cron_job_2026010{day}_000000", "backup ok docker", source="cron", estimated_cost_usd=1.0)
    history.session("new", "喝茶的时间到了 👨‍👩‍👧", "好", source="telegram", estimated_cost_usd=0.5)
    return history


async def test_the_list_hides_cron_and_archived_and_lines_up(chats):
    async with running(chats.home) as ui:
        assert ui.listed() == ["new", "old"]
        assert "Chats 2" in ui.text() and "cron 3" in ui.text()
        rows = [row for row in ui.list_text().split("\n") if "$" in row]
        assert cell_len(rows[0].partition("$0.50")[0]) == cell_len(rows[1].partition("$5.00")[0])
        await ui.press("A")
        await ui.until(lambda: ui.listed() == ["shelved"])


async def test_cron_runs_fold_into_one_row_per_job(chats):
    async with running(chats.home) as ui:
        await ui.press("C")
        await ui.see("3 runs")
        assert "$3.00" in ui.text() and len(ui.listed()) == 1
        await ui.press("enter")
        await ui.until(lambda: len(ui.listed()) == 3)


async def test_sort_layout_and_theme_are_remembered(chats):
    async with running(chats.home) as ui:
        await ui.press("o", "j", "j", "enter")
        await ui.until(lambda: ui.listed() == ["old", "new"])
        await ui.press("z", "ctrl+t", *"latte", "enter")
        await ui.until(lambda: ui.app.theme == "catppuccin-latte")
    async with running(chats.home) as ui:
        assert (ui.listed(), ui.app.theme, "noted" in ui.text()) == (["old", "new"], "catppuccin-latte", False)
        await ui.press("z")
        await ui.see("noted")


async def test_letters_typed_right_after_the_slash_fire_no_action(chats):
    async with running(chats.home) as ui:
        await ui.press("/", *"aqpx", "backspace", "r")
        await ui.until(lambda: ui.query() == "aqpr")
        assert ui.app.is_running and chats.sql("SELECT count(*) FROM sessions WHERE archived") == [(1,)]


async def test_search_covers_archived_and_cron_and_ranks_people_first(chats):
    async with running(chats.home) as ui:
        await ui.press("/", *"dock")
        await ui.until(lambda: len(ui.listed()) == 5)
        assert set(ui.listed()[:2]) == {"old", "shelved"}
        await ui.press(*" 发票")
        await ui.press("escape", "escape")
        await ui.until(lambda: ui.listed() == ["new", "old"])


async def test_an_empty_result_offers_a_spelling_and_history_keeps_the_query(chats):
    async with running(chats.home) as ui:
        await ui.press("/", *"dokcer ")
        await ui.see("Did you mean “docker”?")
        await ui.press("enter")
        await ui.until(lambda: len(ui.listed()) == 5)
        await ui.press("escape", "/", "ctrl+r")
        await ui.see("dokcer")


async def test_filters_complete(chats):
    async with running(chats.home) as ui:
        await ui.press("/")
        await ui.idle()
        await ui.press(*"sou", "tab", *"te", "tab")
        assert ui.query() == "source:telegram"
        await ui.until(lambda: ui.listed() == ["new"])


async def test_marked_rows_are_tidied_together_and_undone(chats):
    async with running(chats.home) as ui:
        await ui.press("space", "space", "a")
        await ui.until(lambda: ui.listed() == [])
        await ui.press("u")
        await ui.until(lambda: ui.listed() == ["new", "old"])
        await ui.press("g", "p")
        await ui.see("★")
        await ui.press("#", *"tea", "enter")
        await ui.see("#tea")
        await ui.press("r", *"Tea", "enter")
        await ui.until(lambda: chats.sql("SELECT id FROM sessions WHERE title = 'Tea'") == [("new",)])


async def test_read_only_refuses_to_archive(chats):
    async with running(chats.home, read_only=True) as ui:
        await ui.press("a")
        await ui.see("--read-only")
    assert chats.sql("SELECT id FROM sessions WHERE archived") == [("shelved",)]


async def test_new_rows_appear_without_moving_the_cursor(chats):
    async with running(chats.home) as ui:
        await ui.press("j")
        await ui.see("noted")
        chats.session("newest", "fresh")
        await ui.until(lambda: ui.listed() == ["newest", "new", "old"])
        chats.message("old", "assistant", "a late answer")
        await ui.see("a late answer")
        assert ui.selected() == "old"


async def test_only_visible_rows_are_loaded(history):
    for number in range(400):
        history.session(f"s{number}", f"prompt {number}.")
    async with running(history.home) as ui:
        assert ui.rows_loaded() < 120
        await ui.press("G")
        await ui.until(lambda: "prompt 0." in ui.list_text())


async def test_rows_are_grouped_by_date_and_paging_and_clicking_pass_the_headings(history):
    title = "A title of exactly forty letters in all."
    for number in range(40):
        history.clock = time.time() - (40 - number) * 40 * 86400
        history.session(f"s{number}", f"prompt {number}.")
    history.clock = time.time() - 200
    history.session("new", "hello", title=title, estimated_cost_usd=12.5)
    async with running(history.home, size=(120, 16)) as ui:
        assert "╭ Today" in ui.text() and "Cost   When" in ui.text()
        assert f"{title} $12.50" in ui.cursor_line()
        seen = ui.list_text()
        for _page in range(7):
            await ui.press("pagedown")
            await ui.idle()
            seen += ui.list_text()
        assert all(f"prompt {number}." in seen for number in range(40))
        assert (ui.selected(), "Today" in ui.text()) == ("s0", False)
        x, y = ui.position_of("prompt 2.")
        for line in (y, y + 1):  # The second is a heading.
            await ui.pilot.click(offset=(x, line))
            assert ui.selected() == "s2"


async def test_snippets_say_who_spoke_and_the_footer_follows_the_user(chats):
    chats.message("new", "assistant", "Try **docker** [/b]\x1b[2J")
    async with running(chats.home) as ui:
        assert "Space mark" in ui.lines()[-1]
        await ui.press("space")
        await ui.see("a archive")
        await ui.press("escape", "/", *"docker ")
        await ui.see("Hermes: Try docker [/b]␛[2J")
        assert "You: docker again" in ui.list_text()
        await ui.press("enter")
        await ui.until(lambda: "E edit  F fork" in ui.lines()[-1])


async def test_shares_give_the_order_until_the_query_changes(chats):
    async with running(chats.home) as ui:
        ui.browser.list.show_shares({"old": "≈$1.20  34%"})
        await ui.until(lambda: ui.listed() == ["old", "new"])
        await ui.see("≈$1.20  34%")
        await ui.press("/", *"source:cli ")
        await ui.see("$5.00")
        assert "34%" not in ui.text()


async def test_a_closed_dialog_is_freed(chats, small_heap):
    async with running(chats.home) as ui:
        await ui.press("?")
        await ui.see("Search all conversations")
        lines = weakref.ref(ui.app.screen.query_one("#box")._styles_cache)
        await ui.press("escape", "?", "escape")
        await ui.until(lambda: gc.collect() >= 0 and lines() is None)


async def test_other_profiles_are_searched_on_request_and_can_be_opened(chats):
    work = History(chats.home / "profiles" / "work")
    work.session("w", "docker at work")
    work.close()
    async with running(chats.home) as ui:
        await ui.press("*", "/", *"docker")
        await ui.until(lambda: "w" in ui.listed() and "Profile" in ui.text())
        await ui.press("escape", "P", "j", "enter")
        await ui.until(lambda: ui.listed() == ["w"])


async def test_a_removed_database_is_named_and_the_app_lives(chats):
    async with running(chats.home) as ui:

        def removed():  # On Windows, only once the idle app has let go of it.
            with suppress(PermissionError):
                chats.path.unlink()
                return True

        chats.close()
        await ui.until(removed)
        await ui.see("state.db does not exist")
        await ui.press("j", "enter", "J", "escape", "s", "escape", "?")
        await ui.see("Search all conversations")


async def test_keys_can_be_remapped_and_the_palette_runs_actions(chats):
    async with running(chats.home, settings=Settings(keys={"cron": "x"})) as ui:
        await ui.press("x")
        await ui.see("3 runs")
        await ui.press("ctrl+p", *"cron runs", "enter")
        await ui.until(lambda: ui.listed() == ["new", "old"])


async def test_with_no_history_a_profile_of_our_own_is_offered(user_folders):
    async with running(None) as ui:
        await ui.see("Look around in the demo")
        await ui.press("j", "enter")
        await ui.see("There are no conversations yet")
    assert len(list(user_folders.rglob("state.db"))) == 1


async def test_stats_add_up_and_lead_to_the_list(chats):
    async with running(chats.home) as ui:
        await ui.press("s")
        await ui.see("$8.50")
        await ui.press(*["right"] * 4)
        await ui.see("telegram")
        await ui.press("G", "enter")
        await ui.until(lambda: ui.listed() == ["new"])
        await ui.press("i")
        await ui.see("End reason")


@pytest.mark.quick_cases("size0")
@pytest.mark.parametrize("size", [(20, 5), (80, 24)])
async def test_every_screen_survives_a_small_terminal(chats, size):
    async with running(chats.home, size=size) as ui:
        for key in "?slePoi#c":
            await ui.press(key)
            await ui.idle()
            await ui.press("down", "escape")
        await ui.press("escape")
        assert ui.focus() == "list"


async def test_opening_an_unlisted_conversation_does_not_unsettle_the_cursor(chats):
    async with running(chats.home, "shelved") as ui:
        await ui.press("escape", "j")
        chats.session("newest", "fresh")
        await ui.until(lambda: len(ui.listed()) == 3)
        assert ui.selected() == "old"


async def test_a_stored_name_is_made_safe_on_its_way_into_the_search_box(history):
    history.session("a", "hello", model="m\x1b[2J", input_tokens=1)
    async with running(history.home) as ui:
        await ui.press("s", *["right"] * 3)
        await ui.see("m␛[2J")
        await ui.press("enter")
        await ui.until(lambda: ui.query().startswith("model:m␛"))


async def test_choosing_twice_closes_only_the_dialog(chats):
    async with running(chats.home) as ui:
        await ui.press("o")
        ui.choose_twice()
        await ui.idle()
        assert ui.focus() == "list"


async def test_a_burst_of_archiving_goes_down_the_list(history):
    for name in "abcd":
        history.session(name, "hello")
    async with running(history.home) as ui:
        await ui.press(*"aaa")
        await ui.until(lambda: ui.listed() == ["a"])


async def test_the_reader_tidies_the_open_conversation_whatever_is_marked(chats):
    async with running(chats.home) as ui:
        await ui.press("space", "enter", "a")
        await ui.see("Archived: 1 conversation")
    assert chats.sql("SELECT id FROM sessions WHERE archived ORDER BY id") == [("old",), ("shelved",)]


async def test_enter_on_the_folder_row_asks_for_the_folder(chats, tmp_path):
    async with running(chats.home) as ui:
        await ui.press("e", *"jjj", "enter", *"out", "enter")
        await ui.see("Folder            out")
        await ui.press("enter")
        await ui.see("Exported to")
    assert [path.parent.name for path in (tmp_path / "work").rglob("*.md")] == ["out"]


async def test_the_unknown_model_and_idle_days_in_the_stats(chats):
    chats.session("later", "hello", model="m", started_at=chats.clock + 3 * 86400, estimated_cost_usd=1.0)
    async with running(chats.home) as ui:
        await ui.press("s")
        await ui.see("Total")
        assert list(map(bool, ui.chart())) == [True, False, False, True]
        await ui.press(*"]]]")
        await ui.see("unknown")
        await ui.press("enter")
        await ui.until(lambda: len(ui.listed()) == 6 and "later" not in ui.listed())
