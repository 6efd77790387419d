"""The hits in the open conversation, and which of them the user is at."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from hermes_tui.archive.archive import Archive
from hermes_tui.index.query import Query
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.ui.lanes import Lane

if TYPE_CHECKING:
    from hermes_tui.index.matching import Hit


class Hits:
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._all: list[Hit] | None = None
        self.current: Hit | None = None

    @property
    def are_known(self) -> bool:
        return self._all is not None

    def reset(self, current: Hit | None = None) -> None:
        self._lane.cancel()
        self._all, self.current = None, current

    def look_up(self, archive: Archive, conversation_id: str, query: Query, then: Callable[[], object]) -> None:
        from hermes_tui.archive.searching import Searcher

        def found(hits: list[Hit]) -> None:
            self._all = list({hit.message_id: hit for hit in hits}.values())
            then()

        self._lane.run(lambda checkpoint: Searcher(archive, checkpoint).hits(query, [conversation_id]), found)

    def _position(self) -> int | None:
        wanted = self.current.message_id if self.current else None
        return next((at for at, hit in enumerate(self._all or ()) if hit.message_id == wanted), None)

    def label(self) -> str:
        if self._all is None:
            return ""
        if (position := self._position()) is None:
            return ngettext("{n} hit", "{n} hits", len(self._all))
        return _("{position} of {total}").format(position=position + 1, total=len(self._all))

    def step(self, direction: int, shown_id: int) -> Hit | None:
        """From the current hit, or else from the message in view. It wraps around at either end."""
        if not self._all:
            return None
        if (position := self._position()) is None:
            position = sum(hit.message_id < shown_id for hit in self._all) - (direction > 0)
        self.current = self._all[(position + direction) % len(self._all)]
        return self.current
