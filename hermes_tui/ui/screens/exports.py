"""What the browser offers to export, and carrying it out."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from hermes_tui.api.listing import with_job_runs
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import Cancelled, ReportProgress, UserError
from hermes_tui.export.batch import Batch
from hermes_tui.export.options import ExportItem, ExportOptions
from hermes_tui.system.folders import cannot_write, make_private_file
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.ui.dialogs.export import ExportForm
from hermes_tui.ui.panes.list.pane import ListPane
from hermes_tui.ui.panes.reader.pane import ReaderPane
from hermes_tui.ui.screens.panes import PanesScreen

_LONGEST_COPY = 20_000_000


class Subject(NamedTuple):
    label: str
    items: Callable[[], list[ExportItem]]
    """Not for the UI thread."""


def _subjects(listed: ListPane, reader: ReaderPane) -> Iterator[Subject]:
    results, layout = listed.results, reader.shown

    def rows(label: str, keys: Sequence[ConversationKey]) -> Subject:
        return Subject(label, lambda: [ExportItem(key.archive, key.id) for key in with_job_runs(keys, results.jobs)])

    def one(label: str, item: ExportItem) -> Subject:
        return Subject(label, lambda: [item])

    if listed.marked:
        yield rows(ngettext("{n} marked", "{n} marked", len(listed.marked)), [*listed.marked])
    if layout and layout.family:
        whole, chain = ExportItem(layout.archive, layout.key.id), layout.family.conversation.chain
        if reader.range_start is not None and layout.groups:
            low, high = sorted(min(at, len(layout.groups) - 1) for at in (reader.range_start, reader.cursor))
            high = layout.span(high)[-1]
            label = ngettext("The range of {n} message", "The range of {n} messages", high - low + 1)
            yield one(label, whole._replace(message_range=(layout.groups[low][0].id, layout.groups[high][-1].id)))
        yield one(_("This conversation"), whole)
        if len(chain) > 1 and (entry := layout.entry(reader.cursor)):
            label = _("Part {n}").format(n=chain.index(entry.session_id) + 1)
            yield one(label, whole._replace(session=entry.session_id, only_part=True))
    if results.keys and results.final:
        yield rows(ngettext("All in the list ({n})", "All in the list ({n})", len(results.keys)), results.keys)


def _absolute(folder: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(folder)))


def _files_in_the_way(count: int) -> str:
    return ngettext(
        "{n} file exists already. “Replace files” overwrites it.",
        "{n} files exist already. “Replace files” overwrites them.",
        count,
    )


def _to_folder(subject: Subject, options: ExportOptions, path: Path, progress: ReportProgress) -> str:
    """Returns what to tell the user."""
    batch = Batch(items := subject.items(), options, progress)
    batch.write(path, mirror=len(items) > 1, by_profile=len({item.archive for item in items}) > 1)
    lines = [_("Exported to {path}").format(path=file.path) for file in batch.files]
    lines = lines if len(items) == 1 and not batch.left_out else [batch.summary(path)]
    lines += [_files_in_the_way(len(batch.in_the_way))] if batch.in_the_way else []
    return "\n".join(lines + batch.masking_notes())


def _as_text(subject: Subject, options: ExportOptions) -> str:
    parts, size = [], 0
    for chunk in (batch := Batch(subject.items(), options)).text():
        parts.append(chunk)
        if (size := size + len(chunk)) > _LONGEST_COPY:
            raise UserError(_("That is too much for the clipboard. Export it to a file."))
    if batch.left_out:
        raise batch.left_out[0]
    return "".join(parts)


class Exports:
    """One at a time, in a thread that outlasts the app's workers, so that a stopped export can tidy up."""

    def __init__(self, screen: PanesScreen) -> None:
        self._screen = screen
        self._app = screen.app
        self._thread = ThreadPoolExecutor(1, "exporting")
        self._latest: Future[str] | None = None
        self._is_stopping = False

    @property
    def is_busy(self) -> bool:
        return bool(self._latest and not self._latest.done())

    @property
    def _folder(self) -> str:
        return str(self._app.settings.export_folder or self._app.preferences.get("export_folder") or ".")

    @property
    def usual_folder(self) -> Path:
        return _absolute(self._folder)

    def offer(self) -> None:
        if not (subjects := list(_subjects(self._screen.list, self._screen.reader))):
            raise UserError(_("No conversation is open."))
        form = ExportForm([subject.label for subject in subjects], self._folder)
        self._app.ask(form, lambda chosen: self._start(subjects[chosen.subject], chosen.options, chosen.folder))

    def _start(self, subject: Subject, options: ExportOptions, folder: str | None) -> None:
        if folder is None:
            self._latest = self._thread.submit(_as_text, subject, options)
        else:
            self._app.prefer("export_folder", folder)
            self._latest = self._thread.submit(_to_folder, subject, options, _absolute(folder), self._report)
        self._screen.when_done(self._latest, self._app.copy if folder is None else self._app.say)

    def _report(self, done: int, total: int) -> None:
        if self._is_stopping:
            raise Cancelled
        if done % 10 == 0:
            self._screen.call_later(self._screen.show_activity, f"{_('Exporting')} {done:,}/{total:,}")

    def save_copied_text(self) -> None:
        if not self._app.last_copied:
            raise UserError(_("Nothing has been copied yet."))
        path = self.usual_folder / f"{time.strftime('copied-%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6:06}.txt"
        try:
            make_private_file(path).write_bytes(self._app.last_copied.encode())
        except OSError as error:
            raise cannot_write(path, error) from error
        self._app.say(_("Exported to {path}").format(path=path))

    def close(self) -> None:
        self._is_stopping = True
        self._thread.shutdown(cancel_futures=True)
