"""What every screen needs from the app: keys, colours, threads, messages and the clipboard."""

import asyncio
import inspect
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

from textual import events
from textual.app import App
from textual.binding import BindingType
from textual.notifications import SeverityLevel
from textual.screen import Screen
from textual.theme import BUILTIN_THEMES
from textual.widget import Widget

from hermes_tui.archive.preferences import PreferenceName, Preferences
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.keys import Action, Keymap
from hermes_tui.ui.lanes import Lane
from hermes_tui.ui.spans import span, text_of, wrapped

DEFAULT_THEME = "tokyo-night"
_WIDEST_TOAST = 72
# A text box keeps these, although they also move a list.
_EDITING_KEYS = ("home", "end", "ctrl+u", "ctrl+d")


class Handover(NamedTuple):
    """A program to run in our place once the app has ended."""

    command: list[str]
    environment: dict[str, str]
    folder: Path


def require_theme(settings: Settings) -> None:
    if settings.theme and settings.theme not in BUILTIN_THEMES:
        message = _("There is no theme “{name}”. Themes: {known}.")
        raise UserError(message.format(name=settings.theme, known=", ".join(BUILTIN_THEMES)))


class Shell(App[object], inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = []
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(self, settings: Settings, preferences: Preferences) -> None:
        super().__init__()
        self.animation_level = "none"
        self.settings = settings
        self.keymap = Keymap(settings.keys)
        self.preferences = preferences
        self.lanes: list[Lane] = []
        self.saving = self.lane(keeps_all=True, on_error=self._cannot_save)
        self.last_copied = ""
        self.crash_report = ""
        self._told_cannot_save = False
        self._warning_until = 0.0
        self._colours: tuple[str, Colours] | None = None
        require_theme(settings)
        theme = settings.theme or preferences.get("theme")
        self.set_reactive(App.theme, str(theme) if theme in self.available_themes else DEFAULT_THEME)
        self.stylesheet.set_variables(self.get_css_variables())

    @property
    def colours(self) -> Colours:
        if self._colours is None or self._colours[0] != self.theme:
            self._colours = self.theme, Colours(self.get_css_variables())
        return self._colours[1]

    def post(self, work: Callable[[], object]) -> None:
        """From any thread."""
        try:
            self.call_later(self.attempt, work)
        except RuntimeError:  # The event loop has closed.
            return

    def lane(self, *, keeps_all: bool = False, on_error: Callable[[UserError], object] | None = None) -> Lane:
        self.lanes.append(Lane(self.post, on_error or self.complain, keeps_all=keeps_all))
        return self.lanes[-1]

    def retire(self, lane: Lane) -> None:
        lane.cancel()
        self.lanes = [each for each in self.lanes if each is not lane or each.busy]

    def save(self, write: Callable[[], object]) -> None:
        self.saving.run(lambda checkpoint: write())

    def prefer(self, name: PreferenceName, value: object) -> None:
        self.save(lambda: self.preferences.put(name, value))

    def _cannot_save(self, error: UserError) -> None:
        if not self._told_cannot_save:
            self._told_cannot_save = True
            self.complain(error)

    def say(self, text: str, severity: SeverityLevel = "information") -> None:
        """News replaces earlier news, but never a warning that may still be unread."""
        seconds, now = 3 + min(10, len(text) / 20), time.monotonic()
        if now > self._warning_until:
            self.clear_notifications()
        if severity != "information":
            self._warning_until = now + seconds
        # Textual measures a toast before it wraps it, and so cuts off the last line.
        cells = max(10, min(_WIDEST_TOAST, self.size.width - 8))
        lines = [text_of(spans) for line in sanitise(text).split("\n") for spans, _end in wrapped([span(line)], cells)]
        self.notify("\n".join(lines), severity=severity, markup=False, timeout=seconds)

    def complain(self, error: UserError) -> None:
        self.say(str(error), "error")

    def copy(self, text: str) -> None:
        from hermes_tui.system.clipboard import OSC52_LIMIT, copy_to_system

        self.last_copied = text = sanitise(text)

        def copied(by_system: bool) -> None:
            if by_system:
                self.say(_("Copied."))
                return
            how = _("That is too long for the terminal's clipboard.")
            if len(text.encode()) <= OSC52_LIMIT:
                self.copy_to_clipboard(text)
                how = _("Sent to the terminal's clipboard.")
            self.say(sentences(how, _("{key} saves it to a file.").format(key=self.keymap.shown("save_copy"))))

        self.saving.run(lambda checkpoint: copy_to_system(text), copied)

    def leave(self, handover: Handover | None = None) -> object:
        """End the app, after asking if work is still going on."""
        raise NotImplementedError

    def _handler(self, action_id: str) -> Callable[[], object] | None:
        owners = self.screen.owners() if isinstance(self.screen, Page) else ()
        handlers = (getattr(owner, f"do_{action_id}", None) for owner in chain(owners, [self]))
        return next(filter(None, handlers), None)

    def available(self, scopes: Sequence[str]) -> list[Action]:
        return [action for action in self.keymap.actions(scopes) if self._handler(action.id)]

    async def perform(self, action_id: str) -> bool:
        if (handler := self._handler(action_id)) is None:
            return False
        if isinstance(self.screen, Page):
            await self.screen.before(action_id)
        await self.attempt(handler)
        return True

    async def attempt(self, action: Callable[[], object]) -> None:
        try:
            if inspect.isawaitable(result := action()):
                await result
        except UserError as error:
            self.complain(error)

    async def on_event(self, event: events.Event) -> None:
        # Keys are handled here, in order. If they bubbled up from widgets, the letters typed right after `/`
        # would reach the list before the search box had the focus, and fire actions.
        if not (isinstance(event, events.Key) and not event.is_forwarded and await self._press(event)):
            await super().on_event(event)

    async def _press(self, key: events.Key) -> bool:
        page, focused = self.screen, self.focused
        if not isinstance(page, Page):
            return False
        if focused and page.typing:
            if key.is_printable:
                return False
            await _caught_up(focused)
            if key.key == "ctrl+c" and (selected := getattr(focused, "selected_text", "")):
                self.copy(selected)
                return True
            if key.key in _EDITING_KEYS and await self._edit(page, key):
                return True
        if key.is_printable and page.deaf_to_letters:
            return False
        for action_id in self.keymap.bound_to(page.scopes(), key.key, key.character if key.is_printable else None):
            if await self.perform(action_id):
                return True
        return page.typing and await self._edit(page, key)

    async def _edit(self, page: "Page", key: events.Key) -> bool:
        if bound := page.active_bindings.get(key.key):
            await self.run_action(bound.binding.action, bound.node)
        return bound is not None

    def _fatal_error(self) -> None:
        """Textual's own report prints local variables, which hold transcripts and keys."""
        from hermes_tui.system.crash import report_crash

        self.crash_report = report_crash(self._exception or RuntimeError())
        self.panic()


async def _caught_up(widget: Widget) -> None:
    """Wait until a text box has taken in the characters before this key."""
    done = asyncio.Event()
    if widget.call_later(done.set):
        await asyncio.wait([asyncio.ensure_future(done.wait())], timeout=5)


def shell_of(node: Widget) -> Shell:
    return cast(Shell, node.app)


class Page(Screen[Any], inherit_bindings=False):
    """A screen whose keys come from the table. An action `x` is a method `do_x` on one of its `owners`."""

    SCOPES: ClassVar[tuple[str, ...]] = ()

    @property
    def shell(self) -> Shell:
        return shell_of(self)

    @property
    def typing(self) -> bool:
        return getattr(self.focused, "takes_text", False)

    @property
    def deaf_to_letters(self) -> bool:
        """For a question that came up unasked: someone may be in the middle of typing."""
        return False

    def scopes(self) -> tuple[str, ...]:
        return (*self.SCOPES, "global") if self.typing else (*self.SCOPES, "move", "page", "global")

    def hints(self) -> dict[str, str]:
        """Words for the footer, where the page has better ones than the table. An empty one hides the action."""
        return {}

    def owners(self) -> Iterable[object]:
        return self, self.focused

    async def before(self, action_id: str) -> None:
        """A chance to get ready for an action."""
