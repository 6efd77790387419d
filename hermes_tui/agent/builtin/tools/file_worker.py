"""Reads, searches and changes files, in a process of its own: opening state.db in ours would drop its SQLite locks."""

import difflib
import fnmatch
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hermes_tui.system import log

_CREDENTIAL_FOLDERS = frozenset(
    {".ssh", ".aws", ".gnupg", ".kube", ".docker", ".azure", "gcloud", "mcp-tokens", ".password-store"}
)
_CREDENTIAL_FILE = re.compile(
    r"\.env(rc|\..*)?|.*\.env|auth\.json|.*oauth.*\.json|\.?credentials(\..*)?|secrets?\.(json|ya?ml|toml)|token\.json|"
    r"id_(rsa|dsa|ecdsa|ed25519)(_\w+)?|.*\.(pem|key|p12|pfx|keystore|kdbx)|[._]netrc|\.npmrc|\.pypirc|\.pgpass|"
    r"\.git-credentials|hosts\.yml|environ",
    re.IGNORECASE,
)
_BACKUP_ENDING = re.compile(r"~$|[._-](bak|backup|old|orig|save|corrupt|sw[op])([._\d-].*)?$", re.IGNORECASE)
_DRIVE_IN_BASH = re.compile(r"/(?:cygdrive/|mnt/)?([A-Za-z])(?:/|\Z)")
_TEMPLATE_ENDINGS = (".example", ".sample", ".template")


def resolved(path: str, folder: Path) -> Path:
    """Give a path's real place. Raises ValueError for a Windows device, or a share other than the working folder's."""
    if os.name == "nt" and (drive := _DRIVE_IN_BASH.match(path)):
        path = f"{drive[1].upper()}:/{path[drive.end() :]}"
    whole = folder / os.path.expanduser(path)
    if os.name == "nt":
        # Merely looking at a share makes Windows sign in to its host, and nobody has been asked yet.
        place = Path(os.path.abspath(whole)).drive
        if (place.startswith("\\") and place.lower() != folder.drive.lower()) or "?" in str(whole)[len(place) :]:
            raise ValueError(f"{path} is a device, or on a network share other than the working folder's.")
    return Path(os.path.realpath(whole))


def is_credential(path: Path, private: Sequence[Path]) -> bool:
    """Say by its path alone whether a file or its original may hold keys, or lies in one of the `private` places."""
    name = _BACKUP_ENDING.sub("", path.name)
    return _is_listed(path, private) or (name not in ("", path.name) and _is_listed(path.parent / name, private))


def _is_listed(path: Path, private: Sequence[Path]) -> bool:
    named = _CREDENTIAL_FILE.fullmatch(path.name) and not path.name.rstrip("~").endswith(_TEMPLATE_ENDINGS)
    return (
        bool(named)
        or not _CREDENTIAL_FOLDERS.isdisjoint(map(str.lower, path.parts))
        or any(path.is_relative_to(each) for each in private)
    )


_HEADER = re.compile(r"^\*\*\* (Update|Add|Delete) File: *(.+?) *$", re.MULTILINE)


def replace_text(content: str, old: str, new: str, *, everywhere: bool = False) -> str:
    if "\r\n" in content and "\r" not in old:
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    count = content.count(old) if old else 0
    if count == 0:
        raise ValueError("The text to replace was not found.")
    if count > 1 and not everywhere:
        raise ValueError(f"The text to replace occurs {count} times. Give more context, or set replace_all.")
    return content.replace(old, new)


def file_sections(patch: str) -> Iterator[tuple[str, str, str]]:
    """Give (operation, path, body) for each file of a `*** Begin Patch` patch."""
    pieces = _HEADER.split(patch.partition("\n*** End Patch")[0])[1:]
    if not pieces or "\n*** Move " in patch:
        raise ValueError(
            "A patch needs `*** Update File:`, `*** Add File:` or `*** Delete File:` sections; moves are unsupported."
        )
    return zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)


def apply_section(operation: str, body: str, content: str | None) -> str | None:
    """Give a file's content after one section of a patch. None stands for no file."""
    if (operation == "Add") != (content is None):
        raise ValueError("The file exists already." if operation == "Add" else "The file does not exist.")
    if content is None:
        return "".join(f"{line[1:]}\n" for line in body.split("\n") if line.startswith("+"))
    if operation == "Delete":
        return None
    for hunk in re.split(r"^@@.*$", body, flags=re.MULTILINE):
        lines = [line for line in hunk.strip("\n").split("\n") if not line.startswith("*** ")]
        old, new = ("\n".join(line[1:] for line in lines if line[:1] != other) for other in "+-")
        if old != new:
            content = replace_text(content, old, new)
    return content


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
    """Split text into lines as an editor numbers them: `splitlines` would also break at a form feed."""
    return re.split(r"\r?\n", re.sub(r"\r?\n\Z", "", text)) if text else []


def _clipped(line: str, secrets: list[str]) -> str:
    """Shorten a long line, but never in the middle of a secret, whose start would then pass for harmless."""
    end = _LONGEST_LINE
    for secret in secrets if len(line) > end else ():
        if (start := line.find(secret, max(0, end - len(secret) + 1), end + len(secret) - 1)) >= 0:
            end = start
    return line[:end]


def _without_secrets(text: str, secrets: list[str]) -> str:
    """Mask secrets before a search: whether a pattern matches would spell one out, letter by letter."""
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
    """Give each file's content before and after."""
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
    """Give the edits' diffs. A file with a secret is only named: whether a patch applies could spell it out."""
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
    """Make the planned edits, unless a file has changed since."""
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
