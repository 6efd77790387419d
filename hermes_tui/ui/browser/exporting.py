"""Exporting from the app, with progress."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from hermes_tui.archive.archive import Archive
from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.export.batch import Batch
from hermes_tui.export.options import ExportItem, ExportOptions
from hermes_tui.system.folders import cannot_write, make_private_file
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.ui.browser.listing import Listing
from hermes_tui.ui.browser.reading import Reading
from hermes_tui.ui.dialogs.export import ExportForm
from hermes_tui.ui.shell import Shell

Subject = Callable[[], list[ExportItem]]
_LONGEST_COPY = 20_000_000


def _absolute(folder: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(folder)))


def _whole(ids: Callable[[], dict[Archive, list[str]]]) -> Subject:
    return lambda: [ExportItem(archive, key) for archive, keys in ids().items() for key in keys]


def _files_in_the_way(count: int) -> str:
    return ngettext(
        "{n} file exists already. “Replace files” overwrites it.",
        "{n} files exist already. “Replace files” overwrites them.",
        count,
    )


class Exporting:
    def __init__(
        self, shell: Shell, listing: Listing, reading: Reading, show_progress: Callable[[str], object]
    ) -> None:
        self._shell = shell
        self._listing = listing
        self._reading = reading
        self._show_progress = show_progress
        self.lane = shell.lane(keeps_all=True)

    def _subjects(self) -> Iterator[tuple[str, Subject]]:
        listing, reader, sheet = self._listing, self._reading.widget, self._reading.widget.sheet
        if listing.marked:
            yield ngettext("{n} marked", "{n} marked", len(listing.marked)), _whole(listing.marked_ids())
        if sheet and (family := sheet.family):

            def one(*what: Any) -> Subject:
                return lambda: [ExportItem(sheet.archive, *what)]

            if reader.range_start is not None and sheet.groups:
                low, high = sorted(min(at, len(sheet.groups) - 1) for at in (reader.range_start, reader.cursor))
                ids = sheet.groups[low][0].id, sheet.groups[high][-1].id
                label = ngettext("The range of {n} message", "The range of {n} messages", high - low + 1)
                yield label, one(family.conversation.id, False, ids)
            yield _("This conversation"), one(family.conversation.id)
            if len(chain := family.conversation.chain) > 1 and (entry := sheet.entry(reader.cursor)):
                label = _("Part {n}").format(n=chain.index(entry.session_id) + 1)
                yield label, one(entry.session_id, True)
        if listing.results.keys and listing.results.final:
            label = ngettext("All in the list ({n})", "All in the list ({n})", len(listing.results.keys))
            yield label, _whole(listing.ids_of(listing.results.keys))

    def _folder(self) -> str:
        return str(self._shell.settings.export_folder or self._shell.preferences.get("export_folder") or ".")

    def do_export(self) -> object:
        subjects = list(self._subjects())
        if not subjects:
            raise UserError(_("No conversation is open."))

        def start(chosen: int, options: ExportOptions, folder: str | None) -> None:
            subject = subjects[chosen][1]
            if folder is None:
                self.lane.run(lambda checkpoint: _as_text(subject, options), self._shell.copy)
            else:
                self._shell.prefer("export_folder", folder)
                self.lane.run(partial(self._to_folder, subject, options, _absolute(folder)), self._shell.say)

        return self._shell.push_screen(ExportForm([label for label, _subject in subjects], self._folder(), start))

    def _to_folder(self, subject: Subject, options: ExportOptions, path: Path, checkpoint: Checkpoint) -> str:
        def progress(done: int, total: int) -> None:
            checkpoint()
            if done % 10 == 0:
                self._shell.post(partial(self._show_progress, f"{_('Exporting')} {done:,}/{total:,}"))

        batch = Batch(items := subject(), options, progress)
        try:
            batch.write(path, mirror=len(items) > 1)
        finally:
            self._shell.post(partial(self._show_progress, ""))
        lines = [_("Exported to {path}").format(path=file.path) for file in batch.files]
        lines = lines if len(items) == 1 else [batch.summary(path)]
        lines += [_files_in_the_way(len(batch.in_the_way))] if batch.in_the_way else []
        lines += [batch.masking_note()] if options.redact else []
        return "\n".join(lines)

    def do_save_copy(self) -> None:
        if not self._shell.last_copied:
            raise UserError(_("Nothing has been copied yet."))
        path = _absolute(self._folder()) / f"{time.strftime('copied-%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6:06}.txt"
        try:
            make_private_file(path).write_text(self._shell.last_copied, encoding="utf-8")
        except OSError as error:
            raise cannot_write(path, error) from error
        self._shell.say(_("Exported to {path}").format(path=path))


def _as_text(subject: Subject, options: ExportOptions) -> str:
    parts, size = [], 0
    for chunk in Batch(subject(), options).text():
        parts.append(chunk)
        if (size := size + len(chunk)) > _LONGEST_COPY:
            raise UserError(_("That is too much for the clipboard. Export it to a file."))
    return "".join(parts)
