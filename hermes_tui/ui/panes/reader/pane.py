"""The reader, and what can be done with its conversation and its current message."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from textual import work
from textual.binding import BindingType
from textual.message import Message

from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.history.labels import link_name
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.actions import bindings
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.panes.reader.navigation import ConversationView
from hermes_tui.ui.transcript.chunks import code_blocks
from hermes_tui.ui.transcript.layout import DecodedGroup, Place, TranscriptLayout
from hermes_tui.ui.workers import in_thread, shows_errors


class ReaderPane(ConversationView):
    BINDINGS: ClassVar[list[BindingType]] = bindings("reader")

    @dataclass
    class ForkWanted(Message):
        message_id: int
        prompt: str | None = None
        """The text to edit and send in that message's place; without it, the fork goes on after the message."""

    def _current_group(self) -> DecodedGroup:
        layout, _family = self.current()
        return layout.item(self.cursor) if layout.groups else DecodedGroup(None, [])

    def current_session(self) -> str:
        """The part that the user is in. From the list, that is the root."""
        layout, family = self.current()
        entry = layout.entry(self.cursor) if self.takes_keys else None
        return entry.session_id if entry else family.conversation.id

    def _pick(self, title: str, choices: list[Choice[str]], then: Callable[[str], object]) -> None:
        if len(choices) == 1:
            then(choices[0].value)
        else:
            self.app.ask(Picker(title, choices), then)

    def action_copy(self) -> None:
        message, tools = self._current_group()
        outputs = "\n\n".join(filter(None, (text for each in tools for text in (each.arguments, each.result))))
        said, thought = (message.text, message.reasoning) if message else ("", "")
        self.app.copy(self.selected_text() or said or outputs or thought)

    def action_copy_code(self) -> None:
        message = self._current_group().message
        if not (blocks := code_blocks(message.text) if message else []):
            raise UserError(_("This message has no code block."))
        choices = [Choice(block, block, ngettext("{n} line", "{n} lines", block.count("\n") + 1)) for block in blocks]
        self._pick(_("Copy a code block"), choices, self.app.copy)

    def action_range(self) -> None:
        self.range_start = self.cursor if self.range_start is None else None
        self.refresh()

    def action_fork(self) -> None:
        if entry := self.current()[0].entry(self.cursor):
            self.post_message(self.ForkWanted(entry.id))

    def action_edit(self) -> None:
        message = self._current_group().message
        if not (message and message.is_prompt):
            raise UserError(_("Only your own prompts can be edited."))
        self.post_message(self.ForkWanted(message.id, message.text))

    def action_outline(self) -> None:
        self._show_outline(self.current()[0], self.cursor)

    @work(exclusive=True, group="outline", description="")
    @shows_errors
    async def _show_outline(self, layout: TranscriptLayout, cursor: int) -> None:
        def prompts(checkpoint: Checkpoint) -> dict[int, Choice[int]]:
            indexes = {group[0]: at for at, group in enumerate(layout.groups) if group[0].role == "user"}
            found = {}
            for entry, message in layout.transcript.messages(list(indexes)):
                checkpoint()
                if message.is_prompt:
                    found[indexes[entry]] = Choice(one_line(message.text, 300), entry.id, local_time(message.timestamp))
            return found

        found = await in_thread(prompts)
        current = max(0, sum(index <= cursor for index in found) - 1)
        self.app.ask(Picker(_("Outline of prompts"), list(found.values()), current), self._jump_to)

    def _jump_to(self, message_id: int) -> None:
        """In the layout that is open now: a reply may have come while the outline was."""
        layout, _family = self.current()
        if (index := layout.index_of(message_id)) is not None:
            self.show(layout, Place(index))

    def go_to_parent(self) -> None:
        _layout, family = self.current()
        if (parent := family.lineage.parents.get(self.current_session())) is None:
            raise UserError(_("This session has no parent."))
        if self.trail and self.trail[-1].session == family.lineage.chain_start(parent) != family.conversation.id:
            self.open(self.trail.pop())
        else:
            self.open_relative(parent)

    def go_to_child(self) -> None:
        _layout, (conversation, lineage) = self.current()
        tools = self._current_group().tools if self.takes_keys else []
        children = [child for each in tools for child in each.subagents]
        children = children or lineage.children.get(self.current_session()) or lineage.offshoots(conversation.id)
        if not children:
            raise UserError(_("This session has no child."))
        choices = [Choice(lineage.sessions[key].title or key, key, link_name(lineage.links[key])) for key in children]
        self._pick(_("Go to the sub-agent or child session"), choices, self.open_relative)
