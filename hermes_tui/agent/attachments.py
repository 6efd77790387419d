"""Reads the files that go along with a message, and finds those that a draft names with `@`."""

import base64
import json
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hermes_tui.agent.builtin.context import turn_tokens
from hermes_tui.agent.builtin.turns import ModelTurn
from hermes_tui.agent.request import MAX_ATTACHMENTS, Refused, too_many_attachments
from hermes_tui.api.archive import Archive
from hermes_tui.model.content import FILE, Attachment, block_of
from hermes_tui.model.pictures import TYPES_FOR_MODELS, picture_type
from hermes_tui.text.figures import megabytes
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

MAX_TEXT_BYTES = 500_000
MAX_IMAGE_BYTES = 10_000_000
_DATABASE_NAME = re.compile(r"\.(db|sqlite3?)(-wal|-shm|-journal)?$", re.IGNORECASE)
_CODE = r"```(?s:.*?)(?:```|\Z)|`[^`\n]*`"
# After a letter or the like, `@` is part of an address. Chinese has no spaces, so only ASCII counts.
MENTION_START = r"(?<![A-Za-z0-9_.+/\\@=:-])@"
_BARE_PATH = r"(?:\\ |[^\s@`，。；：！？、]|(?<=[A-Za-z0-9/])@)+"
_MENTION = re.compile(rf"""{_CODE}|{MENTION_START}(?:"([^"\n]+)"|'([^'\n]+)'|({_BARE_PATH}))""")
_CLOSING_PUNCTUATION = ".,;:!?)]}\"'）」』”"
_LONGEST_PATH = 4096


def cannot_attach(name: str, reason: str) -> Refused:
    return Refused(_("{name} cannot be attached: {reason}.").format(name=name, reason=reason))


def _contents(path: Path, name: str, archive: Archive) -> bytes:
    try:
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode):  # A pipe or a device may never end.
            raise cannot_attach(
                name, _("it is a folder") if stat.S_ISDIR(facts.st_mode) else _("it is not a plain file")
            )
        # Not even opened: closing a database that this process has open would drop its locks.
        real, database = os.path.realpath(path), os.path.realpath(archive.profile.database)
        if _DATABASE_NAME.search(real) or real in (database, f"{database}-wal", f"{database}-shm"):
            raise cannot_attach(name, _("it is a database"))
        with path.open("rb") as file:
            opening = file.read(32)
            limit = MAX_IMAGE_BYTES if _image_kind(opening) else MAX_TEXT_BYTES
            data = opening + file.read(limit + 1 - len(opening))
    except (OSError, ValueError) as error:
        raise cannot_attach(name, getattr(error, "strerror", None) or str(error)) from error
    if len(data) > limit:
        too_large = _("it has {size}; the limits are {text} for text and {image} for a picture")
        sizes = map(megabytes, (max(facts.st_size, len(data)), MAX_TEXT_BYTES, MAX_IMAGE_BYTES))
        raise cannot_attach(name, too_large.format(size=next(sizes), text=next(sizes), image=next(sizes)))
    return data


def _image_kind(data: bytes) -> str | None:
    return kind if (kind := picture_type(data)) in TYPES_FOR_MODELS else None


def _text(data: bytes, name: str) -> str:
    # Without a byte order mark, zeros mean a binary file rather than UTF-16.
    encoding = json.detect_encoding(data)
    unreadable = cannot_attach(name, _("it is binary, not UTF-8 text or a PNG, JPEG, GIF or WebP picture"))
    try:
        text = data.decode("utf-8" if encoding.endswith(("-le", "-be")) else encoding)
    except UnicodeDecodeError as error:
        raise unreadable from error
    if "\0" in text:
        raise unreadable
    return text.replace("\r\n", "\n").removesuffix("\n")


def read_attachment(archive: Archive, written: str, folder: Path) -> Attachment:
    """Read a text file or a picture. The model learns no more of its place than `written`, the path as typed."""
    path, name = folder / os.path.expanduser(written), one_line(written)
    data = _contents(path, name, archive)
    if kind := _image_kind(data):
        return Attachment(name, image=f"data:image/{kind};base64,{base64.b64encode(data).decode()}", path=str(path))
    text = _text(data, name)
    lines = text.count("\n") + bool(text)
    language = path.suffix[1:].lower() if path.suffix[1:].isalnum() else ""
    size = "1 line" if lines == 1 else f"{lines} lines"
    return Attachment(name, block_of(FILE, name, size, text, language=language), path=str(path))


def read_attachments(archive: Archive, paths: Sequence[str], folder: Path) -> list[Attachment]:
    if len(paths := list(dict.fromkeys(paths))) > MAX_ATTACHMENTS:
        raise too_many_attachments()
    return [read_attachment(archive, path, folder) for path in paths]


def tokens_of(attachment: Attachment) -> int:
    return turn_tokens(ModelTurn("user", attachment.block, images=[attachment.image] if attachment.image else []))


class Mentions(NamedTuple):
    files: list[str]
    missing: list[str]
    """What looks like a path and is no file. It stays plain text, as `@someone` does."""


def _readings(word: str) -> Iterator[str]:
    """Give the paths that a word may mean, since punctuation or Chinese may follow with no space."""
    yield from (word, word.rstrip(_CLOSING_PUNCTUATION))
    if glued := re.match(r".*\.[A-Za-z0-9]+(?=[^\x00-\x7f]|'s\b)", word):
        yield glued[0]


def mentions_in(text: str, folder: Path) -> Mentions:
    """Find the files that a draft names with `@`. Code is skipped: `curl -d @secret.json` must not send that file."""
    files: dict[str, str] = {}
    missing: dict[str, None] = {}
    for double, single, bare in dict.fromkeys(_MENTION.findall(text)):
        if not 0 < len(word := double or single or bare.replace("\\ ", " ")) <= _LONGEST_PATH:
            continue
        for written in _readings(word) if bare else [word]:
            path = folder / os.path.expanduser(written)
            if os.path.exists(path) and not os.path.isdir(path):
                files.setdefault(os.path.realpath(path), written)
                break
        else:
            if not bare or re.search(r"/|\.\w", word):
                missing[word.rstrip(_CLOSING_PUNCTUATION)] = None
    return Mentions([*files.values()], [*missing])


def as_mention(written: str) -> str:
    """Write a path as `@path`, in quotes if it needs them."""
    if not re.search(r"""[\s"'`，。；：！？、]|^@""", written):
        return f"@{written}"
    return f"@'{written}'" if '"' in written else f'@"{written}"'
