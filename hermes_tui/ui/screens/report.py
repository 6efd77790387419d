"""What the report screens share: a frame around rows that lead back into the browser."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.widget import Widget

from hermes_tui.api.archive import Archive, Family
from hermes_tui.model.labels import usage_header
from hermes_tui.model.records import Session, latest
from hermes_tui.model.usage import total
from hermes_tui.query.language import Query
from hermes_tui.text.cells import width
from hermes_tui.text.figures import UNKNOWN, duration, local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs import Closable
from hermes_tui.ui.keys import bindings
from hermes_tui.ui.spans import Colours, Spans, span
from hermes_tui.ui.widgets.bars import KeyBar
from hermes_tui.ui.widgets.canvas import Rows

T = TypeVar("T")


class Scope(NamedTuple):
    """What a report covers: whole profiles, what a query finds in them, or one conversation."""

    title: str
    archives: Sequence[Archive]
    typed: str = ""
    """What selects the same conversations in the list."""
    query: Query = Query()
    family: Family | None = None


class Report(Closable[T]):
    """A subclass gives the widgets of the `body`, draws its `rows`, and answers in `action_choose`."""

    BINDINGS: ClassVar[list[BindingType]] = bindings("choose")

    def __init__(self) -> None:
        super().__init__()
        self.rows = Rows(self.draw_row)
        self._frame = Vertical(classes="pane full")

    def body(self) -> Iterable[Widget]:
        raise NotImplementedError

    def draw_row(self, row: int, line: int, cells: int) -> Spans:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        with self._frame:
            yield from self.body()
        yield KeyBar()

    def show_title(self, *parts: str) -> None:
        self._frame.border_title = Content(one_line(" · ".join(filter(None, parts))))

    def show_note(self, text: str) -> None:
        self._frame.border_subtitle = Content(text)

    def hints(self) -> dict[str, str]:
        return {"choose": _("read")}

    def on_rows_clicked(self) -> None:
        self.app.call_later(self.app.perform, "choose")


def session_facts(sessions: Sequence[Session], colours: Colours, cells: int) -> list[Spans]:
    """Draw the model, times, tokens and folder of one session, or of a chain taken together."""
    first, last, usage = sessions[0], sessions[-1], total(session.usage for session in sessions)
    calls = sum(session.tool_calls for session in sessions)  # Only Hermes counts them.
    facts = [
        (_("Model"), last.model),
        (_("Started"), local_time(first.started_at)),
        (_("Duration"), duration(first.started_at, latest(last.last_active, last.ended_at))),
        (_("End reason"), last.end_reason),
        *([(_("Tool calls"), f"{calls:,}")] if calls else []),
        *zip(usage_header(), [*(f"{count:,}" for count in usage.counts), usage.cost_label], strict=True),
        (_("Folder"), last.cwd),
    ]
    lines: list[Spans] = [[]]
    used = 0
    for name, value in facts:
        shown = one_line(value or UNKNOWN, 100)
        size = width(f"{name} {shown}   ")
        if used and used + size - 3 > cells:
            lines, used = [*lines, []], 0
        lines[-1] += [span(f"{'   ' if used else ''}{name} ", colours.quiet), span(shown)]
        used += size
    return lines
