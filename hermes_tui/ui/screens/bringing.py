"""What the user has chosen in the list or the reader, to bring along with a message."""

from hermes_tui.agent.references import Reference
from hermes_tui.text.i18n import _
from hermes_tui.ui.panes.list.pane import ListPane
from hermes_tui.ui.panes.reader.pane import ReaderPane
from hermes_tui.ui.panes.writer.pane import WriterPane


def range_in(reader: ReaderPane) -> list[Reference]:
    layout = reader.shown
    if reader.range_start is None or not (layout and layout.groups):
        return []
    low, high = sorted(min(at, len(layout.groups) - 1) for at in (reader.range_start, reader.cursor))
    return [Reference(layout.archive, layout.key.id, (layout.groups[low][0].id, layout.groups[high][-1].id))]


def bring_chosen(listed: ListPane, reader: ReaderPane, writer: WriterPane, *, continuing: bool = False) -> int:
    """Hand over the marked conversations and the range, and say how many that is.

    A conversation that is being continued needs no quoting.
    """
    own = reader.root_key() if continuing else None
    marked, ranges = [Reference(*key) for key in listed.marked if key != own], range_in(reader)
    writer.attachments.bring_along([*marked, *ranges])
    if marked:
        listed.set_marks([])
    if ranges:
        reader.action_range()
    return len(marked) + len(ranges)


def bring_chosen_or_open(listed: ListPane, reader: ReaderPane, writer: WriterPane) -> None:
    if not bring_chosen(listed, reader, writer):
        layout, family = reader.current()
        writer.attachments.bring_along([Reference(layout.archive, family.conversation.id)])
    how = _("It goes with your next message. {reply} continues a conversation, and {new} starts one.")
    writer.app.say(how.format(reply=writer.app.keymap.shown("continue"), new=writer.app.keymap.shown("new_chat")))
