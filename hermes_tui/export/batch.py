"""Exporting a list of conversations to a folder or as text. The command and the app both use this loop."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from hermes_tui.api.archive import Archive, Family, NoSession
from hermes_tui.api.reading import read_whole, whole_text
from hermes_tui.errors import ReportProgress, UserError, unreported
from hermes_tui.export.document import ExportItem, ExportOptions, Selection
from hermes_tui.export.exporter import Exporter
from hermes_tui.export.folder import Exists, ExportedFile, Folder, ReadInPart
from hermes_tui.export.mirror_cleaning import mask_the_rest
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line


def folder_of_profile(path: Path, archive: Archive) -> Path:
    return path / archive.profile.name.replace(":", ".")


def _selection(item: ExportItem, family: Family) -> Selection:
    return Selection(family.outside_trash(), item.session if item.only_part else None, item.message_range)


class Batch:
    """One export of several conversations. One that fails costs only itself."""

    def __init__(
        self, items: Sequence[ExportItem], options: ExportOptions, progress: ReportProgress = unreported
    ) -> None:
        self._items = items
        self._options = options
        self._progress = progress
        self._exporters: dict[Archive, Exporter] = {}
        self.notices: list[str] = []
        self.files: list[ExportedFile] = []
        self.in_the_way: list[Exists] = []
        self.left_out: list[UserError] = []
        """Why conversations could not be read: they were deleted meanwhile, or are damaged."""

    def _each(self) -> Iterator[ExportItem]:
        for done, item in enumerate(self._items):
            self._progress(done, len(self._items))
            yield item

    @contextmanager
    def _noting_failure(self, item: ExportItem) -> Iterator[None]:
        try:
            yield
        except Exists as error:
            self.in_the_way.append(error)
        except ReadInPart as error:
            self.left_out.append(error)
        except NoSession:
            if len(self._items) == 1:
                raise
            gone = NoSession(_("“{name}” was deleted during the export.").format(name=one_line(item.session)))
            self.left_out.append(gone)

    def _exporter(self, archive: Archive, folder: Folder | None = None) -> Exporter:
        if archive not in self._exporters:
            options = folder.with_masking_choice(self._options) if folder else self._options
            self._exporters[archive] = Exporter(archive, options)
        return self._exporters[archive]

    def _rendered(self, item: ExportItem, family: Family) -> Iterator[str]:
        exporter = self._exporter(item.archive)
        return exporter.chunks(exporter.document(_selection(item, family)))

    def text(self) -> Iterator[str]:
        gap = ""
        for item in self._each():
            with self._noting_failure(item):
                chunks = whole_text(item.archive, item.session, partial(self._rendered, item))
                yield gap + next(chunks, "")
                yield from chunks
                gap = "\n" if self._options.format == "md" else ""

    def _export(self, folder: Folder, item: ExportItem, family: Family) -> ExportedFile:
        return folder.export(self._exporter(item.archive, folder), _selection(item, family))

    def write(self, path: Path, *, mirror: bool, by_profile: bool = False) -> None:
        """Write the files. `by_profile` gives each profile a folder, since a clone has its original's ids."""

        def place_of(archive: Archive) -> Path:
            return folder_of_profile(path, archive) if by_profile else path

        with ExitStack() as stack:
            # Always in the same order, so that two runs cannot wait for each other.
            folders = {
                place: stack.enter_context(closing(Folder(place, mirror=mirror, on_wait=self._wait)))
                for place in sorted({place_of(item.archive) for item in self._items})
            }
            for place in folders:
                self._items[0].archive.notes.remember_path("mirrors" if mirror else "exports", place)
            for item in self._each():
                with self._noting_failure(item):
                    export = partial(self._export, folders[place_of(item.archive)], item)
                    self.files.append(read_whole(item.archive, item.session, export))
            mended = [
                file
                for archive, exporter in self._exporters.items()
                for file in mask_the_rest(folders[place_of(archive)], exporter)
            ]
            for folder in folders.values():
                mended += folder.relink()
                self.notices += folder.notices
        written = {file.path: file.written for file in self.files} | dict.fromkeys(mended, True)
        self.files = [ExportedFile(*file) for file in written.items()]

    def _wait(self) -> None:
        """Report no progress while another export is waited for, so that the caller can cancel."""
        self._progress(0, len(self._items))

    def summary(self, path: Path) -> str:
        written = sum(file.written for file in self.files)
        message = _("{written} written, {unchanged} unchanged, in {path}")
        counts = message.format(written=written, unchanged=len(self.files) - written, path=path)
        return "\n".join([*map(str, self.left_out), *self.notices, counts])

    def masking_notes(self) -> list[str]:
        """Say how many secrets were masked, and how many were left in JSONL."""
        exporters = self._exporters.values()
        masked = sum(each.secrets_found for each in exporters if each.options.masks)
        whole = sum(each.secrets_found for each in exporters) - masked
        notes = [ngettext("{n} secret was masked.", "{n} secrets were masked.", masked)]
        left = ngettext("{n} secret is in this export, unmasked.", "{n} secrets are in this export, unmasked.", whole)
        return notes * bool(masked or self._options.redact) + [left] * bool(whole)
