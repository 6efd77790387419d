"""The notes that go into a backup, and merging those that come out of one.

Standing approvals and a typed-in endpoint stay behind: a file must not be able to grant the one or redirect a key.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

from hermes_tui.model.runs import RunRecord
from hermes_tui.model.usage import Usage
from hermes_tui.notes.notes import NotesFile

Mark = tuple[str, str, str]
_MARKS = ("pin", "archive", "tag")
_RUN_COLUMNS = ", ".join(RunRecord._fields)
_RUN_TYPES = (str, str, str, int, int | float, str, str, str, int, str, int | float | None)


def _is_list_of(kind: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and bool(value) and all(isinstance(each, kind) for each in value)


_MEMORY: dict[str, Callable[[Any], bool]] = {
    "draft": lambda value: isinstance(value, str),
    "chat": lambda value: isinstance(value, str),
    "position": _is_list_of(int),
}
_PREFERENCES: dict[str, Callable[[Any], bool]] = {
    "theme": lambda value: isinstance(value, str),
    "order": lambda value: isinstance(value, str),
    "one_pane": lambda value: isinstance(value, bool),
    "queries": _is_list_of(str),
}


def notes_of(file: NotesFile, key: str, *, marks_only: bool) -> dict[str, list[Any]]:
    marks = file.read("SELECT conversation, kind, value FROM marks WHERE database = ?", [key])
    found = {"marks": [each for each in marks if each[1] in _MARKS]}
    if not marks_only:
        memory = file.read("SELECT kind, key, value FROM memory WHERE database = ?", [key])
        found["memory"] = [each for each in memory if each[0] in _MEMORY]
    found["runs"] = file.read(f"SELECT {_RUN_COLUMNS} FROM runs WHERE database = ? AND outcome NOT NULL", [key])
    return found


def preferences_of(file: NotesFile) -> dict[str, str]:
    rows = file.read("SELECT key, value FROM memory WHERE database = '' AND kind = 'preference'")
    return {key: value for key, value in rows if key in _PREFERENCES}


def _fits(test: Callable[[Any], bool] | None, text: Any) -> bool:
    try:
        return test is not None and isinstance(text, str) and test(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        return False


def _rows(notes: Any, table: str, types: tuple[Any, ...]) -> list[Any]:
    rows = notes.get(table) if isinstance(notes, dict) else None
    shaped = (row for row in rows if isinstance(row, list) and len(row) == len(types)) if isinstance(rows, list) else ()
    return [
        row for row in shaped if all(map(isinstance, row, types)) and all(type(n) is not int or n < 2**63 for n in row)
    ]


def marks_in(notes: Any) -> set[Mark]:
    return {(key, kind, value) for key, kind, value in _rows(notes, "marks", (str,) * 3) if kind in _MARKS}


def change_marks(file: NotesFile, key: str, added: Iterable[Mark], removed: Iterable[Mark]) -> None:
    remove = "DELETE FROM marks WHERE (database, conversation, kind, value) = (?, ?, ?, ?)"
    statements = [("INSERT OR IGNORE INTO marks VALUES (?, ?, ?, ?)", (key, *mark)) for mark in added]
    if statements := statements + [(remove, (key, *mark)) for mark in removed]:
        file.write(*statements)


def _are_calls(calls: Any) -> bool:
    return isinstance(calls, list) and all(
        _is_list_of(str)([model, task]) and _is_list_of(int | float)([*Usage(*usage)]) for model, task, usage in calls
    )


def merge_notes(
    file: NotesFile, key: str, notes: Any, holds: Callable[[str], bool], is_same: Callable[[str, int], bool]
) -> None:
    """Add the drafts, positions and runs that we lack. `is_same` tells whether a conversation has that message id."""
    statements: list[tuple[str, Any]] = []
    for kind, name, value in _rows(notes, "memory", (str,) * 3):
        if _fits(_MEMORY.get(kind), value):
            parsed = json.loads(value)
            if is_same(name, parsed[0]) if kind == "position" else holds(parsed if kind == "chat" else name):
                statements.append(("INSERT OR IGNORE INTO memory VALUES (?, ?, ?, ?)", (key, kind, name, value)))
    known = {each for (each,) in file.read("SELECT input_id FROM runs WHERE database = ?", [key])}
    for run in map(RunRecord._make, _rows(notes, "runs", _RUN_TYPES)):
        if run.input_id not in known and holds(run.conversation) and _fits(_are_calls, run.calls):
            run = run if is_same(run.conversation, run.reply_id) else run._replace(reply_id=0, after_id=0)
            sql = f"INSERT OR IGNORE INTO runs (database, {_RUN_COLUMNS}) VALUES (?{', ?' * len(run)})"
            statements.append((sql, (key, *run)))
    if statements:
        file.write(*statements)


def merge_preferences(file: NotesFile, preferences: Any) -> None:
    rows = preferences.items() if isinstance(preferences, dict) else ()
    sql = "INSERT OR IGNORE INTO memory VALUES ('', 'preference', ?, ?)"
    file.write(*((sql, (name, value)) for name, value in rows if _fits(_PREFERENCES.get(name), value)))
