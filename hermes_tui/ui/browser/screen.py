"""The main screen: it lays out the search box, the list and the reader, and connects them."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from functools import partial

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content

from hermes_tui.archive.archive import Archive
from hermes_tui.index.query import filter_text
from hermes_tui.text.cells import width
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.bars import Bar, Item, key_bar
from hermes_tui.ui.browser.extras import Extras, import_ahead
from hermes_tui.ui.browser.listing import Listing
from hermes_tui.ui.browser.reading import Reading, Visit
from hermes_tui.ui.browser.searching import Searching
from hermes_tui.ui.browser.watching import Watching
from hermes_tui.ui.keys import ACTIONS
from hermes_tui.ui.reader.sheet import Sheet
from hermes_tui.ui.shell import Page
from hermes_tui.ui.spans import Spans, span

_TWO_PANES_FROM = 100
# The reader loads after the list's own frame, and not at all while a key is held down.
_FRAME_SECONDS, _HELD_KEY_SECONDS = 0.006, 0.08
_NEED_NO_CONVERSATION = {
    "search",
    "quit",
    "quit_now",
    "back",
    "help",
    *(action.id for action in ACTIONS["move"] + ACTIONS["list"]),
} - {"read"}


class Browser(Page):
    AUTO_FOCUS = "#list"

    def __init__(self, archive: Archive, session: str | None = None) -> None:
        super().__init__()
        self.archive = archive
        self._first_session = session
        self.listing = Listing(self, archive, self._list_changed, self.do_read)
        self.reading = Reading(self.shell, self._sheet_opened, partial(self.focus_pane, reader=True))
        self.searching = Searching(self, self.listing, self.reading)
        self.watching = Watching(self.shell, self.listing, self.reading, self.redraw_bars)
        self.right = Vertical(self.reading.widget, id="right")
        self.activity = ""
        self._one_pane = bool(self.shell.preferences.recall("preference", "one_pane"))
        self._reader_in_front = False
        self._followed: object = None
        self._followed_at = 0.0
        self._drawn: object = None
        self.extras = Extras(self)
        self._status = Bar(lambda cells: ([], [span(self._status_text(), self.shell.colours.quiet)]))
        self._tabs = Bar(self._tab_line)
        self._keys = key_bar(self, self._hidden_hints)

    def compose(self) -> ComposeResult:
        remark = f" ({_('read-only')})" if self.archive.read_only else ""
        name = f" {one_line(self.archive.profile.name, 24)}{remark} ▾ "
        profile = Bar(
            lambda cells: (
                [
                    (
                        [span(name, self.shell.colours.primary + self.shell.colours.strong)],
                        lambda: self.shell.perform("profile"),
                    )
                ],
                [],
            )
        )
        profile.styles.width, self._status.styles.width = width(name), 1
        self.listing.widget.add_class("pane", update=False)
        self.reading.widget.add_class("pane", update=False)
        self._lay_out()
        yield Horizontal(profile, self.searching.box, self._status, id="top")
        yield self._tabs
        yield Horizontal(self.listing.widget, self.right, id="panes")
        yield self._keys

    def on_mount(self) -> None:
        self.listing.show_first_screen()
        self.call_after_refresh(self._after_first_frame)

    def _after_first_frame(self) -> None:
        if self._first_session:
            self.show_session(self.archive, self._first_session)
        else:
            self._list_changed()
        self.watching.watch(self.archive)
        self.shell.lane().run(import_ahead)
        self.redraw_bars()

    def show_session(self, archive: Archive, session: str) -> None:
        self.focus_pane(reader=True)
        self.listing.select((archive, session))
        self.reading.open(Visit(archive, session))

    def scopes(self) -> tuple[str, ...]:
        if self.extras.writing and (scopes := self.extras.writing.scopes()):
            return scopes
        if self.typing:
            return "search", "global"
        return "reader" if self.focused is self.reading.widget else "list", "browse", "move", "page", "global"

    @property
    def deaf_to_letters(self) -> bool:
        return "run" in self.scopes()

    def owners(self) -> Iterator[object]:
        if self.extras.writing:
            yield from self.extras.writing.first_owners()
        yield from (self.searching, self, self.listing, self.reading, self.watching, self.focused, self.app)
        yield from self.extras.owners()

    async def before(self, action_id: str) -> None:
        if action_id not in _NEED_NO_CONVERSATION and not self.typing:
            await self.reading.settled()

    def _hidden_hints(self) -> list[str]:
        visit = self.reading.visit
        hidden = [] if visit and visit.query.required else ["next_hit"]
        return hidden + (["back"] if self.focused is self.listing.widget and not self.searching.box.value else [])

    def _status_text(self) -> str:
        results, progress = self.listing.results, self.watching.progress
        parts = [self.activity, f"{_('Indexing')} {progress[0] * 100 // max(1, progress[1])}%" if progress else ""]
        if not results.wanted.query.is_empty:
            found = _("{position} of {total}").format(position=f"{results.first_tab:,}", total=f"{results.total:,}")
            parts += [found if results.final else f"{results.first_tab:,}…", _("partial") if results.partial else ""]
            parts += [
                f"{results.seconds * 1000:.0f} ms" if results.seconds and self.size.width >= _TWO_PANES_FROM else ""
            ]
        return f" {' · '.join(filter(None, parts))} "

    def _tab_line(self, cells: int) -> tuple[list[Item], Spans]:
        if problem := self.listing.problem or self.watching.problem:
            # The end of the sentence has the cause; the path before it may be long.
            return [
                (
                    [
                        span(
                            f" ! {one_line(problem).replace(str(self.archive.profile.folder) + os.sep, '')}",
                            self.shell.colours.error,
                        )
                    ],
                    None,
                )
            ], []
        return self.listing.tab_bar(cells)

    def redraw_bars(self) -> None:
        # A change of width lays out the whole screen again, so there is room for the usual text from the start.
        cells = min(max(width(self._status_text()), self.size.width // 4), self.size.width // 2)
        if cells != self._status.size.width:
            self._status.styles.width = cells
        state = (
            self.listing.results,
            self.listing.wanted,
            self.listing.problem,
            self.watching.problem,
            self.listing.title(),
            self._status_text(),
            self._hidden_hints(),
        )
        if state != self._drawn:
            self._drawn = state
            self.listing.widget.border_title = Content(self.listing.title())
            for bar in (self._status, self._tabs, self._keys):
                bar.refresh()

    def show_activity(self, text: str) -> None:
        self.activity = text
        self.redraw_bars()

    def _list_changed(self) -> None:
        """The reader follows the list's cursor, unless the user is busy in the right pane."""
        self.redraw_bars()
        listing, key = self.listing, self.listing.key
        following = key, listing.results.wanted.query
        if following == self._followed or self._reader_in_front:
            return
        self._followed = following
        self.reading.trail.clear()
        if key is None:
            self.reading.clear()
            return
        match = listing.results.matches.get(key)
        visit = Visit(*key, listing.results.wanted.query, match.hits[0] if match and match.hits else None)
        since_last, self._followed_at = time.monotonic() - self._followed_at, time.monotonic()
        more_keys_likely = since_last < _HELD_KEY_SECONDS or self.typing
        self.reading.open(visit, delay=_HELD_KEY_SECONDS if more_keys_likely else _FRAME_SECONDS)

    def _sheet_opened(self, sheet: Sheet | None) -> None:
        self.redraw_bars()
        if self.extras.writing or self.reading.recovery:
            self.extras.need_writing().sheet_opened(sheet)

    def _lay_out(self) -> None:
        alone = self._one_pane or self.app.size.width < _TWO_PANES_FROM
        self.listing.widget.display = not (alone and self._reader_in_front)
        self.right.display = self._reader_in_front or not alone
        self.listing.widget.set_class(alone, "alone")

    def on_resize(self) -> None:
        self._lay_out()

    def on_descendant_focus(self) -> None:
        if self.focused is None:
            return
        if self.focused is not self.searching.box:
            self.searching.end_finding()
        self._reader_in_front = self.searching.is_finding or self.right in self.focused.ancestors
        self._lay_out()
        self.listing.widget.always_active = self.focused is self.searching.box and not self._reader_in_front
        self.listing.widget.refresh()
        self._keys.refresh()

    def focus_pane(self, *, reader: bool) -> None:
        self._reader_in_front = reader
        self._lay_out()
        self.set_focus(self.reading.widget if reader else self.listing.widget)

    def do_read(self) -> None:
        listing = self.listing
        if listing.results.advice:
            self.searching.take_advice(*listing.results.advice[listing.widget.cursor][1:])
        elif listing.key in listing.results.jobs and listing.key:
            self.searching.search_for(
                f"{self.searching.box.value} {filter_text('job', listing.results.jobs[listing.key].name)}".strip()
            )
        elif listing.key:
            if self.reading.root_key() != listing.key:
                self._followed = None
                self._list_changed()
            self.focus_pane(reader=True)

    def do_switch_pane(self) -> None:
        self.focus_pane(reader=not self._reader_in_front)

    def do_layout(self) -> None:
        self._one_pane = not self._one_pane
        self.shell.prefer("one_pane", self._one_pane)
        self._lay_out()

    def do_back(self) -> None:
        if self.searching.leave_box() or (self._reader_in_front and self.reading.widget.drop_selection()):
            return
        if self.reading.trail:
            self.reading.open(self.reading.trail.pop())
        elif self._reader_in_front:
            self.reading.remember_place()
            self.focus_pane(reader=False)
            if self.reading.root_key() != self.listing.key:
                self._followed = None
                self._list_changed()
        elif self.listing.marked:
            self.listing.set_marks([])
        elif self.searching.box.value:
            self.searching.search_for("")
        else:
            self.listing.ask(tab="")

    def save_state(self) -> None:
        self.reading.remember_place()
        if self.extras.writing:
            self.extras.writing.save_draft()

    def close(self) -> None:
        """Blocks until runs have stored what they have."""
        self.watching.stop()
        self.extras.close()
