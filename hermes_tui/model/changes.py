"""What a call did to files, as diffs and written text."""

import difflib
import re
from typing import NamedTuple

from hermes_tui.model.activity import (
    PATCH_SECTION,
    ResolvedPaths,
    Step,
    is_multifile_patch,
    paths_of,
    section_paths,
    text_in,
)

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
