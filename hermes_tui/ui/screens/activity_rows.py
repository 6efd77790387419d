"""Loads and draws the rows of the activity screen, and the details of the chosen call."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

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
from hermes_tui.errors import CancelCheck
from hermes_tui.model.activity import ActivityEntry, outcome_label, without_cd
from hermes_tui.text.cells import clip, clip_start, pad
from hermes_tui.text.figures import DAY, local_time
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import Spans, span, spread, width_of
from hermes_tui.ui.tables import rule
from hermes_tui.ui.transcript.diffs import change_lines, line_counts
from hermes_tui.ui.transcript.results import use_lines

_LONGEST_TARGET = 300
_TIME_CELLS = 11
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
    calls, partial = find_activity(archives, request, check_cancelled, patient=False)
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
    files, partial = files_touched(archives, request, check_cancelled, patient=False)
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
