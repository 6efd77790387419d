"""Safe, readable file names, and files that appear whole or not at all."""

import hashlib
import os
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_TITLE_BYTES = 120
TEMPORARY = ".hermes-tui-*.tmp"


def slug(text: str, most_bytes: int = _TITLE_BYTES) -> str:
    kept = "".join(char if unicodedata.category(char)[0] in "LNM" or char == "_" else "-" for char in text)
    joined = re.sub("-+", "-", unicodedata.normalize("NFC", kept)).strip("-")
    return joined.encode()[:most_bytes].decode(errors="ignore").strip("-")


def file_stem(title: str, session_id: str) -> str:
    """Make a file's name. The id makes it unique, and keeps it from being a device name such as CON."""
    safe_id = slug(session_id, 40)
    if safe_id != session_id or session_id != session_id.lower():
        safe_id += f"-{zlib.crc32(session_id.encode()):08x}"
    return f"{slug(title) or 'untitled'}-{safe_id}"


def digest_of(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def open_privately(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


@contextmanager
def staged(folder: Path, chunks: Iterable[bytes]) -> Iterator[Path]:
    """Write a private temporary file in `folder`. It is removed unless the caller renames it."""
    path = folder / TEMPORARY.replace("*", os.urandom(6).hex())
    try:
        with open(path, "xb", opener=open_privately) as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        yield path
    finally:
        path.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with staged(path.parent, [data]) as temporary:
        temporary.replace(path)
