"""The first screen, and opening history by its path."""

import zipfile

import pytest

from hermes_tui.errors import UserError
from hermes_tui.ui.opening import existing_path
from tests.app.driver import running
from tests.support.history import History


def test_a_path_may_be_quoted_or_escaped_as_terminals_do(user_folders):
    (path := user_folders / "my old.db").touch()
    for typed in (f"{path}", f"'{path}' ", f'"{path}"', "~/my old.db", r"~/my\ old.db"):
        assert existing_path(typed) == path
    with pytest.raises(UserError, match="does not exist"):
        existing_path("it's\0")


async def test_a_database_opens_where_it_lies_and_a_backup_is_imported_when_agreed(tmp_path):
    for name in ("live", "old"):
        made = History(tmp_path / "work" / name)
        made.session(name, f"from the {name} machine")
        made.close()
    with zipfile.ZipFile("b.ZIP", "w") as backup:
        backup.write("old/state.db", "state.db")
    (tmp_path / "work" / "junk").write_text("not a database, but long enough to be taken for one" * 9)

    async def open_path(text):
        await ui.see("Open a database or a backup")
        await ui.press("G", "enter")
        await ui.see("The path of a state.db")
        await ui.press(*text, "enter")

    async with running(None) as ui:
        await open_path("junk")
        await ui.see("SQLite")
        await ui.press("escape")
        await open_path("liv")
        await ui.see("liv does not exist")
        await ui.press("e", "enter")
        await ui.until(lambda: ui.listed() == ["live"])
        for answer in (["enter"], ["up", "enter"]):
            assert not list((tmp_path / "user").rglob("kept.db"))
            await ui.press("P")
            await open_path("b.ZIP")
            await ui.see("Import this history?")
            await ui.press(*answer)
            await ui.idle()
        await ui.until(lambda: ui.listed() == ["old"])
