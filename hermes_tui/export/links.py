"""A note's links to its parent and children: the first properties of its front matter, as Obsidian's wiki links.

They do not count towards the note's digest, so that they can be mended without its conversation, which may be gone.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import partial
from io import BufferedReader
from itertools import islice
from pathlib import Path

from hermes_tui.text.safe import to_json

_OPENING = b"---\n"
_PROPERTIES = (re.compile(rb'parent: "\[\[.*\]\]"\n'), re.compile(rb'children: \["\[\[.*\]\]"\]\n'))
_PIECE = 2**20


def link_to(file_name: str) -> str:
    return f"[[{file_name.removesuffix('.md')}]]"


def link_properties(parent: str | None, children: Sequence[str]) -> str:
    """From file names."""
    properties = {"parent": parent and link_to(parent), "children": list(map(link_to, children))}
    return "".join(f"{name}: {to_json(value)}\n" for name, value in properties.items() if value)


def with_links(note: Iterator[bytes], links: str) -> Iterator[bytes]:
    yield from (first.replace(_OPENING, _OPENING + links.encode(), 1) for first in islice(note, 1))
    yield from note


def _split(file: BufferedReader) -> tuple[bytes, str]:
    """The opening and the links. The file is left at what follows them."""
    opening, links = file.read(len(_OPENING)), b""
    for pattern in _PROPERTIES if opening == _OPENING else ():
        line = file.readline(_PIECE)
        links += line if pattern.fullmatch(line) else b""
        file.seek(len(opening) + len(links))
    return opening, links.decode(errors="replace")


def read_note(path: Path) -> tuple[str | None, str]:
    """The digest of an exported file without its links, and the links."""
    try:
        with path.open("rb") as file:
            opening, links = _split(file)
            return hashlib.file_digest(file, partial(hashlib.sha256, opening)).hexdigest(), links
    except OSError:
        return None, ""


def relinked(path: Path, links: str) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield _split(file)[0] + links.encode()
        yield from iter(partial(file.read, _PIECE), b"")
