"""Reading a conversation off the UI thread: where it opens, where the user left off, and its search hits."""

import asyncio
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import CancelCheck
from hermes_tui.query.language import Query
from hermes_tui.query.terms import Hit
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.ui.panes.reader.view import TranscriptView
from hermes_tui.ui.transcript.pieces import DrawOptions, Place
from hermes_tui.ui.workers import FRAME_SECONDS, in_thread

if TYPE_CHECKING:
    from hermes_tui.agent.earlier_turns import Recovery
    from hermes_tui.ui.transcript.layout import TranscriptLayout


LINES_ABOVE_HIT = 4


class Visit(NamedTuple):
    """A request to show a conversation."""

    archive: Archive
    session: str
    query: Query = Query()
    hit: Hit | None = None
    at_session: bool = False
    """Open where `session` begins, not where the user left off."""
    keep_place: bool = False
    at_end: bool = False
    current_id: int | None = None
    """The message that was the current one, when coming back."""
    message_id: int | None = None
    """Open at this message of `session`'s chain, with its calls unfolded."""
    with_trash: bool = False

    @property
    def chain(self) -> str:
        """A hit may lie in one of the conversation's sub-agents."""
        return self.hit.chain if self.hit else self.session


class Bookmarks:
    """Remembers where the user left off in each conversation: by a message's id, or None for the end."""

    def __init__(self, view: TranscriptView) -> None:
        self._view = view
        self._unmoved: tuple[Place, bool] | None = None
        # The notes are written in the background, and may be unwritable.
        self._recent: dict[ConversationKey, tuple[int, int, int] | None] = {}

    def place_in(self, layout: "TranscriptLayout") -> Place | None:
        if not (saved := self._recent.get(layout.key, layout.archive.notes.get("position", layout.key.id))):
            return None
        message_id, piece, line = saved
        return None if (index := layout.index_of(message_id)) is None else layout.uncovered(Place(index, piece, line))

    def note_opening(self) -> None:
        """Note where a conversation opened. A place that the user never moved from, such as a hit, is not saved."""
        self._unmoved = self._view.top, self._view.follows_end

    def save(self, *, even_unmoved: bool = False) -> None:
        view, layout = self._view, self._view.shown
        if not (layout and layout.family and (entry := layout.entry(view.top.item))):
            return
        if even_unmoved or self._unmoved != (view.top, view.follows_end):
            self.note_opening()
            place = self._recent[layout.key] = None if view.follows_end else (entry.id, view.top.piece, view.top.line)
            view.app.save(partial(layout.archive.notes.put, "position", layout.key.id, place))


class Loaded(NamedTuple):
    layout: "TranscriptLayout"
    top: Place | None
    cursor: Place | None
    heading: str
    recovery: "Recovery | None"
    is_provisional: bool = False
    """A long conversation is shown first, and compared with the agent's files afterwards."""


class Loader(NamedTuple):
    """What a thread needs in order to read a conversation and draw its first screen."""

    visit: Visit
    options: DrawOptions
    height: int
    with_undone: bool
    before: "TranscriptLayout | None"
    bookmarks: Bookmarks

    def load(self, check_cancelled: CancelCheck) -> Loaded:
        from hermes_tui.ui.transcript.layout import TranscriptLayout

        archive, before = self.visit.archive, self.before if self.visit.keep_place else None
        family = archive.family(self.visit.chain, at_once=not self.visit.keep_place)
        family = family if self.visit.with_trash else family.outside_trash()
        heading = archive.heading(family.conversation)
        if before and before.shows(family, self.with_undone):
            return Loaded(before, None, None, heading, _recovery(before))
        layout = TranscriptLayout(archive, family, self.options, with_undone=self.with_undone)
        layout.toggled |= before.toggled if before else set()
        check_cancelled()
        top, cursor = self._opening_place(layout)
        # Drawn here, so that the UI thread finds the first screen ready.
        for _line in islice(layout.walk(top) if top else layout.walk(layout.end(), -1), self.height):
            check_cancelled()
        is_provisional = not self.visit.keep_place and archive.may_differ(family)
        return Loaded(layout, top, cursor, heading, _recovery(layout), is_provisional)

    def _opening_place(self, layout: "TranscriptLayout") -> tuple[Place | None, Place | None]:
        """Find the top of the screen and the current message."""
        from hermes_tui.ui.transcript.layout import reveal_hit, reveal_message

        visit = self.visit
        if visit.keep_place or visit.at_end:
            return None, None
        place = reveal_hit(layout, visit.hit) if visit.hit else None
        if place := place or (None if visit.message_id is None else reveal_message(layout, visit.message_id)):
            return layout.moved(place, -LINES_ABOVE_HIT), place
        if visit.at_session:
            return layout.start_of(visit.session), None
        current = None if visit.current_id is None else layout.index_of(visit.current_id)
        return self.bookmarks.place_in(layout), None if current is None else layout.uncovered(Place(current))


def _recovery(layout: "TranscriptLayout") -> "Recovery | None":
    """Check whether the conversation ends in a run that did not finish."""
    last = layout.item(len(layout.groups) - 1) if layout.groups else None
    if not (last and layout.family) or last.is_finished_reply:
        return None
    from hermes_tui.agent.earlier_turns import check_recovery  # The agent is a third of the start-up time.

    return check_recovery(layout.archive, layout.family)


class Hits:
    """Finds the hits in the background, and steps through them."""

    def __init__(self, current: Hit | None = None) -> None:
        self.current = current
        self.found: list[Hit] | None = None
        """None until they have been looked up."""
        self.steps_waiting: int | None = None
        """Steps that were asked for before that."""
        self._looking = asyncio.Lock()
        self._is_outdated = False

    async def look_up(self, key: ConversationKey, query: Query) -> None:
        """Find the hits. A look that is under way finishes first, or in a growing conversation none ever would."""
        from hermes_tui.api.search import hits_in  # Off the start-up path.

        self._is_outdated = True
        async with self._looking:
            if self._is_outdated:
                await asyncio.sleep(FRAME_SECONDS)
                self._is_outdated = False
                found = await in_thread(partial(hits_in, [key], query))
                self.found = list({hit.message_id: hit for hit in found[key]}.values())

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
