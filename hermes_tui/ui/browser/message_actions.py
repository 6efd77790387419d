"""What can be done with the open conversation and its current message."""

from functools import partial

from hermes_tui.archive.archive import Family
from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.history.labels import link_name
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.browser.reading import Reading
from hermes_tui.ui.dialogs.lineage import LineageScreen
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.reader.chunks import code_blocks
from hermes_tui.ui.reader.sheet import Item, Place, Sheet
from hermes_tui.ui.shell import Shell


class MessageActions:
    def __init__(self, shell: Shell, reading: Reading) -> None:
        self._shell = shell
        self._reading = reading
        self._reader = reading.widget
        self._lane = shell.lane()

    def _item(self, sheet: Sheet) -> Item:
        return sheet.item(self._reader.cursor) if sheet.groups else Item(None, [])

    def _session(self, sheet: Sheet, family: Family) -> str:
        """The part that the user is in. From the list, that is the root."""
        entry = sheet.entry(self._reader.cursor) if self._reader.takes_keys else None
        return entry.session_id if entry else family.conversation.id

    def do_copy(self) -> None:
        sheet, _family = self._reading.current()
        message, tools = self._item(sheet)
        outputs = "\n\n".join(filter(None, (text for each in tools for text in (each.arguments, each.result))))
        said, thought = (message.text, message.reasoning) if message else ("", "")
        self._shell.copy(self._reader.selected_text() or said or outputs or thought)

    def do_copy_code(self) -> object:
        message = self._item(self._reading.current()[0]).message
        blocks = code_blocks(message.text) if message else []
        if not blocks:
            raise UserError(_("This message has no code block."))
        choices = [
            Choice(block, partial(self._shell.copy, block), ngettext("{n} line", "{n} lines", block.count("\n") + 1))
            for block in blocks
        ]
        return self._pick(_("Copy a code block"), choices)

    def _pick(self, title: str, choices: list[Choice]) -> object:
        return choices[0].act() if len(choices) == 1 else self._shell.push_screen(Picker(title, choices))

    def do_copy_id(self) -> None:
        self._shell.copy(self._reading.current()[1].conversation.id)

    def do_range(self) -> None:
        self._reader.range_start = self._reader.cursor if self._reader.range_start is None else None
        self._reader.refresh()

    def do_outline(self) -> None:
        sheet, _family = self._reading.current()
        cursor = self._reader.cursor

        def prompts(checkpoint: Checkpoint) -> list[tuple[int, Choice]]:
            indexes = {group[0]: at for at, group in enumerate(sheet.groups) if group[0].role == "user"}
            found = []
            for entry, message in sheet.transcript.messages(list(indexes)):
                checkpoint()
                if message.is_prompt:
                    label, jump = one_line(message.text, 300), partial(self._jump_to, entry.id)
                    found.append((indexes[entry], Choice(label, jump, local_time(message.timestamp))))
            return found

        def show(found: list[tuple[int, Choice]]) -> object:
            current = max(0, sum(index <= cursor for index, _choice in found) - 1)
            choices = [choice for _index, choice in found]
            return self._shell.push_screen(Picker(_("Outline of prompts"), choices, current))

        self._lane.run(prompts, show)

    def _jump_to(self, message_id: int) -> None:
        """In the sheet that is open now: a reply may have come while the outline was."""
        sheet, _family = self._reading.current()
        if (index := sheet.index_of(message_id)) is not None:
            self._reader.show(sheet, Place(index))

    def do_lineage(self) -> object:
        sheet, family = self._reading.current()
        current = self._session(sheet, family)
        return self._shell.push_screen(LineageScreen(sheet.archive, family, current, self._reading.open_relative))

    def do_parent(self) -> None:
        sheet, family = self._reading.current()
        parent = family.lineage.parents.get(self._session(sheet, family))
        if parent is None:
            raise UserError(_("This session has no parent."))
        trail = self._reading.trail
        if trail and trail[-1].session == family.lineage.chain_start(parent) != family.conversation.id:
            self._reading.open(trail.pop())
        else:
            self._reading.open_relative(parent)

    def do_child(self) -> object:
        sheet, family = self._reading.current()
        lineage = family.lineage
        tools = self._item(sheet).tools if self._reader.takes_keys else []
        children = [child for each in tools for child in each.subagents]
        children = children or lineage.children.get(self._session(sheet, family), [])
        children = children or lineage.offshoots(family.conversation.id)
        if not children:
            raise UserError(_("This session has no child."))

        def choice(child: str) -> Choice:
            visit = partial(self._reading.open_relative, child)
            return Choice(lineage.sessions[child].title or child, visit, link_name(lineage.links[child]))

        return self._pick(_("Go to the sub-agent or child session"), list(map(choice, children)))
