"""The export form."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from textual.widget import Widget

from hermes_tui.export.options import FORMAT_NAMES, ExportOptions
from hermes_tui.text.cells import pad
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs.ask import ask_text
from hermes_tui.ui.dialogs.base import Dialog
from hermes_tui.ui.rows import Rows
from hermes_tui.ui.spans import Spans, clipped, span


@dataclass
class _Field:
    label: str
    values: Sequence[tuple[Any, str]]
    chosen: int = 0

    @property
    def value(self) -> Any:
        return self.values[self.chosen][0]


class ExportForm(Dialog):
    SCOPES = ("choose", "form")

    def __init__(
        self, subjects: Sequence[str], folder: str, then: Callable[[int, ExportOptions, str | None], object]
    ) -> None:
        """`then` gets the subject's position, the options, and the folder; no folder means the clipboard."""
        super().__init__(_("Export"))
        self._then = then
        switch = ((True, _("yes")), (False, _("no")))
        self._fields = {
            "what": _Field(_("What"), list(enumerate(subjects))),
            "format": _Field(_("Format"), list(FORMAT_NAMES.items())),
            "to_file": _Field(_("To"), ((True, _("a file")), (False, _("the clipboard")))),
            "folder": _Field(_("Folder"), [(folder, folder)]),
            "tools": _Field(_("Tool calls"), switch),
            "reasoning": _Field(_("Reasoning"), switch),
            "subagents": _Field(_("Sub-agents"), switch),
            "system_prompt": _Field(_("System prompt"), switch, 1),
            "redact": _Field(_("Mask secrets"), switch, 1),
            "force": _Field(_("Replace files"), switch, 1),
        }
        self._rows = Rows(self._draw, moved=self.redraw_hints, chosen=self.do_next_value, one_click=True)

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
        colours, field = self.shell.colours, list(self._fields.values())[row]
        arrows = row == self._rows.cursor and len(field.values) > 1
        value = [
            span("‹ " if arrows else "  ", colours.primary),
            span(one_line(field.values[field.chosen][1])),
            span(" ›" * arrows, colours.primary),
        ]
        return clipped([span(pad(field.label, 16), colours.quiet), *value], cells)

    def _change(self, step: int) -> object:
        field = list(self._fields.values())[self._rows.cursor]
        if self._at_folder:
            return self.app.push_screen(ask_text(_("Export"), _("Folder"), self._set_folder, field.value))
        field.chosen = (field.chosen + step) % len(field.values)
        return self._rows.refresh()

    def _set_folder(self, folder: str) -> None:
        self._fields["folder"].values = [(folder or ".", folder or ".")]
        self._rows.do_down()  # So that the next Enter exports.

    def do_next_value(self) -> object:
        return self._change(1)

    def do_previous_value(self) -> object:
        return self._change(-1)

    def do_choose(self) -> object:
        if self._at_folder:
            return self._change(1)
        values = {name: field.value for name, field in self._fields.items()}
        options = ExportOptions(**{name: values[name] for name in ExportOptions._fields if name in values})
        self.finish(lambda: self._then(values["what"], options, values["folder"] if values["to_file"] else None))
        return None
