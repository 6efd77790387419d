"""The writer: it opens under the reader, starts runs, and says what they do."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from textual import work
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message

from hermes_tui.agent import events
from hermes_tui.agent.recovery import Recovery
from hermes_tui.agent.request import EngineName, Policy, Request
from hermes_tui.archive.archive import READ_ONLY, Archive, Family
from hermes_tui.archive.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.history.records import ToolCall
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.actions import SCOPE_OF, bindings
from hermes_tui.ui.dialogs.ask import QuestionDialog
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.panes.writer.destination import POLICIES, DestinationFrame
from hermes_tui.ui.panes.writer.drafts import Drafts, joined
from hermes_tui.ui.panes.writer.editor import edited
from hermes_tui.ui.panes.writer.run_loop import EventsArrived, HermesWentOn, QuestionChanged, RunHost
from hermes_tui.ui.run_state import RunState
from hermes_tui.ui.transcript.endings import call_name
from hermes_tui.ui.widgets.question_view import QuestionView
from hermes_tui.ui.workers import shows_errors

_FRAME_SECONDS = 0.05
_SAVE_SECONDS = 0.4
_FOR_THE_NEXT_MESSAGE = ("send", "engine", "model", "inspect", "context")


class WriterPane(DestinationFrame):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("writer"), *bindings("run"), *bindings("global", "back")]

    class RunsChanged(Message):
        """One has begun or ended, or waits for an answer."""

    class RunsProgressed(Message):
        pass

    class RowsStored(Message):
        pass

    class Left(Message):
        pass

    @dataclass
    class RunLocated(Message):
        """A new conversation, a fork or a hand-off may have taken the run elsewhere."""

        run: RunState
        place: events.Located

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive)
        self.display = False
        self.runs: dict[RunState, RunHost] = {}
        self._key: ConversationKey | None = None
        self._recovery: Recovery | None = None
        self._drafts = Drafts(self.app, self.runs)
        self._edited: tuple[str, str] | None = None
        """The draft with an old prompt put in, and without."""
        self._question: QuestionView | None = None
        self._scheduled: set[Callable[[], object]] = set()

    @property
    def _run(self) -> RunState | None:
        return next((run for run in self.runs if run.key == self._key), None)

    @property
    def takes_keys(self) -> bool:
        return self.screen.focused is not None and self in self.screen.focused.ancestors

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """While a question has the focus, Enter and Esc answer it."""
        return self.screen.focused is self.draft or SCOPE_OF.get(action) == "run"

    def hints(self) -> dict[str, str]:
        if self.screen.focused is not self.draft:
            return {"back": _("decline")}
        if run := self._run:
            hidden = [action for action in _FOR_THE_NEXT_MESSAGE if not (run.waiting and action == "send")]
            return dict.fromkeys(hidden, "") | {"leave_writer": _("read on"), "back": _("cancel")}
        return {"provider": _("endpoint"), "inspect": "", "context": ""} if self.destination.problem else {}

    def _throttled(self, seconds: float, method: Callable[[], object]) -> None:
        def fire() -> None:
            self._scheduled.discard(method)
            method()

        if method not in self._scheduled:
            self._scheduled.add(method)
            self.set_timer(seconds, fire)

    def on_text_area_changed(self) -> None:
        self._throttled(_SAVE_SECONDS, self.save_draft)

    def save_draft(self) -> None:
        if self._key and self.display and self.draft.text != self._drafts.text_of(self._key):
            if not self._drafts.text_of(self._key) and not self._run and self.app.is_running:
                self.warm()
            self._drafts.store(self._key, self.draft.text)

    def point_at(self, key: ConversationKey | None, family: Family | None, recovery: Recovery | None) -> None:
        """Follow the reader."""
        if key != self._key:
            self._close()
        is_new, self._key, self._recovery = family is not self.family, key, recovery
        self.archive, self.family = key.archive if key else self.archive, family
        if self.display and is_new:
            self._retitle()
            if not self._run:
                self.find_destination()

    def _retitle(self) -> None:
        title = _("To {id}").format(id=self.family.conversation.tip) if self.family else _("A new conversation")
        self.border_title = Content(one_line(_("A fork from this message") if self.request().forks else title))

    async def open(self) -> None:
        if self._key is None:
            raise UserError(_("No conversation is open."))
        if not self.display:
            self.display, self.border_subtitle = True, None
            self.draft.replace_all(self._drafts.text_of(self._key))
            self.redraw(_(READ_ONLY) if self.archive.read_only else "")
            self.warm()
        self.find_destination()
        self._retitle()
        await self._show_question()
        self._take_focus()

    async def open_fork(self, message_id: int, prompt: str | None) -> None:
        self.fork_after, self.fork_before = (message_id, None) if prompt is None else (None, message_id)
        await self.open()
        if prompt is not None:
            before = self.draft.text
            self.draft.replace_all(joined(prompt, before))
            self._edited = self.draft.text, before

    def _take_focus(self) -> None:
        if self._question:
            self._question.take_focus()
        else:
            self.screen.set_focus(self.draft)

    def _close(self) -> None:
        if self.display:
            if self._edited and self._edited[0] == self.draft.text:  # The old prompt is no draft of the user's.
                self.draft.replace_all(self._edited[1])
            self.save_draft()
            if self.takes_keys:
                self.post_message(self.Left())
            self.display = False
            self._edited = self.fork_after = self.fork_before = None

    async def _show_question(self) -> None:
        question = self._run and self._run.question
        if self._question and self._question.question is not question:
            stale, self._question = self._question, None
            if self.takes_keys:
                self._take_focus()
            await stale.remove()
        if question and not self._question and self.display:
            view = self._question = QuestionView(question, ignores_letters=True)
            await self.mount(view, before=self.draft)
            # Words meant for the next message must not land on the answers; Enter leads there instead.
            if self.takes_keys and not self.draft.text:
                view.take_focus()
        self.fit()

    async def on_question_changed(self, event: QuestionChanged) -> None:
        event.run.question = event.question
        self.post_message(self.RunsChanged())
        await self._show_question()
        if event.question and not (event.run is self._run and self.takes_keys):
            text = _("A run is waiting for your answer. Go to the conversation marked ? and press {key}.")
            self.app.say(text.format(key=self.app.keymap.shown("continue")), "warning")

    def on_question_view_answered(self, event: QuestionView.Answered) -> None:
        if run := self._run:
            self.runs[run].answer(event.question, event.answer)

    def _require_free(self, request: Request) -> None:
        """While only sub-agents are at work, Hermes can take another message."""
        if not (run := self._run):
            return
        key = self.app.keymap.shown("back")
        if not run.waiting:
            raise UserError(_("A reply is still coming. {key} cancels it.").format(key=key))
        if not request.joins_hermes(self.engine):
            raise UserError(_("Hermes' sub-agents are still at work. {key} cancels them.").format(key=key))
        run.waiting = None

    def _send(self, request: Request) -> None:
        request.check()
        self._require_free(request)
        run = self._start(ConversationKey(self.archive, request.session or ""), request, self.engine)
        if request.text:
            self.draft.replace_all("")
            self._drafts.store(run.draft_key, "")
        self.tell("")

    def _start(self, key: ConversationKey, request: Request, engine: EngineName) -> RunState:
        run = RunState(request, key, draft_key=key)
        self.runs[run], outcome = self.run_loop.start(run, engine)
        self._report_crash(outcome)
        self.post_message(self.RunsChanged())
        return run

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
            self._follow(run, event, visible=run is self._run)
        self._throttled(_FRAME_SECONDS, self._post_progress)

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
            case events.InputStored():
                self.save_draft()
                self._drafts.release(run)
                self.post_message(self.RowsStored())
            case events.StepStored():
                self.post_message(self.RowsStored())
            case events.Waiting():
                self.post_message(self.RunsChanged())
            case events.RunEnded():
                self._end(run, event, visible=visible)

    def move_run(self, run: RunState, key: ConversationKey) -> bool:
        """Returns whether the screen should go where the run has gone."""
        visible, run.key, run.highest_id = run.key == self._key, key, 0
        if visible:
            self._key, self.fork_after, self.fork_before = key, None, None
        return visible

    def _end(self, run: RunState, ended: events.RunEnded, *, visible: bool) -> None:
        self.save_draft()
        del self.runs[run]
        if run.request.text and not run.input_stored:
            text = self._drafts.take_back(run)
            if visible and self.display:
                self.draft.replace_all(text)
        if visible and ended.reason:
            self.tell(ended.reason, offer_builtin=ended.outcome == "failed" and self.engine == "hermes")
        elif not visible and (ended.reason or ended.reply or run.request.text):
            self.app.say(ended.reason or _("A reply has arrived in another conversation."))
        if visible and self.display:
            self._retitle()
            self.find_destination()
        self.post_message(self.RunsChanged())
        self.post_message(self.RowsStored())

    async def recover(self) -> None:
        if self._recovery is None:
            raise UserError(_("This conversation has no unfinished run."))
        await self._ask_about_calls(self._recovery.open_calls, [])

    async def _ask_about_calls(self, calls: list[ToolCall], answers: list[str]) -> None:
        if len(answers) == len(calls):
            self.fork_after = self.fork_before = None
            await self.open()
            rerun = frozenset(at for at, answer in enumerate(answers) if answer == "run")
            self._send(replace(self.request(), action="resume", rerun=rerun))
            return
        choices = (("run", _("Run it again, as a new call")), ("skip", _("Skip it")))
        text, call = _("This call has no result. It may or may not have run."), calls[len(answers)]
        dialog = QuestionDialog(_("Resume an interrupted run"), events.Question(text, choices, call_name(call)))
        self.app.ask(dialog, lambda answer: self._ask_about_calls(calls, [*answers, answer]))

    async def action_send(self) -> None:
        if self._question:
            self._question.take_focus()
        elif not self.draft.text.strip() and self._recovery and not self._run:
            await self.recover()
        else:
            self._send(self.request(self.draft.text))

    def _choose_policy(self, policy: Policy) -> None:
        self.policy = policy
        self.find_destination()

    def action_context(self) -> None:
        current = self.policy or self.app.settings.agent.context
        choices: list[Choice[Callable[[], None]]] = [
            Choice(_(label), partial(self._choose_policy, policy), "✓" * (policy == current))
            for policy, label in POLICIES.items()
        ]
        if self.family:
            compress, hand_off = replace(self.request(), action="compress"), replace(self.request(), action="hand_off")
            choices.append(Choice(_("Compress now"), partial(self._send, compress)))
            choices.append(Choice(_("Hand off to a fresh conversation"), partial(self._send, hand_off)))
        self.app.ask(Picker(_("Long conversations"), choices), lambda chosen: chosen())

    def action_newline(self) -> None:
        self.draft.insert("\n", maintain_selection_offset=False)

    def action_editor(self) -> None:
        self.draft.replace_all(edited(self.app, self.draft.text))

    def action_leave_writer(self) -> None:
        self.save_draft()
        self.post_message(self.Left())

    def action_back(self) -> None:
        if run := self._run:
            self.runs[run].cancel()
        else:
            self._close()
