"""The family tree: compression parts, forks, resets and sub-agents."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import ClassVar, NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual.binding import BindingType
from textual.widget import Widget

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.origins import Said, departures, openings
from hermes_tui.model.labels import whereabouts
from hermes_tui.model.lineage import fork_title, unnumbered
from hermes_tui.model.records import Link, Session
from hermes_tui.model.usage import total
from hermes_tui.text.cells import pad, width
from hermes_tui.text.figures import compact, period, short_time
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.keys import bindings
from hermes_tui.ui.screens.report import Report, session_facts
from hermes_tui.ui.spans import Colours, Spans, clipped, rule, span, spread, text_of
from hermes_tui.ui.transcript.markdown import Chunk, chunk_lines
from hermes_tui.ui.widgets.canvas import Rows
from hermes_tui.ui.widgets.figures import gauge
from hermes_tui.ui.widgets.text import TextView
from hermes_tui.ui.workers import background, in_thread, run_blocking

_DEEPEST_DRAWN = 8
_WIDEST_ROW = 140
_GAUGES_FROM, _GAUGE = 100, 16
_FACT_LINES, _FRAME_LINES = 6, 3
_CHAINS_AT_ONCE = 30


class Guides(NamedTuple):
    """The tree's lines to the left of a node."""

    first: str
    below: str


def guides_of(tree: list[tuple[int, str]], continuations: set[str]) -> list[Guides]:
    """Work out the tree's lines, from the bottom up. A chain runs straight down, and all else branches off it."""
    guides, goes_on = [], [False] * (_DEEPEST_DRAWN + 1)
    for true_depth, session_id in reversed(tree):
        depth = min(true_depth, _DEEPEST_DRAWN)
        rails = ["│  " if more else "   " for more in goes_on[: depth + 1]]
        first = "".join(rails[:depth])
        is_offshoot = depth > 0 and session_id not in continuations
        if is_offshoot:
            first = "".join(rails[: depth - 1]) + ("├──" if goes_on[depth - 1] else "╰──")
            goes_on[depth - 1] = True
        guides.append(Guides(first, "".join(rails)))
        goes_on[depth:] = [not is_offshoot] + [False] * (_DEEPEST_DRAWN - depth)
    return guides[::-1]


@lru_cache(maxsize=256)
def _words(said: Said, colours: Colours) -> str:
    """Give a message on one line, and a reply without its Markdown."""
    if said.is_prompt:
        return one_line(said.words)
    return one_line(" ".join(text_of(line.spans) for line in chunk_lines(Chunk(said.words), 1000, colours)))


class _Nodes(Rows):
    def line(self, y: int, cells: int) -> tuple[Sequence[Segment], Style]:
        """Leave the cursor off a third line, which is only space between two nodes."""
        spans, base = super().line(y, cells)
        is_space = (y + self.top_line) % self.row_height == 2
        return ([span(" "), *spans[1:]], self.app.colours.plain) if is_space else (spans, base)


class LineageScreen(Report[str]):
    """Closes with the session to open."""

    BINDINGS: ClassVar[list[BindingType]] = bindings("lineage")

    def __init__(self, archive: Archive, family: Family, current: str) -> None:
        super().__init__()
        self._archive = archive
        self._family = family
        self._lineage = lineage = family.lineage
        self._current = current
        self._openings: dict[str, list[Said]] = {}
        self._arranged = asyncio.Event()
        self._arrange({})
        self._chains = [lineage.chain(key) for key in self._order if lineage.links.get(key) is not Link.COMPRESSION]
        self._numbers = {key: at for chain in self._chains if len(chain) > 1 for at, key in enumerate(chain, 1)}
        usages = [lineage.sessions[key].usage_with_side_tasks for key in self._order]
        self._total = total(usages)
        self._costliest = max(usage.cost or 0 for usage in usages)
        self._cost_cells = max(width(usage.cost_label) for usage in usages)
        self.rows = _Nodes(self.draw_row)
        self._facts = TextView(self._describe, id="part", focusable=False)
        self._facts.styles.margin = (0, 1, 0, 2)
        self._facts.styles.overflow_y = "hidden"

    def _arrange(self, origins: dict[str, str]) -> None:
        self._parents = {**self._lineage.parents, **origins}
        self._tree = self._lineage.tree(self._current, origins)
        self._order = {session_id: row for row, (_depth, session_id) in enumerate(self._tree)}
        self._guides = guides_of(self._tree, set(self._linked_by(Link.COMPRESSION)))

    def _linked_by(self, link: Link) -> list[str]:
        return [key for key in self._order if self._lineage.links.get(key) is link]

    def body(self) -> Iterable[Widget]:
        return self.rows, self._facts

    def on_mount(self) -> None:
        count = ngettext("{n} session", "{n} sessions", len(self._tree))
        self.show_title(_("Family tree"), count, self._total.cost_label)
        self._show(self._current)
        self._read()

    def on_resize(self) -> None:
        self._show(self._selected)
        self.call_after_refresh(self._facts.reload)

    def _show(self, selected: str) -> None:
        room = max(2, self.app.size.height - _FRAME_LINES - _FACT_LINES)
        row_height = 3 if 3 * len(self._tree) <= room else 2
        self.rows.styles.height = min(room, row_height * len(self._tree))
        self.rows.show(len(self._tree), self._order[selected], row_height=row_height)

    @background()
    async def _read(self) -> None:
        archive, lineage = self._archive, self._lineage
        try:
            forks = await in_thread(partial(departures, archive, lineage, self._linked_by(Link.BRANCH)))
            selected = self._selected
            self._openings |= {key: fork.opening for key, fork in forks.items()}
            self._arrange({key: fork.part for key, fork in forks.items()})
            self._show(selected)
        finally:
            self._arranged.set()

        def read_openings(chains: list[list[str]]) -> dict[str, list[Said]]:
            return {key: said for chain in chains for key, said in openings(archive, chain).items()}

        for start in range(0, len(self._chains), _CHAINS_AT_ONCE):
            found = await run_blocking(read_openings, self._chains[start : start + _CHAINS_AT_ONCE])
            self._openings = found | self._openings
            self.rows.refresh()
            self._facts.reload()

    async def ready_for_key(self) -> None:
        await self._arranged.wait()

    @property
    def _selected(self) -> str:
        return self._tree[self.rows.cursor][1]

    def _own_title(self, session: Session) -> str:
        """Give a session's title, unless it only took that over from its parent."""
        parent = self._lineage.sessions.get(self._lineage.parents.get(session.id) or "")
        inherited = parent.title if parent else None
        if not session.title or not inherited:
            return session.title or ""
        return "" if unnumbered(session.title) in (unnumbered(inherited), fork_title(inherited)) else session.title

    def _label(self, session: Session) -> Spans:
        colours, link = self.app.colours, self._lineage.links.get(session.id)
        kinds = {
            Link.BRANCH: (_("Fork"), colours.accent),
            Link.SUBAGENT: (_("Sub-agent"), colours.secondary),
            Link.RESET: (_("After a reset"), colours.warning),
        }
        start = self._lineage.links.get(self._lineage.chain_start(session.id))
        kind, tint = kinds[start] if start else ("", colours.primary)
        part = _("Part {n}").format(n=self._numbers[session.id]) if session.id in self._numbers else ""
        name = " · ".join(filter(None, ("" if link is Link.COMPRESSION else kind, part))) or _("Start")
        return [
            span(f"{'●' if session.id in self._family.conversation.chain else '○'} {name}", tint + colours.strong),
            span(f"  {one_line(self._own_title(session))}".rstrip(), colours.strong),
            span(f"  {whereabouts(session)}" if session.kept else "", colours.quiet),
        ]

    def draw_row(self, row: int, line: int, cells: int) -> Spans:
        colours, guides, session = self.app.colours, self._guides[row], self._lineage.sessions[self._tree[row][1]]
        usage, cells = session.usage_with_side_tasks, min(cells, _WIDEST_ROW)
        rails = span(f" {guides.below[:-1] if line else guides.first}", colours.quiet)
        if line == 0:
            when = span(f"{period(session.started_at, session.last_active)}  ", colours.quiet)
            cost = span(pad(usage.cost_label, self._cost_cells, right=True))
            return spread([rails, *self._label(session)], [when, cost], cells)
        if line > 1:
            return [rails]
        size = [span(_("{n} tokens").format(n=compact(usage.tokens)), colours.quiet)] if usage.tokens else []
        if cells >= _GAUGES_FROM and usage.cost and len(self._tree) > 1:
            size += [span("  "), *gauge(usage.cost / self._costliest, _GAUGE, colours.primary, colours)]
        opening = self._openings.get(session.id, [])
        # A part that began in mid-turn may have no prompt.
        first = next((said for said in opening if said.is_prompt), next(iter(opening), None))
        return spread([rails, span(_words(first, colours) if first else "")], [span(" "), *size], cells)

    def _describe(self, cells: int) -> list[Spans]:
        colours, session = self.app.colours, self._lineage.sessions[self._selected]
        opening = self._openings.get(session.id, [])[: self._facts.size.height or None]
        tasks = ", ".join(f"{one_line(row.task)} {row.usage.cost_label}" for row in session.side_tasks)
        names = [_("You") if said.is_prompt else one_line(said.author) for said in opening]
        names = [pad(name, max(map(width, names)) + 2) for name in names]
        return [
            rule([], cells, colours),
            [
                span(one_line(session.id), colours.strong),
                span(f"  {one_line(session.source)}", colours.source(session.surface)),
            ],
            *session_facts([session], colours, cells),
            *([[span(f"{_('Side tasks')} ", colours.quiet), span(tasks)]] if tasks else []),
            [],
            *(self._said(*each, min(cells, _WIDEST_ROW)) for each in zip(names, opening, strict=True)),
        ]

    def _said(self, name: str, said: Said, cells: int) -> Spans:
        colours = self.app.colours
        when = "" if said.timestamp is None else f"{short_time(said.timestamp)}  "
        who = span(name, (colours.primary if said.is_prompt else colours.good) + colours.strong)
        return clipped([span(when, colours.quiet), who, span(_words(said, colours))], cells)

    def action_to_parent(self) -> None:
        self.rows.move_to(self._order[self._parents.get(self._selected) or self._selected])

    def action_to_child(self) -> None:
        if children := [child for child, parent in self._parents.items() if parent == self._selected]:
            self.rows.move_to(min(self._order[child] for child in children))

    def action_choose(self) -> None:
        self.answer(self._selected)

    def on_rows_moved(self) -> None:
        self._facts.reload()
