"""Drawing a tool call: folded as one line, and unfolded as sections that can each be copied."""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from rich.style import Style

from hermes_tui.model.activity import (
    ActivityEntry,
    Fields,
    FileChange,
    Step,
    objects_in,
    paths_of,
    text_in,
    todos_of,
    without_cd,
)
from hermes_tui.model.payload import COLOUR_CODE, readable
from hermes_tui.model.transcript import ToolUse
from hermes_tui.text.cells import clip, clip_start, width
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.spans import Colours, Spans, span, width_of
from hermes_tui.ui.transcript.code import LINE_NUMBER, change_pieces, file_pieces, highlighted, line_counts
from hermes_tui.ui.transcript.items import Call
from hermes_tui.ui.transcript.pieces import (
    GAP,
    Fold,
    Line,
    Piece,
    inset,
    paragraph,
    plain_pieces,
    styled_pieces,
    two_columns,
)

Role = Literal["asked", "answer", "remark"]
_REMARKS = ("exit_code_meaning", "warning", "_warning", "hint", "_hint")
_MOST_ENTRIES_DRAWN = 500
"""A longer list of results or to-do items is shown as plain fields."""


class CallSection(NamedTuple):
    title: str
    text: str
    pieces: Callable[[Colours], Iterator[Piece]]
    role: Role = "answer"
    has_numbers: bool = False

    @property
    def exact_text(self) -> str:
        """What the tool got or gave. Line numbers are taken off only now, since that reads all of it."""
        return LINE_NUMBER.sub("", self.text) if self.has_numbers else self.text


def _plain(title: str, text: str, row_id: int, role: Role = "answer", ink: str = "") -> list[CallSection]:
    def pieces(colours: Colours) -> Iterator[Piece]:
        return plain_pieces(text.rstrip("\n"), row_id, getattr(colours, ink) if ink else None)

    return [CallSection(title, text, pieces, role)] if text else []


def _hanging(pieces: Iterator[Piece], marker: Spans) -> Iterator[Piece]:
    """Put `marker` before the first line, and the others in line with it."""
    blank = [span(" " * width_of(marker))]

    def marked(first: Piece) -> Piece:
        def draw(cells: int) -> list[Line]:
            head, *rest = first.draw(cells)
            return [head._replace(indent=marker), *rest]

        return first._replace(draw=draw)

    return (inset(piece, blank) if at else marked(inset(piece, blank)) for at, piece in enumerate(pieces))


def _command(call: Call, step: Step, row_id: int) -> list[CallSection] | None:
    is_shell = step.call.acts_as == "terminal"
    if not (command := text_in(step.arguments, "command" if is_shell else "code")):
        return None

    def pieces(colours: Colours) -> Iterator[Piece]:
        if is_shell:
            code = styled_pieces(command.rstrip("\n"), row_id, lambda part: highlighted(part, "bash", colours))
            return _hanging(code, [span("$ ", colours.secondary)])
        return file_pieces(command, "script.py", colours, row_id)

    asked = CallSection(_("command"), command, pieces, "asked")
    if step.result and "output" not in step.result and not step.result.get("error"):
        return None
    output = text_in(step.result, "output")
    return [asked, *_plain(_("output"), COLOUR_CODE.sub("", output) if "\x1b" in output else output, call.result_id)]


def _file(call: Call, step: Step, row_id: int) -> list[CallSection] | None:
    if not (content := text_in(step.result, "content")):
        return [] if text_in(step.result, "error") else None
    path, has_numbers = paths_of(step)[0], bool(LINE_NUMBER.match(content))

    def pieces(colours: Colours) -> Iterator[Piece]:
        return file_pieces(content, path, colours, call.result_id, has_numbers=has_numbers)

    length = text_in(step.result, "total_lines") if step.result.get("truncated") is True else ""
    rest = _("The file has {n} lines in all.").format(n=length) if length else ""
    return [CallSection(path, content, pieces, has_numbers=has_numbers), *_plain("", rest, 0, "remark", "quiet")]


def _changes(call: Call, step: Step, row_id: int) -> list[CallSection] | None:
    if not any(change.text for change in call.changes):
        return None

    def section(change: FileChange) -> CallSection:
        def pieces(colours: Colours) -> Iterator[Piece]:
            yield from plain_pieces(change.path, row_id, colours.strong) if len(call.changes) > 1 else ()
            yield from change_pieces(change, colours, row_id)

        return CallSection(change.path, change.text, pieces)

    return [*map(section, call.changes)]


def _todos(call: Call, step: Step, row_id: int) -> list[CallSection] | None:
    if not (todos := todos_of(step)) or len(todos) > _MOST_ENTRIES_DRAWN:
        return None
    boxes = {"completed": "[x]", "in_progress": "[>]", "cancelled": "[-]"}

    def pieces(colours: Colours) -> Iterator[Piece]:
        inks = {
            "completed": (colours.good, colours.quiet),
            "in_progress": (colours.accent, colours.strong),
            "cancelled": (colours.quiet, colours.quiet + Style(strike=True)),
        }
        for todo in todos:
            box, words = inks.get(todo.status, (colours.quiet, None))
            marker = [span(f"{boxes.get(todo.status, '[ ]')} ", box)]
            yield from _hanging(plain_pieces(todo.content or " ", call.result_id, words), marker)

    return [CallSection(_("to-do list"), "\n".join(f"{boxes.get(t.status, '[ ]')} {t.content}" for t in todos), pieces)]


def pages_of(step: Step) -> list[Fields]:
    """List what a web search found, or the pages that were fetched."""
    if step.call.name not in ("web_search", "web_extract"):
        return []
    data = step.result.get("data")
    return objects_in(data, "web") if isinstance(data, dict) else objects_in(step.result, "results")


def _pages(call: Call, step: Step, row_id: int) -> list[CallSection] | None:
    if not (found := pages_of(step)) or len(found) > _MOST_ENTRIES_DRAWN:
        return None
    pages = [
        (
            text_in(page, "title"),
            text_in(page, "url"),
            text_in(page, "description") or text_in(page, "content"),
            text_in(page, "error"),
        )
        for page in found
    ]

    def page_pieces(page: tuple[str, ...], colours: Colours) -> Iterator[Piece]:
        inks = colours.strong, colours.primary + Style(underline=True), colours.quiet, colours.error
        for text, ink in zip(page, inks, strict=True):
            yield from plain_pieces(text.strip(), call.result_id, ink)

    def pieces(colours: Colours) -> Iterator[Piece]:
        for number, page in enumerate(pages, 1):
            yield from [GAP] if number > 1 else []
            marker = [span(f"{number:>{len(str(len(pages)))}}. ", colours.quiet)]
            yield from _hanging(page_pieces(page, colours), marker)

    text = "\n\n".join("\n".join(filter(None, page)) for page in pages)
    return [CallSection(_("results"), text, pieces)]


def _found_in_files(call: Call, step: Step, row_id: int) -> list[CallSection] | None:
    """Draw each path with its matching lines below it, as Hermes does for many matches."""
    rows, last_path = [text_in(step.result, "matches_text")], None
    for match in objects_in(step.result, "matches"):
        rows += [path] if (path := text_in(match, "path")) != last_path else []
        rows.append(f"  {text_in(match, 'line')}: {text_in(match, 'content').rstrip()}")
        last_path = path
    files = step.result.get("files")
    rows += [each for each in files if isinstance(each, str)] if isinstance(files, list) else []
    if not (text := "\n".join(filter(None, rows))):
        return None

    def pieces(colours: Colours) -> Iterator[Piece]:
        def coloured(line: str) -> Spans:
            number, colon, rest = line.partition(":")
            is_match = line.startswith(" ")
            return [span(number + colon, colours.quiet), span(rest)] if is_match else [span(line, colours.primary)]

        return styled_pieces(text, call.result_id, lambda part: map(coloured, part.split("\n")))

    asked = call.arguments if len(step.arguments) > 1 else ""  # The pattern alone is in the call's line.
    return [*_plain(_("arguments"), asked, row_id, "asked", "quiet"), CallSection(_("results"), text, pieces)]


_BY_TOOL = {
    "terminal": _command,
    "execute_code": _command,
    "read_file": _file,
    "write_file": _changes,
    "patch": _changes,
    "todo": _todos,
    "todo_list": _todos,
    "web_search": _pages,
    "web_extract": _pages,
    "search_files": _found_in_files,
}
"""Each gives None for a call that does not have its tool's usual shape."""


def _remarks(call: Call, step: Step) -> Iterator[CallSection]:
    if not step.result:  # Plain text, such as the line that a compression leaves of a result.
        yield from _plain(_("result"), call.result, call.result_id, "remark")
        return
    yield from _plain(_("error"), text_in(step.result, "error"), call.result_id, "remark", "error")
    if isinstance(lint := step.result.get("lint"), dict) and lint.get("status") == "error":
        yield from _plain(_("error"), text_in(lint, "output"), call.result_id, "remark", "warning")
    appended = map(readable, call.use.result.payloads[1:] if call.use.result else ())
    for remark in (*(text_in(step.result, key) for key in _REMARKS), *appended):
        yield from _plain(_("remark"), remark, call.result_id, "remark", "quiet")


def sections_of(call: Call, row_id: int, *, raw: bool = False) -> list[CallSection]:
    """Draw a call in the form that suits its tool, or as it is stored. `row_id` is that of its message."""
    if raw:
        return _raw_sections(call, row_id)
    step = call.step
    if step and (drawer := _BY_TOOL.get(step.call.acts_as)) and (sections := drawer(call, step, row_id)) is not None:
        return [*sections, *_remarks(call, step)]
    asked = _plain(_("arguments"), call.arguments, row_id, "asked", "quiet")
    return [*asked, *_plain(_("result"), call.result, call.result_id)]


def use_lines(use: ToolUse, cells: int, colours: Colours) -> Iterator[Spans]:
    """Draw a call line by line, for a view that is not made of pieces."""
    pieces = (piece for section in sections_of(Call(use), 0) for piece in section.pieces(colours))
    return (line.drawn(cells) for piece in pieces for line in piece.draw(cells))


def _raw_sections(call: Call, row_id: int) -> list[CallSection]:
    def titled(section: CallSection) -> CallSection:
        def pieces(colours: Colours) -> Iterator[Piece]:
            yield paragraph(one_line(_("{what}, as stored").format(what=section.title)), colours.accent)
            yield from section.pieces(colours)

        return section._replace(pieces=pieces)

    made, result = call.use
    asked = _plain(_("arguments"), made.arguments if made else "", row_id, "asked")
    return [*map(titled, (*asked, *_plain(_("result"), result.verbatim if result else "", call.result_id)))]


def copied_text(sections: list[CallSection]) -> str:
    """Return what the call gave or changed; failing that, why it did not, or what was asked."""
    for role in ("answer", "remark", "asked"):
        if texts := [section.exact_text for section in sections if section.role == role]:
            return "\n".join(texts)
    return ""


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
    """Say in a few words what a call gave."""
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
    """Draw the mark before the call, and the words after it."""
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
