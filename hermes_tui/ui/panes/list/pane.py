"""The list: its query, tabs, order and marks."""

import asyncio
import time
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from rich.style import Style
from textual.binding import BindingType
from textual.message import Message
from textual.worker import Worker

from hermes_tui.api.archive import Archive
from hermes_tui.api.filters import asks_for_trash
from hermes_tui.api.listing import latest_conversations, list_conversations
from hermes_tui.api.results import ConversationKey, ListRequest, Results
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.model.records import AUTOMATED_SOURCES
from hermes_tui.query.language import Order, Query
from hermes_tui.query.terms import Hit
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.figures import MINUTE
from hermes_tui.text.i18n import N_, _, ngettext, sentences
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs import Choice, Picker
from hermes_tui.ui.keys import bindings
from hermes_tui.ui.panes.list.drawing import SOURCE_MARK, ListDrawing, groups_of
from hermes_tui.ui.panes.list.listing import Listing
from hermes_tui.ui.spans import Spans, clipped, rule, span
from hermes_tui.ui.widgets.bars import BarItem, tab_items
from hermes_tui.ui.widgets.canvas import HEADING, Rows
from hermes_tui.ui.workers import FRAME_SECONDS, background, in_thread, run_blocking, wait_briefly

if TYPE_CHECKING:
    from hermes_tui.api.advice import Advice

_ORDER_NAMES: dict[Order, str] = {
    "activity": N_("Last active"),
    "start": N_("Started"),
    "cost": N_("Cost"),
    "tokens": N_("Tokens"),
    "size": N_("Messages"),
}
_ROWS_AHEAD, _ROWS_KEPT = 24, 3000
_PARTIAL_RETRY_SECONDS = 1.0
_RECALL_AFTER_SECONDS = 0.15
_WHOLE_SEARCH_AFTER_SECONDS = 0.12
_SLOW_SECONDS, _LONGEST_REST_SECONDS = 0.3, 20


class ListPane(Rows):
    """Shows a `Listing`, and has one worker that replaces it whenever the request or the archive has changed."""

    BINDINGS: ClassVar[list[BindingType]] = bindings("list")
    MARGIN = 0

    class Changed(Message):
        """The results, the problem, the marks or the cursor's row are different."""

    class Chosen(Message):
        pass

    class ArchivedToggled(Message):
        pass

    class AllProfilesToggled(Message):
        pass

    class StaleHitMet(Message):
        """The text that a result matched has changed under the index."""

    def __init__(self, archives: Sequence[Archive], is_filling: Callable[[], bool]) -> None:
        """`is_filling` tells whether the index may still lack conversations."""
        super().__init__(self._draw_row, id="list")
        self.add_class("pane", update=False)
        self.archives = archives
        self._is_filling = is_filling
        preferred = self.app.preferences.get("order")
        order: Order = next((each for each in _ORDER_NAMES if each == preferred), "activity")
        self.request = ListRequest(order=order, with_trash=True)
        self.listing = Listing(Results(self.request, final=False))
        self.marked: dict[ConversationKey, None] = {}
        self.problem = ""
        self.started = asyncio.Event()
        self.is_out_of_date = False
        self._loading: Worker[None] | None = None
        self._answered = asyncio.Event()
        self._wanted: ConversationKey | None = None
        """Where the cursor goes when that is listed."""
        self._reads_next = False
        """Whether Enter came before there was a row to read."""
        self._is_paging = False
        self._groups: dict[int, str] = {}
        self._today = date.today()
        self._shares: Mapping[str, str] = {}
        self._badges: Mapping[ConversationKey, str] = {}
        self._sources: list[str] = []
        self._drawing: ListDrawing | None = None

    async def on_mount(self) -> None:
        self.empty_text = _("Reading the history…")
        self.set_interval(MINUTE, self._notice_midnight)
        self._start()
        await wait_briefly(self.started.wait())  # The first frame has rows, unless a lock is in the way.

    @background()
    async def _start(self) -> None:
        """Show the newest conversations. An empty archive gets those first, before its watcher reads the rest."""
        with suppress_and_log(UserError):
            newest = await run_blocking(latest_conversations, self.archives, self.app.size.height)
            if newest.keys and not self._loading and self.request.order == "activity":
                newest.request = self.request
                self._show(Listing(newest))
        self.started.set()

    def _notice_midnight(self) -> None:
        if self._today != date.today():
            self._today = date.today()
            self._show(self.listing)

    @property
    def results(self) -> Results:
        return self.listing.results

    @property
    def key(self) -> ConversationKey | None:
        """The conversation under the cursor."""
        return self.listing.at(self.cursor)[1]

    @property
    def offer(self) -> "Advice | None":
        """The advice under the cursor."""
        return self.listing.advice[self.cursor] if self.cursor < len(self.listing.advice) else None

    @property
    def landing(self) -> tuple[Query, Hit | None]:
        """What to mark in the cursor's conversation, and where to open it."""
        results, key = self.listing.at(self.cursor)
        match = results.matches.get(key) if key else None
        return self.listing.query_for(key), next(iter(match.hits), None) if match else None

    @property
    def shows_trash(self) -> bool:
        return asks_for_trash(self.results.request.query)

    # Choosing what to list

    def search_for(self, query: Query) -> None:
        self.show_problem("")
        self._set_request(self.request._replace(query=query))

    def show_source(self, source: str) -> None:
        self._set_request(self.request._replace(source=source))

    def show_profiles(self, archives: Sequence[Archive]) -> None:
        self.archives = archives
        self.set_marks([key for key in self.marked if key.archive in archives])
        self._reload()

    def show_shares(self, shares: Mapping[str, str]) -> None:
        """Show these labels, by id, in place of the costs and in their order, until the query or the order changes."""
        self._shares = shares
        self._reload()

    def _set_request(self, request: ListRequest) -> None:
        if request._replace(source=self.request.source) != self.request:
            self._shares = {}
        fold_jobs = request.source == "cron" and not request.query.filtered_by("job", "id")
        request = request._replace(everything=not request.query.is_empty, fold_jobs=fold_jobs)
        if request != self.request:
            self.request, self._wanted, self._reads_next = request, None, False
            self._answered.clear()
            self._reload()
            self.set_timer(_SLOW_SECONDS, partial(self._clear_if_unanswered, request))

    def _clear_if_unanswered(self, request: ListRequest) -> None:
        """Take away the rows of the query before, which must not pass for the answer to a slow one."""
        if request is self.request and self.results.request != request and not self.problem:
            self._show(Listing(Results(request, final=False)))

    def catch_up(self) -> None:
        """Ask again after a change in the archive. A query under way finishes first, or a slow one never would."""
        self.is_out_of_date = True
        if not self._loading or self._loading.is_finished:
            self._reload()

    def _reload(self) -> None:
        self.is_out_of_date = True
        self._loading = self._load()

    @background()
    async def _load(self) -> None:
        while self.is_out_of_date:
            self.is_out_of_date = False
            try:
                results = await in_thread(partial(self._look_up, self.request, self._key_to_keep()))
            except UserError as error:
                self.show_problem(str(error))
                self._answered.set()
                continue
            await self._show_in_steps(Listing(results))
            if results.index_is_behind:
                self.set_timer(_PARTIAL_RETRY_SECONDS, partial(self._retry, results))
            if self.is_out_of_date and results.seconds > _SLOW_SECONDS:  # A busy agent must not keep a core at it.
                await asyncio.sleep(min(_LONGEST_REST_SECONDS, 2 * results.seconds))

    def _retry(self, results: Results) -> None:
        if results is self.results:
            self.catch_up()

    def _look_up(self, request: ListRequest, around: ConversationKey | None, check_cancelled: CancelCheck) -> Results:
        """Run the query and load the rows in view, in a thread. A new search shows its first page early."""
        is_filling, places = self._is_filling(), {key: place for place, key in enumerate(self._shares)}

        def with_rows(results: Results) -> Results:
            results.index_is_behind |= is_filling
            if places:
                results.keys.sort(key=lambda key: places.get(key.id, len(places)))
            centre = results.keys.index(around) if around and around in results.keys else 0
            rows = (self.size.height or self.app.size.height) // (2 if results.matches else 1) + 1
            results.load(centre - rows, centre + rows, check_cancelled)
            return results

        def show_early(results: Results) -> None:
            if around is None:
                self.call_later(self._show_early, with_rows(results))
                time.sleep(_WHOLE_SEARCH_AFTER_SECONDS)  # It would compete with this frame, and with the next key.

        if request.query.has_text:
            from hermes_tui.api.search import search  # The first frame does without.

            return with_rows(search(self.archives, request, check_cancelled, show_early))
        return with_rows(list_conversations(self.archives, request, check_cancelled))

    def _show_early(self, results: Results) -> None:
        if results.request is self.request and not self._is_answered:
            self._show(Listing(results))

    @property
    def _is_answered(self) -> bool:
        return self.results.request == self.request and self.results.final

    async def _show_in_steps(self, listing: Listing) -> None:
        """Show the results, then the advice, then the closest. Rows that are already there are replaced at once."""
        is_renewal = self._is_answered and (self.listing.advice or self.listing.closest)

        def show_step(step: Listing) -> None:
            if not is_renewal:
                self._show(step)

        with suppress_and_log(UserError):
            if listing.wants_advice:
                show_step(listing)
                listing = await in_thread(partial(listing.with_advice, self.archives))
            if listing.wants_closest:
                show_step(listing)
                await asyncio.sleep(_RECALL_AFTER_SECONDS)
                embeddings = self.app.settings.recall.embeddings
                listing = await in_thread(partial(listing.with_closest, self.archives, embeddings))
        self._show(listing, is_complete=True)

    async def accept(self) -> bool:
        """Say whether Enter in the search box opens the cursor's row now. If there is none yet, it is opened later."""
        if self._is_answered and self.listing.advice:  # An offer is taken only if it was there to be seen.
            return True
        await wait_briefly(self._answered.wait())
        is_ready = self.results.request == self.request and bool(self.key)
        self._reads_next = bool(self.request.query.required) and not is_ready
        return bool(self.request.query.required) and is_ready

    # Showing

    def _key_to_keep(self) -> ConversationKey | None:
        """A change in the archive leaves the cursor where it is; a new query starts at the top."""
        return self._wanted or (self.key if self._is_answered else None)

    def _show(self, listing: Listing, *, is_complete: bool = False) -> None:
        results, stays = listing.results, self._is_answered or (self._wanted and self._wanted == self.key)
        row = listing.row_of(self._wanted)
        keep_place = bool(stays) and (row is None or self._wanted == self.key)
        if row is None and stays:
            row = listing.row_of(self.key)
        if row is None:
            row = 1 if listing.advice and not self.listing.advice else self.cursor if self._is_answered else 0
        # Freeing a large result takes 8 ms, so it is held until the new rows are drawn.
        asyncio.get_running_loop().call_later(2 * FRAME_SECONDS, lambda _before: None, self.listing)
        self.listing, self.problem, self._drawing = listing, "", None
        new = [source for source, _count in results.counts.most_common() if source not in self._sources]
        self._sources = sorted(self._sources + new, key=lambda source: source in AUTOMATED_SOURCES)
        self._groups = {} if self._shares else groups_of(results)
        self.empty_text = self._why_empty() if is_complete else _("Searching…")
        closest = listing.closest_keys
        headings = [*self._groups][1:] + [listing.first_closest] * bool(closest)  # The first one is in the border.
        height = 2 if results.matches or closest else 1
        self.show(
            listing.first_closest + len(closest), row, row_height=height, keep_place=keep_place, headings=headings
        )
        self.post_message(self.Changed())
        if results.final or results.keys:
            self._answered.set()
        if self._reads_next and (self.count or (is_complete and not results.index_is_behind)):
            self._reads_next = False
            if self.takes_keys and not listing.advice:
                self.action_read()
        if listing.has_stale_hit:
            self.post_message(self.StaleHitMet())

    def _why_empty(self) -> str:
        results, query, key = self.results, self.request.query, self.app.keymap.shown
        if results.index_is_behind:
            return _("Nothing so far: the index is still being built.")
        if self.shows_trash and len(query.filters) == 1 and not query.has_text:
            return _("The trash is empty.")
        if not results.total:
            return _("There are no conversations yet. {key} starts one.").format(key=key("new_chat"))
        if query.is_empty or results.found:
            return _("Nothing here. {key} shows the next source.").format(key=key("next_tab"))
        return sentences(_("Nothing matches. {key} clears the search.").format(key=key("back")), self._recall_remark())

    def _recall_remark(self) -> str:
        if (closest := self.listing.closest) and closest.wants_meaning:
            return _("{key} looks by meaning too.").format(key=self.app.keymap.shown("meaning"))
        return one_line(next(iter(closest.notices), "")) if closest else ""

    def show_problem(self, problem: str) -> None:
        """Show why the query cannot be answered, in place of the tabs."""
        if problem != self.problem:
            self.problem = problem
            self.post_message(self.Changed())

    def show_badges(self, badges: Mapping[ConversationKey, str]) -> None:
        if badges != self._badges:
            self._badges = badges
            self.refresh()

    def set_marks(self, keys: Sequence[ConversationKey]) -> None:
        self.marked = dict.fromkeys(keys)
        self.refresh()
        self.post_message(self.Changed())

    def select(self, key: ConversationKey) -> None:
        """Put the cursor on this conversation, now or once the list has it."""
        if key in self.results.keys:
            self.move_to(self.results.keys.index(key))
        self._wanted = key

    def cursor_moved(self) -> None:
        self._wanted = self.key
        self._fetch_around(self.cursor)
        self.post_message(self.Changed())

    def _fetch_around(self, row: int) -> None:
        results = self.results
        near = results.keys[max(0, row - self.page) : row + self.page + 1]
        if not self._is_paging and any(key not in results.rows for key in near):
            if len(results.rows) > _ROWS_KEPT:
                results.rows = {key: results.rows[key] for key in near if key in results.rows}
            self._is_paging = True
            self._fetch(results, row - self.page - _ROWS_AHEAD, row + self.page + _ROWS_AHEAD)

    @background()
    async def _fetch(self, results: Results, start: int, stop: int) -> None:
        with suppress_and_log(UserError):
            await in_thread(partial(results.load, start, stop))
            self.refresh()
        self._is_paging = False

    def _drawing_for(self, cells: int) -> ListDrawing:
        drawing, colours = self._drawing, self.app.colours
        if drawing is None or (drawing.cells, drawing.colours) != (cells, colours):
            drawing = self._drawing = ListDrawing(self.results.request, self.archives, self._shares, cells, colours)
        return drawing

    def _draw_heading(self, row: int, cells: int) -> Spans:
        colours, remark = self.app.colours, self._recall_remark()
        if row in self._groups:
            return rule([span(f"{self._groups[row]} ", colours.heading)], cells, colours)
        if row:
            title = [span(f"{_('Closest')} ", colours.heading), span(remark and f"{remark} ", colours.warning)]
            return rule(title, cells, colours)
        return clipped([span(sentences(_("Nothing matches exactly."), remark), colours.quiet)], cells)

    def _draw_row(self, row: int, line: int, cells: int) -> Spans:
        if line == HEADING:
            return self._draw_heading(row, cells)
        (results, key), drawing, colours = self.listing.at(row), self._drawing_for(cells), self.app.colours
        if key is None:
            advice = span(one_line(self.listing.advice[row].text), colours.primary if row else colours.quiet)
            return [] if line else clipped([advice], cells)
        if (data := results.rows.get(key)) is None:
            self._fetch_around(row)
            return []
        terms = self.listing.query_for(key).terms if key in results.matches else ()
        if line:
            return drawing.snippet(data, results.matches.get(key), terms)
        badge = [span("✓ ", colours.good + colours.strong)] if key in self.marked else []
        badge += [span(f"{mark} ", colours.warning)] if (mark := self._badges.get(key)) else []
        is_grouped = bool(self._groups) and results is self.results
        return drawing.title(data, results.jobs.get(key), badge, terms, grouped=is_grouped)

    def _title(self) -> str:
        """Name the order. In a list by date, name the group of the row at the top, so that it never scrolls away."""
        if self.marked:
            return ngettext("{n} marked", "{n} marked", len(self.marked))
        if self.listing.closest_keys and not self.listing.first_closest:
            return _("Closest")
        ranking = _("Newest first") if self.request.newest_first else _("Best first")
        titles = [_("Trash")] * self.shows_trash + [ranking] * self.request.query.has_text
        if firsts := [*self._groups]:
            row, line = self.row_at(self.top_line)
            titles.append(self._groups[firsts[max(0, bisect_right(firsts, row - (line == HEADING)) - 1)]])
        return " · ".join(titles) or f"↓ {_(_ORDER_NAMES['cost' if self._shares else self.request.order])}"

    def top_border(self, cells: int, style: Style) -> Spans:
        labelled = bool(self.results.keys or self.listing.closest_keys)
        return self._drawing_for(cells - 4).border(self._title(), style, labelled=labelled)

    @property
    def _tabs(self) -> list[str]:
        return list(dict.fromkeys(["", *self._sources, self.request.source]))

    def tab_bar(self, cells: int) -> list[BarItem]:
        """Give the line above the list: a tab for each source, or what is wrong with the query."""
        colours, results, tabs = self.app.colours, self.results, self._tabs
        if self.problem:
            return [BarItem([span(f" ! {one_line(self.problem)}", colours.error)])]
        first, is_counted = _("Chats") if self.request.query.is_empty else _("All"), results.final or results.matches

        def label(tab: str) -> Spans:
            count = results.counts[tab] if tab else results.found
            ink = colours.quiet if is_counted and not count else colours.source(tab)
            name = span(f"{SOURCE_MARK} {one_line(tab, 20)}", ink) if tab else span(first)
            return [name, span(f" {count:,}" if is_counted else "", colours.quiet)]

        labels = list(map(label, tabs))
        return tab_items(colours, labels, tabs.index(self.request.source), lambda at: self.show_source(tabs[at]), cells)

    # Keys

    def on_rows_clicked(self) -> None:
        self.action_read()

    def action_read(self) -> None:
        self.post_message(self.Chosen())

    def action_archived(self) -> None:
        self.post_message(self.ArchivedToggled())

    def action_all_profiles(self) -> None:
        self.post_message(self.AllProfilesToggled())

    def action_next_tab(self) -> None:
        self.show_source(self._tabs[(self._tabs.index(self.request.source) + 1) % len(self._tabs)])

    def action_previous_tab(self) -> None:
        self.show_source(self._tabs[self._tabs.index(self.request.source) - 1])

    def action_cron(self) -> None:
        self.show_source("" if self.request.source == "cron" else "cron")

    def action_ranking(self) -> None:
        self._rank(not self.request.newest_first)

    def _rank(self, newest_first: bool) -> None:
        self._set_request(self.request._replace(newest_first=newest_first))

    def _sort(self, order: Order) -> None:
        self.app.prefer("order", order)
        self._set_request(self.request._replace(order=order))

    def action_sort(self) -> None:
        if self.request.query.has_text:
            rankings = [Choice(_("Best first"), False), Choice(_("Newest first"), True)]
            self.app.ask(Picker(_("Sort by…"), rankings, self.request.newest_first), self._rank)
        else:
            orders = [Choice(_(name), order) for order, name in _ORDER_NAMES.items()]
            self.app.ask(Picker(_("Sort by…"), orders, list(_ORDER_NAMES).index(self.request.order)), self._sort)

    def action_mark(self) -> None:
        if key := self.key:
            self.set_marks([each for each in self.marked if each != key] if key in self.marked else [*self.marked, key])
            self.action_move("down")

    def action_mark_all(self) -> None:
        self.set_marks([] if self.marked else self.listing.at(self.cursor)[0].keys)
