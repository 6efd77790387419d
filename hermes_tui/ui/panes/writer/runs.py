"""The writer's runs: starting them, following what they do, and what is queued behind them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from hermes_tui.agent import events
from hermes_tui.agent.follow_ups import FollowUp
from hermes_tui.agent.request import EngineName, Request
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.model.usage import Usage
from hermes_tui.text.figures import compact
from hermes_tui.text.i18n import N_, _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.panes.writer.attachments import Attachments
from hermes_tui.ui.panes.writer.destination import DestinationState
from hermes_tui.ui.panes.writer.drafts import DraftBox, Drafts, joined
from hermes_tui.ui.panes.writer.header import WriterHeader
from hermes_tui.ui.panes.writer.run_loop import RunHost
from hermes_tui.ui.run_state import RunState
from hermes_tui.ui.spans import Spans, clipped, span

_QUEUED_SHOWN = 3
_STEERED = N_("Hermes has passed your message on to the model.")


class RunsChanged(Message, namespace="writer_pane"):
    """One has begun or ended, or waits for an answer."""


class RunsProgressed(Message, namespace="writer_pane"):
    pass


class RowsStored(Message, namespace="writer_pane"):
    pass


@dataclass
class RunLocated(Message, namespace="writer_pane"):
    """A new conversation, a fork or a hand-off may have taken the run elsewhere."""

    run: RunState
    place: events.Located


class Runs:
    """The runs of all conversations. Typed text stays a draft until a run has stored it, so they keep the drafts."""

    def __init__(
        self, pane: Widget, header: WriterHeader, destination: DestinationState, attachments: Attachments, box: DraftBox
    ) -> None:
        self._pane, self._header, self._run_loop = pane, header, destination.run_loop
        self._destination, self._attachments, self._draft = destination, attachments, box
        self._app = header.app
        self.hosts = self._run_loop.hosts
        self.drafts = Drafts(self._app, self.hosts)

    def _latest_in(self, key: ConversationKey | None) -> RunState | None:
        return next((run for run in reversed(self.hosts) if run.key == key), None)

    @property
    def current(self) -> RunState | None:
        """The oldest run of the open conversation."""
        return next((run for run in self.hosts if run.key == self._destination.key), None)

    def save_draft(self) -> None:
        key = self._destination.key
        if key and self._pane.display and self._draft.written != self.drafts.text_of(key):
            if not self.drafts.text_of(key) and not self.current and self._app.is_running:
                self._destination.warm()
            self.drafts.store(key, self._draft.written)

    def _takes_at_once(self, run: RunState, request: Request) -> bool:
        """Whether Hermes can take another message now, as it can while only sub-agents are at work."""
        return bool(run.waiting) and request.joins_hermes(self._destination.engine)

    def send(self, request: Request, *, is_typed: bool = True) -> None:
        request.check()
        if run := self._latest_in(self._destination.key):
            if not self._takes_at_once(run, request):
                busy = _("Hermes' sub-agents are still at work. {key} cancels them.")
                busy = busy if run.waiting else _("A reply is still coming. {key} cancels it.")
                raise UserError(busy.format(key=self._app.keymap.shown("back")))
            run.waiting = None
        key = ConversationKey(self._destination.archive, request.session or "")
        self._start(key, request, self._destination.engine).is_typed = is_typed
        self._header.show_problem("")

    def send_or_queue(self, request: Request, *, may_steer: bool) -> None:
        run = self._latest_in(self._destination.key)
        if run is None or self._takes_at_once(run, request) or (request.forks and not run.request.forks):
            self.send(request)
            return
        request.check()
        # A steer is plain text, and goes to the model that is running.
        may_steer = may_steer and self.can_steer and not request.attachments
        run.request.follow_ups.add(FollowUp(request.text, request.attachments, may_steer))
        self._header.show_problem("")

    @property
    def can_steer(self) -> bool:
        run = self._latest_in(self._destination.key)
        return run is not None and self.hosts[run].engine == "hermes" and not run.request.needs_builtin

    def take_back_queued(self) -> bool:
        run = self._latest_in(self._destination.key)
        if not (run and (follow_up := run.request.follow_ups.withdraw_last())):
            return False
        self._draft.put(follow_up.text)
        self._attachments.hold(follow_up.attachments)
        self.save_draft()
        self._header.redraw()
        return True

    def lines(self, cells: int) -> list[Spans]:
        """Draw the queued messages, for the header."""
        colours = self._app.colours
        lines: list[Spans] = []
        key = self._destination.key
        pending = [each for run in self.hosts if run.key == key for each in run.request.follow_ups.pending]
        if (more := len(pending) - _QUEUED_SHOWN) > 0:
            lines.append([span(_("queued") + f" (+{more})", colours.accent)])
        for each in pending[-_QUEUED_SHOWN:]:
            label = _("at the next tool call") if each.may_steer else _("queued")
            names = "".join(f" + {attachment.name}" for attachment in each.attachments if not attachment.path)
            lines.append(clipped([span(f"{label} › ", colours.accent), span(one_line(each.text + names))], cells))
        return lines

    def _start(self, key: ConversationKey, request: Request, engine: EngineName) -> RunState:
        run = RunState(request, key, draft_key=key)
        outcome = asyncio.wrap_future(self._run_loop.start(run, engine))
        self._pane.run_worker(outcome, group="runs", description="run")  # It reports a crash.
        self._pane.post_message(RunsChanged())
        return run

    def _go_on_with(self, run: RunState, engine: EngineName, queued: Sequence[FollowUp]) -> None:
        """Send the first queued message to where `run` has got to, and queue the others behind it."""
        first, *rest = (replace(each, is_claimed=False) for each in queued)
        session = run.place.conversation if run.place else run.request.session
        where = self._destination
        model = where.models.get(run.key, run.request.model)
        request = Request(session, first.text, model=model, policy=where.policy, attachments=first.attachments)
        request.follow_ups.add(*rest)
        self._start(run.key, request, where.engine if run.key == where.key else engine).draft_key = run.draft_key

    def follow_hermes(self, key: ConversationKey) -> None:
        """Start a run that shows what Hermes is doing by itself in a conversation."""
        if all(run.key != key for run in self.hosts):
            self._start(key, Request(key.id, action="follow"), "hermes")

    def take_events(self, host: RunHost) -> None:
        run = host.run
        for event in host.take_events():
            run.take(event)
            self._follow(run, event, visible=run.key == self._destination.key)

    def add_parting_words(self, words: list[str]) -> None:
        """Once the app has ended and its runs have stopped, tell of text that is not where it was meant to be."""
        for run, host in self.hosts.items():
            for event in host.take_events():
                run.take(event)
                if isinstance(event, events.RunEnded) and event.outcome == "failed":
                    words.append(event.reason)
            if run.place and (run.place.profile, run.place.conversation) != (run.key.archive.profile, run.key.id):
                where = _("What had arrived is in the conversation {id} of the profile “{name}”.")
                words.append(where.format(id=run.place.conversation, name=run.place.profile.name))
            elif run.text.strip() and host.engine == "builtin":
                words.append(_("This reply could not be stored:") + f"\n{run.text}")
            if (unsent := joined(*run.unsent)) and not any(f"\n{unsent}" in each for each in words):
                words.append(_("This was not sent, and stays as a draft:") + f"\n{unsent}")

    def _follow(self, run: RunState, event: events.Event, *, visible: bool) -> None:
        match event:
            case events.CallFinished() if visible:
                self._show_usage(run.usage)
            case events.Notice(text):
                (self._header.show_problem if visible else self._app.say)(text)
            case events.Located():
                self._pane.post_message(RunLocated(run, event))
            case events.InputStored() | events.Steered():
                self.save_draft()
                self.drafts.release(run)
                self._pane.post_message(RowsStored())
                if visible and isinstance(event, events.Steered):
                    self._header.show_remark(_(_STEERED))
                elif visible and self._pane.display and run.request.attachments:
                    self._destination.resolve()  # They are part of the context now.
            case events.StepStored():
                self._pane.post_message(RowsStored())
            case events.Waiting(goals):
                may_send = goals and self._destination.engine == "hermes"
                if may_send and (queued := [*iter(run.request.follow_ups.withdraw_last, None)]):
                    run.waiting = None
                    self._go_on_with(run, "hermes", queued[::-1])
                    self._header.redraw()
                self._pane.post_message(RunsChanged())
            case events.RunEnded():
                self._end(run, event, visible=visible)

    def move(self, run: RunState, key: ConversationKey) -> bool:
        """Move a run and what was typed meanwhile to another conversation. Return whether the screen should follow."""
        left, visible = run.key, run.key == self._destination.key
        self.save_draft()
        typed = self.drafts.text_of(left) if visible and self._pane.display else ""
        run.key = run.draft_key = key
        run.highest_id = 0
        if run.request.model:
            self._destination.models[key] = run.request.model
        if visible:
            self._destination.key = key
            self._destination.reset_fork()
        self.drafts.store(key, typed or self.drafts.text_of(key))
        self.drafts.store(left, "" if typed else self.drafts.text_of(left))
        return visible

    def _give_back(self, run: RunState, *, visible: bool) -> None:
        """Return unsent text to the draft. After a failure or a cancel, what was queued may no longer make sense."""
        text = self.drafts.take_back(run)
        if visible:
            own = run.request.attachments if run.is_typed and not run.input_stored else ()
            queued = (each for follow_up in run.request.follow_ups.pending for each in follow_up.attachments)
            self._attachments.hold([*own, *queued])
            if self._pane.display:
                self._draft.start_afresh(text)

    def _end(self, run: RunState, ended: events.RunEnded, *, visible: bool) -> None:
        self.save_draft()
        engine, queued = self.hosts.pop(run).engine, run.request.follow_ups.pending
        stayed = run.place is None or run.place.profile == run.key.archive.profile
        if queued and ended.outcome == "delivered" and stayed:
            if following := self._latest_in(run.key):
                following.request.follow_ups.add(*(replace(each, is_claimed=False) for each in queued))
            else:
                self._go_on_with(run, engine, queued)
        elif any(run.unsent):
            self._give_back(run, visible=visible)
        if visible and ended.reason:
            hermes_failed = ended.outcome == "failed" and self._destination.engine == "hermes"
            self._header.show_problem(ended.reason, offer_builtin=hermes_failed)
        elif not visible and (ended.reason or ended.reply or run.request.text):
            self._app.say(ended.reason or _("A reply has arrived in another conversation."))
        if visible and self._pane.display:
            self._header.show_remark("" if self._header.remark == _(_STEERED) else self._header.remark)
            self._destination.retitle()
            self._header.redraw()
            self._destination.resolve()
        self._pane.post_message(RunsChanged())
        self._pane.post_message(RowsStored())

    def _show_usage(self, usage: Usage) -> None:
        """Show in the border what the current input has used so far."""
        facts = [ngettext("{n} call", "{n} calls", usage.api_calls), _("{n} tokens").format(n=compact(usage.tokens))]
        facts += [_("cache hits {rate}").format(rate=f"{usage.cache_hit_rate or 0:.0%}"), usage.cost_label]
        self._pane.border_subtitle = Content(" · ".join(facts))
