"""The file tools' work, in a process of its own: opening state.db in ours would drop its SQLite locks."""

import difflib
import fnmatch
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hermes_tui.agent.builtin.tools.patches import apply_section, replace_text
from hermes_tui.agent.builtin.tools.paths import is_credential
from hermes_tui.system import log

FileJob = dict[str, Any]
_LARGEST_FILE = 20_000_000
_LONGEST_LINE = 2000
_CONTEXT_LINES = 2
_READ_CHARACTERS = 80_000
_MASK = "[REDACTED]"
_SKIPPED_FOLDERS = frozenset({".git", "node_modules", "__pycache__", ".venv"})


def _text(path: Path) -> str:
    if not path.is_file():
        raise ValueError(f"{path} is not a file.")
    if path.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"{path} is larger than {_LARGEST_FILE} bytes.")
    data = path.read_bytes()
    if b"\x00" in data[:8192]:
        raise ValueError(f"{path} is a binary file.")
    return data.decode(errors="surrogateescape")


def _lines(text: str) -> list[str]:
    """As an editor numbers them: `splitlines` would also break at a form feed."""
    return re.split(r"\r?\n", re.sub(r"\r?\n\Z", "", text)) if text else []


def _clipped(line: str, secrets: list[str]) -> str:
    """Never in the middle of a secret, whose start would then pass for harmless."""
    end = _LONGEST_LINE
    for secret in secrets if len(line) > end else ():
        if (start := line.find(secret, max(0, end - len(secret) + 1), end + len(secret) - 1)) >= 0:
            end = start
    return line[:end]


def _without_secrets(text: str, secrets: list[str]) -> str:
    """For searching: whether a pattern matches would spell a secret out, letter by letter."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, _MASK + "\n" * secret.count("\n"))
    return text


def read(job: FileJob) -> FileJob:
    path = Path(job["path"])
    lines = _lines(_text(path))
    first = max(1, job.get("offset", 1))
    shown: list[str] = []
    size = 0
    for number, line in enumerate(lines[first - 1 : first - 1 + max(1, min(job.get("limit", 500), 2000))], first):
        shown.append(f"{number}|{_clipped(line, job['secrets'])}")
        if (size := size + len(shown[-1]) + 2) > _READ_CHARACTERS:
            break
    truncated = first - 1 + len(shown) < len(lines)
    return {
        "content": "\n".join(shown),
        "total_lines": len(lines),
        "file_size": path.stat().st_size,
        "truncated": truncated,
    }


def _is_database(path: Path) -> bool:
    main = Path(re.sub(r"-(wal|shm|journal)$", "", str(path)))
    if main.name.lower() in ("state.db", "notes.db"):
        return True
    if not main.is_file():
        return False
    with main.open("rb") as file:
        return file.read(16) == b"SQLite format 3\x00"


def _changes(job: FileJob) -> dict[Path, tuple[str | None, str | None]]:
    """Each file's content before and after."""
    changes: dict[Path, tuple[str | None, str | None]] = {}
    for edit in job["edits"]:
        path = Path(edit["path"])
        if os.path.realpath(path) != str(path):
            raise ValueError(f"{path} has become a link.")
        if _is_database(path):
            raise ValueError(f"{path} is a database. File tools never write to one.")
        original = _text(path) if path.exists() else None
        current = changes[path][1] if path in changes else original
        if "content" in edit:
            changed = edit["content"]
        elif "operation" in edit:
            changed = apply_section(edit["operation"], edit["body"], current)
        else:
            changed = replace_text(_text(path), edit["old"], edit["new"], everywhere=edit["everywhere"])
        changes[path] = original, changed
    return changes


def _digest(changes: object) -> str:
    return hashlib.sha256(ascii(changes).encode()).hexdigest()


def _hunks(old: str | None, new: str | None) -> list[str]:
    before, after = (text.split("\n") if text else [] for text in (old, new))
    if all(lines[-1:] in ([], [""]) for lines in (before, after)):  # A last line end starts no line.
        before, after = before[:-1], after[:-1]
    return [line.removesuffix("\r") for line in difflib.unified_diff(before, after, n=_CONTEXT_LINES, lineterm="")][2:]


def plan(job: FileJob) -> FileJob:
    """A file that holds one of `secrets` is only named: whether a patch applies to it could spell the secret out."""
    paths = {edit["path"] for edit in job["edits"] if job["secrets"] and os.path.isfile(edit["path"])}
    if holding := [path for path in sorted(paths) if any(map(_text(Path(path)).__contains__, job["secrets"]))]:
        return {"holding_secrets": holding}
    changes = _changes(job)
    files = [
        {"path": str(path), "is_new": old is None, "is_deleted": new is None, "hunks": _hunks(old, new)}
        for path, (old, new) in changes.items()
    ]
    return {"files": files, "digest": _digest(changes)}


def write(job: FileJob) -> FileJob:
    if _digest(changes := _changes(job)) != job["digest"]:
        raise ValueError("The file changed after the user saw the diff. Nothing was written.")
    written, made_folders = 0, False
    for path, (old, new) in changes.items():
        if new is None:
            path.unlink(missing_ok=True)
            continue
        made_folders |= not path.parent.exists()
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".hermes-tui-{os.getpid()}.tmp")
        try:
            written += temporary.write_bytes(new.encode(errors="surrogateescape"))
            if old is not None:
                shutil.copymode(path, temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    return {"bytes_written": written, "dirs_created": made_folders}


def _files(job: FileJob) -> Iterator[Path]:
    root, private = Path(job["path"]), list(map(Path, job["private"]))
    walk = [(str(root.parent), [], [root.name])] if root.is_file() else os.walk(root)
    for folder, subfolders, names in walk:
        below = (os.path.join(folder, name) for name in sorted(set(subfolders) - _SKIPPED_FOLDERS))
        # The walk does not take Windows' junctions for links, and would leave the folder through them.
        subfolders[:] = [os.path.basename(each) for each in below if os.path.realpath(each) == each]
        for path in (Path(folder, name) for name in sorted(names)):
            target = path.resolve() if path.is_symlink() else path
            if target.is_relative_to(root) and not is_credential(path, private) and not is_credential(target, private):
                yield path


def _named(path: Path, pattern: str) -> bool:
    return fnmatch.fnmatch(path.name, pattern.removeprefix("**/")) or fnmatch.fnmatch(str(path), f"*/{pattern}")


def search(job: FileJob) -> FileJob:
    if not os.path.exists(job["path"]):
        raise ValueError(f"{job['path']} does not exist.")
    start = max(0, job.get("offset", 0))
    page = slice(start, start + max(1, min(job.get("limit", 50), 500)))
    if job.get("target") == "files":
        glob = job["pattern"] if set(job["pattern"]) & set("*?[") else f"*{job['pattern']}*"
        names = [str(path) for path in _files(job) if _named(path, glob)]
        return {"total_count": len(names), "files": names[page]}
    pattern, around = re.compile(job["pattern"]), max(0, min(job.get("context", 0), 10))
    matches: list[FileJob] = []
    counts: dict[str, int] = {}
    for path in (path for path in _files(job) if _named(path, job.get("file_glob") or "*")):
        try:
            lines = _lines(_without_secrets(_text(path), job["secrets"]))
        except (OSError, ValueError) as error:
            log.handled(error)
            continue
        for at in (at for at, line in enumerate(lines) if pattern.search(line)):
            counts[str(path)] = counts.get(str(path), 0) + 1
            if len(matches) < page.stop:
                content = "\n".join(line[:500] for line in lines[max(0, at - around) : at + around + 1])
                matches.append({"path": str(path), "line": at + 1, "content": content})
    if job.get("output_mode") == "files_only":
        return {"total_count": len(counts), "files": list(counts)[page]}
    if job.get("output_mode") == "count":
        return {"total_count": sum(counts.values()), "counts": dict(list(counts.items())[page])}
    return {"total_count": sum(counts.values()), "matches": matches[page]}


def main() -> None:
    log.start()
    job = json.load(sys.stdin)
    try:
        result = {"read": read, "plan": plan, "write": write, "search": search}[job["job"]](job)
    except (OSError, ValueError, re.error) as error:
        result = {"error": str(error)}
    json.dump(result, sys.stdout)
