"""The search box, which also serves for finding within the open conversation."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

from hermes_tui.archive.listing import filter_values
from hermes_tui.errors import UserError
from hermes_tui.query.language import Query, as_finished, parse_query, unreadable_filter
from hermes_tui.text.fold import fold
from hermes_tui.text.i18n import _
from hermes_tui.ui.browser.completion import Completer
from hermes_tui.ui.browser.listing import Listing
from hermes_tui.ui.browser.reading import Reading
from hermes_tui.ui.text_box import TextBox

if TYPE_CHECKING:
    from hermes_tui.ui.browser.screen import Browser

_ARCHIVED = "is:archived"


class Searching:
    def __init__(self, browser: Browser, listing: Listing, reading: Reading) -> None:
        self._browser = browser
        self._shell = browser.shell
        self._listing = listing
        self._reading = reading
        self._completer = Completer()
        self.box = TextBox(placeholder=self._placeholder(), id="search", changed=self._changed)
        self.box.suggester = self._completer
        self._applied = ""
        self._set_aside: str | None = None
        """The list's query, while the box is used for finding."""
        self._lane = self._shell.lane(on_error=lambda error: None)

    def _placeholder(self) -> str:
        return f"{self._shell.keymap.shown('search')} " + _("Search, or filter with source: after: cost:")

    def _changed(self) -> None:
        text = self.box.value
        if text == self._applied:
            return
        self._applied = text
        try:
            query = parse_query(text, typing=True)
        except UserError as error:
            self._listing.problem = str(error)
        else:
            self._listing.problem = ""
            self._apply(query)
        self._browser.redraw_bars()

    def _apply(self, query: Query) -> None:
        if self._set_aside is None:
            self._listing.ask(query=query)
        else:
            self._reading.find(query)

    def search_for(self, text: str) -> None:
        """A whole query, in which the last word is not half typed."""
        self.end_finding()
        self.box.replace_all(f"{text} " if text else "")
        self._changed()
        self._browser.focus_pane(reader=False)

    @property
    def query_text(self) -> str:
        return as_finished(self.box.value)

    def narrow(self, condition: str) -> None:
        self.search_for(f"{self.query_text} {condition}".strip())

    def take_advice(self, old: str, new: str) -> None:
        words = [
            new if word == old or (new and fold(word).strip('*"') == old) else word
            for word in re.findall(r'\S*"[^"]*"\S*|\S+', self.box.value)
        ]
        self.search_for(" ".join(filter(None, words)))

    def do_search(self) -> None:
        self.end_finding()
        self._browser.focus_pane(reader=False)
        self._browser.set_focus(self.box)
        archive = self._listing.archives[0]
        if self._listing.ready:
            self._lane.run(lambda checkpoint: filter_values(archive), self._completer.values.update)

    def do_find(self) -> None:
        self._reading.current()
        self._browser.focus_pane(reader=True)
        self._set_aside, self._applied = self.box.value, ""
        self.box.replace_all("")
        self.box.placeholder = _("Find in this conversation")
        self._browser.set_focus(self.box)

    @property
    def is_finding(self) -> bool:
        return self._set_aside is not None

    def end_finding(self) -> None:
        if self._set_aside is not None:
            self._applied, self._set_aside = self._set_aside, None
            self.box.replace_all(self._applied)
            self.box.placeholder = self._placeholder()

    def leave_box(self) -> bool:
        if self._browser.focused is not self.box:
            return False
        self._changed()
        finding = self.is_finding
        self.end_finding()
        self._browser.focus_pane(reader=finding)
        return True

    async def do_accept(self) -> None:
        finding, listing = self.is_finding, self._listing
        self.leave_box()
        if finding:
            return
        if (words := self.box.value.split()) and unreadable_filter(words[-1]):  # It was let be while being typed.
            self.search_for(self.box.value.strip())
        if text := self.query_text:
            self._shell.save(partial(self._shell.preferences.add_query, text))
        if await listing.answered() and (listing.advice or (listing.wanted.query.required and listing.key)):
            self._browser.do_read()

    def do_complete(self) -> None:
        if completed := self._completer.complete(self.box.value):
            self.box.replace_all(completed)
        else:
            self.leave_box()

    def do_result_down(self) -> None:
        self._reading.do_next_hit() if self.is_finding else self._listing.widget.do_down()

    def do_result_up(self) -> None:
        self._reading.do_previous_hit() if self.is_finding else self._listing.widget.do_up()

    def do_history(self) -> object:
        from hermes_tui.ui.dialogs.picker import Choice, Picker

        choices = [Choice(text, partial(self.search_for, text)) for text in self._shell.preferences.queries()]
        return self._shell.push_screen(Picker(_("Earlier searches"), choices))

    def do_archived(self) -> None:
        words = self.query_text.split()
        others = [word for word in words if word != _ARCHIVED]
        self.search_for(" ".join(others if _ARCHIVED in words else [*words, _ARCHIVED]))
