"""The writer: it opens under the reader, and turns what is entered into a message or a command."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from textual.binding import BindingType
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
from hermes_tui.ui.dialogs.ask import QuestionDialog
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.panes.writer.commands import Doubtful, SlashCommand, parse
from hermes_tui.ui.panes.writer.destination import POLICIES
from hermes_tui.ui.panes.writer.drafts import joined
from hermes_tui.ui.panes.writer.editor import edited
from hermes_tui.ui.panes.writer.runs import RunsFrame
from hermes_tui.ui.transcript.endings import call_name
from hermes_tui.ui.workers import in_thread

_SAVE_SECONDS, _PREVIEW_SECONDS = 0.4, 0.15
_FOR_THE_NEXT_MESSAGE = ("engine", "model", "inspect", "context", "regenerate")


class WriterPane(RunsFrame):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("writer"), *bindings("run"), *bindings("global", "back")]

    class Left(Message):
        pass

    @dataclass
    class ActionWanted(Message):
        """A command stands for this action of the screen."""

        action: str
        arguments: tuple[str, ...] = ()

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive)
        self.display = False
        self._recovery: Recovery | None = None
        self._edited: tuple[str, str] | None = None
        """The draft with an old prompt put in, and without."""
        self._carried: tuple[str, str] | None = None
        """The model and the text that `/new` takes along."""
        self._warned: tuple[str, str] | None = None
        """An action that goes through only when it is repeated, and the draft at its first try."""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """While a question has the focus, Enter and Esc answer it."""
        return self.screen.focused is self.draft or SCOPE_OF.get(action) == "run"

    def hints(self) -> dict[str, str]:
        if self.screen.focused is not self.draft:
            return {"back": _("decline")}
        hidden = dict.fromkeys(_FOR_THE_NEXT_MESSAGE, "")
        if self.menu.count:
            send = _("choose") if self.menu.is_armed else _("send")
            return hidden | {"send": send, "newline": "", "complete_draft": _("complete"), "back": _("close")}
        if run := self.current_run:
            send = _("send") if run.waiting else _("steer") if self.can_steer else _("queue")
            leave = "to_reader" if self.draft.text else "leave_writer"
            return hidden | {"send": send, leave: _("read on"), "back": _("cancel")}
        hints = {} if self.family else {"regenerate": ""}
        if self.destination.problem:
            hints |= {"provider": _("endpoint"), "inspect": "", "context": "", "regenerate": ""}
        return hints

    def on_text_area_changed(self) -> None:
        if self._warned and self._warned[1] != self.draft.text:
            self._warned = None
        if not self._warned:
            self.remark("")
        self.complete()
        self.throttled(_SAVE_SECONDS, self.save_draft)
        self.throttled(_PREVIEW_SECONDS, self.preview_enclosures)
        if self.current_run:
            self.post_message(self.HintsChanged())

    def _insists(self, action: str, warning: str) -> bool:
        """False, with the warning, unless the same was just tried on the same draft."""
        attempt = action, self.draft.text
        repeated, self._warned = self._warned == attempt, None if self._warned == attempt else attempt
        self.remark("" if repeated else warning)
        return repeated

    def point_at(
        self, key: ConversationKey | None, family: Family | None, recovery: Recovery | None, heading: str = ""
    ) -> None:
        """Follow the reader."""
        if key != self.key:
            self._close()
        is_new, self.key, self._recovery = family is not self.family, key, recovery
        self.archive, self.family, self.heading = key.archive if key else self.archive, family, heading
        if self.display and is_new:
            self.retitle()
            if not self.current_run:
                self.find_destination()

    async def open(self) -> None:
        if self.key is None:
            raise UserError(_("No conversation is open."))
        if not self.display:
            self.display, self.border_subtitle = True, None
            self.start_afresh(self.drafts.text_of(self.key))
            self.redraw(_(READ_ONLY) if self.archive.read_only else "")
            self.warm()
        if self._carried:
            (self.models[self.key], text), self._carried = self._carried, None
            self.put(joined(self.draft.text, text))
        self.find_destination()
        self.retitle()
        await self.show_question()
        self.take_focus()

    async def open_fork(self, message_id: int, prompt: str | None) -> None:
        self.fork_after, self.fork_before = (message_id, None) if prompt is None else (None, message_id)
        await self.open()
        if prompt is not None:
            before = self.written
            self.start_afresh(joined(typed_words(prompt), before))
            self._edited = self.draft.text, before
            await self.hold_those_of(message_id, prompt)

    def _close(self) -> None:
        if self.display:
            if self._edited:
                self.drop_held()
                if self._edited[0] == self.draft.text:  # The old prompt is no draft of the user's.
                    self.put(self._edited[1])
            self.save_draft()
            if self.takes_keys:
                self.post_message(self.Left())
            self.display = self.fork_whole = False
            self._warned = self._edited = self.fork_after = self.fork_before = None
            self.remark("")

    async def recover(self) -> None:
        if self._recovery is None:
            raise UserError(_("This conversation has no unfinished run."))
        await self._ask_about_calls(self._recovery.open_calls, [])

    async def _ask_about_calls(self, calls: list[ToolCall], answers: list[str]) -> None:
        if len(answers) == len(calls):
            self.fork_whole, self.fork_after, self.fork_before = False, None, None
            await self.open()
            rerun = frozenset(at for at, answer in enumerate(answers) if answer == "run")
            self.send(replace(self.request(), action="resume", rerun=rerun))
            return
        choices = (("run", _("Run it again, as a new call")), ("skip", _("Skip it")))
        text, call = _("This call has no result. It may or may not have run."), calls[len(answers)]
        dialog = QuestionDialog(_("Resume an interrupted run"), events.Question(text, choices, call_name(call)))
        self.app.ask(dialog, lambda answer: self._ask_about_calls(calls, [*answers, answer]))

    async def action_send(self) -> None:
        self.complete()
        if self.menu.is_armed and (offer := self.menu.offer):
            self.accept(offer)
            if not offer.runs:
                return
        parsed = parse(self.draft.text)
        if self.question:
            self.question.take_focus()
        elif not self.draft.text.strip() and self._recovery and not self.current_run:
            await self.recover()
        elif parsed is None or isinstance(parsed, Doubtful):
            if parsed is None or self._insists("send", self._doubt(parsed)):
                await self._submit(self.draft.text, may_steer=True)
        else:
            await self._obey(*parsed)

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
            attachments = await self.attachments_for(text)
        except UserError as error:
            self.remark(sentences(error, _("Nothing was sent.")))
            return
        if entered != self.draft.text or not self.display:  # A run has failed meanwhile, and given its text back.
            return
        self._edited = None
        self.send_or_queue(replace(self.request(text), attachments=attachments), may_steer=may_steer)
        self.take_input()
        self.drop_enclosures()
        if self.key:
            self.drafts.store(self.key, self.written)

    async def _obey(self, command: SlashCommand, argument: str) -> None:
        """A command that fails stays in the box."""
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
            self.take_input()
            self.save_draft()

    async def action_help(self) -> None:
        await self.app.run_action("help_anywhere")

    def action_begin_anew(self, text: str) -> None:
        self._carried = self.model, text
        self.post_message(self.ActionWanted("new_chat"))

    def _require_history(self) -> None:
        if self.family is None:
            raise UserError(_("This conversation has not begun."))

    def action_fork_here(self) -> None:
        self._require_history()
        self.fork_whole, self.fork_after, self.fork_before = True, None, None
        self.retitle()
        self.find_destination()

    async def action_regenerate(self, model: str = "") -> None:
        archive, request = self.archive, replace(self.request(), model=model or self.model)
        self.send(await in_thread(lambda stop: regenerating(archive, request)), is_typed=False)

    def action_regenerate_with(self) -> None:
        self._require_history()
        self.pick_model(self.action_regenerate)

    def action_compress(self) -> None:
        self._require_history()
        self.send(replace(self.request(), action="compress"))

    def action_hand_off(self) -> None:
        self._require_history()
        self.send(replace(self.request(), action="hand_off"))

    def action_context(self, name: str = "") -> None:
        if name:
            self.choose_policy(name)
            return
        current = self.policy or self.app.settings.agent.context
        choices: list[Choice[Callable[[], None]]] = [
            Choice(_(label), partial(self.choose_policy, policy), "✓" * (policy == current))
            for policy, label in POLICIES.items()
        ]
        if self.family:
            choices.append(Choice(_("Compress now"), self.action_compress))
            choices.append(Choice(_("Hand off to a fresh conversation"), self.action_hand_off))
        self.app.ask(Picker(_("Long conversations"), choices), lambda chosen: chosen())

    async def action_inspect(self) -> None:
        text = self.draft.text if parse(self.draft.text) is None else ""
        self.inspect(replace(self.request(text), attachments=await self.attachments_for(text)))

    def action_newline(self) -> None:
        self.draft.insert("\n", maintain_selection_offset=False)

    def action_editor(self) -> None:
        self.put(edited(self.app, self.draft.text))

    def action_leave_writer(self) -> None:
        if self.draft.text and self.screen.focused is not self.draft:  # From a question, back to the typing.
            self.screen.set_focus(self.draft)
        else:
            self.action_to_reader()

    def action_to_reader(self) -> None:
        self.save_draft()
        self.post_message(self.Left())

    def action_back(self) -> None:
        """One Esc never takes the keys from a draft: in many editors, letters follow it."""
        self.complete()
        warning = _("{key} again closes the writer. The draft is kept.").format(key=self.app.keymap.shown("back"))
        if self.menu.count:
            self.close_menu()
        elif run := self.current_run:
            self.runs[run].cancel()
        elif not self.draft.text or self._insists("back", warning):
            self._close()
