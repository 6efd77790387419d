"""The list: its query, tabs, order and marks."""

import asyncio
import time
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from rich.style import Style
from textual import work
from textual.binding import BindingType
from textual.message import Message

from hermes_tui.api.advice import Advice, advice_in
from hermes_tui.api.archive import Archive
from hermes_tui.api.filters import asks_for_trash
from hermes_tui.api.listing import latest_conversations, list_conversations
from hermes_tui.api.results import ConversationKey, ListRequest, Results
from hermes_tui.api.search import search
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.model.records import AUTOMATED_SOURCES
from hermes_tui.query.language import Order, Query
from hermes_tui.query.matches import Hit
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.cells import width
from hermes_tui.text.figures import MINUTE, UNKNOWN
from hermes_tui.text.i18n import N_, _, ngettext, sentences
from hermes_tui.text.safe import one_line
from hermes_tui.ui.actions import bindings
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.panes.list.closest import PAUSE_SECONDS, find_closest, wants_closest
from hermes_tui.ui.panes.list.columns import columns_for, short_name
from hermes_tui.ui.panes.list.date_groups import groups_of
from hermes_tui.ui.panes.list.row_lines import SOURCE_MARK, RowLook, border_line, heading_line, snippet_line, title_line
from hermes_tui.ui.spans import Spans, clipped, span
from hermes_tui.ui.widgets.bars import BarItem, tab_items
from hermes_tui.ui.widgets.rows import HEADING, Rows
from hermes_tui.ui.workers import FRAME_SECONDS, in_thread

if TYPE_CHECKING:
    from hermes_tui.api.recall import Recalled

_ORDER_NAMES: dict[Order, str] = {
    "activity": N_("Last active"),
    "start": N_("Started"),
    "cost": N_("Cost"),
    "tokens": N_("Tokens"),
    "size": N_("Messages"),
}
_ROWS_AHEAD = 24
_ROWS_KEPT = 3000
_PARTIAL_RETRY_SECONDS = 1.0
_ENTER_WAITS_SECONDS = 0.5
_FIRST_FRAME_WAITS_SECONDS = 0.5
_TYPING_SECONDS = 0.3
_SEARCH_SECONDS_PER_CONVERSATION = 1e-5
_SLOW_SECONDS, _LONGEST_REST_SECONDS = 0.3, 20


class ListPane(Rows):
    BINDINGS: ClassVar[list[BindingType]] = bindings("list")
    MARGIN = 0

    class Changed(Message):
        """The results, the marks or the cursor's row."""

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
        self.archives = archives
        self._is_filling = is_filling
        order = self.app.preferences.get("order")
        self.request = ListRequest(
            order=next((each for each in _ORDER_NAMES if each == order), "activity"), with_trash=True
        )
        self.results = Results(self.request, final=False)
        self.marked: dict[ConversationKey, None] = {}
        self.advice: list[Advice] = []
        self.closest: Recalled | None = None
        """Shown under a heading, after the results or the advice."""
        self.problem = ""
        self.has_pending_reload = False
        self._groups: dict[int, str] = {}
        self._today = date.today()
        self._shares: Mapping[str, str] = {}
        self._look: tuple[object, RowLook] | None = None
        self._badges: Mapping[ConversationKey, str] = {}
        self._sources: list[str] = []
        self._answered = asyncio.Event()
        self.started = asyncio.Event()
        self._is_loading = self._is_paging = self._moved_by_user = False
        self._awaits_closest = self._reads_closest = False
        self._select_next: ConversationKey | None = None

    async def on_mount(self) -> None:
        self.empty_text = _("Reading the history…")
        self.set_interval(MINUTE, self._notice_midnight)
        self.run_worker(self._start(), group="start")
        # The first frame has rows, unless a lock is in the way.
        with suppress_and_log(TimeoutError):
            await asyncio.wait_for(self._answered.wait(), _FIRST_FRAME_WAITS_SECONDS)

    async def _start(self) -> None:
        """Show the newest conversations. An empty archive gets those first, before its watcher reads the rest."""
        archives, rows, unanswered = self.archives, self.app.size.height, self.results
        with suppress_and_log(UserError):
            newest = await in_thread(lambda check_cancelled: latest_conversations(archives, rows))
            if self.results is unanswered and self.request is unanswered.request and self.request.order == "activity":
                newest.request, self.results = self.request, newest
                self._show_rows(None, keep_place=False)
        self._answered.set()
        self.started.set()

    def show_profiles(self, archives: Sequence[Archive]) -> None:
        self.archives, self.closest = archives, None
        self.set_marks([key for key in self.marked if key.archive in archives])
        self.reload()

    @property
    def shows_trash(self) -> bool:
        return asks_for_trash(self.results.request.query)

    def _notice_midnight(self) -> None:
        if self._today != date.today():
            self._today = date.today()
            self._show_rows(self.key, keep_place=True)

    @property
    def _first_closest(self) -> int:
        return len(self.advice or self.results.keys)

    def _at(self, row: int) -> tuple[Results, ConversationKey | None]:
        results, at = self.results, row
        if self.closest and row >= self._first_closest:
            results, at = self.closest, row - self._first_closest
        return results, results.keys[at] if at < len(results.keys) else None

    @property
    def key(self) -> ConversationKey | None:
        return self._at(self.cursor)[1]

    @property
    def offer(self) -> Advice | None:
        """The advice under the cursor."""
        return self.advice[self.cursor] if self.cursor < len(self.advice) else None

    @property
    def landing(self) -> tuple[Query, Hit | None]:
        """What to mark in the cursor's conversation, and where to open it."""
        results, key = self._at(self.cursor)
        if key is None or key not in results.matches:
            return results.request.query, None
        return self._query_for(results, key), next(iter(results.matches[key].hits), None)

    def _query_for(self, results: Results, key: ConversationKey) -> Query:
        return self.closest.query_for(key) if self.closest and results is self.closest else results.request.query

    def search_for(self, query: Query) -> None:
        self.problem = ""
        self._ask(self.request._replace(query=query))

    def show_shares(self, shares: Mapping[str, str]) -> None:
        """Until the query or the order changes, these labels stand for the costs and give the order. By id."""
        self._shares = shares
        self.reload()

    def show_source(self, source: str) -> None:
        self._ask(self.request._replace(source=source))

    def _ask(self, request: ListRequest) -> None:
        fold_jobs = request.source == "cron" and not request.query.filtered_by("job", "id")
        request = request._replace(everything=not request.query.is_empty, fold_jobs=fold_jobs)
        if request._replace(source="", fold_jobs=False) != self.request._replace(source="", fold_jobs=False):
            self._shares = {}
        if request != self.request:
            self.request, self._moved_by_user, self._select_next = request, False, None
            self._answered.clear()
            self._reads_closest = False
            self.workers.cancel_group(self, "closest")
            self.reload()
            self.set_timer(_SLOW_SECONDS, partial(self._clear_if_unanswered, request))

    def _clear_if_unanswered(self, request: ListRequest) -> None:
        """The rows of the query before must not pass for the answer to a slow one."""
        if request is self.request and self.results.request != request and not self.problem:
            waiting = Results(request, final=False)
            waiting.total = self.results.total
            self._show(waiting)

    async def answered(self) -> bool:
        """Enter may follow the last letter of a query sooner than its results do."""
        with suppress_and_log(TimeoutError):
            await asyncio.wait_for(self._answered.wait(), _ENTER_WAITS_SECONDS)
        return self.results.request == self.request

    def read_closest_when_found(self) -> None:
        """For an Enter that came before there was anything to read."""
        self._reads_closest = self._awaits_closest

    def catch_up(self) -> None:
        """The database has changed. A query that is under way finishes first, or a slow one never would."""
        if self._is_loading:
            self.has_pending_reload = True
        else:
            self.reload()

    def reload(self) -> None:
        self._is_loading, self.has_pending_reload = True, False
        self._load(self.request, self._kept_key())

    @work(exclusive=True, group="query", description="")
    async def _load(self, request: ListRequest, around: ConversationKey | None) -> None:
        archives, lines = list(self.archives), self.size.height or self.app.size.height
        # The complete answer would compete with the next key, and the more so the larger the archive.
        pause = min(_TYPING_SECONDS, max(FRAME_SECONDS, self.results.total * _SEARCH_SECONDS_PER_CONVERSATION))
        is_filling = self._is_filling()
        places = {key: place for place, key in enumerate(self._shares)}

        def with_rows(results: Results, check_cancelled: CancelCheck) -> Results:
            results.partial |= is_filling
            results.total = results.total if results.final else self.results.total
            if places:
                results.keys.sort(key=lambda key: places.get(key.id, len(places)))
            centre = results.keys.index(around) if around and around in results.keys else 0
            rows = lines // (2 if results.matches else 1) + 1
            results.load(centre - rows, centre + rows, check_cancelled)
            return results

        def look_up(check_cancelled: CancelCheck) -> Results:
            def early(results: Results) -> None:
                if around is None:
                    self.call_later(self._show_early, with_rows(results, check_cancelled))
                    time.sleep(pause)

            if request.query.has_text:
                return with_rows(search(archives, request, check_cancelled, early), check_cancelled)
            return with_rows(list_conversations(archives, request, check_cancelled), check_cancelled)

        try:
            results = await in_thread(look_up)
        except UserError as error:
            self.problem, self._is_loading = str(error), False
            self.post_message(self.Changed())
            return
        self._show(results)
        self._is_loading = results.seconds > _SLOW_SECONDS
        if self._is_loading:  # A slow search rests, so that a busy Hermes does not keep a core at it.
            self.set_timer(min(_LONGEST_REST_SECONDS, 2 * results.seconds), partial(self._after_rest, results))
        elif self.has_pending_reload:
            self.reload()
        if not (results.found or results.partial or request.query.is_empty or self.shows_trash):
            with suppress_and_log(UserError):
                advice = await in_thread(lambda check_cancelled: advice_in(archives, request.query, check_cancelled))
                self._show_advice(advice)
        if wants_closest(results):
            self._load_closest(archives, results)

    @work(exclusive=True, group="closest", description="")
    async def _load_closest(self, archives: Sequence[Archive], exact: Results) -> None:
        await asyncio.sleep(PAUSE_SECONDS)
        found = None
        with suppress_and_log(UserError):
            found = await in_thread(partial(find_closest, archives, exact, self.app.settings.recall.embeddings))
        if exact.request != self.request or exact.keys != self.results.keys:
            return
        kept, self._awaits_closest = self.key, False
        self.closest = found if found and found.keys else None
        self.empty_text = self._why_empty(self.results)
        if found and found.wants_meaning:
            found.notices = [_("{key} looks by meaning too.").format(key=self.app.keymap.shown("meaning"))]
            self.empty_text = sentences(self.empty_text, *found.notices)
        self._show_rows(kept, keep_place=bool(kept))
        if self._reads_closest and self.closest and not self.advice and self.has_focus:
            self.action_read()
        self._reads_closest = False
        if found and len(found.rows) > len(found.keys):
            self.post_message(self.StaleHitMet())

    def _show_rows(self, kept: ConversationKey | None, *, keep_place: bool, otherwise: int | None = None) -> None:
        """With the cursor on `kept` if that is listed."""
        keys, first_closest = self.results.keys, self._first_closest
        closest = self.closest.keys if self.closest else []
        row = self.cursor if otherwise is None else otherwise
        if kept:
            row = keys.index(kept) if kept in keys else first_closest + closest.index(kept) if kept in closest else row
        self._groups = {} if self._shares else groups_of(self.results)
        # The first group's name is in the border.
        headings = [*self._groups][1:] + [first_closest] * bool(closest)
        height = 2 if self.results.matches or closest else 1
        self.show(first_closest + len(closest), row, row_height=height, keep_place=keep_place, headings=headings)
        self.post_message(self.Changed())

    def _after_rest(self, results: Results) -> None:
        if results is self.results and results.request is self.request:
            self._is_loading = False
            if self.has_pending_reload:
                self.reload()

    def _show_early(self, results: Results) -> None:
        if results.request is self.request and not (self.results.request is self.request and self.results.final):
            self._show(results)

    def _show_advice(self, advice: list[Advice]) -> None:
        before, self.advice = self.advice, [Advice(_("Nothing matches."), "", ""), *advice] if advice else []
        if self.advice != before:
            self._show_rows(None, keep_place=False, otherwise=1)

    def select(self, key: ConversationKey) -> None:
        """Put the cursor on this conversation, now or once the list has it."""
        self._select_next, self._moved_by_user = key, True
        if key in self.results.keys:
            self._select_next = None
            self.move_to(self.results.keys.index(key))

    def _kept_key(self) -> ConversationKey | None:
        """A change in the database leaves the cursor where it is; a new query starts at the top."""
        same_query = self.results.request == self.request and self.results.final
        return self.key if same_query or self._moved_by_user else None

    def _show(self, results: Results) -> None:
        selecting = self._select_next is not None and self._select_next in results.keys
        kept = self._select_next if selecting else self._kept_key()
        same_query = results.request == self.results.request and not selecting
        self.results, self.problem = results, ""
        self._awaits_closest = wants_closest(results)
        # While the database changes under one query, what followed its results stays until it is found anew.
        if not (same_query and self._awaits_closest) or (self.closest and set(self.closest.keys) & set(results.keys)):
            self.closest = None
        if not same_query or results.found:
            self.advice = []
        self._select_next = None if selecting else self._select_next
        known = [source for source, _count in results.counts.most_common() if source not in self._sources]
        self._sources = sorted(self._sources + known, key=lambda source: source in AUTOMATED_SOURCES)
        self.empty_text = self._why_empty(results)
        stays = bool(kept or self.advice) and same_query
        self._show_rows(kept, keep_place=stays, otherwise=None if stays else 0)
        if results.final or results.keys:
            self._answered.set()
        if results.partial:
            self.set_timer(_PARTIAL_RETRY_SECONDS, lambda: self.reload() if results is self.results else None)
        if results.matches and any(row and row.snippet is None for row in list(results.rows.values())):
            self.post_message(self.StaleHitMet())

    def _why_empty(self, results: Results) -> str:
        key = self.app.keymap.shown
        if not results.final or self._awaits_closest:
            return _("Searching…")
        if results.partial:
            return _("Nothing so far: the index is still being built.")
        if self.shows_trash and len(results.request.query.filters) == 1 and not results.request.query.has_text:
            return _("The trash is empty.")
        if not results.total:
            return _("There are no conversations yet. {key} starts one.").format(key=key("new_chat"))
        if results.request.query.is_empty or results.found:
            return _("Nothing here. {key} shows the next source.").format(key=key("next_tab"))
        return _("Nothing matches. {key} clears the search.").format(key=key("back"))

    def cursor_moved(self) -> None:
        self._moved_by_user, self._select_next = True, None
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

    @work(group="rows", description="")
    async def _fetch(self, results: Results, start: int, stop: int) -> None:
        with suppress_and_log(UserError):
            await in_thread(partial(results.load, start, stop))
            self.refresh()
        self._is_paging = False

    def show_badges(self, badges: Mapping[ConversationKey, str]) -> None:
        self._badges = badges
        self.refresh()

    def _row_look(self, cells: int) -> RowLook:
        order, grouped, colours = self.results.request.order, bool(self._groups), self.app.colours
        order = "activity" if self.results.request.query.has_text else order
        state = cells, order, grouped, colours, id(self._shares), id(self.archives)
        if self._look is None or self._look[0] != state:
            names = [short_name(each.profile) for each in self.archives] if len(self.archives) > 1 else []
            share_cells, profile_cells = (max(map(width, each), default=0) for each in (self._shares.values(), names))
            columns = columns_for(cells, order, share_cells, profile_cells)
            self._look = state, RowLook(cells, columns, order, grouped, colours)
        return self._look[1]

    def _draw_heading(self, row: int, cells: int) -> Spans:
        if not (self.closest and row == self._first_closest):
            return heading_line(self._groups[row], "", cells, self.app.colours)
        remark = next(iter(self.closest.notices), "")
        if not row:  # The border has the heading.
            return clipped(
                [span(sentences(_("Nothing matches exactly."), one_line(remark)), self.app.colours.quiet)], cells
            )
        return heading_line(_("Closest"), remark, cells, self.app.colours)

    def _draw_row(self, row: int, line: int, cells: int) -> Spans:
        if line == HEADING:
            return self._draw_heading(row, cells)
        look, (results, key) = self._row_look(cells), self._at(row)
        colours = look.colours
        if key is None or row < len(self.advice):
            advice = span(one_line(self.advice[row].text), colours.primary if row else colours.quiet)
            return [] if line else clipped([advice], cells)
        if (data := results.rows.get(key)) is None:
            if key not in results.rows:
                self._fetch_around(row)
            return []
        match = results.matches.get(key)
        terms = self._query_for(results, key).terms if match else ()
        if line:
            quoted = (
                (hit for hit in match.hits if hit.message_id == data.snippet.message_id)
                if match and data.snippet
                else ()
            )
            return snippet_line(data.snippet, terms, look, by_subagent=any(hit.chain != key.id for hit in quoted))
        badge = [span("✓ ", colours.good + colours.strong)] if key in self.marked else []
        badge += [span(f"{mark} ", colours.warning)] if (mark := self._badges.get(key)) else []
        share = self._shares.get(key.id, UNKNOWN) if self._shares else ""
        look = look._replace(grouped=False) if results is self.closest else look
        return title_line(data, look, job=results.jobs.get(key), badge=badge, share=share, terms=terms)

    def _title(self) -> str:
        """In a list by date, the group of the row at the top, so that it never scrolls away."""
        if self.marked:
            return ngettext("{n} marked", "{n} marked", len(self.marked))
        if self.closest and not self._first_closest:
            return _("Closest")
        ranking = _("Newest first") if self.request.newest_first else _("Best first")
        titles = [_("Trash")] * self.shows_trash + [ranking] * self.request.query.has_text
        if firsts := [*self._groups]:
            row, line = self.row_at(self.top_line)
            titles.append(self._groups[firsts[max(0, bisect_right(firsts, row - (line == HEADING)) - 1)]])
        if titles:
            return " · ".join(titles)
        return f"↓ {_(_ORDER_NAMES['cost' if self._shares else self.request.order])}"

    def top_border(self, cells: int, style: Style) -> Spans:
        labelled = bool(self.results.keys or self.closest)
        return border_line(self._title(), self._row_look(cells - 4), style, labelled=labelled)

    @property
    def _tabs(self) -> list[str]:
        return list(dict.fromkeys(["", *self._sources, self.request.source]))

    def tab_bar(self, cells: int) -> list[BarItem]:
        colours, results, tabs = self.app.colours, self.results, self._tabs
        first = _("Chats") if self.request.query.is_empty else _("All")

        def label(tab: str) -> Spans:
            count = results.counts[tab] if tab else results.found
            is_counted = results.final or bool(results.matches)
            ink = colours.quiet if is_counted and not count else colours.source(tab)
            name = span(f"{SOURCE_MARK} {one_line(tab, 20)}", ink) if tab else span(first)
            return [name, span(f" {count:,}" if is_counted else "", colours.quiet)]

        labels = list(map(label, tabs))
        return tab_items(colours, labels, tabs.index(self.request.source), lambda at: self.show_source(tabs[at]), cells)

    def set_marks(self, keys: Sequence[ConversationKey]) -> None:
        self.marked = dict.fromkeys(keys)
        self.refresh()
        self.post_message(self.Changed())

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
        self._ask(self.request._replace(newest_first=newest_first))

    def _sort(self, order: Order) -> None:
        self.app.prefer("order", order)
        self._ask(self.request._replace(order=order))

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
        self.set_marks([] if self.marked else self._at(self.cursor)[0].keys)
