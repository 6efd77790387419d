"""The list: its query, tabs, order and marks."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, get_args

from hermes_tui.archive.advice import Advice, advice_for
from hermes_tui.archive.archive import Archive
from hermes_tui.archive.listing import latest_conversations, list_conversations, with_job_runs
from hermes_tui.archive.results import ConversationKey, ListRequest, Results
from hermes_tui.archive.search import search
from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.history.records import AUTOMATED_SOURCES
from hermes_tui.query.language import Order
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import N_, _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.bars import Item, tab_items
from hermes_tui.ui.browser.row_lines import snippet_line, title_line
from hermes_tui.ui.garbage import free_gradually
from hermes_tui.ui.lanes import let_frame_pass
from hermes_tui.ui.rows import Rows
from hermes_tui.ui.shell import Page
from hermes_tui.ui.spans import Spans, clipped, span

_ORDER_NAMES = {
    "activity": N_("Last active"),
    "start": N_("Started"),
    "cost": N_("Cost"),
    "tokens": N_("Tokens"),
    "size": N_("Messages"),
}
PAGE = 24
_ROWS_KEPT = 3000
_PARTIAL_RETRY_SECONDS = 1.0
_ENTER_WAITS_SECONDS = 0.5
_SLOW_SECONDS, _LONGEST_REST_SECONDS = 0.3, 20


class Listing:
    def __init__(self, page: Page, archive: Archive, changed: Callable[[], object], read: Callable[[], object]) -> None:
        """`changed` is called when the cursor's row or the results change."""
        self._page = page
        self._shell = page.shell
        self._changed = changed
        self.archives = [archive]
        """The first is the open profile; the others are searched too."""
        order = self._shell.preferences.get("order")
        self.wanted = ListRequest(order=next((each for each in get_args(Order) if each == order), "activity"))
        self.results = Results(self.wanted)
        self.ready = False
        """Whether the catalogue can be asked yet."""
        self.marked: dict[ConversationKey, None] = {}
        self.running: Callable[[ConversationKey], str] = lambda key: ""
        self.met_stale_hit: Callable[[], object] = tuple
        self.problem = ""
        self.advice: list[tuple[str, str, str]] = []
        self.widget = Rows(self._draw, moved=self._on_move, chosen=read, id="list")
        self._sources: list[str] = []
        self._latest: Results | None = None
        self._under_way = self._outdated = False
        self._moved_by_user = False
        self._select_next: ConversationKey | None = None
        self._querying = self._shell.lane(on_error=self._failed)
        self._paging = self._shell.lane(on_error=lambda error: None)
        self._freeing = self._shell.lane(keeps_all=True)
        self._advising = self._shell.lane(on_error=lambda error: None)

    def show_first_screen(self) -> None:
        if self.wanted.order == "activity":
            with tolerating(UserError), self.archives[0].without_waiting():
                self.results = latest_conversations(self.archives[0], self._shell.size.height)
        self.widget.empty_text = _("Reading the history…")
        self.widget.show(len(self.results.keys))

    @property
    def key(self) -> ConversationKey | None:
        keys = self.results.keys
        return keys[self.widget.cursor] if self.widget.cursor < len(keys) else None

    def ask(self, **changes: Any) -> None:
        wanted = self.wanted._replace(**changes)
        fold_jobs = wanted.source == "cron" and not wanted.query.filtered_by("job", "id")
        wanted = wanted._replace(everything=not wanted.query.is_empty, fold_jobs=fold_jobs)
        if wanted != self.wanted:
            self.wanted, self._moved_by_user, self._select_next = wanted, False, None
            self.reload()
            self._page.set_timer(_SLOW_SECONDS, partial(self._clear_if_unanswered, wanted))

    def _clear_if_unanswered(self, wanted: ListRequest) -> None:
        """The rows of the query before must not pass for the answer to a slow one."""
        if wanted is self.wanted and self.results.request != wanted and not self.problem:
            self._show(Results(wanted, final=False))

    def catch_up(self) -> None:
        """The database has changed. A query that is under way finishes first, or a slow one never would."""
        if self._under_way:
            self._outdated = True
        else:
            self.reload()

    def _finished(self, results: Results) -> None:
        # A slow search rests before it runs again, so that a busy Hermes does not keep a core at it.
        self._under_way = results.seconds > _SLOW_SECONDS
        self._show(results)
        if self._under_way:
            self._page.set_timer(min(_LONGEST_REST_SECONDS, 2 * results.seconds), partial(self._rested, results))
        else:
            self._rested(results)

    def _rested(self, results: Results) -> None:
        if results is self._latest:
            self._under_way = False
            if self._outdated:
                self.reload()

    def select(self, key: ConversationKey) -> None:
        """Put the cursor on this conversation, now or once the list has it."""
        self._select_next, self._moved_by_user = key, True
        if key in self.results.keys:
            self._select_next = None
            self.widget.move_to(self.results.keys.index(key))

    def reload(self) -> None:
        if not self.ready:
            return
        self._advising.cancel()
        self._under_way, self._outdated, self._latest = True, False, None
        wanted, archives, around = self.wanted, list(self.archives), self._kept_key()
        lines = self.widget.size.height or self._page.size.height

        def with_rows(results: Results, checkpoint: Checkpoint) -> Results:
            centre = results.keys.index(around) if around and around in results.keys else 0
            rows = lines // (2 if results.matches else 1) + 1
            results.load(centre - rows, centre + rows, checkpoint)
            self._latest = results
            return results

        def show_early(results: Results) -> None:
            if results is self._latest and wanted is self.wanted:
                self._show(results)

        def work(checkpoint: Checkpoint) -> Results:
            def early(results: Results) -> None:
                if around is None:
                    self._shell.post(partial(show_early, with_rows(results, checkpoint)))
                    let_frame_pass()

            if wanted.query.has_text:
                return with_rows(search(archives, wanted, checkpoint, early), checkpoint)
            return with_rows(list_conversations(archives[0], wanted, checkpoint), checkpoint)

        self._querying.run(work, self._finished)

    async def answered(self) -> bool:
        """Enter may follow the last letter of a query sooner than its results do."""
        if (self.results.request != self.wanted or not (self.results.final or self.results.keys)) and self.ready:
            await asyncio.to_thread(self._querying.wait, _ENTER_WAITS_SECONDS)
            if (results := self._latest) and results.request == self.wanted:
                self._show(results)
        return self.results.request == self.wanted

    def _kept_key(self) -> ConversationKey | None:
        """A change in the database leaves the cursor where it is; a new query starts at the top."""
        same_query = self.results.request == self.wanted and self.results.final
        return self.key if same_query or self._moved_by_user else None

    def _failed(self, error: UserError) -> None:
        self.problem, self._under_way = str(error), False
        self._changed()

    def _show(self, results: Results) -> None:
        selecting = self._select_next is not None and self._select_next in results.keys
        kept = self._select_next if selecting else self._kept_key()
        row = results.keys.index(kept) if kept and kept in results.keys else None
        same_query = results.request == self.results.request and not selecting
        if self.results.matches:
            dropped: list[object] = [*self.results.matches, *self.results.matches.values()]
            self._freeing.run(lambda checkpoint: free_gradually(dropped))
        self.results, self.problem, self.advice = results, "", []
        self._select_next = None if selecting else self._select_next
        known = [source for source, _count in results.counts.most_common() if source not in self._sources]
        self._sources = sorted(self._sources + known, key=lambda source: source in AUTOMATED_SOURCES)
        self.widget.empty_text = self._why_empty(results)
        fallback = self.widget.cursor if kept and same_query else 0
        self.widget.show(
            len(results.keys),
            fallback if row is None else row,
            row_height=2 if results.matches else 1,
            keep_place=bool(kept) and same_query,
        )
        self._changed()
        if results.partial:
            self._page.set_timer(_PARTIAL_RETRY_SECONDS, lambda: self.reload() if results is self.results else None)
        if any(row and row.snippet is None for row in list(results.rows.values())) and results.matches:
            self.met_stale_hit()
        if results.final and not results.found and not results.partial and not results.request.query.is_empty:
            self._advise(results)

    def _why_empty(self, results: Results) -> str:
        key = self._shell.keymap.shown
        if not results.final:
            return _("Searching…")
        if results.partial:
            return _("Nothing so far: the index is still being built.")
        if not results.total:
            return _("There are no conversations yet. {key} starts one.").format(key=key("new_chat"))
        if results.request.query.is_empty or results.found:
            return _("Nothing here. {key} shows the next source.").format(key=key("next_tab"))
        return _("Nothing matches. {key} clears the search.").format(key=key("back"))

    def _advise(self, results: Results) -> None:
        def show(advice: list[Advice]) -> None:
            if advice and results is self.results:
                self.advice = [(_("Nothing matches."), "", ""), *advice]
                self.widget.show(len(self.advice), 1)

        query = results.request.query
        self._advising.run(lambda checkpoint: advice_for(self.archives[0], query, checkpoint), show)

    def _on_move(self) -> None:
        self._moved_by_user, self._select_next = True, None
        self._fetch_around(self.widget.cursor)
        self._changed()

    def _fetch_around(self, row: int) -> None:
        results, reach = self.results, self.widget.page + PAGE
        near = results.keys[max(0, row - self.widget.page) : row + self.widget.page + 1]
        if not self._paging.busy and any(key not in results.rows for key in near):
            if len(results.rows) > _ROWS_KEPT:
                results.rows = {key: results.rows[key] for key in near if key in results.rows}
            self._paging.run(
                lambda checkpoint: results.load(row - reach, row + reach, checkpoint),
                lambda done: self.widget.refresh(),
            )

    def _draw(self, row: int, line: int, cells: int) -> Spans:
        colours, results = self._shell.colours, self.results
        if self.advice:
            return clipped([span(one_line(self.advice[row][0]), colours.primary if row else colours.quiet)], cells)
        key = results.keys[row]
        if (data := results.rows.get(key)) is None:
            if key not in results.rows:
                self._fetch_around(row)
            return []
        if line:
            return snippet_line(data, cells, colours)
        badge = [span("✓ ", colours.good)] if key in self.marked else []
        badge += [span(f"{mark} ", colours.warning)] if (mark := self.running(key)) else []
        if len(self.archives) > 1 and results.matches:
            badge.append(span(f"{one_line(key[0].profile.name)} › ", colours.secondary))
        return title_line(data, results.jobs.get(key), results.request.order, badge, cells, colours)

    @property
    def _tabs(self) -> list[str]:
        return list(dict.fromkeys(["", *self._sources, self.wanted.source]))

    def tab_bar(self, cells: int) -> list[Item]:
        colours, results, tabs = self._shell.colours, self.results, self._tabs
        first = _("Chats") if self.wanted.query.is_empty else _("All")
        counts = [
            f" {results.counts[tab] if tab else results.found:,}" if results.final or results.matches else ""
            for tab in tabs
        ]
        labels = [
            [span(one_line(tab, 20) or first, colours.source(tab) if tab else None), span(count, colours.quiet)]
            for tab, count in zip(tabs, counts, strict=True)
        ]
        return tab_items(
            self._page, labels, tabs.index(self.wanted.source), lambda at: self.ask(source=tabs[at]), cells
        )

    def title(self) -> str:
        if self.marked:
            return ngettext("{n} marked", "{n} marked", len(self.marked))
        if self.wanted.query.has_text:
            return _("Newest first") if self.wanted.newest_first else _("Best first")
        return _(_ORDER_NAMES[self.wanted.order])

    def marked_ids(self) -> Callable[[], dict[Archive, list[str]]]:
        return self.ids_of(list(self.marked))

    def ids_of(self, keys: Sequence[ConversationKey], *, folds: bool = True) -> Callable[[], dict[Archive, list[str]]]:
        """Call the result off the UI thread. A folded cron job stands for all its runs."""
        jobs = self.results.jobs

        def resolve() -> dict[Archive, list[str]]:
            ids: dict[Archive, list[str]] = {}
            for archive, key in with_job_runs(keys, jobs if folds else {}):
                ids.setdefault(archive, []).append(key)
            return ids

        return resolve

    def do_next_tab(self) -> None:
        self.ask(source=self._tabs[(self._tabs.index(self.wanted.source) + 1) % len(self._tabs)])

    def do_previous_tab(self) -> None:
        self.ask(source=self._tabs[self._tabs.index(self.wanted.source) - 1])

    def do_cron(self) -> None:
        self.ask(source="" if self.wanted.source == "cron" else "cron")

    def do_ranking(self) -> None:
        self.ask(newest_first=not self.wanted.newest_first)

    def do_sort(self) -> object:
        from hermes_tui.ui.dialogs.picker import Choice, Picker

        def choose(order: str) -> None:
            self._shell.prefer("order", order)
            self.ask(order=order)

        if self.wanted.query.has_text:
            orders = enumerate((_("Best first"), _("Newest first")))
            choices = [Choice(name, partial(self.ask, newest_first=bool(newest))) for newest, name in orders]
            return self._shell.push_screen(Picker(_("Sort by…"), choices, self.wanted.newest_first))
        choices = [Choice(_(name), partial(choose, order)) for order, name in _ORDER_NAMES.items()]
        return self._shell.push_screen(Picker(_("Sort by…"), choices, list(_ORDER_NAMES).index(self.wanted.order)))

    def set_marks(self, keys: Sequence[ConversationKey]) -> None:
        self.marked = dict.fromkeys(keys)
        self.widget.refresh()
        self._changed()

    def do_mark(self) -> None:
        if key := self.key:
            self.set_marks([each for each in self.marked if each != key] if key in self.marked else [*self.marked, key])
            self.widget.do_down()

    def do_mark_all(self) -> None:
        self.set_marks([] if self.marked else self.results.keys)
