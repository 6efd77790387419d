"""What every widget may ask of the app: keys, colours, toasts, dialogs, saving and the clipboard."""

import asyncio
import inspect
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeVar

from textual import events, work
from textual.actions import ActionParseResult
from textual.app import App
from textual.binding import BindingType
from textual.dom import DOMNode
from textual.message import Message
from textual.notifications import SeverityLevel
from textual.screen import Screen
from textual.theme import BUILTIN_THEMES
from textual.widget import Widget

from hermes_tui.api.preferences import PreferenceName, Preferences
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import sanitise, valid_unicode
from hermes_tui.ui.keys import ACTIONS, Action, Keymap, bindings
from hermes_tui.ui.spans import Colours, default_theme, span, text_of, wrapped

_WIDEST_TOAST = 72
_LONGEST_CATCH_UP_SECONDS = 5
T = TypeVar("T")


@dataclass
class Handover(Message):
    """The user leaves for another program."""

    command: list[str]
    environment: dict[str, str]
    folder: Path


def absolute_path(typed: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(typed)))


def require_theme(settings: Settings) -> None:
    if settings.theme and settings.theme not in BUILTIN_THEMES:
        message = _("There is no theme “{name}”. Themes: {known}.")
        raise UserError(message.format(name=settings.theme, known=", ".join(BUILTIN_THEMES)))


class BaseApp(App[object], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(self, settings: Settings, preferences: Preferences) -> None:
        super().__init__()
        self.animation_level = "none"
        self.settings = settings
        self.keymap = Keymap(settings.keys)
        self.preferences = preferences
        self.last_copied = ""
        self.saving = ThreadPoolExecutor(1, "saving")
        """Writes to the notes, in order. Unlike a worker's, they finish when the app is left."""
        self.last_writes: list[Callable[[], None]] = []
        """Last writes, on the same thread. What they cannot save goes into `exit_messages`, for the terminal."""
        self.exit_messages: list[str] = []
        self._told_cannot_save = False
        self._warning_until = 0.0
        self._colours: tuple[str, Colours] | None = None
        self._consuming: Widget | None = None
        require_theme(settings)
        theme = settings.theme or preferences.get("theme")
        self.set_reactive(App.theme, str(theme) if theme in self.available_themes else default_theme())
        self.stylesheet.set_variables(self.get_css_variables())

    @property
    def colours(self) -> Colours:
        if self._colours is None or self._colours[0] != self.theme:
            self._colours = self.theme, Colours(self.get_css_variables())
        return self._colours[1]

    @property
    def export_folder(self) -> str:
        return str(self.settings.export_folder or self.preferences.get("export_folder") or ".")

    @property
    def export_path(self) -> Path:
        return absolute_path(self.export_folder)

    def save(self, write: Callable[[], object]) -> None:
        """Write to the notes in the background. Only the first failure is shown."""

        def attempt() -> None:
            try:
                write()
            except UserError as error:
                handled(error)
                if not self._told_cannot_save:
                    self._told_cannot_save = True
                    self.call_later(self.show_error, error)

        self.saving.submit(attempt)

    def on_unmount(self) -> None:
        for write in self.last_writes:
            self.saving.submit(write)

    async def saved(self) -> None:
        """Wait for the writes that have been asked for so far."""
        await asyncio.wrap_future(self.saving.submit(lambda: None))

    def prefer(self, name: PreferenceName, value: object) -> None:
        self.save(partial(self.preferences.put, name, value))

    def remember_place(self, profile: Profile, *, together: bool) -> None:
        """Have the next launch open here. The demo and a `--db` file are only visited."""

        def put() -> None:
            with suppress_and_log(UserError):
                self.preferences.put_place(profile.name, together)

        if profile.kind not in ("demo", "file"):
            self.saving.submit(put)

    def say(self, text: str, severity: SeverityLevel = "information") -> None:
        """Show a toast. It replaces the one before, unless that is a warning that may still be unread."""
        seconds, now = 3 + min(10, len(text) / 20), time.monotonic()
        if now > self._warning_until:
            self.clear_notifications()
        if severity != "information":
            self._warning_until = now + seconds
        # Textual measures a toast before it wraps it, and so cuts off the last line.
        cells = max(10, min(_WIDEST_TOAST, self.size.width - 8))
        lines = [text_of(spans) for line in sanitise(text).split("\n") for spans, _end in wrapped([span(line)], cells)]
        self.notify("\n".join(lines), severity=severity, markup=False, timeout=seconds)

    def show_error(self, error: UserError) -> None:
        self.say(str(error), "error")

    @work(group="clipboard", description="")
    async def copy(self, text: str, *, exact: bool = False) -> None:
        """Copy to the clipboard. `exact` keeps control characters, as a command, a diff or a file needs."""
        from hermes_tui.system.desktop import OSC52_LIMIT, copy_to_system  # Off the start-up path.

        self.last_copied = text = valid_unicode(text) if exact else sanitise(text)
        if sanitise(text) != text.replace("\r\n", "\n"):
            self.say(_("It holds control characters. Take care when you paste it into a terminal."), "warning")
        if await asyncio.wrap_future(self.saving.submit(copy_to_system, text)):
            self.say(_("Copied."))
            return
        how = _("That is too long for the terminal's clipboard.")
        if len(text.encode()) <= OSC52_LIMIT:
            self.copy_to_clipboard(text)
            how = _("Sent to the terminal's clipboard.")
        self.say(sentences(how, _("{key} saves it to a file.").format(key=self.keymap.shown("save_copy"))))

    def ask(self, dialog: Screen[T | None], then: Callable[[T], object]) -> None:
        """Show a dialog, and go on with its answer unless it is cancelled."""

        async def answered(answer: T | None) -> None:
            try:
                if answer is not None and inspect.isawaitable(result := then(answer)):
                    await result
            except UserError as error:
                self.show_error(error)

        self.push_screen(dialog, answered)

    async def perform(self, action_id: str) -> None:
        """Run an action as if its key had been pressed."""
        for active in self.screen.active_bindings.values():
            if active.binding.id == action_id:
                await self.run_action(active.binding.action, active.node)
                return

    async def run_action(
        self,
        action: "str | ActionParseResult",
        default_namespace: DOMNode | None = None,
        namespaces: Mapping[str, DOMNode] | None = None,
    ) -> bool:
        # Textual keeps a text box's keys from the bindings above it, but only before it has applied the keymap.
        if self._consuming and default_namespace is not self._consuming:
            return False
        try:
            return await super().run_action(action, default_namespace, namespaces)
        except UserError as error:
            self.show_error(error)
            return True

    async def on_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Key) or event.is_forwarded:
            await super().on_event(event)
            return
        await self._catch_up()
        if isinstance(self.screen, BaseScreen):
            await self.screen.ready_for_key()
        focused = self.focused
        self._consuming = focused if focused and focused.check_consume_key(event.key, event.character) else None
        try:
            await super().on_event(event)
        finally:
            self._consuming = None

    async def _catch_up(self) -> None:
        """Let the key before have its whole effect, so that a burst of keys does what slow typing would.

        Each widget has its own queue of messages. Without this, Enter could overtake the letters before it, and the
        letters after it could reach the pane that is about to lose the focus, and fire its actions.
        """
        seen = None
        while seen != (seen := (self.screen, self.focused)):
            for node in (self.focused or self.screen).ancestors_with_self[:-1]:
                done = asyncio.Event()
                if node.call_later(done.set):
                    with suppress_and_log(TimeoutError):
                        async with asyncio.timeout(_LONGEST_CATCH_UP_SECONDS):
                            await done.wait()


class BaseScreen(Screen[T], inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("page"), *bindings("global", "back")]
    app: BaseApp

    def _compositor_refresh(self) -> None:
        if not self.app._batch_count:  # noqa: SLF001 While the app starts, Textual would draw a frame and drop it.
            super()._compositor_refresh()

    def active_actions(self) -> list[Action]:
        """Give the actions that have a key where the focus is, the innermost first."""
        active = {each.binding.id for each in self.active_bindings.values()}
        return [action for actions in ACTIONS.values() for action in actions if action.id in active]

    def footer(self) -> dict[str, str]:
        """Give the actions for the footer and for help, the most useful first, each with its word."""
        words = {action.id: _(action.hint) for action in self.active_actions() if action.hint}
        words |= {} if "help" in words else {"help_anywhere": _("help")}
        return {name: word for name, word in (words | self.hints()).items() if word}

    def hints(self) -> dict[str, str]:
        """Give words for the footer, where the screen has better ones than the table. An empty one hides the action."""
        return {}

    async def ready_for_key(self) -> None:
        """Finish loading what the next key will act on."""

    async def action_help(self) -> None:
        await self.app.run_action("help_anywhere")
