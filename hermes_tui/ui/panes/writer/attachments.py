"""The widget that holds and lists the next message's attachments: the files that it names, and conversations."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from hermes_tui.agent.attachments import (
    Mentions,
    Reference,
    mentions_in,
    quoted,
    read_attachment,
    read_attachments,
    tokens_of,
)
from hermes_tui.agent.earlier_turns import attachments_of
from hermes_tui.agent.inspection import window_for
from hermes_tui.agent.request import MAX_ATTACHMENTS, Request, too_many_attachments
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.model.content import Attachment
from hermes_tui.text.figures import compact
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.panes.writer.destination import DestinationView
from hermes_tui.ui.panes.writer.header import HeaderPart, Notices
from hermes_tui.ui.spans import Spans, clipped, span, width_of, wrapped
from hermes_tui.ui.workers import background, in_thread, run_blocking

_SCREEN_LINES_FOR_EACH = 7
"""With fewer than that, the attachments share one line."""


class _Preview(NamedTuple):
    attachments: Sequence[Attachment] = ()
    tokens: Sequence[int] = ()
    problems: Sequence[str] = ()
    mentions: Mentions = Mentions([], [])


def _percent(share: float) -> str:
    return "<1%" if share < 0.005 else f"{share:.0%}"


class AttachmentList(HeaderPart):
    def __init__(self, destination: DestinationView, notices: Notices) -> None:
        super().__init__(notices.pane)
        self._destination, self._notices = destination, notices
        self._text = ""
        self._is_completing = False
        self._references: tuple[Reference, ...] = ()
        self._held: list[Attachment] = []
        """Those of a prompt that is being edited, or that could not be sent."""
        self._quoted: tuple[object, list[Attachment]] = (None, [])
        self._preview = _Preview()
        self._previewed: object = None

    @property
    def conversations(self) -> list[Attachment]:
        return [each for each in self._preview.attachments if not each.path]

    def follow_draft(self, text: str, *, is_completing: bool) -> None:
        """Show the files that the draft names. A name that is still being completed is not called missing."""
        self._text, self._is_completing = text, is_completing
        self.update_preview()

    def bring_along(self, references: Sequence[Reference]) -> None:
        """Attach these conversations or ranges to the next message."""
        wanted = tuple(dict.fromkeys([*self._references, *references]))
        if len(wanted) > MAX_ATTACHMENTS:
            raise too_many_attachments()
        self._references = wanted
        self.update_preview()

    def hold(self, attachments: Sequence[Attachment]) -> None:
        """Keep these for the next message. Files need no keeping: the text names them, and they are read again."""
        self._held += [each for each in attachments if not each.path and each not in self._held]
        self.update_preview()

    async def hold_from_message(self, message_id: int, words: str) -> None:
        """Keep the attachments of a stored prompt that is being edited."""
        archive, folder = self._destination.archive, self._destination.folder
        stored = await run_blocking(attachments_of, archive, message_id)
        named = await run_blocking(mentions_in, words, folder)
        # A stored picture has no name, but a file that is named and was not stored as text is one.
        names_picture = not {each.name for each in stored}.issuperset(named.files)
        self.hold([each for each in stored if (each.name not in named.files if each.block else not names_picture)])

    def drop_held(self) -> None:
        self._held = []

    def clear(self) -> None:
        self._references, self._held, self._quoted, self._previewed = (), [], (None, []), None
        self._show(_Preview())
        self.update_preview()

    async def action_with(self, name: str) -> None:
        archive = self._destination.archive
        family, named = await run_blocking(archive.find, name)
        self.bring_along([Reference(archive, family.at(named).conversation.id)])

    def action_detach(self, name: str = "") -> None:
        if not name:
            self.clear()
            return
        if all(each.name != name for each in self.conversations):
            raise UserError(_("Nothing called {name} is attached.").format(name=one_line(name)))
        quotations = zip(self._references, self._quoted[1], strict=False)
        unwanted = [reference for reference, attachment in quotations if attachment.name == name]
        self._references = tuple(each for each in self._references if each not in unwanted)
        self._held = [each for each in self._held if each.name != name]
        self.update_preview()

    def _quotations(self, request: Request, check_cancelled: CancelCheck) -> list[Attachment]:
        """Quote the references, which blocks. They are cached, so that what the header has shown is what gets sent."""
        if not (references := self._references):
            return []
        key = references, window_for(self._destination.archive, self.app.settings, request)
        if key != (known := self._quoted)[0]:
            known = self._quoted = key, quoted(*key, check_cancelled)
        return known[1]

    async def gather(self, text: str) -> tuple[Attachment, ...]:
        """Return all the attachments of `text`. Its files are read now."""
        archive, folder, request = self._destination.archive, self._destination.folder, self._destination.request()

        def read(check_cancelled: CancelCheck) -> list[Attachment]:
            files = read_attachments(archive, mentions_in(text, folder).files, folder)
            return [*files, *self._quotations(request, check_cancelled)]

        return (*(await in_thread(read) if "@" in text or self._references else ()), *self._held)

    def _read_preview(self, mentions: Mentions, request: Request, check_cancelled: CancelCheck) -> _Preview:
        found, problems = [], [str(too_many_attachments())] * (len(mentions.files) > MAX_ATTACHMENTS)
        for name in mentions.files[:MAX_ATTACHMENTS]:
            check_cancelled()
            try:
                found.append(read_attachment(self._destination.archive, name, self._destination.folder))
            except UserError as error:
                problems.append(str(error))
        try:
            found += self._quotations(request, check_cancelled)
        except UserError as error:
            problems += [str(error), _("/detach removes it.")]
        found += self._held
        return _Preview(found, [*map(tokens_of, found)], problems, mentions)

    @background()
    async def update_preview(self) -> None:
        """Read what would be attached, unless that is the same as before, and show it."""
        if not self.pane.display:
            return
        where, text = self._destination, self._text
        mentions = await run_blocking(mentions_in, text, where.folder) if "@" in text else Mentions([], [])
        state = mentions.files, where.folder, self._references, [*self._held], where.resolved.window
        preview = self._preview._replace(mentions=mentions)
        if state != self._previewed:
            preview = await in_thread(partial(self._read_preview, mentions, where.request()))
        self._previewed = state
        if preview != self._preview or mentions.missing:
            self._show(preview)

    def _show(self, preview: _Preview) -> None:
        self._preview = preview
        self._destination.show_attached(preview.attachments, sum(preview.tokens))
        self.reload()

    def _line(self, names: str, tokens: int, cells: int) -> Spans:
        colours, share = self.app.colours, _percent(tokens / self._destination.resolved.window)
        size = [span(f" · {_('{n} tokens').format(n=compact(tokens))} · {share}", colours.quiet)]
        return [*clipped([span("+ ", colours.accent), span(one_line(names))], cells - width_of(size)), *size]

    def lines(self, cells: int) -> list[Spans]:
        """Draw the attachments with their sizes, and what is wrong with them."""
        colours, preview = self.app.colours, self._preview
        lines: list[Spans] = []
        if together := len(preview.attachments) * _SCREEN_LINES_FOR_EACH > self.app.size.height:
            names = f"({len(preview.attachments)}) " + ", ".join(each.name for each in preview.attachments)
            lines.append(self._line(names, sum(preview.tokens), cells))
        for each, tokens in zip(preview.attachments, preview.tokens, strict=True):
            lines += [] if together else [self._line(each.name, tokens, cells)]
            if each.dropped:
                note = _("Left out of {name}: {parts}.") if together else _("Left out: {parts}.")
                left_out = [span(one_line(note.format(name=each.name, parts=each.dropped)), colours.warning)]
                lines += [[span("  "), *line] for line, _joiner in wrapped(left_out, max(1, cells - 2))]
        if preview.mentions.missing and not self._is_completing:
            note = _("No such file, so only its name is sent: {names}")
            lines.append(
                clipped([span(one_line(note.format(names=", ".join(preview.mentions.missing))), colours.quiet)], cells)
            )
        problems = [text for text in preview.problems if text not in self._notices.remark]
        return lines + [[span(one_line(text), colours.error)] for text in problems]
