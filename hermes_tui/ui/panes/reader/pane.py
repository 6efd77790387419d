"""The reader's pane: it loads conversations, steps through hits and relatives, and passes keys to the view."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from hermes_tui.api.archive import Archive, Family, NoSession
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.model.labels import link_name, whereabouts
from hermes_tui.model.records import Link
from hermes_tui.query.language import Query
from hermes_tui.query.terms import Hit
from hermes_tui.system.log import handled
from hermes_tui.text.figures import compact
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.dialogs import Choice
from hermes_tui.ui.keys import Movement, bindings, dispatch
from hermes_tui.ui.panes.reader.header import ConversationHeader
from hermes_tui.ui.panes.reader.loading import LINES_ABOVE_HIT, Bookmarks, Hits, Loaded, Loader, Visit
from hermes_tui.ui.panes.reader.message_actions import MessageActions
from hermes_tui.ui.panes.reader.view import TranscriptView
from hermes_tui.ui.transcript.pieces import DrawOptions, Place, SubagentLink
from hermes_tui.ui.workers import in_thread, shows_errors

if TYPE_CHECKING:
    from hermes_tui.agent.earlier_turns import Recovery
    from hermes_tui.ui.run_loop import RunState
    from hermes_tui.ui.transcript.layout import TranscriptLayout

_COMPARE_AFTER_SECONDS = 0.3
"""By then, someone who is only passing through the list has moved on."""


class ReaderPane(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("reader"), *bindings("move")]
    DEFAULT_CSS = "ReaderPane { height: 1fr; }"
    app: BaseApp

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
        super().__init__(id="reader")
        self.header, self.view = ConversationHeader(), TranscriptView()
        self._message = MessageActions(self.view)
        self.visit: Visit | None = None
        self.heading = ""
        self.recovery: Recovery | None = None
        self.with_undone = False
        self.names_profile = False
        self.trail: list[Visit] = []
        """Where Esc leads back to, after walking to a relative."""
        self.bookmarks = Bookmarks(self.view)
        self.arrived = asyncio.Event()
        """Clear while another conversation than the shown one is being loaded."""
        self.arrived.set()
        self._hits = Hits()
        self._runs: Sequence[RunState] = ()
        self._options = DrawOptions(self.app.colours)

    def compose(self) -> ComposeResult:
        yield from (self.header, self.view)

    def on_resize(self) -> None:
        self.header.fit(self.size.height)

    def watch_has_focus(self, has_focus: bool) -> None:
        super().watch_has_focus(has_focus)
        self.view.shows_cursor = has_focus
        self.view.refresh()

    @property
    def parts(self) -> Sequence[object]:
        return self, self.view, self._message

    @property
    def takes_keys(self) -> bool:
        return self.screen.focused is self

    @property
    def shown(self) -> "TranscriptLayout | None":
        return self.view.shown

    @property
    def family(self) -> Family | None:
        return self.shown.family if self.shown else None

    def current(self) -> tuple["TranscriptLayout", Family]:
        return self.view.current()

    def chosen_range(self) -> tuple[int, int] | None:
        """Return the ids of the first and the last message of the range that the user has chosen."""
        layout, items = self.shown, self.view.chosen_items()
        if not (items and layout and layout.groups):
            return None
        first, last = (min(at, len(layout.groups) - 1) for at in (items[0], items[-1]))
        return layout.groups[first][0].id, layout.groups[layout.span(last)[-1]][-1].id

    def current_session(self) -> str:
        """Return the part that the user is in. From the list, that is the root."""
        layout, family = self.current()
        entry = layout.entry(self.view.cursor) if self.takes_keys else None
        return entry.session_id if entry else family.conversation.id

    def root_key(self) -> ConversationKey | None:
        """Return the listed conversation that the open one is, or belongs to."""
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
        options = self.view.fitted(self._options)._replace(terms=tuple(visit.query.terms))
        try:
            loader = Loader(visit, options, self.view.height, self.with_undone, self.shown, self.bookmarks)
            loaded = await in_thread(loader.load)
        except UserError as error:
            handled(error)
            if isinstance(error, NoSession) or not visit.keep_place:  # Otherwise what is shown is still worth seeing.
                self.clear(str(error))
        else:
            self._arrive(visit, loaded)

    def _arrive(self, visit: Visit, loaded: Loaded) -> None:
        layout, top, cursor, self.heading, self.recovery, is_provisional = loaded
        if visit.keep_place:
            self._open_layout(layout, *self.view.same_place_in(layout))
        else:
            self._reset_hits(visit.hit)
            self._open_layout(layout, top, cursor)
            self.bookmarks.note_opening()
        if visit.query.required:
            self._look_up_hits()
        if is_provisional:
            self.reload(delay=_COMPARE_AFTER_SECONDS)

    def _open_layout(
        self, layout: "TranscriptLayout | None", top: Place | None = None, cursor: Place | None = None
    ) -> None:
        if layout:
            if layout is not self.shown and (run := self._run_in(layout)):
                run.stored_text = ""
            self._set_ending(layout)
        self.header.show(layout)
        self.view.show(layout, top, cursor)
        self._label()
        self.arrived.set()
        self.post_message(self.Opened())

    def clear(self, why: str = "", blank: Archive | None = None) -> None:
        """Show `why` in place of a conversation, or with `blank`, an empty conversation that is about to begin."""
        from hermes_tui.ui.transcript.layout import TranscriptLayout

        self.bookmarks.save()
        self.workers.cancel_group(self, "load")
        self.visit, self.heading, self.recovery = None, "", None
        self._reset_hits()
        self.view.empty_text = one_line(why)
        self._open_layout(TranscriptLayout(blank, None, self.view.fitted(self._options)) if blank else None)

    def reload(self, *, delay: float = 0) -> None:
        """Read the open conversation again, and keep the user's place."""
        if (visit := self.visit) and self.arrived.is_set():
            self.open(visit._replace(session=visit.chain, hit=None, message_id=None, keep_place=True), delay=delay)
        elif visit:
            self.open(visit)

    def _run_in(self, layout: "TranscriptLayout") -> "RunState | None":
        return next((run for run in self._runs if run.key == layout.key), None)

    def _set_ending(self, layout: "TranscriptLayout") -> None:
        layout.set_ending(self._run_in(layout), self.recovery, self.app.keymap.shown("recover"))

    def show_runs(self, runs: "Sequence[RunState]") -> None:
        """Show the open conversation's run under it. Call it again whenever one of them has gone further."""
        self._runs = runs
        if layout := self.shown:
            if (run := self._run_in(layout)) and run.highest_id is None:
                run.highest_id = max((entry.id for group in layout.groups[-50:] for entry in group), default=0)
                self.view.follows_end |= run.request.action != "follow"
            self._set_ending(layout)
            self.view.redraw()

    def _label(self) -> None:
        """Write the title and the facts into the border."""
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
        self._hits = Hits(current)

    @work(group="hits", description="")
    @shows_errors
    async def _look_up_hits(self) -> None:
        if self.visit and (key := self.root_key()):
            await self._hits.look_up(key, self.visit.query)
            steps, self._hits.steps_waiting = self._hits.steps_waiting, None
            self._label()
            if steps is not None:
                self.step_hit(steps)

    def find(self, query: Query) -> None:
        """Mark these terms in the open conversation, and go to the nearest."""
        if self.visit and (layout := self.shown):
            self.visit = self.visit._replace(query=query)
            self._reset_hits()
            self.view.set_options(layout.options._replace(terms=tuple(query.terms)))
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
            self._look_up_hits()
            return
        in_view = layout.entry(self.view.top.item)
        hit = hits.step(steps, in_view.id if in_view else 0)
        if hit and hit.chain != layout.key.id:
            self.open(visit._replace(hit=hit, keep_place=False, at_end=False))
        elif hit:
            from hermes_tui.ui.transcript.layout import reveal_hit

            with self.view.retrying_if_locked():
                if place := reveal_hit(layout, hit):
                    self.view.go_to(place, lead=LINES_ABOVE_HIT)
        self._label()

    def on_transcript_view_link_clicked(self, event: TranscriptView.LinkClicked) -> None:
        if isinstance(event.link, SubagentLink):
            self.open_relative(event.link.session_id)
        else:
            self._message.open_picture(event.link.address)

    def open_relative(
        self,
        session_id: str,
        query: Query | None = None,
        hit: Hit | None = None,
        message_id: int | None = None,
        archive: Archive | None = None,
    ) -> None:
        """Open another session, from which Esc leads back."""
        if (visit := self.visit) and (family := self.family):
            self.post_message(self.WentToRelative())
            if session_id not in family.conversation.chain:
                self.bookmarks.save(even_unmoved=True)
                entry = self.current()[0].entry(self.view.cursor)
                back = Visit(visit.archive, family.conversation.id, visit.query, with_trash=visit.with_trash)
                self.trail.append(back._replace(current_id=entry.id if entry else None))
            relative = Visit(
                archive or visit.archive, session_id, query or visit.query, hit, with_trash=visit.with_trash
            )
            self.open(relative._replace(at_session=True, message_id=message_id))

    async def go_to_parent(self) -> None:
        (layout, family), session = self.current(), self.current_session()
        if (parent := family.lineage.parents.get(session)) is None:
            raise UserError(_("This conversation did not come from another one."))
        if self.trail and self.trail[-1].session == family.lineage.chain_start(parent) != family.conversation.id:
            self.open(self.trail.pop())
        elif family.lineage.links[session] is Link.BRANCH:
            from hermes_tui.api.origins import departures  # Off the start-up path.

            found = await in_thread(partial(departures, layout.archive, family.lineage, [session]))
            self.open_relative(found[session].part)
        else:
            self.open_relative(parent)

    def go_to_child(self) -> None:
        _layout, (conversation, lineage) = self.current()
        tools = self.view.current_item().calls if self.takes_keys else []
        children = [child for each in tools for child in each.subagents]
        children = children or lineage.children.get(self.current_session()) or lineage.offshoots(conversation.id)
        if not children:
            raise UserError(_("There is no sub-agent, fork or later part to go to."))
        choices = [Choice(lineage.sessions[key].title or key, key, link_name(lineage.links[key])) for key in children]
        self._message.pick(_("Go to a sub-agent or a fork"), choices, self.open_relative)

    def action_tools(self) -> None:
        self._set_options(self._options._replace(tools=not self._options.tools))

    def action_reasoning(self) -> None:
        self._set_options(self._options._replace(reasoning=not self._options.reasoning))

    def _set_options(self, options: DrawOptions) -> None:
        self._options = options
        if layout := self.shown:
            layout.reset_folds()
            self.view.set_options(options._replace(terms=layout.options.terms))

    def action_undone(self) -> None:
        self.with_undone = not self.with_undone
        self.app.say(_("Undone turns are shown.") if self.with_undone else _("Undone turns are hidden."))
        self.reload()

    def action_move(self, movement: Movement) -> None:
        self.view.action_move(movement)

    async def action_dispatch(self, action: str) -> None:
        await dispatch(self.parts, action)

    def action_next_hit(self) -> None:
        self.step_hit(1)

    def action_previous_hit(self) -> None:
        self.step_hit(-1)

    def action_fork(self) -> None:
        if entry := self.current()[0].entry(max(self.view.current_items(), default=0)):
            self.post_message(self.ForkWanted(entry.id))

    def action_edit(self) -> None:
        message = self.view.current_item().message
        if not (message and message.is_prompt):
            raise UserError(_("Only your own prompts can be edited."))
        self.post_message(self.ForkWanted(message.id, message.text))
