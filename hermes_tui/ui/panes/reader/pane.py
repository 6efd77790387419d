"""The reader, and what can be done with its conversation and its current message."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.binding import BindingType
from textual.message import Message

from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.model.labels import link_name
from hermes_tui.model.records import Link
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.actions import bindings
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.panes.reader.navigation import ConversationView
from hermes_tui.ui.transcript.places import Place
from hermes_tui.ui.workers import in_thread, shows_errors

if TYPE_CHECKING:
    from hermes_tui.ui.transcript.items import Item
    from hermes_tui.ui.transcript.layout import TranscriptLayout
    from hermes_tui.ui.transcript.results import CallSection


class ReaderPane(ConversationView):
    BINDINGS: ClassVar[list[BindingType]] = bindings("reader")

    @dataclass
    class ForkWanted(Message):
        message_id: int
        prompt: str | None = None
        """The text to edit and send in that message's place; without it, the fork goes on after the message."""

    def _current_group(self) -> "Item":
        from hermes_tui.ui.transcript.items import Item

        layout, _family = self.current()
        return layout.item(self.cursor) if layout.groups else Item(None, [])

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

    def _current_calls(self) -> list[list["CallSection"]]:
        """Each in the form that it is shown in."""
        from hermes_tui.ui.transcript.results import drawn_sections, raw_sections

        layout, _family = self.current()
        return [
            (raw_sections if layout.is_open(fold._replace(kind="raw")) else drawn_sections)(call, fold.row_id)
            for index in self.current_items()
            for fold, call in layout.call_folds(index).items()
        ]

    def action_copy(self) -> None:
        from hermes_tui.ui.transcript.results import copied_text

        message = self._current_group().message
        said, thought = (message.text, message.reasoning) if message else ("", "")
        if text := self.selected_text() or ("" if self.inside_run else said):
            self.app.copy(text)
        else:
            self.app.copy("\n\n".join(filter(None, map(copied_text, self._current_calls()))) or thought, exact=True)

    def action_copy_code(self) -> None:
        from hermes_tui.model.pictures import picture_name
        from hermes_tui.ui.transcript.calls import count_lines
        from hermes_tui.ui.transcript.chunks import code_blocks

        message = self._current_group().message
        blocks = [("", block) for block in code_blocks(message.text)] if message else []
        blocks += [(each.title, each.exact_text) for call in self._current_calls() for each in call if each.title]
        if not blocks:
            raise UserError(_("This message has no code block."))
        choices = [
            Choice(one_line(text), text, " · ".join(filter(None, (picture_name(title), count_lines(text)))))
            for title, text in blocks
        ]
        self._pick(_("Copy a code block"), choices, partial(self.app.copy, exact=True))

    def action_raw(self) -> None:
        layout, _family = self.current()
        if not (calls := [*layout.call_folds(self.cursor)]):
            raise UserError(_("This message has no tool call."))
        raw = [fold._replace(kind="raw") for fold in calls]
        layout.set_open(self.cursor, raw, not all(map(layout.is_open, [*calls, *raw])))
        layout.set_open(self.cursor, calls, True)
        layout.open_run_at(self.cursor)
        self.point_at(Place(self.cursor, 2**31))
        self.after_folding(calls)

    def action_picture(self) -> None:
        """The current message's, or else one of those in view."""
        from hermes_tui.model.pictures import picture_name

        layout, _family = self.current()
        for indexes in (self.current_items(), self.items_in_view()):
            if found := list(dict.fromkeys(each for index in indexes for each in layout.item(index).pictures)):
                choices = [
                    Choice(picture_name(each) or f"{_('Picture')} {at}", each) for at, each in enumerate(found, 1)
                ]
                self._pick(_("Open a picture"), choices, self._open_picture)
                return
        raise UserError(_("There is no picture in view."))

    def on_transcript_view_picture_clicked(self, event: ConversationView.PictureClicked) -> None:
        self._open_picture(event.address)

    @work(group="pictures", description="")
    @shows_errors
    async def _open_picture(self, address: str) -> None:
        layout, family = self.current()

        def show(checkpoint: Checkpoint) -> None:
            from hermes_tui.ui.panes.reader.pictures import open_picture  # Off the start-up path.

            open_picture(layout.archive, family, address)

        self.app.say(_("Opening the picture…"))
        await in_thread(show)

    def action_range(self) -> None:
        self.range_start = self.cursor if self.range_start is None else None
        self.refresh()

    def action_fork(self) -> None:
        if entry := self.current()[0].entry(max(self.current_items(), default=0)):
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
    async def _show_outline(self, layout: "TranscriptLayout", cursor: int) -> None:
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
        tools = self._current_group().calls if self.takes_keys else []
        children = [child for each in tools for child in each.subagents]
        children = children or lineage.children.get(self.current_session()) or lineage.offshoots(conversation.id)
        if not children:
            raise UserError(_("This session has no child."))
        choices = [Choice(lineage.sessions[key].title or key, key, link_name(lineage.links[key])) for key in children]
        self._pick(_("Go to the sub-agent or child session"), choices, self.open_relative)
