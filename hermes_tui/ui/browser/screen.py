"""The browser: where its panes are, which has the focus, and how each follows the others."""

import importlib
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.query.language import filter_text
from hermes_tui.query.terms import Hit
from hermes_tui.text.i18n import _
from hermes_tui.ui.base import BaseScreen
from hermes_tui.ui.browser.bars import TWO_PANES_FROM, Notice, Notices, ProfileButton, StatusBar, footer_of
from hermes_tui.ui.browser.conversation import ConversationPane
from hermes_tui.ui.browser.profiles import OpenProfiles
from hermes_tui.ui.keys import bindings, dispatch
from hermes_tui.ui.panes.list.pane import ListPane
from hermes_tui.ui.panes.reader.loading import Visit
from hermes_tui.ui.panes.search import SearchPane
from hermes_tui.ui.widgets.bars import Bar, KeyBar
from hermes_tui.ui.workers import background, run_blocking, shows_errors

if TYPE_CHECKING:
    from hermes_tui.ui.panes.writer.pane import WriterPane

CONTROLLERS = {
    "Asking": (),
    "Continuing": ("continue", "new_chat", "bring_along", "recover", "open_in_hermes", "copy_resume", "parent"),
    "Editing": ("rename", "archive", "pin", "tag", "undo", "undelete", "restore", "forget"),
    "Exporting": ("export", "save_copy"),
    "Keeping": ("keep", "setup", "bring_back", "pull"),
    "Recall": ("related", "meaning"),
    "Reports": ("lineage", "stats", "details", "activity", "review", "secrets"),
}
"""The actions of each controller, whose module has its name."""
READERS_ACTIONS = ("next_hit", "previous_hit", "tools", "reasoning", "undone")
"""These also work from the list. They bring the reader forward, or their effect would be out of sight."""
# The reader loads after the list's own frame, and not at all while a key is held down.
_FIRST_KEY_SECONDS, _HELD_KEY_SECONDS = 0.006, 0.08
_LOOK_FOR_PROFILES_SECONDS = 20


class _Row(Horizontal):
    BLANK = True  # Its children cover it, so Textual need not draw it in every frame.


class BrowserScreen(BaseScreen[None]):
    BLANK = True
    AUTO_FOCUS = "#list"
    BINDINGS: ClassVar[list[BindingType]] = bindings("browse")

    def __init__(self, archive: Archive, session: str | None = None, together: Sequence[Archive] = ()) -> None:
        """Open at `session`, if one is given. `together` are all the profiles, if all are to be shown."""
        super().__init__()
        self.archive = archive
        self.profiles = OpenProfiles(archive, together, self.post_message)
        self.search = SearchPane()
        self.list = ListPane(self.profiles.shown, lambda: not self.profiles.are_listed)
        self.conversation = ConversationPane(self.profiles)
        self.reader = self.conversation.reader
        self.status = StatusBar(self.profiles, self.list)
        self.notices = Notices()
        self._bars = ProfileButton(self.profiles), self.status, Bar(self.list.tab_bar), KeyBar()
        self._first_session = session
        self._one_pane = bool(self.app.preferences.get("one_pane"))
        self._reader_in_front = False
        self._is_drawn = False
        """Until then the reader loads nothing, since that would hold up the first frame."""
        self._followed: object = None
        self._followed_at = 0.0
        self._controllers: dict[str, Any] = {}

    def compose(self) -> ComposeResult:
        profile, status, tabs, footer = self._bars
        self._lay_out()
        yield _Row(profile, self.search, status, id="top")
        yield tabs
        yield _Row(self.list, self.conversation, id="panes")
        yield self.notices
        yield footer

    def on_mount(self) -> None:
        # By way of the app: while that starts, Textual draws nothing and yet calls back as if it had.
        self.app.call_later(self.call_after_refresh, self._after_first_frame)
        self.set_interval(_LOOK_FOR_PROFILES_SECONDS, self.look_for_profiles)

    def _after_first_frame(self) -> None:
        if self._first_session:
            self.read(ConversationKey(self.archive, self._first_session))
        self._is_drawn = True
        self.on_list_pane_changed()
        self._follow_profiles()
        self.controller("Keeping").look_around()
        self._import_ahead()

    @background()
    async def _import_ahead(self) -> None:
        """Import what searching and the stats need before they are wanted, since that takes longer than they do."""
        await self.reader.arrived.wait()
        for module in ("api.advice", "query.plain_snippets", "ui.browser.reports"):
            await run_blocking(importlib.import_module, f"hermes_tui.{module}")

    def controller(self, name: str) -> Any:
        if name not in self._controllers:
            module = importlib.import_module(f"{__package__}.{name.lower()}")
            self._controllers[name] = getattr(module, name)(self)
        return self._controllers[name]

    async def action_dispatch(self, action: str, *arguments: object) -> None:
        """Run one of the browser's actions: in its controller, in the reader or here."""
        controllers = [self.controller(name) for name, own in CONTROLLERS.items() if action in own]
        if action in READERS_ACTIONS:
            await self.reader.arrived.wait()
            if self.reader.family and not self.conversation.display:
                self.focus_pane(reader=True)
        await dispatch([*controllers, self, self.reader], action, *arguments)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """The search box and the writer have keys of their own."""
        return action in ("help", "quit") or self.focused in (self.list, self.reader, None)

    def footer(self) -> dict[str, str]:
        if self.focused in (self.list, self.reader):
            return footer_of(self.list, self.reader, self.profiles)
        return super().footer()

    def hints(self) -> dict[str, str]:
        return self.writer.hints() if self.writer and self.writer.takes_keys else self.search.hints()

    def update_bars(self) -> None:
        for bar in self._bars:
            bar.update()

    @property
    def writer(self) -> "WriterPane | None":
        return self.conversation.writer

    @property
    def is_busy(self) -> bool:
        """Whether leaving would stop a run or an export."""
        exporting = self._controllers.get("Exporting")
        return bool(self.conversation.runs or (exporting and exporting.jobs.unreported))

    def unless_busy(self, leave: Callable[[], object]) -> None:
        """Call `leave`, after asking if that would stop a run or an export."""
        if not self.is_busy:
            leave()
            return
        from hermes_tui.ui.questions import if_confirmed, yes_or_no  # Off the start-up path.

        text = _("A run or an export is still going on. What has arrived so far will be kept.")
        if_confirmed(self.app, yes_or_no(_("Stop it?"), text, _("Stop it and leave"), _("Stay")), leave)

    def save_state(self) -> None:
        self.conversation.save_state()

    def close(self) -> None:
        """Block until edits are written, and runs have stored what they have. What failed goes to `exit_messages`."""
        self.conversation.close()
        for name in self._controllers.keys() & {"Editing", "Exporting"}:
            self._controllers[name].close()
        self.profiles.close()

    # Layout and focus

    def _lay_out(self) -> None:
        alone = self._one_pane or self.app.size.width < TWO_PANES_FROM
        self.list.display = not (alone and self._reader_in_front)
        self.conversation.display = self._reader_in_front or not alone
        self.list.set_class(alone, "alone")

    def on_resize(self) -> None:
        self._lay_out()
        self.update_bars()

    def on_descendant_focus(self) -> None:
        if self.focused is None:
            return
        if self.focused is not self.search:
            self.search.end_finding()
        self._reader_in_front = self.search.is_finding or self.conversation in self.focused.ancestors
        self._lay_out()
        self.list.always_active = self.focused is self.search and not self._reader_in_front
        self.list.refresh()
        self.update_bars()

    def focus_pane(self, *, reader: bool) -> None:
        self._reader_in_front = reader
        self._lay_out()
        self.set_focus(self.reader if reader else self.list)

    async def ready_for_key(self) -> None:
        if self.reader.takes_keys:
            await self.reader.arrived.wait()

    def action_switch_pane(self) -> None:
        self.focus_pane(reader=not self._reader_in_front)
        if not self._reader_in_front:
            self._follow_list_again()

    def action_layout(self) -> None:
        self._one_pane = not self._one_pane
        self.app.prefer("one_pane", self._one_pane)
        self._lay_out()

    def action_back(self) -> None:
        if self._reader_in_front and self.reader.view.drop_selection():
            return
        if self.reader.trail:
            self.reader.open(self.reader.trail.pop())
        elif self._reader_in_front:
            self.reader.bookmarks.save()
            self.action_switch_pane()
        elif self.list.marked:
            self.list.set_marks([])
        elif self.search.value:
            self.search_for("")
        else:
            self.list.show_source("")

    async def action_quit(self) -> None:
        await self.app.run_action("quit_now")

    # The profiles

    async def action_profile(self) -> None:
        await self.app.run_action("profile")

    @background(exclusive=False)
    async def _follow_profiles(self) -> None:
        """Begin to sync the profiles on show. Whoever is told that keeping is on is told before that."""
        await self.list.started.wait()
        await self.controller("Keeping").announce(shown := self.profiles.shown)
        for archive in shown:
            self.profiles.watch(archive)

    def look_for_profiles(self) -> None:
        if self.profiles.together:
            self.show_all_profiles(True)

    @background()
    async def show_all_profiles(self, wanted: bool) -> None:
        profiles, problems = self.profiles, list[UserError]()
        together = await run_blocking(profiles.open_all, problems.append) if wanted else []
        for problem in () if profiles.together else problems:
            self.app.show_error(problem)
        if together != profiles.together:
            profiles.together, self.reader.names_profile = together, len(together) > 1
            self.app.remember_place(self.archive.profile, together=bool(together))
            self.list.show_profiles(profiles.shown)
            self._follow_profiles()
            self.controller("Keeping").look_in_trash()
            self._show_problems()

    def _show_problems(self) -> None:
        self.notices.show("problem", *(Notice(each, "error") for each in self.profiles.problems))
        self.update_bars()

    def on_open_profiles_reported(self, event: OpenProfiles.Reported) -> None:
        archive, status, is_shown = event.archive, event.status, event.archive in self.profiles.shown
        before = self.profiles.record(archive, status)
        has_changed = status.version is not None and before.version != status.version
        if (has_changed and is_shown) or self.list.problem or not self.list.results.final:
            self.list.catch_up()
        if has_changed:
            self.reader.reload()
            if is_shown and (status.deleted or before.deleted):
                self.controller("Keeping").look_in_trash()
            if archive is self.archive:
                self.controller("Keeping").count_expiring()
        if is_shown and status.version is not None and not status.progress:
            self.controller("Recall").update_vectors(archive)
        self._show_problems()

    def reload(self) -> None:
        """Show what a change of our own has done."""
        self.profiles.look_now()
        self.list.catch_up()
        self.reader.reload()

    # The list

    def on_list_pane_changed(self) -> None:
        """Let the reader follow the list's cursor, unless the user is busy in the right pane."""
        self.update_bars()
        if self.list.shows_trash:
            self.controller("Keeping").note_trash_seen()
        key, (query, hit) = self.list.key, self.list.landing
        if (key, query) == self._followed or self._reader_in_front or not self._is_drawn:
            return
        self._followed = key, query
        self.reader.trail.clear()
        if key is None:
            self.reader.clear()
            return
        visit = Visit(key.archive, key.id, query, hit, with_trash=self.list.shows_trash)
        since_last, self._followed_at = time.monotonic() - self._followed_at, time.monotonic()
        more_keys_likely = since_last < _HELD_KEY_SECONDS or self.focused is self.search
        self.reader.open(visit, delay=_HELD_KEY_SECONDS if more_keys_likely else _FIRST_KEY_SECONDS)

    def _follow_list_again(self) -> None:
        """Bring the reader back from a relative, or from wherever else it has gone."""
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
            self._follow_list_again()
            self.focus_pane(reader=True)

    @shows_errors
    async def on_list_pane_archived_toggled(self) -> None:
        self.search_for(self.search.with_toggled("is:archived"))

    def on_list_pane_stale_hit_met(self) -> None:
        self.profiles.look_now()

    def on_list_pane_all_profiles_toggled(self) -> None:
        self.show_all_profiles(not self.profiles.together)

    def action_trash(self) -> None:
        self.list.show_source("")
        self.search_for("" if self.list.shows_trash else "is:deleted")

    # The search box

    def search_for(self, text: str) -> None:
        self.list.search_for(self.search.set_query(text))
        self.focus_pane(reader=False)

    def action_search(self) -> None:
        self.focus_pane(reader=False)
        self.set_focus(self.search)
        self.search.begin_searching(self.list.archives)

    async def action_find(self) -> None:
        await self.open_family()
        self.focus_pane(reader=True)
        self.search.begin_finding()
        self.set_focus(self.search)

    def on_search_pane_query_changed(self, event: SearchPane.QueryChanged) -> None:
        self.list.show_problem("")
        (self.reader.find if event.finding else self.list.search_for)(event.query)

    def on_search_pane_query_refused(self, event: SearchPane.QueryRefused) -> None:
        self.list.show_problem(event.reason)

    @shows_errors
    async def on_search_pane_stepped(self, event: SearchPane.Stepped) -> None:
        if self.search.is_finding:
            self.reader.step_hit(event.steps)
        else:
            self.list.move_to(self.list.cursor + event.steps)

    async def on_search_pane_left(self, event: SearchPane.Left) -> None:
        self.focus_pane(reader=event.finding)
        if event.accepted and await self.list.accept():
            await self.on_list_pane_chosen()

    def on_search_pane_asked(self, event: SearchPane.Asked) -> None:
        self.controller("Asking").ask(event.question)

    def on_search_pane_meaning_wanted(self) -> None:
        self.controller("Recall").action_meaning()

    # The reader and the writer

    def read(self, key: ConversationKey, hit: Hit | None = None) -> None:
        """Open a conversation in the reader, and put the list's cursor on it."""
        self.focus_pane(reader=True)
        self.list.select(key)
        self.reader.open(Visit(key.archive, key.id, hit=hit))

    async def open_family(self) -> tuple[Archive, Family]:
        """Give the open conversation. A key acts on the cursor's row, also when it comes before that is loaded."""
        await self.reader.arrived.wait()
        layout, family = self.reader.current()
        return layout.archive, family

    async def refuse_trash(self) -> None:
        await self.reader.arrived.wait()
        if self.reader.family and self.reader.family.in_trash:
            raise UserError(_("It is in the trash. {key} takes it out.").format(key=self.app.keymap.shown("undelete")))

    async def action_child(self) -> None:
        await self.open_family()
        self.reader.go_to_child()

    async def action_copy_id(self) -> None:
        _archive, family = await self.open_family()
        self.app.copy(family.conversation.id)

    def on_reader_pane_went_to_relative(self) -> None:
        self.focus_pane(reader=True)

    def on_conversation_pane_changed(self, event: ConversationPane.Changed) -> None:
        self.list.show_badges({run.key: "?" if run.question else "●" for run in self.conversation.runs})
        # A conversation that is not stored yet has no row to carry the badge.
        shown = self.reader.shown and self.reader.shown.key
        is_unseen = any(run.question and not run.key.id and run.key != shown for run in self.conversation.runs)
        waiting = Notice(_("A new conversation is waiting for your answer."), "warning", "new_chat", _("go there"))
        self.notices.show("question", *[waiting] * is_unseen)
        if event.moved_to:
            self.list.select(event.moved_to)
        self.update_bars()

    async def on_writer_pane_action_wanted(self, event: "WriterPane.ActionWanted") -> None:
        self.focus_pane(reader=True)
        await self.app.run_action(("", "dispatch", (event.action, *event.arguments)), self)
        if self.writer and self.writer.display:  # What is typed next is a message again.
            self.writer.take_focus()


class Controller:
    """Carries out the browser's actions on one subject. It is imported and made when the first of them is wanted."""

    def __init__(self, screen: BrowserScreen) -> None:
        self.screen = screen
        self.app = screen.app
        self.list = screen.list
        self.reader = screen.reader
