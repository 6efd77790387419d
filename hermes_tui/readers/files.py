"""Finding an agent's files by listing its folders. No stored path is ever followed."""

import os
from collections.abc import Iterator
from pathlib import Path

from hermes_tui.system.log import handled

Found = tuple[str, os.stat_result]
# A write becomes visible some time after its bytes are written, and some file systems keep times to 2 s.
SETTLING_SECONDS = 2.0


def files_in(
    folder: Path | str, depth: int, unreadable: list[str] | None = None, skipped: tuple[str, ...] = ()
) -> Iterator[Found]:
    """Give the regular files down to `depth` folders below this one, but for the `skipped` folders."""
    try:
        with os.scandir(folder) as listing:
            entries = [*listing]
    except OSError as error:
        handled(error)
        if unreadable is not None and not isinstance(error, FileNotFoundError | NotADirectoryError):
            unreadable.append(str(folder))
        return
    for entry in entries:
        try:
            if entry.is_file():
                yield entry.path, os.stat(entry.path)  # On Windows, the entry's own answer lacks the inode.
            elif depth and entry.name not in skipped and entry.is_dir():
                yield from files_in(entry.path, depth - 1, unreadable, skipped)
        except OSError as error:
            handled(error)
            if unreadable is not None and not isinstance(error, FileNotFoundError):
                unreadable.append(entry.path)


def named_files(*paths: Path | str) -> Iterator[Found]:
    for path in paths:
        try:
            yield str(path), os.stat(path)
        except OSError:
            continue


def claude_code_files(home: Path, unreadable: list[str] | None = None) -> Iterator[Found]:
    found = files_in(home / "projects", 6, unreadable, ("tool-results", "memory"))
    return (each for each in found if each[0].endswith((".jsonl", "calls.jsonl.record")))


def codex_files(home: Path, unreadable: list[str] | None = None) -> Iterator[Found]:
    for name in ("sessions", "archived_sessions"):
        yield from (each for each in files_in(home / name, 3, unreadable) if each[0].endswith((".jsonl", ".jsonl.zst")))
    yield from named_files(home / "session_index.jsonl", home / "external_agent_session_imports.json")


def openclaw_files(home: Path, unreadable: list[str] | None = None) -> Iterator[Found]:
    skipped = ("codex-home", "cli-auth", "session-sqlite-import-archive", "workspace", "qmd")
    for path, status in files_in(home / "agents", 3, unreadable, skipped):
        name = os.path.basename(path)
        is_transcript = ".jsonl" in name and f"{os.sep}sessions{os.sep}" in path[len(str(home)) :]
        if name in ("sessions.json", "openclaw-agent.sqlite", "openclaw-agent.sqlite-wal") or (
            is_transcript and not any(mark in name for mark in (".trajectory", ".checkpoint.", ".lock", ".bak", ".tmp"))
        ):
            yield path, status
