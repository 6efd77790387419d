"""The app: which profile is open, the actions that work everywhere, and leaving cleanly."""

import asyncio
import shutil
import signal
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from textual import events

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.preferences import Preferences
from hermes_tui.config.profiles import Profile, active_hermes_profile, all_profiles, own_profile
from hermes_tui.config.settings import Settings
from hermes_tui.system.folders import shown_path
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _
from hermes_tui.ui.browser.screen import Browser
from hermes_tui.ui.garbage import IDLE_SECONDS, START_UP_SECONDS, Sweeper, keep_passes_short
from hermes_tui.ui.shell import Handover, Page, Shell

if TYPE_CHECKING:
    from hermes_tui.ui.dialogs.picker import Choice


class HermesApp(Shell):
    TITLE = "hermes-tui"
    CSS_PATH = "app.tcss"

    def __init__(
        self,
        settings: Settings,
        archive: Archive | None,
        session: str | None = None,
        *,
        read_only: bool = False,
        no_profile: str = "",
    ) -> None:
        """With no archive, `no_profile` says why, and a first screen offers the demo or a profile of our own."""
        super().__init__(settings, Preferences(archive.profile if archive else None))
        self._first = archive, session
        self._read_only = read_only
        self._no_profile = no_profile
        self.browser: Browser | None = None
        self._sweeper = Sweeper(lambda: self._is_busy)

    @property
    def _is_busy(self) -> bool:
        return bool(self.browser and self.browser.extras.is_busy)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent):
            self._sweeper.note_activity()
        await super().on_event(event)

    def _catch_signals(self) -> None:
        with tolerating(AttributeError, NotImplementedError):  # Windows
            for number in (signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)

    async def on_mount(self) -> None:
        if not self.is_headless:
            self._catch_signals()
            self.set_timer(START_UP_SECONDS, keep_passes_short)
        self.set_interval(IDLE_SECONDS, self._sweeper.sweep_if_idle)
        archive, session = self._first
        if archive:
            self.browser = Browser(archive, session)
            await self.push_screen(self.browser)
        else:
            from hermes_tui.ui.dialogs.welcome import Welcome

            await self.push_screen(Welcome(self._no_profile, self._profile_choices()))

    def _on_signal(self, number: int) -> None:
        self._save()
        self.exit(return_code=128 + number)

    def _save(self) -> None:
        if self.browser:
            self.browser.save_state()
        self.saving.wait(5)

    def _fatal_error(self) -> None:
        with tolerating(Exception):  # Whatever failed, the draft is worth a try.
            self._save()
        super()._fatal_error()

    def close(self) -> None:
        """Call once the app has ended. Blocks until runs have stored what they have."""
        self._close_browser()
        self.preferences.close()

    def _close_browser(self) -> None:
        browser, self.browser = self.browser, None
        if browser:
            browser.close()
            self.saving.wait(5)
            for lane in self.lanes:
                if lane is not self.saving:
                    lane.cancel()
                    lane.wait(1)
            for archive in browser.watching.archives():
                archive.close()

    def _unless_busy(self, go: Callable[[], object]) -> object:
        if not self._is_busy:
            return go()
        from hermes_tui.ui.dialogs.ask import confirm

        text = _("A run or an export is still going on. What has arrived so far will be kept.")
        return self.push_screen(confirm(_("Stop it?"), text, _("Stop it and leave"), _("Stay"), go))

    def leave(self, handover: Handover | None = None) -> object:
        def go() -> None:
            self._save()
            self.exit(handover)

        return self._unless_busy(go)

    def do_quit(self) -> object:
        return self.leave()

    def do_quit_now(self) -> object:
        return self.leave()

    def _profile_choices(self) -> "list[Choice]":
        from hermes_tui.ui.dialogs.picker import Choice

        def demo() -> Profile:
            from hermes_tui.demo.home import demo_profile

            return demo_profile()

        def first_use() -> Profile:
            from hermes_tui.agent.hermes.first_use import with_database

            return with_database(active_hermes_profile(), self.settings.agent)

        found = [profile for profile in all_profiles() if profile.exists]
        choices = [
            Choice(each.name, partial(self._switch, partial(Profile, *each)), shown_path(each.folder)) for each in found
        ]
        choices.append(Choice(_("Look around in the demo"), partial(self._switch, demo)))
        has_hermes = self.settings.agent.hermes_python or shutil.which("hermes")
        if has_hermes and not self._read_only and not any(profile.kind == "hermes" for profile in found):
            choices.append(Choice(_("Start Hermes' history, for a first chat"), partial(self._switch, first_use)))
        if own_profile() not in found and not self._read_only:
            choices.append(Choice(_("Start a profile of your own, for new chats"), partial(self._switch, own_profile)))
        return choices

    def _switch(self, profile: Callable[[], Profile]) -> object:
        async def go() -> None:
            archive = await asyncio.to_thread(lambda: Archive(profile(), read_only=self._read_only))
            self._save()
            await asyncio.to_thread(self._close_browser)
            self.lanes = [self.saving]
            self.browser = Browser(archive)
            await self.switch_screen(self.browser)

        return self._unless_busy(go)

    def do_profile(self) -> object:
        from hermes_tui.ui.dialogs.picker import Picker

        return self.push_screen(Picker(_("Switch profile"), self._profile_choices()))

    def _scopes(self) -> tuple[str, ...]:
        return self.screen.scopes() if isinstance(self.screen, Page) else ()

    def do_help(self) -> object:
        from hermes_tui.ui.dialogs.help import Help

        return self.push_screen(Help(self._scopes()))

    def do_help_anywhere(self) -> object:
        return self.do_help()

    def do_palette(self) -> object:
        from hermes_tui.ui.dialogs.picker import Choice, Picker

        actions = [action for action in self.available(self._scopes()) if action.id not in ("palette", "help_anywhere")]
        choices = [
            Choice(_(each.label), partial(self.perform, each.id), self.keymap.all_shown(each.id), aliases=each.names())
            for each in actions
        ]
        return self.push_screen(Picker(_("Command palette"), choices))

    def do_theme(self) -> object:
        from hermes_tui.ui.dialogs.picker import Choice, Picker

        def show(name: str) -> None:
            self.theme = name

        def choose(name: str) -> None:
            show(name)
            self.prefer("theme", name)

        before = self.theme
        choices = [
            Choice(name, partial(choose, name), _("dark") if theme.dark else _("light"), partial(show, name))
            for name, theme in sorted(self.available_themes.items())
        ]
        cursor = sorted(self.available_themes).index(before)
        return self.push_screen(Picker(_("Choose a theme"), choices, cursor, on_cancel=partial(show, before)))
