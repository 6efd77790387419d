"""The main screen: it lays out the search box, the list and the reader, and connects them."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from functools import partial

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widget import Widget

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.results import ConversationKey
from hermes_tui.query.language import filter_text
from hermes_tui.text.cells import clip, pad, width
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.bars import Bar, Item, key_bar, text_bar
from hermes_tui.ui.browser.extras import Extras, import_ahead
from hermes_tui.ui.browser.listing import Listing
from hermes_tui.ui.browser.reading import Reading, Visit
from hermes_tui.ui.browser.searching import Searching
from hermes_tui.ui.browser.watching import Watching
from hermes_tui.ui.keys import ACTIONS
from hermes_tui.ui.reader.sheet import Sheet
from hermes_tui.ui.shell import Page
from hermes_tui.ui.spans import Spans, span, width_of

_TWO_PANES_FROM = 100
# The reader loads after the list's own frame, and not at all while a key is held down.
_FRAME_SECONDS, _HELD_KEY_SECONDS = 0.006, 0.08
_SHOW_IN_THE_READER = {"next_hit", "previous_hit", "tools", "reasoning", "undone"}
_NEED_HISTORY = ("read", "search", "continue", "export", "lineage", "stats")
_ACT_ON_THE_LIST = {action.id for action in ACTIONS["move"] + ACTIONS["list"]} - {"read"}
_NEED_NO_CONVERSATION = _ACT_ON_THE_LIST | {"search", "quit", "quit_now", "back", "help"}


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
        self._one_pane = bool(self.shell.preferences.get("one_pane"))
        self._reader_in_front = False
        self._followed: object = None
        self._followed_at = 0.0
        self._drawn: dict[Widget, object] = {}
        self.extras = Extras(self)
        self._status = text_bar(self._status_line)
        self._tabs = Bar(self._tab_line)
        self._keys = key_bar(self)

    def compose(self) -> ComposeResult:
        profile = Bar(lambda cells: [self._profile_button()])
        profile.styles.width, self._status.styles.width = width_of(self._profile_button().spans), 1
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
        self.extras.offer_pins()
        self.redraw_bars()

    def show_session(self, archive: Archive, session: str) -> None:
        self.focus_pane(reader=True)
        self.listing.select(ConversationKey(archive, session))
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
        if action_id in _SHOW_IN_THE_READER and self.reading.family and not self.right.display:
            self.focus_pane(reader=True)

    def hints(self) -> dict[str, str]:
        visit, writing = self.reading.visit, self.extras.writing
        hints = {} if visit and visit.query.required else {"next_hit": ""}
        if self.focused is self.listing.widget and not (self.searching.box.value or self.listing.marked):
            if self.listing.ready and not self.listing.results.total and not self.listing.key:
                hints |= dict.fromkeys(_NEED_HISTORY, "") | {"new_chat": _("new chat")}
            return hints | {"back": "", "quit": _("quit")}
        return hints | (writing.hints() if writing else {})

    def _profile_button(self) -> Item:
        colours, remark = self.shell.colours, f" ({_('read-only')})" if self.archive.read_only else ""
        profile = self.archive.profile
        name = f"{profile.folder.name}/{profile.name}" if profile.kind == "file" else profile.name
        name = f" {clip(one_line(name), 24)}{remark} ▾ "
        return Item([span(name, colours.primary + colours.strong)], partial(self.shell.perform, "profile"))

    def _status_text(self) -> str:
        results, parts = self.listing.results, [self.activity]
        if progress := self.watching.progress:
            parts.append(f"{_('Indexing')} {progress[0] * 100 // max(1, progress[1])}%")
        if not results.request.query.is_empty:
            found = _("{position} of {total}").format(position=f"{results.found:,}", total=f"{results.total:,}")
            parts += [found if results.final else f"{results.found:,}…", _("partial") if results.partial else ""]
            if results.seconds and self.size.width >= _TWO_PANES_FROM:
                parts.append(f"{results.seconds * 1000:.0f} ms")
        return f" {' · '.join(filter(None, parts))} "

    def _status_line(self, cells: int) -> Spans:
        return [span(pad(self._status_text(), cells, right=True), self.shell.colours.quiet)]

    @property
    def _problem(self) -> str | None:
        return self.listing.problem or self.watching.problem

    def _tab_line(self, cells: int) -> list[Item]:
        if not self._problem:
            return self.listing.tab_bar(cells)
        # The end of the sentence has the cause; the path before it may be long.
        problem = one_line(self._problem).replace(f"{self.archive.profile.folder}{os.sep}", "")
        return [Item([span(f" ! {problem}", self.shell.colours.error)])]

    def redraw_bars(self) -> None:
        """Only those that have changed: this runs at every key."""
        listing, status, title = self.listing, self._status_text(), self.listing.title()
        # A change of width lays out the whole screen again, so there is room for the usual text from the start.
        cells = min(max(width(status), self.size.width // 4), self.size.width // 2)
        if cells != self._status.size.width:
            self._status.styles.width = cells
        shown: dict[Widget, object] = {
            self._status: status,
            self._tabs: (listing.results, listing.wanted.source, self._problem),
            self._keys: self.hints(),
            listing.widget: title,
        }
        for widget, state in shown.items():
            if state == self._drawn.get(widget):
                continue
            if widget is listing.widget:
                widget.border_title = Content(title)
            else:
                widget.refresh()
        self._drawn = shown

    def show_activity(self, text: str) -> None:
        self.activity = text
        self.redraw_bars()

    def _list_changed(self) -> None:
        """The reader follows the list's cursor, unless the user is busy in the right pane."""
        self.redraw_bars()
        listing, key = self.listing, self.listing.key
        following = key, listing.results.request.query
        if following == self._followed or self._reader_in_front:
            return
        self._followed = following
        self.reading.trail.clear()
        if key is None:
            self.reading.clear()
            return
        match = listing.results.matches.get(key)
        visit = Visit(*key, listing.results.request.query, match.hits[0] if match and match.hits else None)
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
        if self.extras.writing:
            self.extras.writing.pane.fit()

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

    def _follow_list_again(self) -> None:
        """After the reader has wandered off, to a relative for instance."""
        if self.reading.root_key() != self.listing.key:
            self._followed = None
            self._list_changed()

    def do_read(self) -> None:
        results, key = self.listing.results, self.listing.key
        if self.listing.advice:
            self.searching.take_advice(*self.listing.advice[self.listing.widget.cursor][1:])
        elif key and key in results.jobs:
            self.searching.narrow(filter_text("job", results.jobs[key].name))
        elif key:
            self._follow_list_again()
            self.focus_pane(reader=True)

    def do_switch_pane(self) -> None:
        self.focus_pane(reader=not self._reader_in_front)
        if not self._reader_in_front:
            self._follow_list_again()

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
            self.reading.bookmarks.save()
            self.focus_pane(reader=False)
            self._follow_list_again()
        elif self.listing.marked:
            self.listing.set_marks([])
        elif self.searching.box.value:
            self.searching.search_for("")
        else:
            self.listing.ask(source="")

    def save_state(self) -> None:
        self.reading.bookmarks.save()
        if self.extras.writing:
            self.extras.writing.save_draft()

    def close(self) -> None:
        """Blocks until runs have stored what they have."""
        self.watching.stop()
        self.extras.close()
