"""Exporting from the browser: what there is to export, the form, and carrying it out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from textual.binding import BindingType
from textual.widget import Widget

from hermes_tui.api.listing import with_job_runs
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import Cancelled, ReportProgress, UserError
from hermes_tui.export.batch import Batch
from hermes_tui.export.document import FORMAT_NAMES, ExportItem, ExportOptions
from hermes_tui.system.folders import cannot_write, make_private_file
from hermes_tui.text.cells import pad
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.base import absolute_path
from hermes_tui.ui.browser.screen import BrowserScreen, Controller
from hermes_tui.ui.dialogs import Dialog
from hermes_tui.ui.keys import bindings
from hermes_tui.ui.panes.list.pane import ListPane
from hermes_tui.ui.panes.reader.pane import ReaderPane
from hermes_tui.ui.questions import text_prompt
from hermes_tui.ui.spans import Spans, clipped, span
from hermes_tui.ui.widgets.canvas import Rows
from hermes_tui.ui.workers import JobThread

_LONGEST_COPY = 20_000_000


@dataclass
class _Field:
    label: str
    values: Sequence[tuple[Any, str]]
    chosen: int = 0

    @property
    def value(self) -> Any:
        return self.values[self.chosen][0]


def _folder(path: str) -> tuple[str, str]:
    return path, _("the current folder") if path == "." else path


class ExportChoice(NamedTuple):
    subject: int
    options: ExportOptions
    folder: str | None
    """None for the clipboard."""


class ExportForm(Dialog[ExportChoice]):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("choose"), *bindings("form")]

    def __init__(self, subjects: Sequence[str], folder: str) -> None:
        super().__init__(_("Export"))
        switch = ((True, _("yes")), (False, _("no")))
        self._fields = {
            "what": _Field(_("What"), list(enumerate(subjects))),
            "format": _Field(_("Format"), list(FORMAT_NAMES.items())),
            "to_file": _Field(_("To"), ((True, _("a file")), (False, _("the clipboard")))),
            "folder": _Field(_("Folder"), [_folder(folder)]),
            "tools": _Field(_("Tool calls"), switch),
            "reasoning": _Field(_("Reasoning"), switch),
            "subagents": _Field(_("Sub-agents"), switch),
            "system_prompt": _Field(_("System prompt"), switch, 1),
            "redact": _Field(_("Mask secrets"), switch),
            "force": _Field(_("Replace files"), switch, 1),
        }
        self._is_masking_chosen = False
        self._rows = Rows(self._draw, one_click=True)

    def body(self) -> Iterable[Widget]:
        yield self._rows

    def on_mount(self) -> None:
        self._rows.styles.height = len(self._fields)
        self._rows.show(len(self._fields))

    def hints(self) -> dict[str, str]:
        return {"choose": _("change"), "next_value": ""} if self._at_folder else {"choose": _("export")}

    @property
    def _at_folder(self) -> bool:
        return list(self._fields)[self._rows.cursor] == "folder"

    def _draw(self, row: int, line: int, cells: int) -> Spans:
        colours, field = self.app.colours, list(self._fields.values())[row]
        arrows = row == self._rows.cursor and len(field.values) > 1
        value = [
            span("‹ " if arrows else "  ", colours.primary),
            span(one_line(field.values[field.chosen][1])),
            span(" ›" * arrows, colours.primary),
        ]
        return clipped([span(pad(field.label, 16), colours.quiet), *value], cells)

    def on_rows_moved(self) -> None:
        self.redraw_bars()

    def on_rows_clicked(self) -> None:
        self._change(1)

    def _change(self, step: int) -> None:
        field = list(self._fields.values())[self._rows.cursor]
        if self._at_folder:
            self.app.ask(text_prompt(_("Export"), _("Folder"), field.value, typing_replaces=True), self._set_folder)
        else:
            field.chosen = (field.chosen + step) % len(field.values)
            masking = self._fields["redact"]
            self._is_masking_chosen |= field is masking
            if not self._is_masking_chosen:
                masking.chosen = int(not ExportOptions(self._fields["format"].value).masks)
            self._rows.refresh()

    def _set_folder(self, folder: str) -> None:
        self._fields["folder"].values = [_folder(folder or ".")]
        self._rows.action_move("down")  # So that the next Enter exports.

    def action_next_value(self) -> None:
        self._change(1)

    def action_previous_value(self) -> None:
        self._change(-1)

    def action_choose(self) -> None:
        if self._at_folder:
            self._change(1)
            return
        values = {name: field.value for name, field in self._fields.items()}
        if not (self._is_masking_chosen or values["redact"]):
            values["redact"] = None  # A mirror of masked JSONL stays masked.
        options = ExportOptions(**{name: values[name] for name in ExportOptions._fields if name in values})
        self.answer(ExportChoice(values["what"], options, values["folder"] if values["to_file"] else None))


class Subject(NamedTuple):
    label: str
    items: Callable[[], list[ExportItem]]
    """It blocks."""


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
        if messages := reader.chosen_range():
            first, last = (layout.index_of(each) or 0 for each in messages)
            label = ngettext("The range of {n} message", "The range of {n} messages", last - first + 1)
            yield one(label, whole._replace(message_range=messages))
        yield one(_("This conversation"), whole)
        if len(chain) > 1 and (entry := layout.entry(reader.view.cursor)):
            label = _("Part {n}").format(n=chain.index(entry.session_id) + 1)
            yield one(label, whole._replace(session=entry.session_id, only_part=True))
    if results.keys and results.final:
        yield rows(ngettext("All in the list ({n})", "All in the list ({n})", len(results.keys)), results.keys)


def _files_in_the_way(count: int) -> str:
    return ngettext(
        "{n} file exists already. “Replace files” overwrites it.",
        "{n} files exist already. “Replace files” overwrites them.",
        count,
    )


def _to_folder(subject: Subject, options: ExportOptions, path: Path, progress: ReportProgress) -> str:
    """Write the files, and give what to tell the user."""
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


class Exporting(Controller):
    def __init__(self, screen: BrowserScreen) -> None:
        super().__init__(screen)
        self.jobs = JobThread(screen, partial(screen.status.show_activity, ""))
        self._is_stopping = False

    async def action_export(self) -> None:
        await self.screen.refuse_trash()
        if not (subjects := list(_subjects(self.list, self.reader))):
            raise UserError(_("No conversation is open."))
        form = ExportForm([subject.label for subject in subjects], self.app.export_folder)
        self.app.ask(form, lambda chosen: self._start(subjects[chosen.subject], chosen))

    def _start(self, subject: Subject, chosen: ExportChoice) -> None:
        if chosen.folder is None:
            self.jobs.run(partial(_as_text, subject, chosen.options), self.app.copy)
        else:
            self.app.prefer("export_folder", chosen.folder)
            job = partial(_to_folder, subject, chosen.options, absolute_path(chosen.folder), self._report)
            self.jobs.run(job, self.app.say)

    def _report(self, done: int, total: int) -> None:
        if self._is_stopping:
            raise Cancelled
        if done % 10 == 0:
            self.screen.call_later(self.screen.status.show_activity, f"{_('Exporting')} {done:,}/{total:,}")

    def action_save_copy(self) -> None:
        if not self.app.last_copied:
            raise UserError(_("Nothing has been copied yet."))
        path = self.app.export_path / f"copied-{datetime.now():%Y%m%d-%H%M%S-%f}.txt"
        try:
            make_private_file(path).write_bytes(self.app.last_copied.encode())
        except OSError as error:
            raise cannot_write(path, error) from error
        self.app.say(_("Exported to {path}").format(path=path))

    def close(self) -> None:
        self._is_stopping = True
        self.jobs.close()
