"""Which conversation the reader shows, where it opens, and stepping through hits."""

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
from hermes_tui.errors import UserError
from hermes_tui.index.query import Query
from hermes_tui.store.database import StoreError
from hermes_tui.text.figures import compact
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.lanes import Checkpoint
from hermes_tui.ui.reader.sheet import Place, Sheet, View
from hermes_tui.ui.reader.widget import Reader
from hermes_tui.ui.shell import Shell

if TYPE_CHECKING:
    from hermes_tui.agent.recovery import Recovery
    from hermes_tui.index.matching import Hit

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
        self._hits: list[Hit] | None = None
        self._hit: Hit | None = None
        self._shown: Visit | None = None
        self._switches = View(shell.colours)
        self._opened_at: tuple[Place, bool] | None = None
        self._positions: dict[tuple[Archive, str], list[int] | None] = {}
        self.loading = shell.lane(on_error=self._failed)
        self._finding = shell.lane()

    @property
    def family(self) -> Family | None:
        return self.widget.sheet.family if self.widget.sheet else None

    def current(self) -> tuple[Sheet, Family]:
        sheet = self.widget.sheet
        if not (sheet and sheet.family):
            raise UserError(_("No conversation is open."))
        return sheet, sheet.family

    def root_key(self) -> tuple[Archive, str] | None:
        """The listed conversation that the open one is, or belongs to."""
        sheet = self.widget.sheet
        return (
            (sheet.archive, sheet.family.lineage.root_of(sheet.family.conversation.id))
            if sheet and sheet.family
            else None
        )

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
            self.remember_place()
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
        family = archive.family(visit.hit.chain if visit.hit else visit.session)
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
        if not (last and sheet.family) or (
            last.message and last.message.role == "assistant" and not last.tools and not last.message.label
        ):
            return None
        from hermes_tui.agent.recovery import check_recovery

        if recovery := check_recovery(sheet.archive, sheet.family):
            importlib.import_module("hermes_tui.ui.writer.writing")  # It draws the check, and takes 100 ms to import.
        return recovery

    def _opening_place(self, visit: Visit, sheet: Sheet) -> tuple[Place | None, int | None]:
        if visit.keep_place or visit.at_end or not sheet.family:
            return None, None
        if visit.hit and (index := sheet.index_of(visit.hit.message_id)) is not None:
            return sheet.moved(sheet.reveal_hit(index, visit.hit.message_id), -_LINES_ABOVE_HIT), index
        if visit.at_session:
            return Place(
                next(
                    (at for at, group in enumerate(sheet.groups) if group[0].session_id == visit.session),
                    sheet.tail_index,
                )
            ), None
        key = sheet.family.conversation.id
        saved = self._positions.get((sheet.archive, key), sheet.archive.notes.recall("position", key))
        index = sheet.index_of(saved[0]) if saved else None
        return (Place(index, *saved[1:]), None) if saved and index is not None else (None, None)

    def _show(self, loaded: _Loaded) -> None:
        visit, sheet, top, cursor, self.heading, self.recovery = loaded
        reader, before, self._shown = self.widget, self.widget.sheet, visit
        if visit.keep_place and before and before.groups:
            places = [
                sheet.index_of(entry.id, entry.piece) if (entry := before.entry(at)) else None
                for at in (reader.top.item, reader.cursor)
            ]
            if not reader.follows_end:
                top = reader.top._replace(
                    item=reader.top.item if places[0] is None or reader.top.item == before.tail_index else places[0]
                )
            cursor = places[1]
        else:
            self._hit = visit.hit
        self._hits = None
        self._opened(sheet)
        reader.show(sheet, top, cursor)
        if not visit.keep_place:
            self._opened_at = reader.top, reader.follows_end
        self._label()
        if visit.query.required:
            self._find_hits(visit, sheet, lambda: None)

    def _failed(self, error: UserError) -> None:
        if not (self.visit and self.visit.keep_place and isinstance(error, StoreError)):
            self.clear(str(error))

    def clear(self, why: str = "", blank: Archive | None = None) -> None:
        """With `blank`, an empty conversation that is about to begin."""
        self.remember_place()
        self.loading.cancel()
        self.visit, self.heading, self.recovery, self._hits, self._hit = None, "", None, None, None
        self.widget.empty_text = one_line(why)
        sheet = Sheet(blank, None, self.widget.view(self._switches)) if blank else None
        self._opened(sheet)
        self.widget.show(sheet)
        self._label()

    def reload(self) -> None:
        if (visit := self.visit) and (visit.keep_place or visit is self._shown):
            self.open(
                visit._replace(session=visit.hit.chain if visit.hit else visit.session, hit=None, keep_place=True)
            )
        elif visit:
            self.open(visit)

    def remember_place(self) -> None:
        reader, sheet = self.widget, self.widget.sheet
        if not (sheet and sheet.family and (entry := sheet.entry(reader.top.item))) or self._opened_at == (
            reader.top,
            reader.follows_end,
        ):
            return
        self._opened_at = reader.top, reader.follows_end
        key, place = sheet.family.conversation.id, None if reader.follows_end else [entry.id, *reader.top[1:]]
        self._positions[sheet.archive, key] = place
        self._shell.save(partial(sheet.archive.notes.remember, "position", key, place))

    def _label(self) -> None:
        family, title, subtitle = self.family, "", ""
        if family:
            c, usage = family.conversation, family.conversation.usage_total
            title = f"{_('sub-agent')} › {self.heading}" if family.is_subagent else self.heading
            facts = [c.surface, ngettext("{n} part", "{n} parts", len(c.chain)) if len(c.chain) > 1 else ""]
            facts += (
                [_("{n} tokens").format(n=compact(usage.tokens)), usage.cost_label]
                if usage.tokens or usage.cost
                else []
            )
            subtitle = " · ".join(filter(None, [self._hit_label(), *facts]))
        self.widget.border_title = Content(one_line(title))
        self.widget.border_subtitle = Content(one_line(subtitle))

    def _hit_position(self) -> int | None:
        hit = self._hit
        return next((at for at, each in enumerate(self._hits or ()) if hit and each.message_id == hit.message_id), None)

    def _hit_label(self) -> str:
        if self._hits is None:
            return ""
        position = self._hit_position()
        if position is None:
            return ngettext("{n} hit", "{n} hits", len(self._hits))
        return _("{position} of {total}").format(position=position + 1, total=len(self._hits))

    def _find_hits(self, visit: Visit, sheet: Sheet, then: Callable[[], object]) -> None:
        from hermes_tui.archive.searching import Searcher

        def found(hits: list[Hit]) -> None:
            if self.widget.sheet is sheet:
                self._hits = list({hit.message_id: hit for hit in hits}.values())
                self._label()
                then()

        root = sheet.family.lineage.root_of(sheet.family.conversation.id) if sheet.family else ""
        self._finding.run(lambda checkpoint: Searcher(visit.archive, checkpoint).hits(visit.query, [root]), found)

    def find(self, query: Query) -> None:
        """Mark these terms in the open conversation, and go to the nearest."""
        if self.visit and (sheet := self.widget.sheet):
            self.visit = self._shown = self.visit._replace(query=query)
            self._hit = self._hits = None
            self.widget.switch(sheet.view._replace(terms=tuple(query.terms)))
            self._label()
            self._finding.cancel()
            if query.required:
                self._step_hit(0)

    def _step_hit(self, direction: int) -> None:
        visit, sheet = self.visit, self.widget.sheet
        if not (visit and sheet and sheet.family and visit.query.required):
            raise UserError(
                _("There is no search to step through. {key} finds in this conversation.").format(
                    key=self._shell.keymap.shown("find")
                )
            )
        if self._hits is None:
            self._find_hits(visit, sheet, lambda: self._step_hit(direction))
            return
        if not self._hits:
            return
        if (position := self._hit_position()) is None:
            entry = sheet.entry(self.widget.top.item)
            position = sum(hit.message_id < (entry.id if entry else 0) for hit in self._hits) - (direction > 0)
        hit = self._hit = self._hits[(position + direction) % len(self._hits)]
        if hit.chain != sheet.family.conversation.id:
            self.open(visit._replace(hit=hit, keep_place=False, at_end=False))
        elif (index := sheet.index_of(hit.message_id)) is not None:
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
                self._opened_at = None
                self.trail.append(Visit(visit.archive, family.conversation.id, visit.query))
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
