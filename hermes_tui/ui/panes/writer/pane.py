"""The writer: it opens under the reader, and turns what is entered into a message or a command."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.message import Message

from hermes_tui.agent import events
from hermes_tui.agent.recovery import Recovery
from hermes_tui.agent.resending import regenerating, typed_words
from hermes_tui.api.archive import READ_ONLY, Archive, Family
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.model.records import ToolCall
from hermes_tui.text.i18n import _, sentences
from hermes_tui.ui.actions import SCOPE_OF, bindings
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.dialogs.ask import QuestionDialog
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.panes.writer.attachments import Attachments
from hermes_tui.ui.panes.writer.commands import Doubtful, SlashCommand, parse
from hermes_tui.ui.panes.writer.completion import Menu
from hermes_tui.ui.panes.writer.destination import POLICIES, DestinationState
from hermes_tui.ui.panes.writer.drafts import DraftBox, edit_externally, joined
from hermes_tui.ui.panes.writer.header import HintsChanged, WriterHeader
from hermes_tui.ui.panes.writer.run_loop import EventsArrived, HermesWentOn, QuestionChanged
from hermes_tui.ui.panes.writer.runs import Runs, RunsChanged, RunsProgressed
from hermes_tui.ui.spans import Spans
from hermes_tui.ui.transcript.composer import call_name
from hermes_tui.ui.widgets.question_view import QuestionView
from hermes_tui.ui.workers import in_thread, shows_errors, start_worker

_SAVE_SECONDS, _PREVIEW_SECONDS, _FRAME_SECONDS = 0.4, 0.15, 0.05
# In lines.
_BORDER, _SMALLEST, _TALLEST_HEADER, _TALLEST_DRAFT, _TALLEST_MENU = 2, 6, 12, 10, 8
_BARS, _HEADER_BESIDE_QUESTION = 3, 4
_FOR_THE_NEXT_MESSAGE = ("engine", "model", "inspect", "context", "regenerate")


class WriterPane(Vertical, inherit_bindings=False):
    """Lays out the header, a run's question, the menu and the draft, and passes each key to the part that it is for."""

    app: BaseApp
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("writer"), *bindings("run"), *bindings("global", "back")]

    class Left(Message):
        pass

    @dataclass
    class ActionWanted(Message):
        """A command stands for this action of the screen."""

        action: str
        arguments: tuple[str, ...] = ()

    def __init__(self, archive: Archive) -> None:
        super().__init__(classes="pane")
        self.display = False
        self.header = header = WriterHeader(self, self._header_lines, self.fit)
        self.destination = DestinationState(self, header, archive, lambda: self.attachments.update_preview())
        self.attachments: Attachments = Attachments(self, header, self.destination, lambda: self.draft.text)
        self.menu = Menu(self.destination, self.attachments, header.redraw)
        self.draft: DraftBox = DraftBox(self.menu)
        self.runs = Runs(self, header, self.destination, self.attachments, self.draft)
        self.question: QuestionView | None = None
        self._scheduled: set[Callable[[], object]] = set()
        self._recovery: Recovery | None = None
        self._edited: tuple[str, str] | None = None
        """The draft with an old prompt put in, and without."""
        self._carried: tuple[str, str] | None = None
        """The model and the text that `/new` takes along."""
        self._warned: tuple[str, str] | None = None
        """An action that goes through only when it is repeated, and the draft at its first try."""

    def compose(self) -> ComposeResult:
        yield from (self.header, self.menu, self.draft)

    def _header_lines(self, cells: int) -> list[Spans]:
        where = self.destination.lines(cells, self.attachments.folder, self.attachments.context_share)
        return [*where, *self.attachments.lines(cells, is_completing=self.menu.display), *self.runs.lines(cells)]

    def _throttle(self, seconds: float, method: Callable[[], object]) -> None:
        """Call `method` after `seconds`, once for all the requests until then."""

        def fire() -> None:
            self._scheduled.discard(method)
            method()

        if method not in self._scheduled:
            self._scheduled.add(method)
            self.set_timer(seconds, fire)

    def fit(self) -> None:
        """Share out the column's height. A question's answers come first, then its text, the header and the reader."""
        lines = max(1, self.app.size.height - _BARS - _BORDER)
        question = next((child for child in self.children if isinstance(child, QuestionView)), None)
        inside = (lines if question else max(min(lines, _SMALLEST), lines * 3 // 4)) - _BORDER
        menu = min(self.menu.count, _TALLEST_MENU, max(1, inside // 2))
        self.menu.styles.height, self.menu.display = menu, menu > 0
        inside -= menu
        if question:
            spare = inside - 1 - question.lines_wanted(self.content_size.width)
            header = max(0, min(_HEADER_BESIDE_QUESTION, spare))
            for_reader = max(0, min(lines // 4, spare - header))
            # On a tiny screen, the draft and the border fall off the bottom first.
            question.fit(max(inside - 1 - header - for_reader, min(lines - 1, question.answer_lines + 2)))
        else:
            header = max(0, min(_TALLEST_HEADER, inside - max(1, inside // 3)))
        self.header.styles.max_height, self.header.display = header, header > 0
        header_now = min(header, self.header.line_count)
        self.draft.styles.max_height = 1 if question else max(1, min(_TALLEST_DRAFT, inside - header_now))

    @property
    def takes_keys(self) -> bool:
        return self.screen.focused is not None and self in self.screen.focused.ancestors

    def take_focus(self) -> None:
        if self.question:
            self.question.take_focus()
        else:
            self.screen.set_focus(self.draft)

    async def show_question(self) -> None:
        question = self.runs.current and self.runs.current.question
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
        self.post_message(RunsChanged())
        await self.show_question()
        if event.question and not (event.run is self.runs.current and self.takes_keys):
            text = _("A run is waiting for your answer. Go to the conversation marked ? and press {key}.")
            self.app.say(text.format(key=self.app.keymap.shown("continue")), "warning")

    def on_question_view_typed(self, event: QuestionView.Typed) -> None:
        self.screen.set_focus(self.draft)
        self.draft.insert(event.text, maintain_selection_offset=False)

    def on_question_view_answered(self, event: QuestionView.Answered) -> None:
        if run := self.runs.current:
            self.runs.hosts[run].answer(event.question, event.answer)

    def on_hermes_went_on(self, event: HermesWentOn) -> None:
        self.runs.follow_hermes(event.key)

    @shows_errors
    async def on_events_arrived(self, arrived: EventsArrived) -> None:
        self.runs.take_events(arrived.host)
        self._throttle(_FRAME_SECONDS, self._post_progress)

    def _post_progress(self) -> None:
        self.post_message(RunsProgressed())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Turn most keys off while a question has the focus, so that Enter and Esc answer it."""
        return self.screen.focused is self.draft or SCOPE_OF.get(action) == "run"

    def hints(self) -> dict[str, str]:
        if self.screen.focused is not self.draft:
            return {"back": _("decline")}
        hidden = dict.fromkeys(_FOR_THE_NEXT_MESSAGE, "")
        if self.menu.count:
            send = _("choose") if self.menu.is_armed else _("send")
            return hidden | {"send": send, "newline": "", "complete_draft": _("complete"), "back": _("close")}
        if run := self.runs.current:
            send = _("send") if run.waiting else _("steer") if self.runs.can_steer else _("queue")
            leave = "to_reader" if self.draft.text else "leave_writer"
            return hidden | {"send": send, leave: _("read on"), "back": _("cancel")}
        hints = {} if self.destination.family else {"regenerate": ""}
        if self.destination.resolved.problem:
            hints |= {"provider": _("endpoint"), "inspect": "", "context": "", "regenerate": ""}
        return hints

    def on_text_area_changed(self) -> None:
        if self._warned and self._warned[1] != self.draft.text:
            self._warned = None
        if not self._warned:
            self.header.show_remark("")
        self.draft.complete()
        self._throttle(_SAVE_SECONDS, self.runs.save_draft)
        self._throttle(_PREVIEW_SECONDS, self.attachments.update_preview)
        if self.runs.current:
            self.post_message(HintsChanged())

    def on_text_area_selection_changed(self) -> None:
        self.draft.complete()

    def on_menu_picked(self) -> None:
        if offer := self.menu.offer:
            self.draft.accept(offer)

    def action_complete_draft(self) -> None:
        """Take the offer. With a draft, Tab never leaves the box: the next letters would be taken for actions."""
        self.draft.complete()
        if offer := self.menu.offer:
            self.draft.accept(offer)
        elif not self.draft.text:
            raise SkipAction
        else:
            self.header.show_remark(_("{key} goes to the reader.").format(key=self.app.keymap.shown("to_reader")))

    async def _step(self, steps: int) -> None:
        """Move in the menu, take back a queued message, or recall an input. Otherwise the key moves the cursor."""
        self.draft.complete()
        if self.menu.count:
            self.menu.step(-steps)
        elif not self.draft.may_recall(steps):
            raise SkipAction
        elif steps > 0 and not self.draft.text and self.runs.take_back_queued():
            return
        elif not await self.draft.recall(steps, self.destination.key):
            raise SkipAction

    async def action_earlier_input(self) -> None:
        await self._step(1)

    async def action_later_input(self) -> None:
        await self._step(-1)

    def _is_repeated(self, action: str, warning: str) -> bool:
        """Return whether the same was just tried on the same draft. If not, show the warning."""
        attempt = action, self.draft.text
        repeated, self._warned = self._warned == attempt, None if self._warned == attempt else attempt
        self.header.show_remark("" if repeated else warning)
        return repeated

    def point_at(
        self, key: ConversationKey | None, family: Family | None, recovery: Recovery | None, heading: str = ""
    ) -> None:
        """Follow the reader."""
        if key != self.destination.key:
            self._close()
        where = self.destination
        is_new, where.key, self._recovery = family is not where.family, key, recovery
        where.archive, where.family, where.heading = key.archive if key else where.archive, family, heading
        if self.display and is_new:
            self.destination.retitle()
            if not self.runs.current:
                self.destination.resolve()

    async def open(self) -> None:
        if self.destination.key is None:
            raise UserError(_("No conversation is open."))
        if not self.display:
            self.display, self.border_subtitle = True, None
            self.draft.start_afresh(self.runs.drafts.text_of(self.destination.key))
            self.header.redraw(_(READ_ONLY) if self.destination.archive.read_only else "")
            self.destination.warm()
        if self._carried:
            (self.destination.models[self.destination.key], text), self._carried = self._carried, None
            self.draft.put(joined(self.draft.text, text))
        self.destination.resolve()
        self.destination.retitle()
        await self.show_question()
        self.take_focus()

    async def open_fork(self, message_id: int, prompt: str | None) -> None:
        where = self.destination
        where.fork_after, where.fork_before = (message_id, None) if prompt is None else (None, message_id)
        await self.open()
        if prompt is not None:
            before = self.draft.written
            self.draft.start_afresh(joined(typed_words(prompt), before))
            self._edited = self.draft.text, before
            await self.attachments.hold_from_message(message_id, prompt)

    def _close(self) -> None:
        if self.display:
            if self._edited:
                self.attachments.drop_held()
                if self._edited[0] == self.draft.text:  # The old prompt is no draft of the user's.
                    self.draft.put(self._edited[1])
            self.runs.save_draft()
            if self.takes_keys:
                self.post_message(self.Left())
            self.display, self._warned, self._edited = False, None, None
            self.destination.reset_fork()
            self.header.show_remark("")

    async def recover(self) -> None:
        if self._recovery is None:
            raise UserError(_("This conversation has no unfinished run."))
        await self._ask_about_calls(self._recovery.open_calls, [])

    async def _ask_about_calls(self, calls: list[ToolCall], answers: list[str]) -> None:
        if len(answers) == len(calls):
            self.destination.reset_fork()
            await self.open()
            rerun = frozenset(at for at, answer in enumerate(answers) if answer == "run")
            self.runs.send(replace(self.destination.request(), action="resume", rerun=rerun))
            return
        choices = (("run", _("Run it again, as a new call")), ("skip", _("Skip it")))
        text, call = _("This call has no result. It may or may not have run."), calls[len(answers)]
        dialog = QuestionDialog(_("Resume an interrupted run"), events.Question(text, choices, call_name(call)))
        self.app.ask(dialog, lambda answer: self._ask_about_calls(calls, [*answers, answer]))

    async def action_send(self) -> None:
        self.draft.complete()
        if self.menu.is_armed and (offer := self.menu.offer):
            self.draft.accept(offer)
            if not offer.runs:
                return
        parsed = parse(self.draft.text)
        if self.question:
            self.question.take_focus()
        elif not self.draft.text.strip() and self._recovery and not self.runs.current:
            await self.recover()
        elif parsed is None or isinstance(parsed, Doubtful):
            if parsed is None or self._is_repeated("send", self._doubt(parsed)):
                await self._submit(self.draft.text, may_steer=True)
        else:
            await self._run_command(*parsed)

    def _doubt(self, doubt: Doubtful) -> str:
        if doubt.name.lower() == doubt.meant:
            what = _("That is more than /{name} takes.").format(name=doubt.meant)
        else:
            what = _("There is no command /{name}.").format(name=doubt.name[:30])
            what = sentences(what, _("Did you mean “{name}”?").format(name=f"/{doubt.meant}")) if doubt.meant else what
        return sentences(what, _("{key} again sends it as a message.").format(key=self.app.keymap.shown("send")))

    async def _submit(self, text: str, *, may_steer: bool) -> None:
        entered = self.draft.text
        try:
            attachments = await self.attachments.gather(text)
        except UserError as error:
            self.header.show_remark(sentences(error, _("Nothing was sent.")))
            return
        if entered != self.draft.text or not self.display:  # A run has failed meanwhile, and given its text back.
            return
        self._edited = None
        self.runs.send_or_queue(replace(self.destination.request(text), attachments=attachments), may_steer=may_steer)
        self.draft.take_input(self.destination.key)
        self.attachments.clear()
        if self.destination.key:
            self.runs.drafts.store(self.destination.key, self.draft.written)

    async def _run_command(self, command: SlashCommand, argument: str) -> None:
        """Carry out a slash command. One that fails stays in the box."""
        if command.needs_argument and not argument:
            raise UserError(_("/{name} needs something after it.").format(name=command.name))
        if command.name == "queue":
            await self._submit(argument, may_steer=False)
            return
        entered = self.draft.text
        if (method := getattr(self, f"action_{command.action}", None)) is None:
            self.post_message(self.ActionWanted(command.action, (argument,) if argument else ()))
        elif inspect.isawaitable(result := method(argument) if command.argument else method()):
            await result
        if entered == self.draft.text:
            self.draft.take_input(self.destination.key)
            self.runs.save_draft()

    def action_engine(self, name: str = "") -> None:
        self.destination.choose_engine(name)

    def action_model(self, name: str = "") -> None:
        if name:
            self.destination.choose_model(name)
        else:
            self.destination.pick_model(self.destination.choose_model)

    def action_provider(self) -> None:
        self.destination.ask_for_provider()

    async def action_with(self, name: str) -> None:
        await self.attachments.bring_along_by_name(name)

    def action_detach(self, name: str = "") -> None:
        self.attachments.detach(name)

    async def action_help(self) -> None:
        await self.app.run_action("help_anywhere")

    def action_begin_anew(self, text: str) -> None:
        self._carried = self.destination.model, text
        self.post_message(self.ActionWanted("new_chat"))

    def _require_history(self) -> None:
        if self.destination.family is None:
            raise UserError(_("This conversation has not begun."))

    def action_fork_here(self) -> None:
        self._require_history()
        self.destination.reset_fork(whole=True)
        self.destination.retitle()
        self.destination.resolve()

    async def action_regenerate(self, model: str = "") -> None:
        where = self.destination
        archive, request = where.archive, replace(where.request(), model=model or where.model)
        self.runs.send(await in_thread(lambda stop: regenerating(archive, request)), is_typed=False)

    def action_regenerate_with(self) -> None:
        self._require_history()
        self.destination.pick_model(self.action_regenerate)

    def action_compress(self) -> None:
        self._require_history()
        self.runs.send(replace(self.destination.request(), action="compress"))

    def action_hand_off(self) -> None:
        self._require_history()
        self.runs.send(replace(self.destination.request(), action="hand_off"))

    def action_context(self, name: str = "") -> None:
        if name:
            self.destination.choose_policy(name)
            return
        current = self.destination.policy or self.app.settings.agent.context
        choices: list[Choice[Callable[[], None]]] = [
            Choice(_(label), partial(self.destination.choose_policy, policy), "✓" * (policy == current))
            for policy, label in POLICIES.items()
        ]
        if self.destination.family:
            choices.append(Choice(_("Compress now"), self.action_compress))
            choices.append(Choice(_("Hand off to a fresh conversation"), self.action_hand_off))
        self.app.ask(Picker(_("Long conversations"), choices), lambda chosen: chosen())

    async def action_inspect(self) -> None:
        text = self.draft.text if parse(self.draft.text) is None else ""
        request = replace(self.destination.request(text), attachments=await self.attachments.gather(text))
        start_worker(self, partial(self.destination.inspect, request), "inspect")

    def action_newline(self) -> None:
        self.draft.insert("\n", maintain_selection_offset=False)

    def action_editor(self) -> None:
        self.draft.put(edit_externally(self.app, self.draft.text))

    def action_leave_writer(self) -> None:
        if self.draft.text and self.screen.focused is not self.draft:  # From a question, back to the typing.
            self.screen.set_focus(self.draft)
        else:
            self.action_to_reader()

    def action_to_reader(self) -> None:
        self.runs.save_draft()
        self.post_message(self.Left())

    def action_back(self) -> None:
        """Close the menu, cancel the run or close the writer. With a draft it takes two, as letters may follow."""
        self.draft.complete()
        warning = _("{key} again closes the writer. The draft is kept.").format(key=self.app.keymap.shown("back"))
        if self.menu.count:
            self.draft.close_menu()
        elif run := self.runs.current:
            self.runs.hosts[run].cancel()
        elif not self.draft.text or self._is_repeated("back", warning):
            self._close()
