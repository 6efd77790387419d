"""The one export loop."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from hermes_tui.errors import ReportProgress, unreported
from hermes_tui.export.document import Selection
from hermes_tui.export.exporter import Exporter
from hermes_tui.export.folder import Exists, ExportedFile, Folder
from hermes_tui.export.options import ExportItem, ExportOptions
from hermes_tui.text.i18n import _, ngettext


class Batch:
    def __init__(
        self, items: Sequence[ExportItem], options: ExportOptions, progress: ReportProgress = unreported
    ) -> None:
        self._items = items
        self._options = options
        self._progress = progress
        self._exporters = {archive: Exporter(archive, options) for archive in {item.archive for item in items}}
        self.files: list[ExportedFile] = []
        self.in_the_way: list[Exists] = []

    def _selections(self) -> Iterator[tuple[Exporter, Selection]]:
        for done, (archive, session, only_part, message_range) in enumerate(self._items):
            self._progress(done, len(self._items))
            part = session if only_part else None
            yield self._exporters[archive], Selection(archive.family(session), part, message_range)

    def text(self) -> Iterator[str]:
        for position, (exporter, selection) in enumerate(self._selections()):
            yield "\n" if position and self._options.format == "md" else ""
            yield from exporter.chunks(exporter.document(selection))

    def write(self, path: Path, *, mirror: bool) -> None:
        """A file that is in the way costs only itself."""
        with closing(Folder(path, mirror=mirror)) as folder:
            for exporter, selection in self._selections():
                try:
                    self.files.append(folder.export(exporter, selection))
                except Exists as error:
                    self.in_the_way.append(error)

    def summary(self, path: Path) -> str:
        written = sum(file.written for file in self.files)
        message = _("{written} written, {unchanged} unchanged, in {path}")
        return message.format(written=written, unchanged=len(self.files) - written, path=path)

    def masking_note(self) -> str:
        masked = sum(exporter.secrets_masked for exporter in self._exporters.values())
        return ngettext("{n} secret was masked.", "{n} secrets were masked.", masked)
