"""The browser's panes: where they are, which has the focus, and how each follows the others."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from textual import work
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widget import Widget

from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ConversationKey
from hermes_tui.api.watcher import WatchStatus
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.query.language import filter_text
from hermes_tui.text.cells import clip, pad, width
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.base import BaseScreen
from hermes_tui.ui.panes.list.pane import ListPane
from hermes_tui.ui.panes.reader.loading import Visit
from hermes_tui.ui.panes.reader.pane import ReaderPane
from hermes_tui.ui.panes.search.pane import SearchPane
from hermes_tui.ui.screens.hints import leading_hints
from hermes_tui.ui.screens.keeping import KeepingBar
from hermes_tui.ui.screens.notices import Notice
from hermes_tui.ui.screens.profiles import ArchiveReported, OpenProfiles
from hermes_tui.ui.screens.vectors import VectorUpdates
from hermes_tui.ui.spans import Spans, span, width_of
from hermes_tui.ui.widgets.bars import Bar, BarItem, KeyBar, text_bar
from hermes_tui.ui.workers import in_thread, shows_errors

if TYPE_CHECKING:
    from hermes_tui.ui.panes.writer.drafts import DraftBox
    from hermes_tui.ui.panes.writer.pane import WriterPane
    from hermes_tui.ui.panes.writer.runs import RunLocated

T = TypeVar("T")
_TWO_PANES_FROM = 100
# The reader loads after the list's own frame, and not at all while a key is held down.
_FRAME_SECONDS, _HELD_KEY_SECONDS = 0.006, 0.08
_PROGRESS_CELLS = 8
_LOOK_FOR_PROFILES_SECONDS = 20
_NEED_HISTORY = ("read", "search", "continue", "export", "lineage", "stats")


class PanesScreen(BaseScreen[None]):
    AUTO_FOCUS = "#list"

    def __init__(self, archive: Archive, together: Sequence[Archive]) -> None:
        super().__init__()
        self.archive = archive
        self.profiles = OpenProfiles(archive, together, self.post_message)
        self.list = ListPane(self.profiles.shown, lambda: not self.profiles.are_listed)
        self.search = SearchPane()
        self.reader = ReaderPane()
        self.reader.names_profile = len(together) > 1
        self.writer: WriterPane | None = None
        self.activity = ""
        self._is_slow_to_start = False
        self.one_pane = bool(self.app.preferences.get("one_pane"))
        self.reader_in_front = False
        self._right = Vertical(self.reader, id="right")
        self._unreported: set[Future[Any]] = set()
        """Jobs whose end the user has not been shown."""
        self._followed: object = None
        self._followed_at = 0.0
        self._drawn: dict[Widget, object] = {}
        self._profile = Bar(lambda cells: [self._profile_button()])
        self._status = text_bar(self._status_line)
        self._tabs = Bar(self._tab_line)
        self._keys = KeyBar(partial(leading_hints, self.list, self.reader))
        self.keeping = KeepingBar(archive, self.show_activity, self.profiles.look_now)
        self._vectors: dict[Archive, VectorUpdates] = {}

    def compose(self) -> ComposeResult:
        self._profile.styles.width, self._status.styles.width = width_of(self._profile_button().spans), 1
        self.list.add_class("pane", update=False)
        self.reader.add_class("pane", update=False)
        self.lay_out()
        yield Horizontal(self._profile, self.search, self._status, id="top")
        yield self._tabs
        yield Horizontal(self.list, self._right, id="panes")
        yield self.keeping
        yield self._keys

    def hints(self) -> dict[str, str]:
        hints = {} if self.reader.visit and self.reader.visit.query.required else {"next_hit": ""}
        hints |= dict.fromkeys(("continue", "export"), "") if self.list.shows_trash else {}
        if self.list.takes_keys and not (self.search.value or self.list.marked):
            if self.profiles.are_listed and not self.list.results.total and not self.list.key:
                hints |= dict.fromkeys(_NEED_HISTORY, "") | {"new_chat": _("new chat")}
            return hints | {"back": "", "quit": _("quit")}
        return hints | (self.writer.hints() if self.writer and self.writer.takes_keys else {})

    def _profile_button(self) -> BarItem:
        colours, remark = self.app.colours, f" ({_('read-only')})" if self.archive.read_only else ""
        profile = self.archive.profile
        name = f"{profile.folder.name}/{profile.name}" if profile.kind == "file" else profile.name
        name = _("All profiles") if self.profiles.together else name
        name = f" {clip(one_line(name), 24)}{remark} ▾ "
        return BarItem([span(name, colours.primary + colours.strong)], partial(self.run_action, "app.profile"))

    def _status_text(self) -> str:
        results, parts = self.list.results, [self.activity]
        if (progress := self.profiles.progress) is not None:
            done = int(progress * _PROGRESS_CELLS)
            parts.append(f"{_('Indexing')} {'█' * done}{'░' * (_PROGRESS_CELLS - done)} {int(progress * 100)}%")
        elif self._is_slow_to_start and not self.profiles.are_listed:
            parts.append(_("Reading the history…"))
        if not results.request.query.is_empty:
            found = _("{position} of {total}").format(position=f"{results.found:,}", total=f"{results.total:,}")
            found = f"{results.found:,}" if self.list.shows_trash else found
            parts += [found if results.final else f"{results.found:,}…", _("partial") if results.partial else ""]
            if results.seconds and self.size.width >= _TWO_PANES_FROM:
                parts.append(f"{results.seconds * 1000:.0f} ms")
        elif self.archive.profile.kind == "demo":
            parts.append(_("Sample history"))
        return f" {' · '.join(filter(None, parts))} "

    def _status_line(self, cells: int) -> Spans:
        return [span(pad(self._status_text(), cells, right=True), self.app.colours.quiet)]

    def _tab_line(self, cells: int) -> list[BarItem]:
        if not self.list.problem:
            return self.list.tab_bar(cells)
        return [BarItem([span(f" ! {one_line(self.list.problem)}", self.app.colours.error)])]

    def redraw_bars(self) -> None:
        """Only those that have changed: this runs at every key."""
        status = self._status_text()
        # A change of width lays out the whole screen again, so there is room for the usual text from the start.
        cells = min(max(width(status), self.size.width // 4), self.size.width // 2)
        if cells != self._status.size.width:
            self._status.styles.width = cells
        tabs = (self.list.results, self.list.request.source, self.list.problem)
        drawn, self._drawn = self._drawn, {self._status: status, self._tabs: tabs, self._keys: self._keys.state()}
        for widget, state in self._drawn.items():
            if state != drawn.get(widget):
                widget.refresh()

    def show_activity(self, text: str) -> None:
        self.activity = text
        self.redraw_bars()

    def when_done(self, job: Future[T], then: Callable[[T], object]) -> None:
        self._unreported.add(job)
        self._report(job, then)

    @work(group="jobs", description="")
    @shows_errors
    async def _report(self, job: Future[Any], then: Callable[[Any], object]) -> None:
        try:
            result = await asyncio.shield(asyncio.wrap_future(job))
        except UserError:
            self._unreported.discard(job)
            raise
        finally:
            self.show_activity("")
        self._unreported.discard(job)
        then(result)

    def lay_out(self) -> None:
        alone = self.one_pane or self.app.size.width < _TWO_PANES_FROM
        self.list.display = not (alone and self.reader_in_front)
        self._right.display = self.reader_in_front or not alone
        self.list.set_class(alone, "alone")

    def on_resize(self) -> None:
        self.lay_out()
        if self.writer:
            self.writer.fit()

    def on_descendant_focus(self) -> None:
        if self.focused is None:
            return
        if self.focused is not self.search:
            self.search.end_finding()
        self.reader_in_front = self.search.is_finding or self._right in self.focused.ancestors
        self.lay_out()
        self.list.always_active = self.focused is self.search and not self.reader_in_front
        self.list.refresh()
        self._keys.refresh()

    def focus_pane(self, *, reader: bool) -> None:
        self.reader_in_front = reader
        self.lay_out()
        self.set_focus(self.reader if reader else self.list)

    def show_reader(self) -> None:
        """For an action whose effect would otherwise be out of sight."""
        if self.reader.family and not self._right.display:
            self.focus_pane(reader=True)

    async def ready_for_key(self) -> None:
        if self.reader.takes_keys:
            await self.reader.arrived.wait()

    @work(group="watching", description="")
    async def follow_profiles(self) -> None:
        """Begin to sync the profiles on show. Whoever is told that keeping is on is told before that."""
        await self.list.started.wait()
        await self.keeping.announce(shown := self.profiles.shown)
        self.keeping.name_other_agents(shown)
        for archive in shown:
            self.profiles.watch(archive)
        self.set_timer(1, self._note_slow_start)

    def _note_slow_start(self) -> None:
        self._is_slow_to_start = True
        self.redraw_bars()

    def on_mount(self) -> None:
        self.set_interval(_LOOK_FOR_PROFILES_SECONDS, self._look_for_profiles)

    def _look_for_profiles(self) -> None:
        if self.profiles.together:
            self.show_all_profiles(True)

    @work(group="profiles", exclusive=True, description="")
    @shows_errors
    async def show_all_profiles(self, wanted: bool) -> None:
        problems: list[UserError] = []

        def open_each(check_cancelled: CancelCheck) -> list[Archive]:
            from hermes_tui.api.across import open_all

            return open_all(self.profiles.archive_of, problems.append, self.archive.profile)

        before, together = [*self.profiles.together], await in_thread(open_each) if wanted else []
        for problem in () if before else problems:
            self.app.show_error(problem)
        if together != before:
            self.profiles.together, self.reader.names_profile = together, len(together) > 1
            self.app.remember_place(self.archive.profile, together=bool(together))
            self._profile.styles.width = width_of(self._profile_button().spans)
            self._profile.refresh()
            self.list.show_profiles(self.profiles.shown)
            self.follow_profiles()
            self.keeping.look_in_trash(self.profiles.shown)
            self._show_problems()

    def action_pull(self) -> None:
        self.keeping.pull(lambda: self.show_all_profiles(bool(self.profiles.together)))

    def _show_problems(self) -> None:
        self.keeping.show("problem", *(Notice(each, "error") for each in self.profiles.problems))

    def vectors_of(self, archive: Archive) -> VectorUpdates:
        return self._vectors.setdefault(archive, VectorUpdates(self, archive))

    def on_archive_reported(self, event: ArchiveReported) -> None:
        archive, status = event.archive, event.status
        before, self.profiles.statuses[archive] = self.profiles.statuses.get(archive, WatchStatus()), status
        if status.version is not None and before.version != status.version:
            self.reader.reload()
            if archive in self.profiles.shown:
                self.list.catch_up()
                if status.deleted or before.deleted:
                    self.keeping.look_in_trash(self.profiles.shown)
            if archive is self.archive:
                self.keeping.recount()
        elif self.list.problem or not self.list.results.final:
            self.list.catch_up()
        if archive in self.profiles.shown and status.version is not None and not status.progress:
            self.vectors_of(archive).catch_up()
        self._show_problems()
        self.redraw_bars()

    def on_list_pane_changed(self) -> None:
        """The reader follows the list's cursor, unless the user is busy in the right pane."""
        self.redraw_bars()
        if self.list.shows_trash:
            self.keeping.note_trash_seen()
        key, (query, hit) = self.list.key, self.list.landing
        following = key, query
        if following == self._followed or self.reader_in_front:
            return
        self._followed = following
        self.reader.trail.clear()
        if key is None:
            self.reader.clear()
            return
        visit = Visit(key.archive, key.id, query, hit, with_trash=self.list.shows_trash)
        since_last, self._followed_at = time.monotonic() - self._followed_at, time.monotonic()
        more_keys_likely = since_last < _HELD_KEY_SECONDS or self.focused is self.search
        self.reader.open(visit, delay=_HELD_KEY_SECONDS if more_keys_likely else _FRAME_SECONDS)

    def follow_list_again(self) -> None:
        """After the reader has wandered off, to a relative for instance."""
        if self.reader.root_key() != self.list.key and self.reader.arrived.is_set():
            self._followed = None
        self.on_list_pane_changed()

    @shows_errors
    async def on_list_pane_chosen(self) -> None:
        key, jobs = self.list.key, self.list.results.jobs
        if offer := self.list.offer:
            self.search_for(self.search.with_advice(offer))
        elif key and key in jobs:
            self.search_for(f"{self.search.query_text} {filter_text('job', jobs[key].name)}".strip())
        elif key:
            self.follow_list_again()
            self.focus_pane(reader=True)

    @shows_errors
    async def on_list_pane_archived_toggled(self) -> None:
        self.search_for(self.search.with_toggled("is:archived"))

    def on_list_pane_stale_hit_met(self) -> None:
        self.profiles.look_now()

    def on_list_pane_all_profiles_toggled(self) -> None:
        self.show_all_profiles(not self.profiles.together)

    def search_for(self, text: str) -> None:
        self.list.search_for(self.search.set_query(text))
        self.focus_pane(reader=False)
        self.redraw_bars()

    def on_search_pane_query_changed(self, event: SearchPane.QueryChanged) -> None:
        self.list.problem = ""
        (self.reader.find if event.finding else self.list.search_for)(event.query)
        self.redraw_bars()

    def on_search_pane_query_refused(self, event: SearchPane.QueryRefused) -> None:
        self.list.problem = event.reason
        self.redraw_bars()

    @shows_errors
    async def on_search_pane_stepped(self, event: SearchPane.Stepped) -> None:
        if self.search.is_finding:
            self.reader.step_hit(event.steps)
        else:
            self.list.move_to(self.list.cursor + event.steps)

    async def on_search_pane_left(self, event: SearchPane.Left) -> None:
        self.focus_pane(reader=event.finding)
        # Enter takes an offer only if it was there to be seen.
        was_advised = bool(self.list.advice) and self.list.results.request == self.list.request
        if not (event.accepted and await self.list.answered()):
            return
        if was_advised if self.list.advice else self.list.request.query.required:
            if not self.list.count:
                self.list.read_closest_when_found()
            await self.on_list_pane_chosen()

    def on_reader_pane_opened(self) -> None:
        self.redraw_bars()
        self._point_writer()

    def on_reader_pane_went_to_relative(self) -> None:
        self.focus_pane(reader=True)

    @shows_errors
    async def on_reader_pane_fork_wanted(self, event: ReaderPane.ForkWanted) -> None:
        self.reader.current()[1].outside_trash()
        if self.reader.current()[0].archive.profile.is_foreign:
            text = _("Another agent's chat cannot be forked here. {key} carries it on, or the range that you chose.")
            raise UserError(text.format(key=self.app.keymap.shown("continue")))
        await (await self.need_writer()).open_fork(event.message_id, event.prompt)

    async def need_writer(self) -> "WriterPane":
        if self.writer is None:
            from hermes_tui.ui.panes.writer.pane import WriterPane  # The agent is a third of the start-up time.

            self.writer = WriterPane(self.archive)
            await self._right.mount(self.writer)
        self._point_writer()
        return self.writer

    def _point_writer(self) -> None:
        if self.writer and self.reader.arrived.is_set():
            key = self.reader.shown.key if self.reader.shown else None
            self.writer.point_at(key, self.reader.family, self.reader.recovery, self.reader.heading)

    def on_writer_pane_hints_changed(self) -> None:
        self.redraw_bars()

    def on_writer_pane_left(self) -> None:
        self.focus_pane(reader=True)

    async def on_writer_pane_action_wanted(self, event: "WriterPane.ActionWanted") -> None:
        self.focus_pane(reader=True)
        await self.app.run_action(("", event.action, event.arguments), self)
        if self.writer and self.writer.display:  # What is typed next is a message again.
            self.writer.take_focus()

    def on_draft_box_paged(self, event: "DraftBox.Paged") -> None:
        self.reader.action_move(event.movement)

    def on_writer_pane_runs_progressed(self) -> None:
        self.reader.show_runs([*self.writer.runs.hosts] if self.writer else [])

    def on_writer_pane_runs_changed(self) -> None:
        self.on_writer_pane_runs_progressed()
        self.list.show_badges(
            {run.key: "?" if run.question else "●" for run in self.writer.runs.hosts} if self.writer else {}
        )
        self.redraw_bars()

    def on_writer_pane_rows_stored(self) -> None:
        self.profiles.look_now()
        self.reader.reload()

    def on_writer_pane_run_located(self, event: "RunLocated") -> None:
        self._locate(event)

    @work(group="locating", description="")
    @shows_errors
    async def _locate(self, event: "RunLocated") -> None:
        def find(check_cancelled: CancelCheck) -> tuple[ConversationKey, bool]:
            key = ConversationKey(self.profiles.archive_of(event.place.profile), event.place.conversation)
            return key, key != event.run.key and key.archive.has_session(key.id)

        key, has_moved = await in_thread(find)
        self.profiles.watch(key.archive)
        if self.writer and has_moved and key != event.run.key:
            if self.writer.runs.move(event.run, key):
                self.list.select(key)
                self.reader.open(Visit(key.archive, key.id, at_end=True))
            self.on_writer_pane_runs_changed()
