"""The writer: it opens under the reader, and turns what is entered into a message or a command."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.message import Message
from textual.widget import Widget

from hermes_tui.agent import events
from hermes_tui.agent.earlier_turns import Recovery
from hermes_tui.api.archive import READ_ONLY, Archive, Family
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.model.records import ToolCall
from hermes_tui.text.i18n import _, sentences
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.keys import SCOPE_OF, bindings, dispatch
from hermes_tui.ui.panes.writer.attachments import AttachmentList
from hermes_tui.ui.panes.writer.completion import CompletionMenu, Doubtful, SlashCommand, parse
from hermes_tui.ui.panes.writer.destination import DestinationView
from hermes_tui.ui.panes.writer.drafts import DraftBox, joined
from hermes_tui.ui.panes.writer.header import HintsChanged, Notices
from hermes_tui.ui.panes.writer.runs import Runs
from hermes_tui.ui.questions import QuestionDialog, QuestionView
from hermes_tui.ui.run_loop import QuestionChanged, RunLoop
from hermes_tui.ui.transcript.composer import call_name
from hermes_tui.ui.workers import Throttled

_SAVE_SECONDS, _PREVIEW_SECONDS = 0.4, 0.15
# In lines.
_BORDER, _SMALLEST, _TALLEST_HEADER, _TALLEST_DRAFT, _TALLEST_MENU = 2, 6, 12, 10, 8
_BARS, _HEADER_BESIDE_QUESTION = 3, 4
_FOR_THE_NEXT_MESSAGE = ("engine", "model", "inspect", "context", "regenerate")


class WriterPane(Vertical, inherit_bindings=False):
    """Lays out the header, a run's question, the menu and the draft, and passes each key to the part that it is for."""

    app: BaseApp
    DEFAULT_CSS = "WriterPane > #header { scrollbar-size: 1 1; scrollbar-background: $background; }"
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("writer"), *bindings("run"), *bindings("global", "back")]

    class Left(Message):
        """The keys should go to the reader again."""

    @dataclass
    class ActionWanted(Message):
        """A command stands for this action of the screen."""

        action: str
        arguments: tuple[str, ...] = ()

    def __init__(self, archive: Archive) -> None:
        super().__init__(classes="pane")
        self.display = False
        run_loop = RunLoop(self.app.settings, lambda message: self.runs.announce(message))
        self.notices = Notices(self)
        self.destination = DestinationView(archive, run_loop, self.notices)
        self.attachments = AttachmentList(self.destination, self.notices)
        self.menu = CompletionMenu(self.destination, self.attachments)
        self.draft = DraftBox(self.menu)
        self.runs: Runs = Runs(self.destination, self.attachments, self.notices, self.draft)
        self.header = VerticalScroll(self.destination, self.attachments, self.runs, self.notices, id="header")
        self.header.can_focus = False
        self.question: QuestionView | None = None
        self._save_soon = Throttled(self, _SAVE_SECONDS, self.runs.save_draft)
        self._preview_soon = Throttled(self, _PREVIEW_SECONDS, self._preview)
        self._recovery: Recovery | None = None
        self._carried: tuple[str, str] | None = None
        """The model and the text that `/new` takes along."""

    def compose(self) -> ComposeResult:
        yield from (self.header, self.menu, self.draft)

    def on_resize(self) -> None:
        self.fit()

    def on_writer_pane_hints_changed(self) -> None:
        self.fit()
        self._preview_soon()

    def on_destination_view_resolved(self) -> None:
        self._preview()

    def _preview(self) -> None:
        self.attachments.follow_draft(self.draft.text, is_completing=bool(self.menu.count))

    def fit(self) -> None:
        """Share out the column's height. A question's answers come first, then its text, the header and the reader."""
        column = self.parent.outer_size.height if isinstance(self.parent, Widget) else 0
        lines = max(1, (column or self.app.size.height - _BARS) - _BORDER)  # A hidden column has no height yet.
        question = self.question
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
        header_now = min(header, self.header.size.height)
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
        """Show the question that the open conversation's run is waiting on, or take an answered one away."""
        question = self.runs.current and self.runs.current.question
        if self.question and self.question.question is not question:
            stale, self.question = self.question, None
            if self.takes_keys:
                self.take_focus()
            await asyncio.shield(stale.remove())
        if question and not self.question and self.display:
            view = self.question = QuestionView(question, ignores_letters=True)
            await self.mount(view, before=self.menu)
            # Words meant for the next message must not land on the answers; Enter leads there instead.
            if self.takes_keys and not self.draft.text:
                view.take_focus()
        self.fit()

    async def on_question_changed(self, event: QuestionChanged) -> None:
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

    @property
    def parts(self) -> Sequence[object]:
        return self, self.destination, self.attachments, self.runs, self.draft

    async def action_dispatch(self, action: str) -> None:
        await dispatch(self.parts, action)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Turn most keys off while a question has the focus, so that Enter and Esc answer it."""
        return self.screen.focused is self.draft or SCOPE_OF.get(action) == "run"

    def hints(self) -> dict[str, str]:
        """Return the footer's words for the keys that matter now."""
        if self.screen.focused is not self.draft:
            return {"back": _("decline")}
        hidden = dict.fromkeys(_FOR_THE_NEXT_MESSAGE, "")
        if self.menu.count:
            send = _("choose") if self.menu.is_armed else _("send")
            return hidden | {"send": send, "newline": "", "complete_draft": _("complete"), "back": _("close")}
        if run := self.runs.current:
            send = _("send") if run.waiting else _("send now") if self.runs.can_steer else _("queue")
            leave = "to_reader" if self.draft.text else "leave_writer"
            return hidden | {"send": send, leave: _("to reader"), "back": _("cancel")}
        hints = {} if self.destination.family else {"regenerate": ""}
        if self.destination.resolved.problem:
            hints |= {"provider": _("endpoint"), "inspect": "", "context": "", "regenerate": ""}
        return hints

    def on_text_area_changed(self) -> None:
        self.notices.drop_remark(unless_about=self.draft.text)
        self.draft.complete()
        self._save_soon()
        self._preview_soon()
        if self.runs.current:
            self.post_message(HintsChanged())

    def on_text_area_selection_changed(self) -> None:
        self.draft.complete()

    def on_completion_menu_picked(self) -> None:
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
            self.notices.show_remark(_("{key} goes to the reader.").format(key=self.app.keymap.shown("to_reader")))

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

    def point_at(
        self, key: ConversationKey | None, family: Family | None, recovery: Recovery | None, heading: str = ""
    ) -> None:
        """Make the conversation in the reader the one that is written to."""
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
            self.notices.set_problem(_(READ_ONLY) if self.destination.archive.read_only else "")
            self.runs.reload()
            self.destination.warm()
        if self._carried:
            (self.destination.models[self.destination.key], text), self._carried = self._carried, None
            self.draft.put(joined(self.draft.text, text))
        self.destination.resolve()
        self.destination.retitle()
        await self.show_question()
        self.take_focus()

    async def open_fork(self, message_id: int, prompt: str | None) -> None:
        """Open for a fork that goes on after a message, or with `prompt`, one that replaces it."""
        where = self.destination
        where.fork_after, where.fork_before = (message_id, None) if prompt is None else (None, message_id)
        await self.open()
        if prompt is not None:
            self.draft.put_old_prompt(prompt)
            await self.attachments.hold_from_message(message_id, prompt)

    def _close(self) -> None:
        if self.display:
            if self.draft.drop_old_prompt():
                self.attachments.drop_held()
            self.runs.save_draft()
            if self.takes_keys:
                self.post_message(self.Left())
            self.display = False
            self.destination.reset_fork()
            self.notices.drop_remark()

    async def recover(self) -> None:
        """Resume an unfinished run, after asking about each call that has no result."""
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
        elif parsed is None:
            await self._submit(self.draft.text, may_steer=True)
        elif isinstance(parsed, Doubtful):
            again = _("{key} again sends it as a message.").format(key=self.app.keymap.shown("send"))
            if self.notices.is_confirmed("send", self.draft.text, sentences(parsed.explanation(), again)):
                await self._submit(self.draft.text, may_steer=True)
        else:
            await self._run_command(*parsed)

    async def _submit(self, text: str, *, may_steer: bool) -> None:
        entered = self.draft.text
        try:
            attachments = await self.attachments.gather(text)
        except UserError as error:
            self.notices.show_remark(sentences(error, _("Nothing was sent.")))
            self.attachments.reload()
            return
        if entered != self.draft.text or not self.display:  # A run has failed meanwhile, and given its text back.
            return
        self.runs.send_or_queue(replace(self.destination.request(text), attachments=attachments), may_steer=may_steer)
        self.draft.take_input(self.destination.key)
        self._preview()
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
        arguments = (argument,) if argument else ()
        if not await dispatch(self.parts, command.action, *arguments):
            self.post_message(self.ActionWanted(command.action, arguments))
        if entered == self.draft.text:
            self.draft.take_input(self.destination.key)
            self.runs.save_draft()

    async def action_help(self) -> None:
        await self.app.run_action("help_anywhere")

    def action_begin_anew(self, text: str = "") -> None:
        self._carried = self.destination.model, text
        self.post_message(self.ActionWanted("new_chat"))

    async def action_inspect(self) -> None:
        text = self.draft.text if parse(self.draft.text) is None else ""
        request = replace(self.destination.request(text), attachments=await self.attachments.gather(text))
        self.destination.inspect(request)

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
        elif not self.draft.text or self.notices.is_confirmed("back", self.draft.text, warning):
            self._close()
