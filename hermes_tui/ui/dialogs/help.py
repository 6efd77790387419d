"""Every key, and the query language in brief."""

from collections.abc import Sequence

from hermes_tui.text.cells import pad
from hermes_tui.text.i18n import N_, _
from hermes_tui.ui.dialogs.base import TextDialog
from hermes_tui.ui.keys import ACTIONS, SCOPE_TITLES
from hermes_tui.ui.shell import Shell
from hermes_tui.ui.spans import Spans, span

_QUERIES = (
    ('docker 发票  "two words"', N_("All of these, anywhere in a conversation")),
    ("deploy*  a OR b  -word", N_("A prefix; either; without")),
    ("source:cli model:qwen", N_("Also role: tool: cwd: tag: title: id: job:")),
    ("after:2w on:yesterday", N_("Also before:2026-08-01")),
    ("cost:>1 is:archived", N_("Also tokens:>500k and is:pinned")),
)
_KEY_COLUMN = 30


def help_dialog(shell: Shell, first: Sequence[str]) -> TextDialog:
    """The scopes that apply where the user is come first."""

    def content(cells: int) -> list[Spans]:
        colours = shell.colours
        sections: dict[str, list[tuple[str, str]]] = {}
        for scope in dict.fromkeys((*first, *SCOPE_TITLES)):
            rows = [(shell.keymap.shown(action.id, every=True), action.label) for action in ACTIONS[scope]]
            sections.setdefault(SCOPE_TITLES[scope], []).extend(rows)
        lines: list[Spans] = []
        for title, rows in {**sections, N_("Queries"): list(_QUERIES)}.items():
            lines += [[span(_(title), colours.accent + colours.strong)]]
            lines += [
                [span(pad(f"  {keys}", min(_KEY_COLUMN, cells // 2)), colours.primary), span(f" {_(label)}")]
                for keys, label in rows
            ]
            lines += [[]]
        return lines[:-1]

    return TextDialog(_("Help"), content)
