"""What goes along with the next message: the files that it names, and conversations that were brought along."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from textual.widget import Widget

from hermes_tui.agent.attachments import Mentions, mentions_in, read_attachment, read_attachments, tokens_of
from hermes_tui.agent.inspection import window_for
from hermes_tui.agent.references import Reference, quoted
from hermes_tui.agent.request import MAX_ATTACHMENTS, Request, too_many_attachments
from hermes_tui.agent.resending import attachments_of
from hermes_tui.agent.target import folder_for
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.model.attached import Attachment
from hermes_tui.text.figures import compact
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.panes.writer.destination import DestinationState
from hermes_tui.ui.panes.writer.header import WriterHeader
from hermes_tui.ui.spans import Spans, clipped, span, width_of, wrapped
from hermes_tui.ui.workers import in_thread, start_worker

_SCREEN_LINES_FOR_EACH = 7
"""With fewer than that, the attachments share one line."""


class _Preview(NamedTuple):
    attachments: Sequence[Attachment] = ()
    tokens: Sequence[int] = ()
    problems: Sequence[str] = ()
    mentions: Mentions = Mentions([], [])


def _percent(share: float) -> str:
    return "<1%" if share < 0.005 else f"{share:.0%}"


class Attachments:
    def __init__(
        self, pane: Widget, header: WriterHeader, destination: DestinationState, draft_text: Callable[[], str]
    ) -> None:
        self._pane, self._header, self._destination, self._draft_text = pane, header, destination, draft_text
        self._app = header.app
        self._references: tuple[Reference, ...] = ()
        self._held: list[Attachment] = []
        """Those of a prompt that is being edited, or that could not be sent."""
        self._quoted: tuple[object, list[Attachment]] = (None, [])
        self._preview = _Preview()
        self._previewed: object = None

    @property
    def folder(self) -> Path:
        return folder_for(self._destination.archive, self._destination.family, self._quoted[1])

    @property
    def brought_along(self) -> list[Attachment]:
        return [each for each in self._preview.attachments if not each.path]

    def bring_along(self, references: Sequence[Reference]) -> None:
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
        archive, folder = self._destination.archive, self.folder
        stored, named = await in_thread(lambda stop: (attachments_of(archive, message_id), mentions_in(words, folder)))
        # A stored picture has no name, but a file that is named and was not stored as text is one.
        names_picture = not {each.name for each in stored}.issuperset(named.files)
        self.hold([each for each in stored if (each.name not in named.files if each.block else not names_picture)])

    def drop_held(self) -> None:
        self._held = []

    def clear(self) -> None:
        self._references, self._held, self._quoted, self._preview = (), [], (None, []), _Preview()
        self._previewed = None
        self.update_preview()

    async def bring_along_by_name(self, name: str) -> None:
        archive = self._destination.archive
        family, named = await in_thread(lambda stop: archive.find(name))
        self.bring_along([Reference(archive, family.at(named).conversation.id)])

    def detach(self, name: str) -> None:
        if not name:
            self.clear()
            return
        if all(each.name != name for each in self.brought_along):
            raise UserError(_("Nothing called {name} was brought along.").format(name=one_line(name)))
        quotations = zip(self._references, self._quoted[1], strict=False)
        unwanted = [reference for reference, attachment in quotations if attachment.name == name]
        self._references = tuple(each for each in self._references if each not in unwanted)
        self._held = [each for each in self._held if each.name != name]
        self.update_preview()

    def _quotations(self, request: Request, check_cancelled: CancelCheck) -> list[Attachment]:
        """Quote the references, which blocks. They are cached, so that what the header has shown is what gets sent."""
        if not (references := self._references):
            return []
        key = references, window_for(self._destination.archive, self._app.settings, request)
        if key != (known := self._quoted)[0]:
            known = self._quoted = key, quoted(*key, check_cancelled)
        return known[1]

    async def gather(self, text: str) -> tuple[Attachment, ...]:
        """Return all that goes along with `text`. Its files are read now."""
        archive, folder, request = self._destination.archive, self.folder, self._destination.request()

        def read(check_cancelled: CancelCheck) -> list[Attachment]:
            files = read_attachments(archive, mentions_in(text, folder).files, folder)
            return [*files, *self._quotations(request, check_cancelled)]

        return (*(await in_thread(read) if "@" in text or self._references else ()), *self._held)

    def _read_preview(self, mentions: Mentions, request: Request, check_cancelled: CancelCheck) -> _Preview:
        found, problems = [], [str(too_many_attachments())] * (len(mentions.files) > MAX_ATTACHMENTS)
        for name in mentions.files[:MAX_ATTACHMENTS]:
            check_cancelled()
            try:
                found.append(read_attachment(self._destination.archive, name, self.folder))
            except UserError as error:
                problems.append(str(error))
        try:
            found += self._quotations(request, check_cancelled)
        except UserError as error:
            problems += [str(error), _("/detach leaves it behind.")]
        found += self._held
        return _Preview(found, [*map(tokens_of, found)], problems, mentions)

    def update_preview(self) -> None:
        """Work out in the background what would go along, and show it in the header."""
        start_worker(self._pane, self._update_preview, "attachments")

    async def _update_preview(self) -> None:
        if not self._pane.display:
            return
        text, folder, request = self._draft_text(), self.folder, self._destination.request()
        mentions = await in_thread(lambda stop: mentions_in(text, folder)) if "@" in text else Mentions([], [])
        state = mentions.files, folder, self._references, [*self._held], self._destination.resolved.window
        preview = self._preview._replace(mentions=mentions)
        if state != self._previewed:
            preview = await in_thread(partial(self._read_preview, mentions, request))
        earlier, self._preview, self._previewed = self._preview, preview, state
        if preview != earlier:
            self._header.redraw()

    @property
    def context_share(self) -> float:
        return sum(self._preview.tokens) / self._destination.resolved.window

    def _line(self, names: str, tokens: int, cells: int) -> Spans:
        colours, share = self._app.colours, _percent(tokens / self._destination.resolved.window)
        size = [span(f" · {_('{n} tokens').format(n=compact(tokens))} · {share}", colours.quiet)]
        return [*clipped([span("+ ", colours.accent), span(one_line(names))], cells - width_of(size)), *size]

    def lines(self, cells: int, *, is_completing: bool) -> list[Spans]:
        """Draw the attachments with their sizes, and what is wrong with them, for the header."""
        colours, preview = self._app.colours, self._preview
        lines: list[Spans] = []
        if together := len(preview.attachments) * _SCREEN_LINES_FOR_EACH > self._app.size.height:
            names = f"({len(preview.attachments)}) " + ", ".join(each.name for each in preview.attachments)
            lines.append(self._line(names, sum(preview.tokens), cells))
        for each, tokens in zip(preview.attachments, preview.tokens, strict=True):
            lines += [] if together else [self._line(each.name, tokens, cells)]
            if each.dropped:
                note = _("Left out of {name}: {parts}.") if together else _("Left out: {parts}.")
                left_out = [span(one_line(note.format(name=each.name, parts=each.dropped)), colours.warning)]
                lines += [[span("  "), *line] for line, _joiner in wrapped(left_out, max(1, cells - 2))]
        if preview.mentions.missing and not is_completing:
            note = _("No such file, so only its name is sent: {names}").format(
                names=", ".join(preview.mentions.missing)
            )
            lines.append(clipped([span(one_line(note), colours.quiet)], cells))
        problems = [text for text in preview.problems if text not in self._header.remark]
        return lines + [[span(one_line(text), colours.error)] for text in problems]
