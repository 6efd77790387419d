"""What a mirror remembers: a line of JSON for each file and for its choice of masking, of which the last counts.

A note's links to its parent and children are the first properties of its front matter, as Obsidian's wiki links. They
do not count towards its digest, so that they can be mended without its conversation, which may be gone.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.export.files import open_privately, write_atomically
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.safe import to_json

MANIFEST = ".hermes-tui-export"


class MirroredFile(NamedTuple):
    name: str = ""
    digest: str = ""
    """Of the file as we wrote it, without its links."""
    inputs: str = ""
    """Empty if an earlier release wrote the file."""
    rendering: str = ""
    redacted: bool = False
    rows: int = 0
    """How many stored rows it was made from."""
    parent: str = ""
    """The key of another file."""
    links: str = ""
    """As we wrote them."""
    accepted: str = ""
    """The digest that an edited file would have had when it was last found to lack nothing."""
    profile: str = ""
    """The identity of its profile. A profile's clone has the same ids."""


def _file(fields: Mapping[str, Any]) -> MirroredFile:
    defaults = MirroredFile()._asdict().items()
    file = MirroredFile._make(type(default)(fields.get(name, default)) for name, default in defaults)
    return file._replace(name=Path(file.name).name)


class Manifest:
    """Reads and appends to a mirror's list of files. Without a folder it remembers nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._path = folder / MANIFEST if folder else None
        self._has_new_lines = False
        self._children: dict[str, set[str]] = defaultdict(set)
        self.files: dict[str, MirroredFile] = {}
        self.announced: dict[str, MirroredFile] = {}
        """Files that a run was about to put in place when it was killed."""
        self.masking: dict[str, bool] = {}
        """The choice that was last made, by format."""
        with suppress_and_log(FileNotFoundError):
            for line in self._path.read_text(encoding="utf-8", errors="replace").splitlines() if self._path else ():
                with suppress_and_log(ValueError, TypeError, KeyError):
                    self._take(json.loads(line))

    def _take(self, entry: Any) -> None:
        if isinstance(entry, list):  # From an earlier release, whose masking missed more than ours.
            key, name, digest, details = entry
            details = details if isinstance(details, dict) else {}
            if details.get("redacted"):
                self.masking[str(key).rpartition(".")[2]] = True
            entry = details | {"key": key, "name": name, "digest": digest, "inputs": "", "redacted": False}
        if "masking" in entry:
            self.masking.update(entry["masking"])
        elif "announced" in entry:
            self.announced[str(entry["announced"])] = _file(entry)
        else:
            key, file = str(entry["key"]), _file(entry)
            self._children[self.files.get(key, file).parent].discard(key)
            self._children[file.parent].add(key)
            self.files[key] = file
            self.announced.pop(key, None)

    def _append(self, entry: dict[str, Any]) -> None:
        """Write a line at once, so that a run that is killed loses nothing. `close` drops outdated lines."""
        if self._path:
            self._take(entry)
            self._has_new_lines = True
            with open(self._path, "a", encoding="utf-8", opener=open_privately) as manifest:
                manifest.write(f"\n{json.dumps(entry)}")  # The line before may have been cut short.

    def record(self, key: str, file: MirroredFile) -> None:
        if file != self.files.get(key) or key in self.announced:
            self._append({"key": key, **file._asdict()})

    def announce(self, key: str, file: MirroredFile) -> None:
        """Note that a file is about to be put in place, so that the next run can tell it from an edit."""
        self._append({"announced": key, **file._asdict()})

    def choose_masking(self, form: str, redact: bool) -> None:
        if self.masking.get(form) != redact:
            self._append({"masking": {form: redact}})

    def links(self, key: str, file: MirroredFile) -> str:
        """Return the links that a file should have. A masked note does not name one that is not masked."""

        def name_of(other: str) -> str | None:
            target = self.files.get(other)
            return target.name if target and (target.redacted or not file.redacted) else None

        return link_properties(name_of(file.parent), list(filter(None, map(name_of, sorted(self._children[key])))))

    def linking_to(self, key: str) -> list[str]:
        file = self.files[key]
        relatives = [other for other in (file.parent, *self._children[key]) if other in self.files]
        return [other for other in relatives if link_to(file.name) in self.files[other].links]

    def drop(self, key: str) -> None:
        """Forget a file. `compact` must follow."""
        self._children[self.files.pop(key).parent].discard(key)

    def close(self) -> None:
        if self._has_new_lines:
            with suppress_and_log(OSError):
                self.compact()

    def compact(self) -> None:
        """Write it anew without its outdated lines."""
        if self._path:
            entries = [
                {"masking": self.masking},
                *({"key": key, **file._asdict()} for key, file in self.files.items()),
                *({"announced": key, **file._asdict()} for key, file in self.announced.items()),
            ]
            write_atomically(self._path, "".join(f"{json.dumps(each)}\n" for each in entries).encode())
            self._has_new_lines = False


_OPENING = b"---\n"
_PROPERTIES = (re.compile(rb'parent: "\[\[.*\]\]"\n'), re.compile(rb'children: \["\[\[.*\]\]"\]\n'))
_PIECE = 2**20


def link_to(file_name: str) -> str:
    return f"[[{file_name.removesuffix('.md')}]]"


def link_properties(parent: str | None, children: Sequence[str]) -> str:
    """Write the front matter's lines that link to these files."""
    properties = {"parent": parent and link_to(parent), "children": list(map(link_to, children))}
    return "".join(f"{name}: {to_json(value)}\n" for name, value in properties.items() if value)


def with_links(note: Iterator[bytes], links: str) -> Iterator[bytes]:
    yield from (first.replace(_OPENING, _OPENING + links.encode(), 1) for first in islice(note, 1))
    yield from note


def _split(file: BufferedReader) -> tuple[bytes, str]:
    """Read a note's opening and its links, and leave the file at what follows them."""
    opening, links = file.read(len(_OPENING)), b""
    for pattern in _PROPERTIES if opening == _OPENING else ():
        line = file.readline(_PIECE)
        links += line if pattern.fullmatch(line) else b""
        file.seek(len(opening) + len(links))
    return opening, links.decode(errors="replace")


def read_note(path: Path) -> tuple[str | None, str]:
    """Return the digest of an exported file without its links, and the links."""
    try:
        with path.open("rb") as file:
            opening, links = _split(file)
            return hashlib.file_digest(file, partial(hashlib.sha256, opening)).hexdigest(), links
    except OSError:
        return None, ""


def relinked(path: Path, links: str) -> Iterator[bytes]:
    """Read a note with these links in place of its own."""
    with path.open("rb") as file:
        yield _split(file)[0] + links.encode()
        yield from iter(partial(file.read, _PIECE), b"")
