"""Files, commands and failures: of one conversation, of the current search or of everything."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import ClassVar, NamedTuple

from textual.binding import BindingType
from textual.widget import Widget

from hermes_tui.api.activity import (
    ActivityRequest,
    FileActivity,
    FoundCall,
    LoadedCall,
    files_touched,
    find_activity,
    load_activity,
)
from hermes_tui.api.archive import Archive
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.model.activity import ActivityEntry, outcome_label, without_cd
from hermes_tui.text.cells import clip, clip_start, pad
from hermes_tui.text.figures import DAY, local_time
from hermes_tui.text.i18n import N_, _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.keys import bindings
from hermes_tui.ui.screens.report import Report, Scope
from hermes_tui.ui.spans import Colours, Spans, rule, span, spread, width_of
from hermes_tui.ui.transcript.calls import use_lines
from hermes_tui.ui.transcript.code import change_lines, line_counts
from hermes_tui.ui.widgets.bars import Bar, BarItem, tab_items
from hermes_tui.ui.widgets.text import TextView
from hermes_tui.ui.workers import FRAME_SECONDS, background, in_thread, wait_briefly

_FIRST_PAGE = 100
_FEWEST_LINES = 4
_RETRY_SECONDS = 2
_LONGEST_TARGET = 300
_TIME_CELLS, _SHORTEST_PATH = 11, 14
_HEADINGS_FROM = 90
_MOST_LINES = 300


class CallRow(NamedTuple):
    found: FoundCall
    entry: ActivityEntry
    """`shortened`, since a command can be a whole script."""
    heading: str
    line_counts: tuple[int, int] | None


class ActivityListing(NamedTuple):
    rows: list[CallRow] | list[FileActivity]
    has_more: bool = False
    partial: bool = False


def shortened(entry: ActivityEntry) -> ActivityEntry:
    target = without_cd(entry.target) if entry.kind == "command" else entry.target
    return entry._replace(target=one_line(target, _LONGEST_TARGET))


def _call_row(call: LoadedCall, heading: str) -> CallRow:
    change = None if call.entry.failed else call.change
    return CallRow(call.found, shortened(call.entry), heading, change and change.line_counts())


def list_calls(
    archives: Sequence[Archive], request: ActivityRequest, earlier: list[CallRow], check_cancelled: CancelCheck
) -> ActivityListing:
    """Load the calls that a request finds. The `earlier` rows are not read again."""
    calls, partial = find_activity(archives, request, check_cancelled, wait_for_index=False)
    rows = {row.found: row for row in earlier}
    new = [call for call in calls if call not in rows]
    headings = {
        (archive, each.id): archive.heading(each)
        for archive in archives
        for each in archive.conversations([*{call.key.id for call in new if call.archive is archive}])
    }
    for call in load_activity(new):
        check_cancelled()
        rows[call.found] = _call_row(call, headings.get(call.found.key, ""))
    return ActivityListing([rows[call] for call in calls if call in rows], len(calls) == request.limit, partial)


def list_files(archives: Sequence[Archive], request: ActivityRequest, check_cancelled: CancelCheck) -> ActivityListing:
    files, partial = files_touched(archives, request, check_cancelled, wait_for_index=False)
    return ActivityListing(files, partial=partial)


def _when(moment: float | None, colours: Colours) -> Spans:
    is_recent = moment is not None and abs(time.time() - moment) < 300 * DAY
    return [span(f"{pad(local_time(moment, '%m-%d %H:%M' if is_recent else '%Y-%m-%d'), _TIME_CELLS)} ", colours.quiet)]


def _ending(row: CallRow, colours: Colours) -> Spans:
    if row.line_counts:
        return line_counts(*row.line_counts, colours)
    failed = row.entry.failed
    return [] if failed is False else [span(outcome_label(row.entry), colours.error if failed else colours.quiet)]


def call_line(row: CallRow, colours: Colours, cells: int, *, with_heading: bool) -> Spans:
    entry = row.entry
    mark = span("✗ ", colours.error) if entry.failed else span("· " if entry.failed is None else "✓ ", colours.good)
    tool = span("$ " if entry.tool == "terminal" else f"{one_line(entry.tool, 30)} ", colours.secondary)
    left, right = [*_when(row.found.place.time, colours), mark, tool], _ending(row, colours)
    if with_heading and cells >= _HEADINGS_FROM:
        right.append(span(f"  {pad(row.heading, cells // 4)}", colours.quiet))
    room = cells - width_of(left) - width_of(right) - 1
    shorten = clip_start if entry.kind in ("read", "write") else clip
    return spread([*left, span(shorten(entry.target, max(0, room)))], right, cells)


def file_line(file: FileActivity, colours: Colours, cells: int) -> Spans:
    facts = [
        (file.changes, ngettext("{n} change", "{n} changes", file.changes), colours.good),
        (file.reads, ngettext("{n} read", "{n} reads", file.reads), colours.quiet),
        (file.failures, ngettext("{n} failed", "{n} failed", file.failures), colours.error),
        (file.conversations > 1, _("in {n} conversations").format(n=file.conversations), colours.quiet),
    ]
    right = [span(f"  {text}", style) for applies, text, style in facts if applies]
    left = _when(file.time, colours)
    while right and cells - width_of([*left, *right]) < _SHORTEST_PATH:
        right.pop()
    path = clip_start(one_line(file.path, _LONGEST_TARGET), max(0, cells - width_of(left) - width_of(right) - 1))
    name = max(path.rfind("/"), path.rfind("\\")) + 1
    return spread([*left, span(path[:name], colours.quiet), span(path[name:], colours.strong)], right, cells)


def preview_of(call: LoadedCall, colours: Colours, cells: int) -> list[Spans]:
    """Draw a call's details. Of a patch of several files, that is only the chosen one."""
    entry, change = call.entry, None if call.entry.failed else call.change
    name = clip_start(one_line(entry.target if entry.kind in ("read", "write") else entry.tool), max(0, cells - 24))
    outcome = span(f"{outcome_label(entry)} ", colours.error if entry.failed else colours.quiet)
    title = rule([span("─ ", colours.faint), span(f"{name} ", colours.strong), outcome], cells, colours)
    body = change_lines(change, cells, colours) if change else use_lines(call.use, cells, colours)
    lines = list(islice(body, _MOST_LINES))
    rest = [[span(_("The rest is in the conversation."), colours.quiet)]] if next(body, None) is not None else []
    return [title, *lines, *rest]


class _View(NamedTuple):
    label: str
    empty: str
    narrowed: dict[str, object]
    """Fields of the request."""


_FILES = _View(N_("Files"), N_("No file was read or written."), {})
_COMMANDS = _View(N_("Commands"), N_("No command was run."), {"kinds": ("command",)})
_FAILURES = _View(N_("Failures"), N_("Nothing failed."), {"failed": True})
_PAGES = _View(N_("Web"), N_("No page was opened."), {"kinds": ("web",)})
_ALL = _View(N_("All calls"), N_("No tool was called."), {})
_CHANGES = _View(N_("Changes"), N_("This file was never changed."), {"kinds": ("write",)})


def _first_view(scope: Scope) -> _View:
    """Choose the view that the query asks about."""
    asked = [each for each in scope.query.filters if not each.negated]
    if any(each.key == "ran" for each in asked):
        return _COMMANDS
    return _FAILURES if any(each.key == "is" and "failed" in each.values for each in asked) else _FILES


class ActivityScreen(Report[FoundCall]):
    """Closes with the call to open. With a `file`, it is that file's history."""

    BINDINGS: ClassVar[list[BindingType]] = bindings("activity")

    def __init__(self, scopes: Sequence[Scope], file: FileActivity | None = None) -> None:
        super().__init__()
        self._scopes = list(scopes)
        self._path = file.path if file else None
        self._views = [_CHANGES, _ALL] if file else [_FILES, _COMMANDS, _FAILURES, _PAGES, _ALL]
        self._view = self._views[not file.changes] if file else _first_view(scopes[0])
        self._may_skip_empty = not file
        self._listing = ActivityListing([])
        self._listed = asyncio.Event()
        self._shown: LoadedCall | None = None
        self._preview = TextView(self._describe, id="preview", focusable=False)

    def body(self) -> Iterable[Widget]:
        return Bar(self._tabs), self.rows, self._preview

    def on_mount(self) -> None:
        self._start_over()

    async def ready_for_key(self) -> None:
        await wait_briefly(self._listed.wait())

    @property
    def _archives(self) -> Sequence[Archive]:
        return self._scopes[0].archives

    @property
    def _request(self) -> ActivityRequest:
        query, family = self._scopes[0].query, self._scopes[0].family
        conversation = family.conversation.id if family else None
        request = ActivityRequest(query, only_matching=not query.is_empty, conversation=conversation, path=self._path)
        return request._replace(**self._view.narrowed)  # type: ignore[arg-type]

    @property
    def _selected(self) -> CallRow | FileActivity | None:
        return self._listing.rows[self.rows.cursor] if self._listing.rows else None

    def hints(self) -> dict[str, str]:
        chosen = _("file's history") if self._view is _FILES else _("read")
        return {"choose": chosen} | ({} if len(self._scopes) > 1 else {"activity_scope": ""})

    def _start_over(self) -> None:
        self.show_title(_("Activity"), self._scopes[0].title)
        self.rows.empty_text, self._listing = _("Looking…"), ActivityListing([])
        self.rows.show(0)
        self._show_call(None)
        self.redraw_bars()
        self._listed.clear()
        self._load(_FIRST_PAGE)

    def _list(self, view: _View, request: ActivityRequest, check_cancelled: CancelCheck) -> ActivityListing:
        for archive in self._archives:
            archive.refresh()
        if view is _FILES:
            return list_files(self._archives, request, check_cancelled)
        earlier = [row for row in self._listing.rows if isinstance(row, CallRow)]
        return list_calls(self._archives, request, earlier, check_cancelled)

    @background()
    async def _load(self, limit: int) -> None:
        listing = await in_thread(partial(self._list, self._view, self._request._replace(limit=limit)))
        may_skip, self._may_skip_empty = self._may_skip_empty, False
        if may_skip and self._view is _FILES and not listing.rows:
            self._view = _ALL
            self._start_over()
            return
        self._listing, self.rows.empty_text = listing, _(self._view.empty)
        self.show_note(_("The index is still being built.") if listing.partial else "")
        self.rows.styles.max_height = max(_FEWEST_LINES, len(listing.rows))  # The details get the rest.
        self.rows.show(len(listing.rows), self.rows.cursor, keep_place=True)
        self._listed.set()
        self._load_preview()
        if listing.partial:
            await asyncio.sleep(_RETRY_SECONDS)
            self._load(limit)

    def on_rows_moved(self) -> None:
        count = len(self._listing.rows)
        if self._listing.has_more and self.rows.cursor >= count - self.rows.page:
            self._listing = self._listing._replace(has_more=False)
            self._load(2 * max(count, _FIRST_PAGE))
        self._load_preview()

    def _call_behind(self, row: CallRow | FileActivity, check_cancelled: CancelCheck) -> LoadedCall | None:
        """Load a row's call, which for a file is its latest change."""
        if isinstance(row, CallRow):
            return next(load_activity([row.found]), None)
        request = self._request._replace(path=row.path, kinds=("write",) if row.changes else (), limit=1)
        return next(
            load_activity(find_activity(self._archives, request, check_cancelled, wait_for_index=False).calls), None
        )

    @background()
    async def _load_preview(self) -> None:
        await asyncio.sleep(FRAME_SECONDS)
        row = self._selected
        self._show_call(row and await in_thread(partial(self._call_behind, row)))

    def _show_call(self, call: LoadedCall | None) -> None:
        self._shown = call
        self._preview.reload()
        self._preview.action_move("top")

    def _describe(self, cells: int) -> list[Spans]:
        return preview_of(self._shown, self.app.colours, cells) if self._shown else []

    def draw_row(self, row: int, line: int, cells: int) -> Spans:
        each, colours = self._listing.rows[row], self.app.colours
        if isinstance(each, CallRow):
            return call_line(each, colours, cells, with_heading=self._scopes[0].family is None)
        return file_line(each, colours, cells)

    def _tabs(self, cells: int) -> list[BarItem]:
        labels = [[span(_(view.label))] for view in self._views]
        return tab_items(self.app.colours, labels, self._views.index(self._view), self._show_view, cells)

    def _show_view(self, position: int) -> None:
        self._view, self._may_skip_empty = self._views[position % len(self._views)], False
        self._start_over()

    def action_next_activity(self) -> None:
        self._show_view(self._views.index(self._view) + 1)

    def action_previous_activity(self) -> None:
        self._show_view(self._views.index(self._view) - 1)

    def action_activity_scope(self) -> None:
        self._scopes.append(self._scopes.pop(0))
        self._start_over()

    def action_preview_down(self) -> None:
        self._preview.action_move("page_down")

    def action_preview_up(self) -> None:
        self._preview.action_move("page_up")

    async def action_copy_call(self) -> None:
        row = self._selected
        call = await in_thread(partial(self._call_behind, row)) if row else None
        if call is None:
            raise UserError(_("There is nothing to copy here."))
        self.app.copy(call.exact_text, exact=True)

    def action_choose(self) -> None:
        if isinstance(row := self._selected, CallRow):
            self.answer(row.found)
        elif row:
            self.app.ask(file_history(self._archives, row), self.answer)


def file_history(archives: Sequence[Archive], file: FileActivity) -> ActivityScreen:
    """Make the screen of all that was done to a file, in any conversation."""
    return ActivityScreen([Scope(file.path, archives)], file)
