"""The app: which profile is open, the actions that work everywhere, and leaving cleanly."""

import asyncio
import gc
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual._styles_cache import StylesCache
from textual.await_complete import AwaitComplete
from textual.binding import BindingType
from textual.worker import WorkerFailed

from hermes_tui.api.archive import Archive
from hermes_tui.api.preferences import Preferences
from hermes_tui.config.settings import Settings
from hermes_tui.system.log import report_crash, suppress_and_log
from hermes_tui.system.sqlite import leaving
from hermes_tui.text.i18n import _
from hermes_tui.ui.base import BaseApp, BaseScreen, Handover
from hermes_tui.ui.browser.screen import BrowserScreen
from hermes_tui.ui.dialogs import Choice, Picker, ThemePicker
from hermes_tui.ui.keys import bindings

if TYPE_CHECKING:
    from hermes_tui.ui.opening import Opening

_START_UP_SECONDS = 0.5


def _shorten_collections() -> None:
    """Collect garbage in passes that fit into a frame. Those that suit a command stop every thread for up to 60 ms."""
    gc.freeze()  # What start-up has made lasts.
    gc.set_threshold(5000, 3, 200)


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

    def pop_screen(self) -> AwaitComplete:
        # Textual keys this cache by the object that holds a widget's lines, and so keeps a thousand of them alive.
        StylesCache.get_inner_outer.cache_clear()
        return super().pop_screen()

    def _catch_signals(self) -> None:
        with suppress_and_log(AttributeError, NotImplementedError):  # Windows
            for number in (signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)

    async def on_mount(self) -> None:
        self.set_keymap(self.keymap.changes())
        if not self.is_headless:
            self._catch_signals()
            self.set_timer(_START_UP_SECONDS, _shorten_collections)
        archive, session, together = self._first
        if archive:
            self.browser = BrowserScreen(archive, session, together)
            await self.push_screen(self.browser)
            self.call_after_refresh(self.remember_place, archive.profile, together=bool(together))
        else:
            self._opening().welcome()

    def _opening(self) -> "Opening":
        from hermes_tui.ui.opening import Opening  # Off the start-up path.

        return Opening(self, self._browse, self._no_profile, read_only=self._read_only)

    def _on_signal(self, number: int) -> None:
        self._save_state()
        self.exit(return_code=128 + number)

    def _save_state(self) -> None:
        if self.browser:
            self.browser.save_state()

    def _fatal_error(self) -> None:
        """Replace Textual's crash report, which prints local variables: they hold transcripts and keys."""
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

    def _leave(self, handover: Handover | None = None) -> None:
        self._save_state()
        self.exit(handover)

    def action_quit_now(self) -> None:
        self.browser.unless_busy(self._leave) if self.browser else self._leave()

    def on_handover(self, handover: Handover) -> None:
        if self.browser:
            self.browser.unless_busy(partial(self._leave, handover))

    async def _browse(self, archive: Archive | None) -> None:
        """Replace the browser with one on this archive, or with nothing."""
        self._save_state()
        before, self.browser = self.browser, BrowserScreen(archive) if archive else None
        if archive:
            self.remember_place(archive.profile, together=False)
        if before:
            await self._close_browser(before, self.switch_screen(self.browser) if self.browser else self.pop_screen())
        elif self.browser:
            await self.push_screen(self.browser)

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
        if self.browser:
            await self._opening().offer_profiles(self.browser)

    def action_help_anywhere(self) -> None:
        from hermes_tui.ui.screens.help import Help

        if isinstance(self.screen, Help):
            self.screen.answer(None)
        elif isinstance(self.screen, BaseScreen):
            self.push_screen(Help(self.screen))

    def action_palette(self) -> None:
        actions = self.screen.active_actions() if isinstance(self.screen, BaseScreen) else []
        choices = [
            Choice(_(each.label), each.id, self.keymap.all_shown(each.id), each.names())
            for each in actions
            if each.id not in ("palette", "help_anywhere")
        ]
        self.ask(Picker(_("Actions"), choices), self.perform)

    def action_theme(self) -> None:
        self.ask(ThemePicker(self.available_themes, self.theme), partial(self.prefer, "theme"))
