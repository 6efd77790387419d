"""The app: which profile is open, the actions that work everywhere, and leaving cleanly."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import events, work
from textual.await_complete import AwaitComplete
from textual.binding import BindingType
from textual.worker import WorkerFailed

from hermes_tui.api.archive import Archive
from hermes_tui.api.preferences import Preferences
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.system.crash import report_crash
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.waiting import leaving
from hermes_tui.text.i18n import _
from hermes_tui.ui.actions import ACTIONS, bindings
from hermes_tui.ui.base import BaseApp, BaseScreen
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.garbage import IDLE_SECONDS, START_UP_SECONDS, IdleCollector, keep_passes_short
from hermes_tui.ui.screens.browser import BrowserScreen

if TYPE_CHECKING:
    from hermes_tui.ui.opening import ArchiveOpener, Opening


class HermesApp(BaseApp):
    TITLE = "hermes-tui"
    CSS_PATH = "app.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings("global", "palette", "help_anywhere", "theme"),
        *bindings("global", "quit_now", priority=False),  # Ctrl+C copies where there is something to copy.
    ]

    def __init__(
        self,
        settings: Settings,
        archive: Archive | None,
        session: str | None = None,
        *,
        read_only: bool = False,
        no_profile: str = "",
        together: Sequence[Archive] = (),
    ) -> None:
        """With no archive, `no_profile` says why, and a first screen offers what there is to open.

        `together` are all the profiles, if all are to be shown.
        """
        super().__init__(settings, Preferences(archive.profile if archive else None))
        self._first = archive, session, together
        self._read_only = read_only
        self._no_profile = no_profile
        self.browser: BrowserScreen | None = None
        self._replaced: list[BrowserScreen] = []
        """Browsers that have left the screen and are not closed yet."""
        self.crash_report = ""
        self._leaving = ExitStack()
        self._collector = IdleCollector(lambda: self._is_busy)

    @property
    def _is_busy(self) -> bool:
        return bool(self.browser and self.browser.is_busy)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent):
            self._collector.note_activity()
        await super().on_event(event)

    def pop_screen(self) -> AwaitComplete:
        popped = super().pop_screen()
        self.call_after_refresh(self._collector.note_closed_screen)
        return popped

    def _catch_signals(self) -> None:
        with suppress_and_log(AttributeError, NotImplementedError):  # Windows
            for number in (signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)

    async def on_mount(self) -> None:
        self.set_keymap(self.keymap.changes())
        if not self.is_headless:
            self._catch_signals()
            self.set_timer(START_UP_SECONDS, keep_passes_short)
        self.set_interval(IDLE_SECONDS, self._collector.collect_if_idle)
        archive, session, together = self._first
        if archive:
            self.browser = BrowserScreen(archive, session, together)
            await self.push_screen(self.browser)
            self.call_after_refresh(self.remember_place, archive.profile, together=bool(together))
        else:
            self._welcome()

    @work(group="opening", description="")
    async def _welcome(self) -> None:
        from hermes_tui.ui.dialogs.welcome import Welcome
        from hermes_tui.ui.opening import Opening  # Off the start-up path.

        opening = Opening(self, read_only=self._read_only)
        self.ask(Welcome(self._no_profile, [*await opening.backups(), *await opening.choices()]), self._open)

    def _on_signal(self, number: int) -> None:
        self._save_state()
        self.exit(return_code=128 + number)

    def _save_state(self) -> None:
        if self.browser:
            self.browser.save_state()

    def _fatal_error(self) -> None:
        """Textual's own report prints local variables, which hold transcripts and keys."""
        with suppress_and_log(Exception):  # Whatever failed, the draft is worth a try.
            self._save_state()
        error = self._exception or RuntimeError()
        self.crash_report = report_crash(error.error if isinstance(error, WorkerFailed) else error)
        self.panic()

    def on_unmount(self) -> None:
        self._leaving.enter_context(leaving())

    def close(self) -> None:
        """Call once the app has ended. Blocks until runs have stored what they have, but waits for no lock for long."""
        with self._leaving:
            self.saving.shutdown()
            for browser in filter(None, [*self._replaced, self.browser]):
                browser.close()
            self.preferences.close()

    def _unless_busy(self, go: Callable[[], object]) -> object:
        if not self._is_busy:
            return go()
        from hermes_tui.ui.dialogs.ask import yes_or_no

        text = _("A run or an export is still going on. What has arrived so far will be kept.")
        question = yes_or_no(_("Stop it?"), text, _("Stop it and leave"), _("Stay"))
        self.ask(question, lambda answer: go() if answer == "yes" else None)
        return None

    def _leave(self, handover: BrowserScreen.HandedOver | None = None) -> None:
        self._save_state()
        self.exit(handover)

    def action_quit_now(self) -> None:
        self._unless_busy(self._leave)

    def on_browser_screen_handed_over(self, handover: BrowserScreen.HandedOver) -> None:
        self._unless_busy(partial(self._leave, handover))

    @work(group="opening", description="")
    async def _open(self, opener: "ArchiveOpener") -> None:
        archive = None
        try:
            archive = await opener()
        except UserError as error:
            self.show_error(error)
        if archive:
            await self._browse(archive)
        elif self.browser is None:
            self._welcome()

    async def _browse(self, archive: Archive) -> None:
        self._save_state()
        self.remember_place(archive.profile, together=False)
        before, self.browser = self.browser, BrowserScreen(archive)
        if before is None:
            await self.push_screen(self.browser)
        else:
            await self._close_browser(before, self.switch_screen(self.browser))

    async def _close_browser(self, browser: BrowserScreen, removal: AwaitComplete) -> None:
        """Close a browser once it has left the screen. If the user quits meanwhile, `close` does it."""

        def close() -> None:
            browser.close()
            self._replaced.remove(browser)

        self._replaced.append(browser)
        # Cancelling a worker that awaits a removal would cancel the widgets' own tasks, and crash the app.
        await asyncio.shield(removal)
        await asyncio.wrap_future(self.saving.submit(close))

    async def action_profile(self) -> None:
        from hermes_tui.ui.opening import Opening

        opening, browser = Opening(self, read_only=self._read_only), self.browser
        choices: list[Choice[Callable[[], object]]] = [
            Choice(label, partial(self._unless_busy, partial(self._open, opener)), remark)
            for label, opener, remark, _aliases in await opening.choices()
        ]
        if browser and opening.found and browser.archive.profile.kind != "demo":
            everything = partial(browser.show_all_profiles, True)
            choices.insert(len(opening.found), Choice(_("All profiles"), everything, self.keymap.shown("all_profiles")))
            choices.append(Choice(_("Forget a profile…"), partial(self._unless_busy, partial(self._forget, opening))))
        self.ask(Picker(_("Switch profile"), choices), lambda go: go() and None)

    @work(group="opening", description="")
    async def _forget(self, opening: "Opening") -> None:
        """The browser is closed first, or its next sync would bring the profile back."""
        if not ((profile := await opening.profile_to_forget()) and (before := self.browser)):
            return
        self._save_state()
        self.browser = None
        await self._close_browser(before, self.pop_screen())
        self._open(partial(opening.forget, profile, before.archive.profile))

    def _active_scopes(self) -> list[str]:
        return self.screen.active_scopes() if isinstance(self.screen, BaseScreen) else []

    def action_help_anywhere(self) -> None:
        from hermes_tui.ui.dialogs.help import Help

        if isinstance(self.screen, Help):
            self.screen.answer(None)
        else:
            self.push_screen(Help(self._active_scopes()))

    def action_palette(self) -> None:
        active = {each.binding.id for each in self.screen.active_bindings.values()} - {"palette", "help_anywhere"}
        actions = [action for scope in self._active_scopes() for action in ACTIONS[scope] if action.id in active]
        choices = [Choice(_(each.label), each.id, self.keymap.all_shown(each.id), each.names()) for each in actions]
        self.ask(Picker(_("Command palette"), choices), self.perform)

    def action_theme(self) -> None:
        from hermes_tui.ui.dialogs.theme import ThemePicker

        self.ask(ThemePicker(self.available_themes, self.theme), partial(self.prefer, "theme"))
