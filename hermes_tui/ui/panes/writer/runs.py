"""The writer's runs: starting them, following what they do, their questions, and what is queued behind them."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from textual import work
from textual.message import Message

from hermes_tui.agent import events
from hermes_tui.agent.follow_ups import FollowUp
from hermes_tui.agent.request import EngineName, Request
from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.text.i18n import N_, _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.panes.writer.assistance import AssistedFrame
from hermes_tui.ui.panes.writer.drafts import Drafts, joined
from hermes_tui.ui.panes.writer.run_loop import EventsArrived, HermesWentOn, QuestionChanged, RunHost
from hermes_tui.ui.run_state import RunState
from hermes_tui.ui.spans import Spans, clipped, span
from hermes_tui.ui.widgets.question_view import QuestionView
from hermes_tui.ui.workers import shows_errors

_FRAME_SECONDS = 0.05
_QUEUED_SHOWN = 3
_STEERED = N_("Hermes has passed your message on to the model.")


class RunsFrame(AssistedFrame):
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

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive)
        self.runs: dict[RunState, RunHost] = {}
        self.drafts = Drafts(self.app, self.runs)
        self.question: QuestionView | None = None

    def _latest_in(self, key: ConversationKey | None) -> RunState | None:
        return next((run for run in reversed(self.runs) if run.key == key), None)

    @property
    def current_run(self) -> RunState | None:
        return next((run for run in self.runs if run.key == self.key), None)

    @property
    def takes_keys(self) -> bool:
        return self.screen.focused is not None and self in self.screen.focused.ancestors

    def save_draft(self) -> None:
        if self.key and self.display and self.written != self.drafts.text_of(self.key):
            if not self.drafts.text_of(self.key) and not self.current_run and self.app.is_running:
                self.warm()
            self.drafts.store(self.key, self.written)

    def take_focus(self) -> None:
        if self.question:
            self.question.take_focus()
        else:
            self.screen.set_focus(self.draft)

    async def show_question(self) -> None:
        question = self.current_run and self.current_run.question
        if self.question and self.question.question is not question:
            stale, self.question = self.question, None
            if self.takes_keys:
                self.take_focus()
            await stale.remove()
        if question and not self.question and self.display:
            view = self.question = QuestionView(question, ignores_letters=True)
            await self.mount(view, before=self.menu)
            # Words meant for the next message must not land on the answers; Enter leads there instead.
            if self.takes_keys and not self.draft.text:
                view.take_focus()
        self.fit()

    async def on_question_changed(self, event: QuestionChanged) -> None:
        event.run.question = event.question
        self.post_message(self.RunsChanged())
        await self.show_question()
        if event.question and not (event.run is self.current_run and self.takes_keys):
            text = _("A run is waiting for your answer. Go to the conversation marked ? and press {key}.")
            self.app.say(text.format(key=self.app.keymap.shown("continue")), "warning")

    def on_question_view_typed(self, event: QuestionView.Typed) -> None:
        self.screen.set_focus(self.draft)
        self.draft.insert(event.text, maintain_selection_offset=False)

    def on_question_view_answered(self, event: QuestionView.Answered) -> None:
        if run := self.current_run:
            self.runs[run].answer(event.question, event.answer)

    def _takes_at_once(self, run: RunState, request: Request) -> bool:
        """While only sub-agents are at work, Hermes can take another message."""
        return bool(run.waiting) and request.joins_hermes(self.engine)

    def send(self, request: Request, *, is_typed: bool = True) -> None:
        request.check()
        if run := self._latest_in(self.key):
            if not self._takes_at_once(run, request):
                busy = _("Hermes' sub-agents are still at work. {key} cancels them.")
                busy = busy if run.waiting else _("A reply is still coming. {key} cancels it.")
                raise UserError(busy.format(key=self.app.keymap.shown("back")))
            run.waiting = None
        self._start(ConversationKey(self.archive, request.session or ""), request, self.engine).is_typed = is_typed
        self.tell("")

    def send_or_queue(self, request: Request, *, may_steer: bool) -> None:
        run = self._latest_in(self.key)
        if run is None or self._takes_at_once(run, request) or (request.forks and not run.request.forks):
            self.send(request)
            return
        request.check()
        # A steer is plain text, and goes to the model that is running.
        may_steer = may_steer and self.can_steer and not request.attachments
        run.request.follow_ups.add(FollowUp(request.text, request.attachments, may_steer))
        self.tell("")

    @property
    def can_steer(self) -> bool:
        run = self._latest_in(self.key)
        return run is not None and self.runs[run].engine == "hermes" and not run.request.needs_builtin

    def take_back_queued(self) -> bool:
        run = self._latest_in(self.key)
        if not (run and (follow_up := run.request.follow_ups.withdraw_last())):
            return False
        self.put(follow_up.text)
        self.hold(follow_up.attachments)
        self.save_draft()
        self.redraw()
        return True

    def header(self, cells: int) -> list[Spans]:
        colours, lines = self.app.colours, super().header(cells)
        pending = [each for run in self.runs if run.key == self.key for each in run.request.follow_ups.pending]
        if (more := len(pending) - _QUEUED_SHOWN) > 0:
            lines.append([span(_("queued") + f" (+{more})", colours.accent)])
        for each in pending[-_QUEUED_SHOWN:]:
            label = _("at the next tool call") if each.may_steer else _("queued")
            names = "".join(f" + {attachment.name}" for attachment in each.attachments if not attachment.path)
            lines.append(clipped([span(f"{label} › ", colours.accent), span(one_line(each.text + names))], cells))
        return lines

    def _start(self, key: ConversationKey, request: Request, engine: EngineName) -> RunState:
        run = RunState(request, key, draft_key=key)
        self.runs[run], outcome = self.run_loop.start(run, engine)
        self._report_crash(outcome)
        self.post_message(self.RunsChanged())
        return run

    def _go_on_with(self, run: RunState, engine: EngineName, queued: Sequence[FollowUp]) -> None:
        """The first is sent to where `run` has got to, and the others wait behind it."""
        first, *rest = (replace(each, is_claimed=False) for each in queued)
        session = run.place.conversation if run.place else run.request.session
        model = self.models.get(run.key, run.request.model)
        request = Request(session, first.text, model=model, policy=self.policy, attachments=first.attachments)
        request.follow_ups.add(*rest)
        self._start(run.key, request, self.engine if run.key == self.key else engine).draft_key = run.draft_key

    @work(group="runs", description="")
    async def _report_crash(self, outcome: Future[None]) -> None:
        await asyncio.wrap_future(outcome)

    def on_hermes_went_on(self, event: HermesWentOn) -> None:
        if all(run.key != event.key for run in self.runs):
            self._start(event.key, Request(event.key.id, action="follow"), "hermes")

    @shows_errors
    async def on_events_arrived(self, arrived: EventsArrived) -> None:
        run = arrived.host.run
        for event in arrived.host.take_events():
            run.take(event)
            self._follow(run, event, visible=run.key == self.key)
        self.throttled(_FRAME_SECONDS, self._post_progress)

    def add_parting_words(self, words: list[str]) -> None:
        """Once the app has ended and its runs have stopped, tell of text that is not where it was meant to be."""
        for run, host in self.runs.items():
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

    def _post_progress(self) -> None:
        self.post_message(self.RunsProgressed())

    def _follow(self, run: RunState, event: events.Event, *, visible: bool) -> None:
        match event:
            case events.CallFinished() if visible:
                self.show_usage(run.usage)
            case events.Notice(text):
                (self.tell if visible else self.app.say)(text)
            case events.Located():
                self.post_message(self.RunLocated(run, event))
            case events.InputStored() | events.Steered():
                self.save_draft()
                self.drafts.release(run)
                self.post_message(self.RowsStored())
                if visible and isinstance(event, events.Steered):
                    self.remark(_(_STEERED))
                elif visible and self.display and run.request.attachments:
                    self.find_destination()  # They are part of the context now.
            case events.StepStored():
                self.post_message(self.RowsStored())
            case events.Waiting(goals):
                if (
                    goals
                    and self.engine == "hermes"
                    and (queued := [*iter(run.request.follow_ups.withdraw_last, None)])
                ):
                    run.waiting = None
                    self._go_on_with(run, "hermes", queued[::-1])
                    self.redraw()
                self.post_message(self.RunsChanged())
            case events.RunEnded():
                self._end(run, event, visible=visible)

    def move_run(self, run: RunState, key: ConversationKey) -> bool:
        """Returns whether the screen should go where the run has gone. What was typed meanwhile goes along."""
        left, visible = run.key, run.key == self.key
        self.save_draft()
        typed = self.drafts.text_of(left) if visible and self.display else ""
        run.key = run.draft_key = key
        run.highest_id = 0
        if run.request.model:
            self.models[key] = run.request.model
        if visible:
            self.key, self.fork_whole, self.fork_after, self.fork_before = key, False, None, None
        self.drafts.store(key, typed or self.drafts.text_of(key))
        self.drafts.store(left, "" if typed else self.drafts.text_of(left))
        return visible

    def _give_back(self, run: RunState, *, visible: bool) -> None:
        """Nothing that was queued is sent after a failure or a cancel: it may no longer make sense."""
        text = self.drafts.take_back(run)
        if visible:
            own = run.request.attachments if run.is_typed and not run.input_stored else ()
            self.hold([*own, *(each for queued in run.request.follow_ups.pending for each in queued.attachments)])
            if self.display:
                self.start_afresh(text)

    def _end(self, run: RunState, ended: events.RunEnded, *, visible: bool) -> None:
        self.save_draft()
        engine, queued = self.runs.pop(run).engine, run.request.follow_ups.pending
        stayed = run.place is None or run.place.profile == run.key.archive.profile
        if queued and ended.outcome == "delivered" and stayed:
            if following := self._latest_in(run.key):
                following.request.follow_ups.add(*(replace(each, is_claimed=False) for each in queued))
            else:
                self._go_on_with(run, engine, queued)
        elif any(run.unsent):
            self._give_back(run, visible=visible)
        if visible and ended.reason:
            self.tell(ended.reason, offer_builtin=ended.outcome == "failed" and self.engine == "hermes")
        elif not visible and (ended.reason or ended.reply or run.request.text):
            self.app.say(ended.reason or _("A reply has arrived in another conversation."))
        if visible and self.display:
            self.remark("" if self.remarked == _(_STEERED) else self.remarked)
            self.retitle()
            self.redraw()
            self.find_destination()
        self.post_message(self.RunsChanged())
        self.post_message(self.RowsStored())
