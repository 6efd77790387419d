"""A tool call in one line: what it was about, and how it ended."""

import re

from hermes_tui.model.activity import ActivityEntry, Step, text_in, todos_of, without_cd
from hermes_tui.text.cells import clip, clip_start, width
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import Spans, span, width_of
from hermes_tui.ui.transcript.diffs import line_counts
from hermes_tui.ui.transcript.items import Call
from hermes_tui.ui.transcript.markdown import Line
from hermes_tui.ui.transcript.pieces import Piece, two_columns
from hermes_tui.ui.transcript.places import Fold
from hermes_tui.ui.transcript.results import pages_of

_LONGEST_SUBJECT = 300
_MOST_TARGETS = 20
_SHORTEST_REASON = 14
_SCHEME = re.compile(r"https?://(?:www\.)?")


def count_lines(text: str) -> str:
    return ngettext("{n} line", "{n} lines", text.rstrip("\n").count("\n") + 1 if text else 0)


def within(path: str, folder: str) -> str:
    """Without the conversation's own folder, which the header names."""
    folder = folder.rstrip("/\\")
    return path[len(folder) + 1 :] if folder and path.startswith((f"{folder}/", f"{folder}\\")) else path


def _short_target(entry: ActivityEntry, folder: str) -> str:
    if entry.kind == "command":
        return without_cd(entry.target)
    if entry.kind == "web" and (scheme := _SCHEME.match(entry.target)):
        return entry.target[scheme.end() :]
    return within(entry.target, folder) if entry.kind in ("read", "write") else entry.target


def _subject(call: Call, folder: str) -> str:
    if call.step and (todos := todos_of(call.step)):
        return next((todo.content for todo in todos if todo.status == "in_progress"), "")
    return ", ".join(one_line(_short_target(each, folder), _LONGEST_SUBJECT) for each in call.entries[:_MOST_TARGETS])


def _reason(call: Call) -> str:
    step = next((step for step in call.steps if step.outcome.failed), None)
    error = text_in(step.result, "error") if step else ""
    if error.startswith(("BLOCKED", "The user denied")):  # Hermes' words, and the built-in engine's.
        return _("denied")
    if step and step.outcome.exit_code:
        return _("exit {code}").format(code=step.outcome.exit_code)
    return one_line(error.strip()[:200].partition("\n")[0].partition(": ")[0]) or _("failed")


def _yield_of(step: Step) -> str | None:
    if step.outcome.exit_code:  # One that Hermes explains as no failure.
        return _("exit {code}").format(code=step.outcome.exit_code)
    if todos := todos_of(step):
        return _("{done} of {all} done").format(done=sum(todo.status == "completed" for todo in todos), all=len(todos))
    if pages := pages_of(step):
        return ngettext("{n} result", "{n} results", len(pages))
    if step.call.name == "search_files" and re.fullmatch(r"[0-9]{1,9}", found := text_in(step.result, "total_count")):
        return ngettext("{n} match", "{n} matches", int(found))
    for key in ("output", "content"):
        if isinstance(text := step.result.get(key), str):
            return count_lines(text) if text else _("no output")
    return None


def _ending(call: Call, colours: Colours, *, running: bool) -> tuple[Spans, Spans]:
    """The mark before the call, and the words after it."""
    if call.use.result is None and running:
        return [span("… ", colours.accent)], []
    if call.use.result is None:
        return [span("? ", colours.warning)], [span(_("no result"), colours.warning)]
    if call.failed:
        return [span("✗ ", colours.error)], [span(_reason(call), colours.error)]
    if call.changes:
        return [span("✓ ", colours.good)], line_counts(*call.line_counts(), colours)
    words = (call.step and _yield_of(call.step)) or count_lines(call.result)
    return [span("✓ ", colours.good)], [span(words, colours.quiet)]


def shown_name(call: Call) -> str:
    return "$" if call.use.name == "terminal" else one_line(call.use.name, 40)


def call_line(call: Call, fold: Fold, colours: Colours, folder: str, *, is_open: bool, running: bool) -> Piece:
    def draw(cells: int) -> list[Line]:
        mark, ending = _ending(call, colours, running=running)
        left = [span("▾ " if is_open else "▸ ", colours.quiet), *mark, span(f"{shown_name(call)} ", colours.secondary)]
        subject = one_line(_subject(call, folder), _LONGEST_SUBJECT)
        if call.failed and ending:
            room = max(_SHORTEST_REASON, cells - width_of(left) - width(subject) - 2)
            ending = [span(clip(ending[0].text, room), ending[0].style)]
        if len(call.entries) == 1 and call.entries[0].kind in ("read", "write"):  # The file's name is at the end.
            subject = clip_start(subject, max(_SHORTEST_REASON, cells - width_of([*left, *ending]) - 2))
        return [Line(two_columns([*left, span(subject)], ending, cells), target=fold)]

    return Piece(draw, shown_name(call), fold=fold)
