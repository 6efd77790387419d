"""A planned change to files, as the user and the model are shown it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from hermes_tui.system.folders import shown_path
from hermes_tui.text.i18n import _, ngettext


class PlannedFile(TypedDict):
    path: str
    is_new: bool
    is_deleted: bool
    hunks: list[str]
    """The lines of a unified diff, without the two that name the file."""


def _counts(files: Sequence[PlannedFile]) -> str:
    signs = [line[0] for file in files for line in file["hunks"]]
    return f"(+{signs.count('+')} −{signs.count('-')})"


def _asking(file: PlannedFile, folder: Path) -> str:
    path = Path(file["path"])
    name = str(path.relative_to(folder)) if path.is_relative_to(folder) else shown_path(path)
    text = _("Delete {path}?") if file["is_deleted"] else _("Create {path}?") if file["is_new"] else _("Change {path}?")
    return f"{text.format(path=name)} {_counts([file])}"


def change_question(files: Sequence[PlannedFile], folder: Path) -> tuple[str, str]:
    """The question and its diff. A small screen has few lines, so they go to the change and not to headers."""
    if len(files) == 1:
        return _asking(files[0], folder), "\n".join(files[0]["hunks"])
    lines = [line for file in files for line in (f"=== {_asking(file, folder)}", *file["hunks"])]
    text = ngettext("Change {n} file?", "Change {n} files?", len(files))
    return f"{text} {_counts(files)}", "\n".join(lines)


def whole_diff(files: Sequence[PlannedFile]) -> str:
    return "\n".join(line for file in files for line in (f"--- {file['path']}", f"+++ {file['path']}", *file["hunks"]))
