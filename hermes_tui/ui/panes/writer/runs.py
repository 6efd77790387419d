"""The widget that starts the writer's runs, follows what they do, and lists the messages queued behind them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from textual.content import Content
from textual.message import Message

from hermes_tui.agent import events
from hermes_tui.agent.earlier_turns import regenerating
from hermes_tui.agent.request import EngineName, FollowUp, Request
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.model.usage import Usage
from hermes_tui.text.figures import compact
from hermes_tui.text.i18n import N_, _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs import Choice
from hermes_tui.ui.panes.writer.attachments import AttachmentList
from hermes_tui.ui.panes.writer.completion import COMPRESS, HAND_OFF
from hermes_tui.ui.panes.writer.destination import DestinationView
from hermes_tui.ui.panes.writer.drafts import DraftBox, Drafts, joined
from hermes_tui.ui.panes.writer.header import HeaderPart, Notices
from hermes_tui.ui.run_loop import EventsArrived, HermesWentOn, QuestionChanged, RunState
from hermes_tui.ui.spans import Spans, clipped, span
from hermes_tui.ui.workers import Throttled, run_blocking, shows_errors

_QUEUED_SHOWN = 3
_REDRAW_SECONDS = 0.05
_STEERED = N_("Hermes has passed your message on to the model.")


class RunsChanged(Message, namespace="writer_pane"):
    """One has begun or ended, or waits for an answer."""


class RunsProgressed(Message, namespace="writer_pane"):
    """More of a reply has arrived."""


class RowsStored(Message, namespace="writer_pane"):
    """A run has added to the history."""


@dataclass
class RunLocated(Message, namespace="writer_pane"):
    """A new conversation, a fork or a hand-off may have taken the run elsewhere."""

    run: RunState
    place: events.Located


class Runs(HeaderPart):
    """The runs of all conversations. Typed text stays a draft until a run has stored it, so they keep the drafts."""

    def __init__(
        self, destination: DestinationView, attachments: AttachmentList, notices: Notices, box: DraftBox
    ) -> None:
        super().__init__(notices.pane)
        self._destination, self._attachments, self._notices, self._draft = destination, attachments, notices, box
        self.hosts = destination.run_loop.hosts
        self.drafts = Drafts(self.app, self.hosts)
        self._progressed = Throttled(self, _REDRAW_SECONDS, lambda: self.announce(RunsProgressed()))

    def _latest_in(self, key: ConversationKey | None) -> RunState | None:
        return next((run for run in reversed(self.hosts) if run.key == key), None)

    @property
    def current(self) -> RunState | None:
        """The oldest run of the open conversation."""
        return next((run for run in self.hosts if run.key == self._destination.key), None)

    def save_draft(self) -> None:
        key = self._destination.key
        if key and self.pane.display and self._draft.written != self.drafts.text_of(key):
            if not self.drafts.text_of(key) and not self.current and self.app.is_running:
                self._destination.warm()
            self.drafts.store(key, self._draft.written)

    def _takes_at_once(self, run: RunState, request: Request) -> bool:
        """Whether Hermes can take another message now, as it can while only sub-agents are at work."""
        return bool(run.waiting) and request.joins_hermes(self._destination.engine)

    def send(self, request: Request, *, is_typed: bool = True) -> None:
        """Start a run in the open conversation, unless one is in its way."""
        request.check()
        if run := self._latest_in(self._destination.key):
            if not self._takes_at_once(run, request):
                busy = _("Hermes' sub-agents are still at work. {key} cancels them.")
                busy = busy if run.waiting else _("A reply is still coming. {key} cancels it.")
                raise UserError(busy.format(key=self.app.keymap.shown("back")))
            run.waiting = None
        key = ConversationKey(self._destination.archive, request.session or "")
        self._start(key, request, self._destination.engine).is_typed = is_typed
        self._notices.show_problem("")

    def send_or_queue(self, request: Request, *, may_steer: bool) -> None:
        run = self._latest_in(self._destination.key)
        if run is None or self._takes_at_once(run, request) or (request.forks and not run.request.forks):
            self.send(request)
            return
        request.check()
        # A steer is plain text, and goes to the model that is running.
        may_steer = may_steer and self.can_steer and not request.attachments
        run.request.follow_ups.add(FollowUp(request.text, request.attachments, may_steer))
        self.reload()
        self._notices.show_problem("")

    @property
    def can_steer(self) -> bool:
        run = self._latest_in(self._destination.key)
        return run is not None and self.hosts[run].engine == "hermes" and not run.request.needs_builtin

    def take_back_queued(self) -> bool:
        """Move the last queued message back into the box, and return whether there was one."""
        run = self._latest_in(self._destination.key)
        if not (run and (follow_up := run.request.follow_ups.withdraw_last())):
            return False
        self._draft.put(follow_up.text)
        self._attachments.hold(follow_up.attachments)
        self.save_draft()
        self.reload()
        return True

    async def action_regenerate(self, model: str = "") -> None:
        where = self._destination
        archive, request = where.archive, replace(where.request(), model=model or where.model)
        self.send(await run_blocking(regenerating, archive, request), is_typed=False)

    def action_regenerate_with(self) -> None:
        self._destination.require_history()
        self._destination.pick_model(self.action_regenerate)

    def action_compress(self) -> None:
        self._destination.require_history()
        self.send(replace(self._destination.request(), action="compress"))

    def action_hand_off(self) -> None:
        self._destination.require_history()
        self.send(replace(self._destination.request(), action="hand_off"))

    def action_context(self, name: str = "") -> None:
        if name:
            self._destination.choose_policy(name)
        else:
            self._destination.pick_policy(
                [Choice(_(COMPRESS), self.action_compress), Choice(_(HAND_OFF), self.action_hand_off)]
            )

    def lines(self, cells: int) -> list[Spans]:
        """Draw the queued messages."""
        colours = self.app.colours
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
        outcome = asyncio.wrap_future(self._destination.run_loop.start(run, engine))
        self.run_worker(outcome, group="runs", description="run")  # It reports a crash.
        self.announce(RunsChanged())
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

    def on_hermes_went_on(self, event: HermesWentOn) -> None:
        """Start a run that shows what Hermes is doing by itself in a conversation."""
        if all(run.key != event.key for run in self.hosts):
            self._start(event.key, Request(event.key.id, action="follow"), "hermes")

    @shows_errors
    async def on_events_arrived(self, arrived: EventsArrived) -> None:
        run = arrived.host.run
        for event in arrived.host.take_events():
            run.take(event)
            self._follow(run, event, visible=run.key == self._destination.key)
        self._progressed()

    def on_question_changed(self, event: QuestionChanged) -> None:
        event.run.question = event.question
        self.announce(RunsChanged())

    def add_exit_messages(self, words: list[str]) -> None:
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
                (self._notices.show_problem if visible else self.app.say)(text)
            case events.Located():
                self.announce(RunLocated(run, event))
            case events.InputStored() | events.Steered():
                self.save_draft()
                self.drafts.release(run)
                self.reload()
                self.announce(RowsStored())
                if visible and isinstance(event, events.Steered):
                    self._notices.show_remark(_(_STEERED))
                elif visible and self.pane.display and run.request.attachments:
                    self._destination.resolve()  # They are part of the context now.
            case events.StepStored():
                self.announce(RowsStored())
            case events.Waiting(goals):
                may_send = goals and self._destination.engine == "hermes"
                if may_send and (queued := [*iter(run.request.follow_ups.withdraw_last, None)]):
                    run.waiting = None
                    self._go_on_with(run, "hermes", queued[::-1])
                    self.reload()
                self.announce(RunsChanged())
            case events.RunEnded():
                self._end(run, event, visible=visible)

    def move(self, run: RunState, key: ConversationKey) -> bool:
        """Move a run and what was typed meanwhile to another conversation. Return whether the screen should follow."""
        left, visible = run.key, run.key == self._destination.key
        self.save_draft()
        typed = self.drafts.text_of(left) if visible and self.pane.display else ""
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
            if self.pane.display:
                self._draft.start_afresh(text)

    def _end(self, run: RunState, ended: events.RunEnded, *, visible: bool) -> None:
        """Send what was queued behind a run or give it back, and say how the run ended."""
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
            self._notices.show_problem(ended.reason, offer_builtin=hermes_failed)
        elif not visible and (ended.reason or ended.reply or run.request.text):
            self.app.say(ended.reason or _("A reply has arrived in another conversation."))
        self.reload()
        if visible and self.pane.display:
            self._notices.show_remark("" if self._notices.remark == _(_STEERED) else self._notices.remark)
            self._destination.retitle()
            self._destination.resolve()
        self.announce(RunsChanged())
        self.announce(RowsStored())

    def _show_usage(self, usage: Usage) -> None:
        """Show in the border what the current input has used so far."""
        facts = [ngettext("{n} model call", "{n} model calls", usage.api_calls)]
        if usage.tokens:
            facts.append(_("{n} tokens").format(n=compact(usage.tokens)))
            facts += [_("cache hits {rate}").format(rate=f"{usage.cache_hit_rate or 0:.0%}"), usage.cost_label]
        self.pane.border_subtitle = Content(" · ".join(facts))
