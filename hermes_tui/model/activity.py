"""What the agent did: the files, diffs, commands, pages and to-do lists in its tool calls, and what it left open."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from hermes_tui.model.payload import CallOutcome, fields_of, gist, outcome_in, outcome_of_text
from hermes_tui.model.records import Message, ToolCall
from hermes_tui.model.transcript import ToolUse
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

ActivityKind = Literal["read", "write", "command", "web", "other"]
KINDS: tuple[ActivityKind, ...] = get_args(ActivityKind)
Fields = Mapping[str, object]
TODO_TOOLS = ("todo", "todo_list")
PATCH_SECTION = re.compile(r"^\*\*\*[ \t]*(Update|Add|Delete|Move)[ \t]+File:[ \t]*(\S[^\r\n]*)", re.MULTILINE)
_TOOLS: dict[str, tuple[ActivityKind, str]] = {
    "read_file": ("read", "path"),
    "write_file": ("write", "path"),
    "patch": ("write", "path"),
    "terminal": ("command", "command"),
    "execute_code": ("command", "code"),
    "web_search": ("web", "query"),
    "x_search": ("web", "query"),
    "web_extract": ("web", "urls"),
    "browser_navigate": ("web", "url"),
    "search_files": ("other", "pattern"),
}
"""Each tool's kind, and the argument that holds its target."""
_PATH_LISTS = ("files_modified", "files_created", "files_deleted")
_CHANGES_FOLDER = re.compile(r"""\s*cd\s+(?:"[^"\n]*"|'[^'\n]*'|(?:\\.|[^\s;&|"'\\])+)[ \t]*(?:&&|;|\n)\s*(?=\S)""")


class ActivityEntry(NamedTuple):
    tool: str
    kind: ActivityKind
    target: str
    """The path, command or address. A path is the resolved one where the result gives that."""
    failed: bool | None = None
    exit_code: int | None = None


class Todo(NamedTuple):
    content: str
    status: str

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "in_progress")


class Step(NamedTuple):
    """One call, taken apart. A `tool_call` that made several gives a step for each."""

    call: ToolCall
    arguments: Fields
    result: Fields
    """Empty where there is no result, or it is no JSON object."""
    outcome: CallOutcome


def text_in(fields: Fields, key: str) -> str:
    value = fields.get(key)
    return valid_unicode(value) if isinstance(value, str) else ""


def _texts_in(fields: Fields, key: str) -> list[str]:
    value = fields.get(key)
    return [valid_unicode(each) for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


def objects_in(fields: Fields, key: str) -> list[Fields]:
    value = fields.get(key)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _share_of(item: Fields) -> tuple[Fields, CallOutcome]:
    """Take one call's part of a result that answers several."""
    inner = item.get("response")
    fields = inner if isinstance(inner, dict) else fields_of(inner) if isinstance(inner, str) else {}
    merged = {**fields, **{key: value for key, value in item.items() if value}}
    return merged, outcome_in(merged)


def steps_of(use: ToolUse) -> list[Step]:
    """Take a tool use apart into steps. A result whose call is lost has none."""
    if use.call is None:
        return []
    text = next(iter(use.result.payloads), "") if use.result else ""
    result = fields_of(text)
    outcome = outcome_in(result) if result else outcome_of_text(text) if use.result else CallOutcome()
    if not use.call.inner:
        return [Step(use.call, fields_of(use.call.arguments), result, outcome)]
    calls, items = use.call.inner, objects_in(result, "results")
    shares = [_share_of(item) for item in items] if len(items) == len(calls) else [(result, outcome)] * len(calls)
    return [Step(call, fields_of(call.arguments), *share) for call, share in zip(calls, shares, strict=True)]


def section_paths(operation: str, written: str) -> list[str]:
    """List the files that a section of a patch changes, which are two for a move."""
    return [path.strip() for path in (written.split("->", 1) if operation == "Move" else [written])]


def _slashed(path: str) -> str:
    return path.replace("\\", "/")


class ResolvedPaths:
    """The whole paths that a result gives for those in its call."""

    def __init__(self, result: Fields) -> None:
        # A tree of endings, since a patch can have thousands of files of one name: from an ending's number and the
        # name before it, to the longer ending's number and the shortest path that has it.
        self._endings: dict[tuple[int, str], tuple[int, str]] = {}
        for path in sorted((path for key in _PATH_LISTS for path in _texts_in(result, key)), key=len):
            ending = 0
            for name in reversed(_slashed(path).split("/")[1:]):
                ending, _shortest = self._endings.setdefault((ending, name), (len(self._endings) + 1, path))

    def of(self, path: str) -> str:
        ending, whole = 0, path
        for name in reversed(_slashed(path).removeprefix("./").removeprefix("~/").split("/")):
            if (ending, name) not in self._endings:
                return path
            ending, whole = self._endings[ending, name]
        return whole


def is_multifile_patch(step: Step) -> bool:
    has_patch = step.call.acts_as == "patch" and isinstance(step.arguments.get("patch"), str)
    return has_patch and (step.arguments.get("mode") == "patch" or not step.arguments.get("old_string"))


def paths_of(step: Step) -> list[str]:
    sections = PATCH_SECTION.findall(text_in(step.arguments, "patch")) if is_multifile_patch(step) else []
    if sections:
        resolved = ResolvedPaths(step.result)
        return list(dict.fromkeys(resolved.of(path) for section in sections for path in section_paths(*section)))
    if resolved_path := text_in(step.result, "resolved_path"):
        return [resolved_path]
    path = text_in(step.arguments, "path")
    return [ResolvedPaths(step.result).of(path) if path and step.call.acts_as != "read_file" else path]


def _pages(step: Step) -> Iterator[ActivityEntry]:
    """Give an entry for each page of a call, since each succeeds or fails by itself."""
    broken = {text_in(page, "url") for page in objects_in(step.result, "results") if outcome_in(page).failed}
    listed = [text_in(each, "url") for each in objects_in(step.arguments, "urls")]
    for url in [*_texts_in(step.arguments, "urls"), *listed] or [text_in(step.arguments, "url")]:
        yield ActivityEntry(step.call.name, "web", url, url in broken or step.outcome.failed)


def entries_of(step: Step) -> list[ActivityEntry]:
    name = step.call.name
    kind, key = _TOOLS.get(step.call.acts_as, ("other", ""))
    if key == "urls":
        return list(_pages(step))
    if key == "path":
        return [ActivityEntry(name, kind, path, *step.outcome) for path in paths_of(step)]
    if todos := todos_of(step):
        target = "; ".join(todo.content for todo in todos)
    else:
        target = text_in(step.arguments, key) or gist(step.call.arguments)
    return [ActivityEntry(name, kind, target, *step.outcome)]


def activity_of(use: ToolUse) -> list[ActivityEntry]:
    return [entry for step in steps_of(use) for entry in entries_of(step)]


def todos_of(step: Step) -> list[Todo] | None:
    """Give the whole to-do list after this call, or None if the call says nothing of it."""
    if step.call.acts_as not in TODO_TOOLS or step.outcome.failed:
        return None
    # A call that merges holds only the items that change.
    source = step.result if "todos" in step.result or step.arguments.get("merge") else step.arguments
    if not isinstance(source.get("todos"), list):
        return None
    items = objects_in(source, "todos")
    return [Todo(text_in(item, "content"), text_in(item, "status").strip().lower() or "pending") for item in items]


def without_cd(command: str) -> str:
    """Take `cd … &&` off the front of a command, for a line that has no room for it."""
    start = 0
    while found := _CHANGES_FOLDER.match(command, start):
        start = found.end()
    return command[start:]


def outcome_label(entry: ActivityEntry) -> str:
    if entry.failed is None:
        return _("no result")
    if entry.failed:
        # Hermes gives -1 to a command that never ran.
        return _("failed") if entry.exit_code in (None, 0, -1) else _("exit {code}").format(code=entry.exit_code)
    return _("ok")


_BROKEN_OFF = ("interrupted", "failed", "cut_off")


def is_final_reply(message: Message) -> bool:
    is_reply = message.role == "assistant" and message.kind == "message" and not message.calls
    return is_reply and bool(message.text or message.reasoning) and message.label not in _BROKEN_OFF


class LooseEnds(NamedTuple):
    """What is still open at a point in a transcript. It is carried along from the start to the end."""

    unanswered: bool = False
    """The last prompt has no final reply."""
    open_todos: int = 0

    def after_message(self, message: Message) -> "LooseEnds":
        if message.is_prompt and message.label != "shell":  # No model answers that.
            return LooseEnds(True, self.open_todos)
        return LooseEnds(False, self.open_todos) if self.unanswered and is_final_reply(message) else self

    def after_step(self, step: Step) -> "LooseEnds":
        todos = None if step.outcome.failed is None else todos_of(step)  # Without its result, it may yet fail.
        return self if todos is None else LooseEnds(self.unanswered, sum(todo.is_open for todo in todos))


# Older Hermes gives the copies new timestamps, and writes them in one burst as the fork starts.
_BURST_SECONDS = 5


class CallMark(NamedTuple):
    message_id: int
    at: float | None
    call_id: object
    subject: str | None
    """Its path or command. Some providers use the same ids again and again."""


def repeated_calls(related: Iterable[tuple[float, Sequence[CallMark]]]) -> Iterator[int]:
    """Find the messages that repeat a call of an earlier conversation.

    `related` is a conversation and its forks, oldest first, each as its start and its calls in order.
    """
    timed: set[tuple[object, float | None]] = set()
    named: set[tuple[object, str | None]] = set()
    for started, calls in related:
        burst: float | None = started
        for call in calls:
            at, is_known = call.at or 0, (call.call_id, call.subject) in named
            is_inherited = at < started
            burst = at if burst and is_known and not is_inherited and at - burst <= _BURST_SECONDS else None
            if (call.call_id, call.at) in timed or (is_known and is_inherited) or burst:
                yield call.message_id
        timed.update((call.call_id, call.at) for call in calls)
        named.update((call.call_id, call.subject) for call in calls)


_FILE_HEADER = re.compile(r"^--- (?:a/)?([^\t\r\n]*+).*\n\+\+\+ (?:b/)?([^\t\r\n]*+).*\n", re.MULTILINE)
_MOST_LINES_COMPARED = 500
"""difflib is quadratic at worst."""


class FileChange(NamedTuple):
    path: str
    diff: str = ""
    """As the result has it, or else as the call asked for it."""
    written: str | None = None
    """The file's whole new text, where the call gave that."""

    @property
    def text(self) -> str:
        """Give the text to copy."""
        return self.diff if self.written is None else self.written

    def line_counts(self) -> tuple[int, int]:
        """Count the added and the removed lines."""
        if self.written is not None:
            return self.written.count("\n") + (self.written[-1:] not in ("", "\n")), 0
        header = _FILE_HEADER.match(self.diff)
        body = "\n" + self.diff[header.end() if header else 0 :]
        return body.count("\n+"), body.count("\n-")


def _asked_diff(old: str, new: str) -> str:
    before, after = old.split("\n"), new.split("\n")
    if len(before) + len(after) > _MOST_LINES_COMPARED:
        lines = [f"-{line}" for line in before] + [f"+{line}" for line in after]
    else:
        import difflib  # Lists and searches do without it.

        lines = list(difflib.unified_diff(before, after, n=_MOST_LINES_COMPARED, lineterm=""))[3:]
    return "".join(f"{line}\n" for line in lines)


def _asked_by_path(step: Step) -> dict[str, tuple[str, str]]:
    """Split a multi-file patch into each file's name in the call, and its sections."""
    pieces = PATCH_SECTION.split(re.split(r"\n\*\*\* ?End Patch", text_in(step.arguments, "patch"))[0])[1:]
    resolved, found = ResolvedPaths(step.result), dict[str, tuple[str, list[str]]]()
    for operation, written, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        section = body.strip("\r\n") or f"*** {operation} File: {written}"
        for name in section_paths(operation, written):
            found.setdefault(resolved.of(name), (name, []))[1].append(f"{section}\n")
    return {path: (name, "".join(sections)) for path, (name, sections) in found.items()}


def _reported_by_path(diff: str, paths: set[str]) -> dict[str, str]:
    """Split a diff by file. Only a header that names one starts a part: a removed SQL comment has `--- ` too."""
    starts = [
        (header.start(), path)
        for header in _FILE_HEADER.finditer(diff)
        if (path := next((name for name in header.groups() if name in paths), None))
    ]
    found: dict[str, list[str]] = {}
    for (start, path), (end, _next) in zip(starts, [*starts[1:], (len(diff), "")], strict=False):
        found.setdefault(path, []).append(diff[start:end].rstrip("\n") + "\n")
    return {path: "".join(parts) for path, parts in found.items()}


def changes_of(step: Step) -> list[FileChange]:
    """List what a step did to each file, in the order of its activity. If it failed, that is what it tried."""
    if step.call.acts_as not in ("write_file", "patch"):
        return []
    paths, reported = paths_of(step), text_in(step.result, "diff")
    if step.call.acts_as == "write_file":
        return [FileChange(paths[0], written=text_in(step.arguments, "content"))]
    if is_multifile_patch(step) and (asked := _asked_by_path(step)):
        parts = _reported_by_path(reported, {*asked, *(name for name, _sections in asked.values())})
        wanted = ((path, *asked.get(path, (path, ""))) for path in paths)
        return [FileChange(path, parts.get(path) or parts.get(name) or sections) for path, name, sections in wanted]
    old, new = text_in(step.arguments, "old_string"), text_in(step.arguments, "new_string")
    return [FileChange(paths[0], reported or _asked_diff(old, new))]
