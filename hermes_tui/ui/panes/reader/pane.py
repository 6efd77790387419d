"""The reader: which conversation it shows, and stepping through its hits and relatives."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message

from hermes_tui.api.archive import Archive, NoSession
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.model.labels import link_name, whereabouts
from hermes_tui.model.records import Link
from hermes_tui.query.language import Query
from hermes_tui.query.matches import Hit
from hermes_tui.system.log import handled
from hermes_tui.text.figures import compact
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.actions import bindings
from hermes_tui.ui.dialogs.picker import Choice
from hermes_tui.ui.panes.reader.header import Header
from hermes_tui.ui.panes.reader.hits import Hits
from hermes_tui.ui.panes.reader.loading import LINES_ABOVE_HIT, Bookmarks, Loaded, Loader, Visit
from hermes_tui.ui.panes.reader.message_actions import MessageActions
from hermes_tui.ui.panes.reader.view import TranscriptView
from hermes_tui.ui.transcript.places import DrawOptions, Place
from hermes_tui.ui.workers import in_thread, start_worker

if TYPE_CHECKING:
    from hermes_tui.agent.recovery import Recovery
    from hermes_tui.ui.run_state import RunState
    from hermes_tui.ui.transcript.layout import TranscriptLayout


class ReaderPane(TranscriptView):
    BINDINGS: ClassVar[list[BindingType]] = bindings("reader")

    @dataclass
    class ForkWanted(Message):
        message_id: int
        prompt: str | None = None
        """The text to edit and send in that message's place; without it, the fork goes on after the message."""

    class Opened(Message):
        """Another conversation is shown, or more of this one."""

    class WentToRelative(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.visit: Visit | None = None
        self.heading = ""
        self.recovery: Recovery | None = None
        self.with_undone = False
        self.names_profile = False
        self.trail: list[Visit] = []
        """Where Esc leads back to, after walking to a relative."""
        self.bookmarks = Bookmarks(self)
        self.arrived = asyncio.Event()
        """Clear while another conversation than the shown one is being loaded."""
        self.arrived.set()
        self._hits = Hits(self, self._hits_found)
        self._message_actions = MessageActions(self)
        self._runs: Sequence[RunState] = ()
        self._switches = DrawOptions(self.app.colours)

    def current_session(self) -> str:
        """Return the part that the user is in. From the list, that is the root."""
        layout, family = self.current()
        entry = layout.entry(self.cursor) if self.takes_keys else None
        return entry.session_id if entry else family.conversation.id

    def root_key(self) -> ConversationKey | None:
        """The listed conversation that the open one is, or belongs to."""
        layout = self.shown
        return ConversationKey(layout.archive, layout.family.root_id) if layout and layout.family else None

    def open(self, visit: Visit, *, delay: float = 0) -> None:
        """Load a conversation and show it. `delay` lets a held key run past conversations without loading each."""
        if not visit.keep_place:
            self.bookmarks.save()
            self.arrived.clear()
        self.visit = visit
        self._load(visit, delay)

    @work(exclusive=True, group="load", description="")
    async def _load(self, visit: Visit, delay: float) -> None:
        await asyncio.sleep(delay)
        options = self.options(self._switches)._replace(terms=tuple(visit.query.terms))
        try:
            loaded = await in_thread(
                Loader(visit, options, self.height, self.with_undone, self.shown, self.bookmarks).load
            )
        except UserError as error:
            handled(error)
            if isinstance(error, NoSession) or not visit.keep_place:  # Otherwise what is shown is still worth seeing.
                self.clear(str(error))
        else:
            self._arrive(visit, loaded)

    def _same_place(self, layout: "TranscriptLayout", before: "TranscriptLayout") -> tuple[Place | None, Place | None]:
        """The reader's top and current message, found again in a newer layout."""

        def moved(index: int) -> int | None:
            entry = before.entry(index)
            return layout.index_of(entry.id, entry.piece) if entry else None

        top = self.top
        if top.item != before.tail_index and (item := moved(top.item)) is not None:
            top = top._replace(item=item)
        cursor = moved(self.cursor)
        current = None if cursor is None else Place(cursor, 2**31 if self.inside_run else 0)
        return None if self.follows_end else top, current

    def _arrive(self, visit: Visit, loaded: Loaded) -> None:
        layout, top, cursor, self.heading, self.recovery = loaded
        if visit.keep_place and self.shown and self.shown.groups:
            top, cursor = self._same_place(layout, self.shown)
            with self.retrying_if_locked():  # A reply folds the calls before it, but not under the reader's eyes.
                top = top and layout.uncovered(top)
        if not visit.keep_place:
            self._reset_hits(visit.hit)
        self._open_layout(layout, top, cursor)
        if not visit.keep_place:
            self.bookmarks.note_opening()
        if visit.query.required:
            self._look_up_hits()

    def _open_layout(
        self, layout: "TranscriptLayout | None", top: Place | None = None, cursor: Place | None = None
    ) -> None:
        if layout:
            if layout is not self.shown and (run := self._run_in(layout)):
                run.stored_text = ""
            self._set_ending(layout)
        # Nothing is counted until the catalogue knows the conversation, so zeros are asked for again.
        if layout is not self.shown or not (self.header and any(self.header.totals or ())):
            self._set_header(layout)
        self.show(layout, top, cursor)
        self._label()
        self.arrived.set()
        self.post_message(self.Opened())

    def _set_header(self, layout: "TranscriptLayout | None") -> None:
        before, self.header = self.header, None
        self.workers.cancel_group(self, "totals")
        if layout and layout.family:
            has_grown = before is not None and self.shown is not None and self.shown.key == layout.key
            totals = before.totals if before and has_grown else None
            self.header = Header(layout.family.conversation, layout.result_count, totals)
            if self.header.calls:
                start_worker(self, partial(self.header.count, layout.key, self.refresh), "totals")

    def clear(self, why: str = "", blank: Archive | None = None) -> None:
        """Show `why` in place of a conversation, or with `blank`, an empty conversation that is about to begin."""
        from hermes_tui.ui.transcript.layout import TranscriptLayout

        self.bookmarks.save()
        self.workers.cancel_group(self, "load")
        self.visit, self.heading, self.recovery = None, "", None
        self._reset_hits()
        self.empty_text = one_line(why)
        self._open_layout(TranscriptLayout(blank, None, self.options(self._switches)) if blank else None)

    def reload(self) -> None:
        if (visit := self.visit) and self.arrived.is_set():
            self.open(visit._replace(session=visit.chain, hit=None, message_id=None, keep_place=True))
        elif visit:
            self.open(visit)

    def _run_in(self, layout: "TranscriptLayout") -> "RunState | None":
        return next((run for run in self._runs if run.key == layout.key), None)

    def _set_ending(self, layout: "TranscriptLayout") -> None:
        from hermes_tui.ui.transcript.endings import RecoveryOffer

        offer = RecoveryOffer(self.recovery, self.app.keymap.shown("recover")) if self.recovery else None
        layout.set_ending(self._run_in(layout) or offer)

    def show_runs(self, runs: "Sequence[RunState]") -> None:
        """Show the open conversation's run under it. Call it again whenever one of them has gone further."""
        self._runs = runs
        if layout := self.shown:
            if (run := self._run_in(layout)) and run.highest_id is None:
                run.highest_id = max((entry.id for group in layout.groups[-50:] for entry in group), default=0)
                self.follows_end = self.follows_end or run.request.action != "follow"
            self._set_ending(layout)
            self.redraw()

    def _label(self) -> None:
        family, title, facts = self.family, "", []
        if family:
            conversation, usage = family.conversation, family.conversation.usage_total
            title = f"{_('sub-agent')} › {self.heading}" if family.is_subagent else self.heading
            facts = [self._hits.label(), whereabouts(conversation)]
            facts += [self.shown.archive.profile.name] if self.names_profile and self.shown else []
            if len(conversation.chain) > 1:
                facts.append(ngettext("{n} part", "{n} parts", len(conversation.chain)))
            if usage.tokens:
                facts.append(_("{n} tokens").format(n=compact(usage.tokens)))
        self.border_title = Content(one_line(title))
        self.border_subtitle = Content(one_line(" · ".join(filter(None, facts))))

    def _reset_hits(self, current: Hit | None = None) -> None:
        self.workers.cancel_group(self, "hits")
        self._hits = Hits(self, self._hits_found, current)

    def _look_up_hits(self) -> None:
        if self.visit and (key := self.root_key()):
            self._hits.look_up(key, self.visit.query)

    def _hits_found(self, steps: int | None) -> None:
        self._label()
        if steps is not None:
            self.step_hit(steps)

    def find(self, query: Query) -> None:
        """Mark these terms in the open conversation, and go to the nearest."""
        if self.visit and (layout := self.shown):
            self.visit = self.visit._replace(query=query)
            self._reset_hits()
            self.switch(layout.view._replace(terms=tuple(query.terms)))
            self._label()
            if query.required:
                self.step_hit(0)

    def step_hit(self, steps: int) -> None:
        visit, layout, hits = self.visit, self.shown, self._hits
        if not (visit and layout and layout.family and visit.query.required):
            message = _("There is no search to step through. {key} finds in this conversation.")
            raise UserError(message.format(key=self.app.keymap.shown("find")))
        if hits.found is None:
            hits.steps_waiting = (hits.steps_waiting or 0) + steps
            if not hits.is_looking:
                self._look_up_hits()
            return
        in_view = layout.entry(self.top.item)
        hit = hits.step(steps, in_view.id if in_view else 0)
        if hit and hit.chain != layout.key.id:
            self.open(visit._replace(hit=hit, keep_place=False, at_end=False))
        elif hit:
            from hermes_tui.ui.transcript.landing import reveal_hit

            with self.retrying_if_locked():
                if place := reveal_hit(layout, hit):
                    self.go_to(place, lead=LINES_ABOVE_HIT)
        self._label()

    def on_transcript_view_subagent_clicked(self, event: TranscriptView.SubagentClicked) -> None:
        self.open_relative(event.session_id)

    def open_relative(
        self,
        session_id: str,
        query: Query | None = None,
        hit: Hit | None = None,
        message_id: int | None = None,
        archive: Archive | None = None,
    ) -> None:
        if (visit := self.visit) and (family := self.family):
            self.post_message(self.WentToRelative())
            if session_id not in family.conversation.chain:
                self.bookmarks.save(even_unmoved=True)
                entry = self.current()[0].entry(self.cursor)
                back = Visit(visit.archive, family.conversation.id, visit.query, with_trash=visit.with_trash)
                self.trail.append(back._replace(current_id=entry.id if entry else None))
            relative = Visit(
                archive or visit.archive, session_id, query or visit.query, hit, with_trash=visit.with_trash
            )
            self.open(relative._replace(at_session=True, message_id=message_id))

    async def go_to_parent(self) -> None:
        (layout, family), session = self.current(), self.current_session()
        if (parent := family.lineage.parents.get(session)) is None:
            raise UserError(_("This session has no parent."))
        if self.trail and self.trail[-1].session == family.lineage.chain_start(parent) != family.conversation.id:
            self.open(self.trail.pop())
        elif family.lineage.links[session] is Link.BRANCH:
            from hermes_tui.api.forks import departures  # Off the start-up path.

            found = await in_thread(partial(departures, layout.archive, family.lineage, [session]))
            self.open_relative(found[session].part)
        else:
            self.open_relative(parent)

    def go_to_child(self) -> None:
        _layout, (conversation, lineage) = self.current()
        tools = self.current_item().calls if self.takes_keys else []
        children = [child for each in tools for child in each.subagents]
        children = children or lineage.children.get(self.current_session()) or lineage.offshoots(conversation.id)
        if not children:
            raise UserError(_("This session has no child."))
        choices = [Choice(lineage.sessions[key].title or key, key, link_name(lineage.links[key])) for key in children]
        self._message_actions.pick(_("Go to the sub-agent or child session"), choices, self.open_relative)

    def toggle_tools(self) -> None:
        self._switches = self._switches._replace(tools=not self._switches.tools)
        self._apply_switches()

    def toggle_reasoning(self) -> None:
        self._switches = self._switches._replace(reasoning=not self._switches.reasoning)
        self._apply_switches()

    def _apply_switches(self) -> None:
        if layout := self.shown:
            layout.reset_folds()
            self.switch(self._switches._replace(terms=layout.view.terms))

    def toggle_undone(self) -> None:
        self.with_undone = not self.with_undone
        self.app.say(_("Undone turns are shown.") if self.with_undone else _("Undone turns are hidden."))
        self.reload()

    def action_copy(self) -> None:
        self._message_actions.copy()

    def action_copy_code(self) -> None:
        self._message_actions.copy_code()

    def action_outline(self) -> None:
        self._message_actions.show_outline()

    def action_picture(self) -> None:
        self._message_actions.choose_picture()

    def on_transcript_view_picture_clicked(self, event: TranscriptView.PictureClicked) -> None:
        self._message_actions.open_picture(event.address)

    def action_fork(self) -> None:
        if entry := self.current()[0].entry(max(self.current_items(), default=0)):
            self.post_message(self.ForkWanted(entry.id))

    def action_edit(self) -> None:
        message = self.current_item().message
        if not (message and message.is_prompt):
            raise UserError(_("Only your own prompts can be edited."))
        self.post_message(self.ForkWanted(message.id, message.text))
