"""Every key, what the marks mean, and the query language in brief."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from hermes_tui.text.cells import pad, width
from hermes_tui.text.i18n import N_, _
from hermes_tui.ui.actions import ACTIONS, SCOPE_TITLES
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.dialogs.base import TextDialog
from hermes_tui.ui.spans import Spans, span, spread, wrapped

_QUERIES = (
    ('docker 发票  "two words"', N_("All of these, anywhere in a conversation")),
    ("deploy*  a OR b  -word", N_("A prefix; either; without")),
    ("source:cli model:qwen", N_("Also role: tool: cwd: tag: title: id: job:")),
    ("after:2w on:yesterday", N_("Also before:2026-08-01")),
    ("cost:>1 is:archived", N_("Also tokens:>500k and is:pinned")),
    ("touched:.env ran:ffmpeg", N_("Files and commands; also is:unfinished")),
)
_MARKS = (
    ("▪", N_("Its source, in the colour of that tab")),
    ("★  ✓", N_("Pinned; marked")),
    ("●  ?", N_("A reply is coming; it waits for your answer")),
    ("$0.12+", N_("Some sessions have no known price")),
    ("┊  ╳", N_("No longer seen by the model; undone")),
)
_KEYS_WIDTH = 13
_COLUMN_WIDTH = 58
Section = tuple[str, Sequence[tuple[str, str]]]


def _section_lines(section: Section, cells: int, colours: Colours) -> list[Spans]:
    title, rows = section
    keys_width = max(_KEYS_WIDTH, *(width(keys) for keys, _label in rows)) + 4
    indent = min(keys_width, cells // 2)
    lines = [[span(_(title), colours.accent + colours.strong)]]
    for keys, label in rows:
        for at, (spans, _joiner) in enumerate(wrapped([span(_(label))], max(1, cells - indent))):
            lines.append([span(pad("" if at else f"  {keys}", indent), colours.primary), *spans])
    return [*lines, []]


def _side_by_side(blocks: Sequence[list[Spans]], cells: int) -> list[Spans]:
    """Each block goes under the shorter of two columns, so that the first ones are at the top."""
    columns: tuple[list[Spans], list[Spans]] = [], []
    for block in blocks:
        min(columns, key=len).extend(block)
    return [[*spread(left or [], [], cells), *(right or [])] for left, right in zip_longest(*columns)]


class Help(TextDialog):
    """The scopes that apply where the user is come first."""

    def __init__(self, first: Sequence[str]) -> None:
        super().__init__(_("Help"), self._lines)
        self._first = first

    def _sections(self) -> list[Section]:
        sections: dict[str, list[tuple[str, str]]] = {}
        for scope in dict.fromkeys((*self._first, *SCOPE_TITLES)):
            rows = [(self.app.keymap.all_shown(action.id), action.label) for action in ACTIONS[scope]]
            sections.setdefault(SCOPE_TITLES[scope], []).extend(rows)
        return [*sections.items(), (N_("Marks"), _MARKS), (N_("Queries"), _QUERIES)]

    def _lines(self, cells: int) -> list[Spans]:
        two_columns = cells >= 2 * _COLUMN_WIDTH - 4
        room = cells // 2 - 1 if two_columns else cells
        blocks = [_section_lines(section, room, self.app.colours) for section in self._sections()]
        return (_side_by_side(blocks, cells // 2) if two_columns else list(chain(*blocks)))[:-1]

    def hints(self) -> dict[str, str]:
        return {"page_down": _("more"), "help": ""}
