"""The family tree: compression parts, branches, resets and sub-agents."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.content import Content

from hermes_tui.archive.archive import Archive, Family
from hermes_tui.errors import UserError
from hermes_tui.history.labels import link_name
from hermes_tui.history.records import Link
from hermes_tui.history.usage import total
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.actions import bindings
from hermes_tui.ui.dialogs.base import Closable
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.tables import session_facts, usage_row
from hermes_tui.ui.widgets.bars import KeyBar, text_bar
from hermes_tui.ui.widgets.rows import Rows
from hermes_tui.ui.widgets.text_view import TextView

_DEEPEST_DRAWN = 8
_NAMED_BY_PROMPT = 200
_LABEL_ROOM = 46


def _guides(tree: list[tuple[int, str]]) -> list[str]:
    """The lines to the left of each row, worked out from the bottom up."""
    guides, goes_on = [], [False] * (_DEEPEST_DRAWN + 1)
    for depth in (min(depth, _DEEPEST_DRAWN) for depth, _session in reversed(tree)):
        guides.append("".join("│ " if more else "  " for more in goes_on[:depth]))
        goes_on[depth:] = [True] + [False] * (_DEEPEST_DRAWN - depth)
    return guides[::-1]


class LineageScreen(Closable[str]):
    """Closes with the session to open."""

    BINDINGS: ClassVar[list[BindingType]] = [*bindings("choose"), *bindings("lineage")]

    def __init__(self, archive: Archive, family: Family, current: str) -> None:
        super().__init__()
        self._family = family
        self._lineage = family.lineage
        self._tree = family.lineage.tree(current)
        self._order = {session_id: row for row, (_depth, session_id) in enumerate(self._tree)}
        self._guides = _guides(self._tree)
        self._current = current
        self._prompts: dict[str, str] = {}
        untitled = [
            key
            for key in self._order
            if not self._lineage.sessions[key].title and self._lineage.links.get(key) is not Link.COMPRESSION
        ]
        with tolerating(UserError):
            for key in untitled[:_NAMED_BY_PROMPT]:
                self._prompts[key] = archive.preview(family.conversation._replace(chain=(key,)))
        self._rows = Rows(self._draw)
        self._facts = TextView(self._describe, id="facts", focusable=False)

    def compose(self) -> ComposeResult:
        box = Vertical(text_bar(self._heading), self._rows, self._facts, classes="pane full")
        everything = total(session.usage_with_side_tasks for session in self._lineage.sessions.values())
        count = ngettext("{n} session", "{n} sessions", len(self._tree))
        box.border_title = Content(f"{_('Lineage')} · {count} · {everything.cost_label}")
        yield box
        yield KeyBar()

    def on_mount(self) -> None:
        self._rows.show(len(self._tree), self._order[self._current])

    @property
    def _selected(self) -> str:
        return self._tree[self._rows.cursor][1]

    def hints(self) -> dict[str, str]:
        return {"choose": _("read")}

    def _heading(self, cells: int) -> Spans:
        return [span(" "), *usage_row([], None, cells - 3, self.app.colours.quiet, label_room=_LABEL_ROOM)]

    def _draw(self, row: int, line: int, cells: int) -> Spans:
        colours, key = self.app.colours, self._tree[row][1]
        session, link = self._lineage.sessions[key], self._lineage.links.get(key)
        tints = {Link.BRANCH: colours.accent, Link.SUBAGENT: colours.secondary, Link.RESET: colours.warning}
        tint = tints.get(link, colours.primary) if link else colours.primary
        label = [
            span(self._guides[row], colours.faint),
            span(f"{'●' if key in self._family.conversation.chain else '○'} {link_name(link)}  ", tint),
            span(one_line(session.title or self._prompts.get(key) or key)),
            span(f"  {_('kept')}" if session.kept else "", colours.quiet),
        ]
        return usage_row(label, session.usage_with_side_tasks, cells, label_room=_LABEL_ROOM)

    def _describe(self, cells: int) -> list[Spans]:
        colours, session = self.app.colours, self._lineage.sessions[self._selected]
        tasks = ", ".join(f"{one_line(row.task)} {row.usage.cost_label}" for row in session.side_tasks)
        return [
            [span("─" * cells, colours.faint)],
            [
                span(one_line(session.id), colours.strong),
                span(f"  {one_line(session.source)}", colours.source(session.surface)),
            ],
            *session_facts([session], colours, cells),
            *([[span(f"{_('Side tasks')} ", colours.quiet), span(tasks)]] if tasks else []),
        ]

    def action_to_parent(self) -> None:
        self._rows.move_to(self._order[self._lineage.parents.get(self._selected) or self._selected])

    def action_to_child(self) -> None:
        if children := self._lineage.children.get(self._selected):
            self._rows.move_to(min(self._order[child] for child in children))

    def action_choose(self) -> None:
        self.answer(self._selected)

    def on_rows_clicked(self) -> None:
        self.action_choose()

    def on_rows_moved(self) -> None:
        self._facts.reload()
