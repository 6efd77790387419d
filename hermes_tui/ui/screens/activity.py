"""Files, commands and failures: of one conversation, of the current query or of everything."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from textual.binding import BindingType
from textual.widget import Widget

from hermes_tui.api.activity import (
    ActivityRequest,
    FileActivity,
    FoundCall,
    LoadedCall,
    find_activity,
    load_activity,
)
from hermes_tui.api.archive import Archive
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.text.i18n import N_, _
from hermes_tui.ui.actions import bindings
from hermes_tui.ui.screens.activity_rows import (
    ActivityListing,
    CallRow,
    call_line,
    file_line,
    list_calls,
    list_files,
    preview_of,
)
from hermes_tui.ui.screens.report import Report, Scope
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.widgets.bars import Bar, BarItem, tab_items
from hermes_tui.ui.widgets.text_view import TextView
from hermes_tui.ui.workers import FRAME_SECONDS, background, in_thread, wait_briefly

_FIRST_PAGE = 100
_FEWEST_LINES = 4
_RETRY_SECONDS = 2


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
        return next(load_activity(find_activity(self._archives, request, check_cancelled, patient=False).calls), None)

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
