"""The export form."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from textual.binding import BindingType
from textual.widget import Widget

from hermes_tui.export.options import FORMAT_NAMES, ExportOptions
from hermes_tui.text.cells import pad
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.actions import bindings
from hermes_tui.ui.dialogs.ask import text_prompt
from hermes_tui.ui.dialogs.base import Dialog
from hermes_tui.ui.spans import Spans, clipped, span
from hermes_tui.ui.widgets.rows import Rows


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
        self.redraw_hints()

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
