"""What the browser offers to export, and carrying it out."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hermes_tui.archive.listing import with_job_runs
from hermes_tui.archive.results import ConversationKey
from hermes_tui.errors import ReportProgress, UserError
from hermes_tui.export.batch import Batch
from hermes_tui.export.options import ExportItem, ExportOptions
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.ui.panes.list.pane import ListPane
from hermes_tui.ui.panes.reader.pane import ReaderPane

_LONGEST_COPY = 20_000_000


class Subject(NamedTuple):
    label: str
    items: Callable[[], list[ExportItem]]
    """Not for the UI thread."""


def subjects(listed: ListPane, reader: ReaderPane) -> Iterator[Subject]:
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
            label = ngettext("The range of {n} message", "The range of {n} messages", high - low + 1)
            yield one(label, whole._replace(message_range=(layout.groups[low][0].id, layout.groups[high][-1].id)))
        yield one(_("This conversation"), whole)
        if len(chain) > 1 and (entry := layout.entry(reader.cursor)):
            label = _("Part {n}").format(n=chain.index(entry.session_id) + 1)
            yield one(label, whole._replace(session=entry.session_id, only_part=True))
    if results.keys and results.final:
        yield rows(ngettext("All in the list ({n})", "All in the list ({n})", len(results.keys)), results.keys)


def absolute(folder: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(folder)))


def _files_in_the_way(count: int) -> str:
    return ngettext(
        "{n} file exists already. “Replace files” overwrites it.",
        "{n} files exist already. “Replace files” overwrites them.",
        count,
    )


def to_folder(subject: Subject, options: ExportOptions, path: Path, progress: ReportProgress) -> str:
    """Returns what to tell the user."""
    batch = Batch(items := subject.items(), options, progress)
    batch.write(path, mirror=len(items) > 1)
    lines = [_("Exported to {path}").format(path=file.path) for file in batch.files]
    lines = lines if len(items) == 1 else [batch.summary(path)]
    lines += [_files_in_the_way(len(batch.in_the_way))] if batch.in_the_way else []
    return "\n".join(lines + ([batch.masking_note()] if options.redact else []))


def as_text(subject: Subject, options: ExportOptions) -> str:
    parts, size = [], 0
    for chunk in Batch(subject.items(), options).text():
        parts.append(chunk)
        if (size := size + len(chunk)) > _LONGEST_COPY:
            raise UserError(_("That is too much for the clipboard. Export it to a file."))
    return "".join(parts)
