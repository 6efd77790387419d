"""Help: the keys that matter where the user is, what the marks mean, and the query language in brief."""

from collections.abc import Sequence
from itertools import zip_longest

from hermes_tui.text.cells import pad, width
from hermes_tui.text.i18n import N_, _
from hermes_tui.ui.base import BaseScreen
from hermes_tui.ui.dialogs import TextDialog
from hermes_tui.ui.keys import ACTION_BY_ID, SCOPE_OF
from hermes_tui.ui.spans import Colours, Spans, span, spread, wrapped

_QUERIES = (
    ('docker 发票  "two words"', N_("All of these, anywhere in a conversation")),
    ("deploy*  a OR b  -word", N_("A word's start; either word; without a word")),
    ("source:cli model:qwen", N_("Also role: tool: cwd: tag: title: id: job:")),
    ("after:2w on:yesterday", N_("Also before:2026-08-01")),
    ("cost:>1 is:archived", N_("Also tokens:>500k and is:pinned")),
    ("touched:.env ran:ffmpeg", N_("Files and commands; also is:unfinished")),
)
_MARKS = (
    ("▪", N_("The source, in the colour of its tab")),
    ("★  ✓", N_("Pinned; marked")),
    ("●  ?", N_("A reply is coming; it waits for your answer")),
    ("$0.12+", N_("Some sessions have no known price")),
    ("┊  ╳", N_("No longer seen by the model; undone")),
)
_MOST_KEYS = 12
_KNOWN_ANYWAY = ("move", "page", "global")
_EVERYWHERE = ("back", "palette", "quit_now")
_TWO_COLUMNS_FROM = 112
Section = tuple[str, Sequence[tuple[str, str]]]


def _section_lines(section: Section, cells: int, colours: Colours) -> list[Spans]:
    title, rows = section
    indent = min(max(width(keys) for keys, _label in rows) + 4, cells // 2)
    lines = [[span(_(title), colours.accent + colours.strong)]]
    for keys, label in rows:
        for at, (spans, _joiner) in enumerate(wrapped([span(_(label))], max(1, cells - indent))):
            lines.append([span(pad("" if at else f"  {keys}", indent), colours.primary), *spans])
    return [*lines, []]


class Help(TextDialog):
    def __init__(self, screen: BaseScreen[object]) -> None:
        """Explain the actions of this screen's footer, and as many of its others as there is room for."""
        super().__init__(_("Help"), self._lines)
        active = [action.id for action in screen.active_actions()]
        own = [name for name in dict.fromkeys([*screen.footer(), *active]) if SCOPE_OF[name] not in _KNOWN_ANYWAY]
        keys, others = (
            [(self.app.keymap.all_shown(name), ACTION_BY_ID[name].label) for name in names]
            for names in (own[:_MOST_KEYS], _EVERYWHERE)
        )
        self._left: list[Section] = [(N_("Here"), keys), (N_("Everywhere"), others)]
        is_about_list = "search" in active or "accept" in active
        self._right: list[Section] = [(N_("Searching"), _QUERIES), (N_("Marks"), _MARKS)] if is_about_list else []
        self.set_class(is_about_list, "wide")

    def _column(self, sections: Sequence[Section], cells: int) -> list[Spans]:
        return [line for each in sections if each[1] for line in _section_lines(each, cells, self.app.colours)][:-1]

    def _lines(self, cells: int) -> list[Spans]:
        if cells < _TWO_COLUMNS_FROM:
            return self._column(self._left + self._right, cells)
        left, right = (self._column(each, cells // 2 - 1) for each in (self._left, self._right))
        return [[*spread(one or [], [], cells // 2), *(other or [])] for one, other in zip_longest(left, right)]

    def hints(self) -> dict[str, str]:
        return super().hints() | {"help": ""}
