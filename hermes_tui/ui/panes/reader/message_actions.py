"""Copying the current message or its code, choosing one of its pictures, and the outline of prompts.

What reads or draws messages is imported late, because the first frame does without it.
"""

from collections.abc import Callable
from functools import partial

from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs import Choice, Picker
from hermes_tui.ui.panes.reader.view import TranscriptView
from hermes_tui.ui.transcript.pieces import Place
from hermes_tui.ui.workers import in_thread, start_worker


class MessageActions:
    def __init__(self, view: TranscriptView) -> None:
        self._view = view

    def pick(self, title: str, choices: list[Choice[str]], then: Callable[[str], object]) -> None:
        """Ask which choice is meant, unless there is only one."""
        if len(choices) == 1:
            then(choices[0].value)
        else:
            self._view.app.ask(Picker(title, choices), then)

    def action_copy(self) -> None:
        """Copy the selection, or else the current message's text, or else what its calls gave."""
        from hermes_tui.ui.transcript.calls import copied_text

        message = self._view.current_item().message
        said, thought = (message.text, message.reasoning) if message else ("", "")
        if text := self._view.selected_text() or ("" if self._view.inside_series else said):
            self._view.app.copy(text)
        else:
            calls = self._view.current()[0].call_sections(self._view.current_items())
            self._view.app.copy("\n\n".join(filter(None, map(copied_text, calls))) or thought, exact=True)

    def action_copy_code(self) -> None:
        from hermes_tui.model.pictures import picture_name
        from hermes_tui.ui.transcript.calls import count_lines
        from hermes_tui.ui.transcript.markdown import code_blocks

        message = self._view.current_item().message
        calls = self._view.current()[0].call_sections(self._view.current_items())
        blocks = [("", block) for block in code_blocks(message.text)] if message else []
        blocks += [(each.title, each.exact_text) for call in calls for each in call if each.title]
        if not blocks:
            raise UserError(_("This message has no code block."))
        choices = [
            Choice(one_line(text), text, " · ".join(filter(None, (picture_name(title), count_lines(text)))))
            for title, text in blocks
        ]
        self.pick(_("Copy a code block"), choices, partial(self._view.app.copy, exact=True))

    def action_picture(self) -> None:
        """Open a picture of the current message, or else one of those in view."""
        from hermes_tui.model.pictures import picture_name

        layout, _family = self._view.current()
        for indexes in (self._view.current_items(), self._view.items_in_view()):
            if found := dict.fromkeys(each for index in indexes for each in layout.item(index).pictures):
                choices = [
                    Choice(picture_name(each) or f"{_('Picture')} {at}", each) for at, each in enumerate(found, 1)
                ]
                return self.pick(_("Open a picture"), choices, self.open_picture)
        raise UserError(_("There is no picture in view."))

    def open_picture(self, address: str) -> None:
        layout, family = self._view.current()

        def show(check_cancelled: CancelCheck) -> None:
            from hermes_tui.api.reading import viewable_picture
            from hermes_tui.system.desktop import show_picture

            show_picture(*viewable_picture(layout.archive, family, address))

        self._view.app.say(_("Opening the picture…"))
        start_worker(self._view, partial(in_thread, show), "pictures", exclusive=False)

    def action_outline(self) -> None:
        """List the conversation's prompts, and go to the one that is chosen."""
        layout, cursor = self._view.current()[0], self._view.cursor

        def prompts(check_cancelled: CancelCheck) -> dict[int, Choice[int]]:
            indexes = {group[0]: at for at, group in enumerate(layout.groups) if group[0].role == "user"}
            found = {}
            for entry, message in layout.transcript.messages(list(indexes)):
                check_cancelled()
                if message.is_prompt:
                    found[indexes[entry]] = Choice(one_line(message.text, 300), entry.id, local_time(message.timestamp))
            return found

        def jump_to(message_id: int) -> None:
            latest, _family = self._view.current()  # A reply may have come while the outline was open.
            if (index := latest.index_of(message_id)) is not None:
                self._view.show(latest, Place(index))

        async def ask() -> None:
            found = await in_thread(prompts)
            current = max(0, sum(index <= cursor for index in found) - 1)
            self._view.app.ask(Picker(_("Outline of prompts"), list(found.values()), current), jump_to)

        start_worker(self._view, ask, "outline")
