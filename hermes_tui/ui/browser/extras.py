"""The browser's actions that the first frame does not need. This module is imported when one is first used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hermes_tui.archive.searching import Searcher
from hermes_tui.index.catalogue import Condition, among
from hermes_tui.index.query import filter_text
from hermes_tui.text.i18n import _
from hermes_tui.ui.browser.exporting import Exporting
from hermes_tui.ui.browser.message_actions import MessageActions
from hermes_tui.ui.browser.tidying import Tidying
from hermes_tui.ui.dialogs.stats import Scope, StatsScreen
from hermes_tui.ui.reader.sheet import Sheet
from hermes_tui.ui.writer.writing import Writing

if TYPE_CHECKING:
    from hermes_tui.ui.browser.screen import Browser


class Extras:
    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        shell, listing, reading = browser.shell, browser.listing, browser.reading
        self._exporting = Exporting(shell, listing, reading, browser.show_activity)
        self.writing = Writing(browser)
        tidying = Tidying(shell, listing, reading, self._tidied)
        self.owners = (
            self,
            MessageActions(shell, reading),
            self._exporting,
            tidying,
            self.writing,
            self.writing.options,
        )

    def _tidied(self) -> None:
        self._browser.watching.look_now()
        self._browser.watching.changed()

    def scopes(self) -> tuple[str, ...]:
        return self.writing.scopes()

    def first_owners(self) -> Iterator[object]:
        return self.writing.first_owners()

    def sheet_opened(self, sheet: Sheet | None) -> None:
        self.writing.sheet_opened(sheet)

    @property
    def is_busy(self) -> bool:
        return self.writing.is_busy or self._exporting.lane.busy

    def save_state(self) -> None:
        self.writing.save_draft()

    def close(self) -> None:
        self._exporting.lane.cancel()
        self.writing.close()
        self._exporting.lane.wait(5)

    def _show_stats(self, *, conversation_first: bool) -> object:
        browser, archive = self._browser, self._browser.archive
        scopes = [Scope(_("Profile {name}").format(name=archive.profile.name), Condition)]
        query, text = browser.listing.wanted.query, browser.searching.box.value.strip()
        if not query.is_empty:
            scopes.insert(0, Scope(text, lambda: Searcher(archive).condition(query), text))
        if (key := browser.reading.root_key()) and (key[0] is archive or conversation_first):
            family = browser.reading.current()[1].at(key[1])
            own = Scope(key[0].heading(family.conversation), lambda: among([key[1]]), filter_text("id", key[1]), family)
            scopes.insert(0 if conversation_first else len(scopes), own)
            archive, scopes = key[0], scopes if key[0] is archive else [own]
        return browser.shell.push_screen(StatsScreen(archive, scopes, self._show_list, browser.reading.open_relative))

    def _show_list(self, query: str) -> None:
        self._browser.listing.ask(tab="")
        self._browser.searching.search_for(query)

    def do_stats(self) -> object:
        return self._show_stats(conversation_first=self._browser.reading.widget.has_focus)

    def do_details(self) -> object:
        self._browser.reading.current()
        return self._show_stats(conversation_first=True)
