"""Recall by meaning in the app: turning it on, and keeping the vectors up to date in the background."""

from collections.abc import Callable

from hermes_tui.api.archive import Archive
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.text.i18n import _
from hermes_tui.ui.base import BaseScreen
from hermes_tui.ui.workers import in_thread

_REST_SECONDS = 30
"""A conversation is read whole for each update, so a busy one is not followed message by message."""
_TEXT_INDEX_WAIT_SECONDS = 2
_FIRST_SECONDS = 5
"""Of embedding after the download, before the search is tried again."""


class VectorUpdates:
    def __init__(self, screen: BaseScreen[None], archive: Archive) -> None:
        self._screen = screen
        self._archive = archive
        self._settings = screen.app.settings.recall.embeddings
        self._is_busy = self._is_behind = self._has_warned = False

    def catch_up(self) -> None:
        self._is_behind = self._settings.is_on
        if self._is_behind and not self._is_busy:
            self._is_busy, self._is_behind = True, False
            self._screen.run_worker(self._update(), group="vectors")

    async def offer(self, then: Callable[[], object]) -> None:
        """Ask whether to download the model. `then` is called once the newest conversations have their vectors."""
        from hermes_tui.api.recall import can_offer_meaning, meaning_of
        from hermes_tui.ui.dialogs.ask import yes_or_no

        app = self._screen.app
        if not can_offer_meaning(self._settings):
            app.say(
                _("Recall by meaning is on.") if self._settings.is_on else _("The settings turn recall by meaning off.")
            )
            return
        try:
            meaning = await in_thread(lambda check_cancelled: meaning_of(self._archive, self._settings))
            text = await in_thread(lambda check_cancelled: meaning.disclosure())
            if (
                await app.push_screen_wait(yes_or_no(_("Recall by meaning"), text, _("Download it"), _("Cancel")))
                != "yes"
            ):
                return
            app.say(_("Downloading the model…"))
            await in_thread(lambda check_cancelled: meaning.allow())
            left = await in_thread(
                lambda check_cancelled: meaning.update(check_cancelled=check_cancelled, seconds=_FIRST_SECONDS)
            )
        except UserError as error:
            app.show_error(error)
            return
        app.say(
            _("Recall by meaning is on. Older conversations follow in the background.")
            if left
            else _("Recall by meaning is on.")
        )
        then()

    async def _update(self) -> None:
        def update(check_cancelled: CancelCheck) -> int:
            from hermes_tui.api.recall import meaning_of

            meaning = meaning_of(self._archive, self._settings)
            if meaning.runs_here and not meaning.is_allowed:  # The list offers the download.
                return 0
            return meaning.update(check_cancelled=check_cancelled)

        rest = _REST_SECONDS
        try:
            if await in_thread(update):
                self._is_behind, rest = True, _TEXT_INDEX_WAIT_SECONDS
        except UserError as error:
            if not self._has_warned:
                self._screen.app.say(str(error), "warning")
            self._is_behind = self._has_warned = True
        self._screen.set_timer(rest, self._after_rest)

    def _after_rest(self) -> None:
        self._is_busy = False
        if self._is_behind:
            self.catch_up()
