"""Which conversation the reader shows, and where it opens."""

from __future__ import annotations

import asyncio
import importlib
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from textual.content import Content

from hermes_tui.archive.archive import Archive, Family
from hermes_tui.archive.results import ConversationKey
from hermes_tui.errors import Checkpoint, StoreError, UserError
from hermes_tui.query.language import Query
from hermes_tui.text.figures import compact
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.browser.bookmarks import Bookmarks
from hermes_tui.ui.browser.hits import Hits
from hermes_tui.ui.reader.sheet import Place, Sheet, View
from hermes_tui.ui.reader.widget import Reader
from hermes_tui.ui.shell import Shell

if TYPE_CHECKING:
    from hermes_tui.agent.recovery import Recovery
    from hermes_tui.query.matches import Hit

_LINES_ABOVE_HIT = 4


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

    @property
    def chain(self) -> str:
        """A hit may lie in one of the conversation's sub-agents."""
        return self.hit.chain if self.hit else self.session


class _Loaded(NamedTuple):
    visit: Visit
    sheet: Sheet
    top: Place | None
    cursor: int | None
    heading: str
    recovery: Recovery | None


class Reading:
    def __init__(
        self, shell: Shell, opened: Callable[[Sheet | None], object], come_forward: Callable[[], object]
    ) -> None:
        """`opened` gets each sheet just before it is shown."""
        self._shell = shell
        self._opened = opened
        self._come_forward = come_forward
        self.widget = Reader(self.open_relative)
        self.visit: Visit | None = None
        self.heading = ""
        self.recovery: Recovery | None = None
        self.with_undone = False
        self.trail: list[Visit] = []
        """Where Esc leads back to, after walking to a relative."""
        self.bookmarks = Bookmarks(shell, self.widget)
        self._hits = Hits(shell)
        self._steps_waiting: int | None = None
        self._shown: Visit | None = None
        self._switches = View(shell.colours)
        self.loading = shell.lane(on_error=self._failed)

    @property
    def family(self) -> Family | None:
        return self.widget.sheet.family if self.widget.sheet else None

    def current(self) -> tuple[Sheet, Family]:
        sheet = self.widget.sheet
        if not (sheet and sheet.family):
            raise UserError(_("No conversation is open."))
        return sheet, sheet.family

    def root_key(self) -> ConversationKey | None:
        """The listed conversation that the open one is, or belongs to."""
        sheet = self.widget.sheet
        return ConversationKey(sheet.archive, sheet.family.root_id) if sheet and sheet.family else None

    async def settled(self) -> None:
        """A key acts on the row under the cursor, also when it comes before that row has been loaded."""
        if self.visit and not self.visit.keep_place and self._shown is not self.visit:
            self.loading.cancel()
            try:
                self._show(await asyncio.to_thread(self._loader(self.visit), lambda: None))
            except UserError as error:
                self._failed(error)

    def open(self, visit: Visit, *, delay: float = 0) -> None:
        """`delay` lets a held key run past conversations without loading each."""
        if not visit.keep_place:
            self.bookmarks.save()
        self.visit = visit
        load = self._loader(visit)

        def work(checkpoint: Checkpoint) -> _Loaded:
            time.sleep(delay)
            checkpoint()
            return load(checkpoint)

        self.loading.run(work, self._show)

    def _loader(self, visit: Visit) -> Callable[[Checkpoint], _Loaded]:
        view = self.widget.view(self._switches)._replace(terms=tuple(visit.query.terms))
        return partial(self._load, visit, view, self.widget.height, self.with_undone, self.widget.sheet)

    def _load(
        self, visit: Visit, view: View, height: int, with_undone: bool, before: Sheet | None, checkpoint: Checkpoint
    ) -> _Loaded:
        archive = visit.archive
        family = archive.family(visit.chain)
        if visit.keep_place and before and before.shows(family, with_undone):
            return _Loaded(visit, before, None, None, self.heading, self._recovery(before))
        sheet = Sheet(archive, family, view, with_undone=with_undone)
        sheet.toggled |= before.toggled if visit.keep_place and before else set()
        checkpoint()
        top, cursor = self._opening_place(visit, sheet)
        # Drawn here, so that the UI thread finds the first screen ready.
        for _line in islice(sheet.walk(top) if top else sheet.walk(sheet.end(), -1), height):
            checkpoint()
        return _Loaded(visit, sheet, top, cursor, archive.heading(family.conversation), self._recovery(sheet))

    @staticmethod
    def _recovery(sheet: Sheet) -> Recovery | None:
        last = sheet.item(len(sheet.groups) - 1) if sheet.groups else None
        if not (last and sheet.family) or last.is_finished_reply:
            return None
        from hermes_tui.agent.recovery import check_recovery

        if recovery := check_recovery(sheet.archive, sheet.family):
            importlib.import_module("hermes_tui.ui.writer.writing")  # It draws the check, and takes 100 ms to import.
        return recovery

    def _opening_place(self, visit: Visit, sheet: Sheet) -> tuple[Place | None, int | None]:
        """The top of the screen, and the current message."""
        if visit.keep_place or visit.at_end or not sheet.family:
            return None, None
        if visit.hit and (index := sheet.index_of(visit.hit.message_id)) is not None:
            return sheet.moved(sheet.reveal_hit(index, visit.hit.message_id), -_LINES_ABOVE_HIT), index
        if visit.at_session:
            return sheet.start_of(visit.session), None
        current = None if visit.current_id is None else sheet.index_of(visit.current_id)
        return self.bookmarks.place_in(sheet, sheet.family.conversation.id), current

    def _same_place(self, sheet: Sheet, before: Sheet) -> tuple[Place | None, int | None]:
        """The reader's top and current message, found again in a newer sheet."""

        def moved(index: int) -> int | None:
            entry = before.entry(index)
            return sheet.index_of(entry.id, entry.piece) if entry else None

        top = self.widget.top
        if top.item != before.tail_index and (item := moved(top.item)) is not None:
            top = top._replace(item=item)
        return None if self.widget.follows_end else top, moved(self.widget.cursor)

    def _show(self, loaded: _Loaded) -> None:
        visit, sheet, top, cursor, self.heading, self.recovery = loaded
        before, self._shown = self.widget.sheet, visit
        if visit.keep_place and before and before.groups:
            top, cursor = self._same_place(sheet, before)
        if not visit.keep_place:
            self._forget_hits(visit.hit)
        self._opened(sheet)
        self.widget.show(sheet, top, cursor)
        if not visit.keep_place:
            self.bookmarks.note_opening()
        self._label()
        if visit.query.required:
            self._look_up_hits(visit.query)

    def _failed(self, error: UserError) -> None:
        if not (self.visit and self.visit.keep_place and isinstance(error, StoreError)):
            self.clear(str(error))

    def clear(self, why: str = "", blank: Archive | None = None) -> None:
        """With `blank`, an empty conversation that is about to begin."""
        self.bookmarks.save()
        self.loading.cancel()
        self.visit, self.heading, self.recovery = None, "", None
        self._forget_hits()
        self.widget.empty_text = one_line(why)
        sheet = Sheet(blank, None, self.widget.view(self._switches)) if blank else None
        self._opened(sheet)
        self.widget.show(sheet)
        self._label()

    def reload(self) -> None:
        if (visit := self.visit) and (visit.keep_place or visit is self._shown):
            self.open(visit._replace(session=visit.chain, hit=None, keep_place=True))
        elif visit:
            self.open(visit)

    def _label(self) -> None:
        family, title, facts = self.family, "", []
        if family:
            conversation, usage = family.conversation, family.conversation.usage_total
            title = f"{_('sub-agent')} › {self.heading}" if family.is_subagent else self.heading
            facts = [self._hits.label(), conversation.surface]
            if len(conversation.chain) > 1:
                facts.append(ngettext("{n} part", "{n} parts", len(conversation.chain)))
            if usage.tokens or usage.cost:
                facts += [_("{n} tokens").format(n=compact(usage.tokens)), usage.cost_label]
        self.widget.border_title = Content(one_line(title))
        self.widget.border_subtitle = Content(one_line(" · ".join(filter(None, facts))))

    def _look_up_hits(self, query: Query) -> None:
        if key := self.root_key():
            self._hits.look_up(*key, query, self._hits_found)

    def _hits_found(self) -> None:
        steps, self._steps_waiting = self._steps_waiting, None
        self._label()
        if steps is not None:
            self._step_hit(steps)

    def _forget_hits(self, current: Hit | None = None) -> None:
        self._hits.reset(current)
        self._steps_waiting = None

    def find(self, query: Query) -> None:
        """Mark these terms in the open conversation, and go to the nearest."""
        if self.visit and (sheet := self.widget.sheet):
            self.visit = self._shown = self.visit._replace(query=query)
            self._forget_hits()
            self.widget.switch(sheet.view._replace(terms=tuple(query.terms)))
            self._label()
            if query.required:
                self._step_hit(0)

    def _step_hit(self, steps: int) -> None:
        visit, sheet = self.visit, self.widget.sheet
        if not (visit and sheet and sheet.family and visit.query.required):
            message = _("There is no search to step through. {key} finds in this conversation.")
            raise UserError(message.format(key=self._shell.keymap.shown("find")))
        if not self._hits.are_known:
            self._steps_waiting = (self._steps_waiting or 0) + steps
            if not self._hits.are_coming:
                self._look_up_hits(visit.query)
            return
        in_view = sheet.entry(self.widget.top.item)
        hit = self._hits.step(steps, in_view.id if in_view else 0)
        if hit and hit.chain != sheet.family.conversation.id:
            self.open(visit._replace(hit=hit, keep_place=False, at_end=False))
        elif hit and (index := sheet.index_of(hit.message_id)) is not None:
            with self.widget.reading():
                self.widget.go_to(sheet.reveal_hit(index, hit.message_id), lead=_LINES_ABOVE_HIT)
        self._label()

    def do_next_hit(self) -> None:
        self._step_hit(1)

    def do_previous_hit(self) -> None:
        self._step_hit(-1)

    def open_relative(self, session_id: str) -> None:
        if (visit := self.visit) and (family := self.family):
            self._come_forward()
            if session_id not in family.conversation.chain:
                self.bookmarks.save(even_unmoved=True)
                entry = self.current()[0].entry(self.widget.cursor)
                back = Visit(visit.archive, family.conversation.id, visit.query)
                self.trail.append(back._replace(current_id=entry.id if entry else None))
            self.open(Visit(visit.archive, session_id, visit.query, at_session=True))

    def do_tools(self) -> None:
        self._switches = self._switches._replace(tools=not self._switches.tools)
        self._apply_switches()

    def do_reasoning(self) -> None:
        self._switches = self._switches._replace(reasoning=not self._switches.reasoning)
        self._apply_switches()

    def _apply_switches(self) -> None:
        if sheet := self.widget.sheet:
            sheet.toggled.clear()
            self.widget.switch(self._switches._replace(terms=sheet.view.terms))

    def do_undone(self) -> None:
        self.with_undone = not self.with_undone
        self._shell.say(_("Undone turns are shown.") if self.with_undone else _("Undone turns are hidden."))
        self.reload()
