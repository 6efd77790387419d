"""Keeping the vectors up to date in the background, for recall by meaning."""

from hermes_tui.api.archive import Archive
from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.ui.base import BaseScreen
from hermes_tui.ui.workers import in_thread

_REST_SECONDS = 30
"""A conversation is read whole for each update, so a busy one is not followed message by message."""
_TEXT_INDEX_WAIT_SECONDS = 2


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

    async def _update(self) -> None:
        def update(checkpoint: Checkpoint) -> int:
            from hermes_tui.api.recall import meaning_of

            return meaning_of(self._archive, self._settings).update(checkpoint=checkpoint)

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
