"""The hits in the open conversation, and which of them the user is at."""

import asyncio
from collections.abc import Callable
from functools import partial

from textual.widget import Widget

from hermes_tui.api.results import ConversationKey
from hermes_tui.query.language import Query
from hermes_tui.query.matches import Hit
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.ui.workers import FRAME_SECONDS, in_thread, start_worker


class Hits:
    """Finds the hits in the background, and steps through them."""

    def __init__(self, reader: Widget, on_found: Callable[[int | None], None], current: Hit | None = None) -> None:
        """`on_found` is called after each look-up, with the steps that waited for it."""
        self._reader, self._on_found = reader, on_found
        self.current = current
        self.found: list[Hit] | None = None
        """None until they have been looked up."""
        self.steps_waiting: int | None = None
        """Steps that were asked for before that."""
        self.is_looking = self._is_outdated = False

    def look_up(self, key: ConversationKey, query: Query) -> None:
        """Find the hits. A look that is under way finishes first, or in a growing conversation none ever would."""
        self._is_outdated = True
        if not self.is_looking:
            self.is_looking = True
            start_worker(self._reader, partial(self._look_up, key, query), "hits")

    async def _look_up(self, key: ConversationKey, query: Query) -> None:
        from hermes_tui.api.search import hits_in  # Off the start-up path.

        try:
            while self._is_outdated:
                await asyncio.sleep(FRAME_SECONDS)
                self._is_outdated = False
                found = await in_thread(partial(hits_in, [key], query))
                self.found = list({hit.message_id: hit for hit in found[key]}.values())
                steps, self.steps_waiting = self.steps_waiting, None
                self._on_found(steps)
        finally:
            self.is_looking = False

    def _position(self) -> int | None:
        wanted = self.current and self.current.message_id
        return next((at for at, hit in enumerate(self.found or ()) if hit.message_id == wanted), None)

    def label(self) -> str:
        if self.found is None:
            return ""
        if (position := self._position()) is None:
            return ngettext("{n} hit", "{n} hits", len(self.found))
        return _("{position} of {total}").format(position=f"{position + 1:,}", total=f"{len(self.found):,}")

    def step(self, steps: int, shown_id: int) -> Hit | None:
        """Step from the current hit, or else from the message in view. It wraps around at either end."""
        if not self.found:
            return None
        if (position := self._position()) is None:
            position = sum(hit.message_id < shown_id for hit in self.found) - (steps > 0)
        self.current = self.found[(position + steps) % len(self.found)]
        return self.current
