"""Copying the current message or its code, opening its pictures, and the outline of prompts."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.panes.reader.view import TranscriptView
from hermes_tui.ui.transcript.places import Place
from hermes_tui.ui.workers import in_thread, start_worker

if TYPE_CHECKING:
    from hermes_tui.ui.transcript.layout import TranscriptLayout
    from hermes_tui.ui.transcript.results import CallSection


class MessageActions:
    def __init__(self, view: TranscriptView) -> None:
        self._view = view

    def pick(self, title: str, choices: list[Choice[str]], then: Callable[[str], object]) -> None:
        """Ask which one is meant, unless there is only one."""
        if len(choices) == 1:
            then(choices[0].value)
        else:
            self._view.app.ask(Picker(title, choices), then)

    def _current_calls(self) -> list[list["CallSection"]]:
        """Return the current message's tool calls, each in the form that it is shown in."""
        from hermes_tui.ui.transcript.results import drawn_sections, raw_sections

        layout, _family = self._view.current()
        return [
            (raw_sections if layout.is_open(fold._replace(kind="raw")) else drawn_sections)(call, fold.row_id)
            for index in self._view.current_items()
            for fold, call in layout.call_folds(index).items()
        ]

    def copy(self) -> None:
        from hermes_tui.ui.transcript.results import copied_text

        message = self._view.current_item().message
        said, thought = (message.text, message.reasoning) if message else ("", "")
        if text := self._view.selected_text() or ("" if self._view.inside_run else said):
            self._view.app.copy(text)
        else:
            calls = "\n\n".join(filter(None, map(copied_text, self._current_calls())))
            self._view.app.copy(calls or thought, exact=True)

    def copy_code(self) -> None:
        from hermes_tui.model.pictures import picture_name
        from hermes_tui.ui.transcript.calls import count_lines
        from hermes_tui.ui.transcript.chunks import code_blocks

        message = self._view.current_item().message
        blocks = [("", block) for block in code_blocks(message.text)] if message else []
        blocks += [(each.title, each.exact_text) for call in self._current_calls() for each in call if each.title]
        if not blocks:
            raise UserError(_("This message has no code block."))
        choices = [
            Choice(one_line(text), text, " · ".join(filter(None, (picture_name(title), count_lines(text)))))
            for title, text in blocks
        ]
        self.pick(_("Copy a code block"), choices, partial(self._view.app.copy, exact=True))

    def choose_picture(self) -> None:
        """Open a picture of the current message, or else one of those in view."""
        from hermes_tui.model.pictures import picture_name

        layout, _family = self._view.current()
        for indexes in (self._view.current_items(), self._view.items_in_view()):
            if found := list(dict.fromkeys(each for index in indexes for each in layout.item(index).pictures)):
                choices = [
                    Choice(picture_name(each) or f"{_('Picture')} {at}", each) for at, each in enumerate(found, 1)
                ]
                self.pick(_("Open a picture"), choices, self.open_picture)
                return
        raise UserError(_("There is no picture in view."))

    def open_picture(self, address: str) -> None:
        start_worker(self._view, partial(self._open_picture, address), "pictures", exclusive=False)

    async def _open_picture(self, address: str) -> None:
        layout, family = self._view.current()

        def show(check_cancelled: CancelCheck) -> None:
            from hermes_tui.ui.panes.reader.pictures import open_picture  # Off the start-up path.

            open_picture(layout.archive, family, address)

        self._view.app.say(_("Opening the picture…"))
        await in_thread(show)

    def show_outline(self) -> None:
        start_worker(self._view, partial(self._show_outline, self._view.current()[0], self._view.cursor), "outline")

    async def _show_outline(self, layout: "TranscriptLayout", cursor: int) -> None:
        def prompts(check_cancelled: CancelCheck) -> dict[int, Choice[int]]:
            indexes = {group[0]: at for at, group in enumerate(layout.groups) if group[0].role == "user"}
            found = {}
            for entry, message in layout.transcript.messages(list(indexes)):
                check_cancelled()
                if message.is_prompt:
                    found[indexes[entry]] = Choice(one_line(message.text, 300), entry.id, local_time(message.timestamp))
            return found

        found = await in_thread(prompts)
        current = max(0, sum(index <= cursor for index in found) - 1)
        self._view.app.ask(Picker(_("Outline of prompts"), list(found.values()), current), self._jump_to)

    def _jump_to(self, message_id: int) -> None:
        """Go to a prompt in the layout that is open now: a reply may have come while the outline was."""
        layout, _family = self._view.current()
        if (index := layout.index_of(message_id)) is not None:
            self._view.show(layout, Place(index))
