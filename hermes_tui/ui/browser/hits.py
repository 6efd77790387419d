"""The hits in the open conversation, and which of them the user is at."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from hermes_tui.archive.archive import Archive
from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.query.language import Query
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.ui.lanes import let_frame_pass
from hermes_tui.ui.shell import Shell

if TYPE_CHECKING:
    from hermes_tui.query.matches import Hit


class Hits:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._lane = shell.lane(on_error=self._failed)
        self._looking = False
        self._next_look: Callable[[], None] | None = None
        self._all: list[Hit] | None = None
        self.current: Hit | None = None

    @property
    def are_known(self) -> bool:
        return self._all is not None

    @property
    def are_coming(self) -> bool:
        return self._looking

    def reset(self, current: Hit | None = None) -> None:
        self._lane.cancel()
        self._all, self.current, self._looking, self._next_look = None, current, False, None

    def look_up(self, archive: Archive, conversation_id: str, query: Query, then: Callable[[], object]) -> None:
        """One that is under way finishes first: in a conversation that keeps growing, none would ever do so."""
        from hermes_tui.archive.search import Searcher

        def work(checkpoint: Checkpoint) -> list[Hit]:
            let_frame_pass()
            return Searcher(archive, checkpoint).hits(query, [conversation_id])

        def found(hits: list[Hit]) -> None:
            self._all = list({hit.message_id: hit for hit in hits}.values())
            waiting, self._looking, self._next_look = self._next_look, False, None
            then()
            if waiting:
                waiting()

        if self._looking:
            self._next_look = partial(self.look_up, archive, conversation_id, query, then)
        else:
            self._looking = True
            self._lane.run(work, found)

    def _failed(self, error: UserError) -> None:
        self._looking, self._next_look = False, None
        self._shell.complain(error)

    def _position(self) -> int | None:
        wanted = self.current.message_id if self.current else None
        return next((at for at, hit in enumerate(self._all or ()) if hit.message_id == wanted), None)

    def label(self) -> str:
        if self._all is None:
            return ""
        if (position := self._position()) is None:
            return ngettext("{n} hit", "{n} hits", len(self._all))
        return _("{position} of {total}").format(position=f"{position + 1:,}", total=f"{len(self._all):,}")

    def step(self, steps: int, shown_id: int) -> Hit | None:
        """From the current hit, or else from the message in view. It wraps around at either end."""
        if not self._all:
            return None
        if (position := self._position()) is None:
            position = sum(hit.message_id < shown_id for hit in self._all) - (steps > 0)
        self.current = self._all[(position + steps) % len(self._all)]
        return self.current
