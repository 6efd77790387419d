"""What a mirror remembers of its files: a line of JSON for each, of which the last counts."""

import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from hermes_tui.export.files import open_privately, write_atomically
from hermes_tui.export.links import link_properties, link_to
from hermes_tui.system.log import tolerating

MANIFEST = ".hermes-tui-export"


class MirroredFile(NamedTuple):
    name: str = ""
    digest: str = ""
    """Of the file as we wrote it, without its links."""
    inputs: str = ""
    rendering: str = ""
    """Empty for a file of 0.1.0, which recorded only the three above."""
    redacted: bool = False
    parent: str = ""
    """The key of another file."""
    links: str = ""
    """As we wrote them."""


def _line(key: str, file: MirroredFile) -> str:
    """Four values, which is what 0.1.0 can read."""
    details = file._asdict()
    return json.dumps([key, details.pop("name"), details.pop("digest"), details]) + "\n"


def _parsed(line: str) -> tuple[str, MirroredFile]:
    key, name, digest, details = json.loads(line)
    details = details if isinstance(details, dict) else {"inputs": details}
    details |= {"name": Path(name).name, "digest": digest}
    fields = MirroredFile()._asdict().items()
    return str(key), MirroredFile._make(type(default)(details.get(field, default)) for field, default in fields)


class Manifest:
    """Without a folder it remembers nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._path = folder / MANIFEST if folder else None
        self._has_new_lines = False
        self._children: dict[str, set[str]] = defaultdict(set)
        self.files: dict[str, MirroredFile] = {}
        with tolerating(OSError):
            for line in self._path.read_text(encoding="utf-8", errors="replace").splitlines() if self._path else ():
                with tolerating(ValueError, TypeError):
                    self._remember(*_parsed(line))

    def _remember(self, key: str, file: MirroredFile) -> None:
        self._children[self.files.get(key, file).parent].discard(key)
        self._children[file.parent].add(key)
        self.files[key] = file

    def record(self, key: str, file: MirroredFile) -> None:
        """Appended at once, so that an interrupted export still knows its files. `close` drops outdated lines."""
        if self._path and file != self.files.get(key):
            self._remember(key, file)
            self._has_new_lines = True
            with open(self._path, "a", encoding="utf-8", opener=open_privately) as manifest:
                manifest.write(_line(key, file))

    def links(self, key: str, file: MirroredFile) -> str:
        """Those that the file should have. A masked note does not name one that is not masked."""

        def name_of(other: str) -> str | None:
            target = self.files.get(other)
            return target.name if target and (target.redacted or not file.redacted) else None

        children = list(filter(None, map(name_of, sorted(self._children[key]))))
        return link_properties(name_of(file.parent), children) if file.rendering else ""

    def linking_to(self, key: str) -> list[str]:
        file = self.files[key]
        relatives = [other for other in (file.parent, *self._children[key]) if other in self.files]
        return [other for other in relatives if link_to(file.name) in self.files[other].links]

    def close(self) -> None:
        if self._path and self._has_new_lines:
            with tolerating(OSError):
                write_atomically(self._path, "".join(_line(*each) for each in self.files.items()).encode())
