"""The parts of the browser that the first frame does not need, each imported when it is first used."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.query.language import Query, filter_text
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    from hermes_tui.ui.browser.exporting import Exporting
    from hermes_tui.ui.browser.message_actions import MessageActions
    from hermes_tui.ui.browser.screen import Browser
    from hermes_tui.ui.browser.tidying import Tidying
    from hermes_tui.ui.writer.writing import Writing


def import_ahead(checkpoint: Checkpoint) -> None:
    """What the first search and the first dialog would otherwise wait for."""
    for module in ("ui.dialogs.stats", "ui.browser.message_actions"):
        checkpoint()
        importlib.import_module(f"hermes_tui.{module}")


class Extras:
    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        self._exporting: Exporting | None = None
        self.writing: Writing | None = None

    def owners(self) -> Iterator[object]:
        """Cheapest first: the search for an action's owner stops where it is found."""
        yield self
        yield self._message_actions
        yield self._tidying
        yield self._need_exporting()
        yield self.need_writing()
        yield self.need_writing().options

    @cached_property
    def _message_actions(self) -> MessageActions:
        from hermes_tui.ui.browser.message_actions import MessageActions

        return MessageActions(self._browser.shell, self._browser.reading)

    @cached_property
    def _tidying(self) -> Tidying:
        from hermes_tui.ui.browser.tidying import Tidying

        browser = self._browser
        return Tidying(browser.shell, browser.listing, browser.reading, self._tidied, browser.show_activity)

    def _need_exporting(self) -> Exporting:
        from hermes_tui.ui.browser.exporting import Exporting

        browser = self._browser
        self._exporting = self._exporting or Exporting(
            browser.shell, browser.listing, browser.reading, browser.show_activity
        )
        return self._exporting

    def need_writing(self) -> Writing:
        from hermes_tui.ui.writer.writing import Writing

        self.writing = self.writing or Writing(self._browser)
        return self.writing

    def offer_pins(self) -> None:
        archive = self._browser.archive
        if archive.marks().pinned:
            from hermes_tui.archive.edit import pins_to_offer

            with tolerating(UserError):
                if pins := pins_to_offer(archive):
                    self._tidying.offer_pins(archive, len(pins))

    def _tidied(self) -> None:
        self._browser.watching.look_now()
        self._browser.watching.changed()

    @property
    def is_busy(self) -> bool:
        """Whether leaving would stop a run or an export."""
        return bool((self.writing and self.writing.is_busy) or (self._exporting and self._exporting.lane.busy))

    def close(self) -> None:
        if self._exporting:
            self._exporting.lane.cancel()
            self._exporting.lane.wait(5)
        if self.writing:
            self.writing.close()

    def _show_stats(self, *, conversation_first: bool) -> object:
        from hermes_tui.ui.dialogs.stats import Scope, StatsScreen

        browser, archive = self._browser, self._browser.archive
        scopes = [Scope(_("Profile {name}").format(name=archive.profile.name), Query())]
        query, text = browser.listing.wanted.query, browser.searching.query_text
        if not query.is_empty:
            scopes.insert(0, Scope(text, query, text))
        if (key := browser.reading.root_key()) and (key[0] is archive or conversation_first):
            opened = browser.reading.current()[1]
            family = opened.at(key[1])
            title = (family.conversation.title or key[1]) if opened.is_subagent else browser.reading.heading
            own = Scope(title, Query(), filter_text("id", key[1]), family)
            scopes.insert(0 if conversation_first else len(scopes), own)
            archive, scopes = key[0], scopes if key[0] is archive else [own]
        open_session, catalogued = browser.reading.open_relative, browser.listing.ready
        screen = StatsScreen(archive, scopes, self._show_list, open_session, catalogued=catalogued)
        return browser.shell.push_screen(screen)

    def _show_list(self, query: str) -> None:
        self._browser.listing.ask(source="")
        self._browser.searching.search_for(query)

    def do_stats(self) -> object:
        return self._show_stats(conversation_first=self._browser.reading.widget.takes_keys)

    def do_details(self) -> object:
        self._browser.reading.current()
        return self._show_stats(conversation_first=True)
