"""One conversation in the chosen format."""

import hashlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hermes_tui import __version__
from hermes_tui.api.archive import Archive
from hermes_tui.config.known_secrets import secrets_to_mask
from hermes_tui.export.document import Document, Selection
from hermes_tui.export.html_page import html_page
from hermes_tui.export.jsonl import jsonl
from hermes_tui.export.markdown import SaveImage, markdown
from hermes_tui.export.options import ExportOptions, Format
from hermes_tui.text.i18n import _

FORMATS: dict[Format, Callable[[Document, SaveImage | None], Iterator[str]]] = {
    "md": markdown,
    "html": lambda document, _save_image: html_page(document),
    "jsonl": lambda document, _save_image: jsonl(document),
}
_LAYOUT = 3
"""Raise it when the same conversation comes out differently, so that mirrors are written again."""


class Inputs(NamedTuple):
    """All that an export shows. Reading it takes far less time than the export."""

    digest: str
    rows: int
    is_whole: bool
    """False if damage to the database has cost it rows or text."""


def _short_digest(facts: str) -> str:
    return hashlib.sha256(facts.encode()).hexdigest()[:24]


def _is_zeroed(row: dict[str, object]) -> bool:
    """SQLite does not notice when the last page of a long row is zeroed. The row's time lies after its text."""
    content = row.get("content")
    return isinstance(content, str) and content.endswith("\0") and not row.get("timestamp")


def rendering() -> str:
    """Changes when the same inputs may give another file."""
    return _short_digest(ascii((__version__, _LAYOUT, _("You"), time.tzname)))


class Exporter:
    def __init__(self, archive: Archive, options: ExportOptions) -> None:
        self._archive = archive
        self.options = options
        self.secrets_found = 0
        """In what it has written: masked, or else left in JSONL."""
        self.secrets = secrets_to_mask(archive.profile.folder)
        self._tags = archive.tags()

    def document(self, selection: Selection) -> Document:
        return Document(self._archive, selection, self.options, self.secrets, self._tags)

    def chunks(self, document: Document, save_image: SaveImage | None = None) -> Iterator[str]:
        masker = document.masking.masker if self.options.masks or self.options.format == "jsonl" else None
        before = masker.count if masker else 0
        yield from FORMATS[self.options.format](document, save_image)
        self.secrets_found += masker.count - before if masker else 0

    def inputs(self, selection: Selection, rows_before: int) -> Inputs:
        """Digest every cell, since a row that is edited in place leaves no other trace."""
        conversation, stored = selection.family.conversation, self._archive.records
        members = conversation.chain + conversation.subagents
        sessions = [stored.session_columns(key) for key in members]
        messages, rows, is_zeroed = hashlib.sha256(), len(sessions), False
        for row in (row for key in members for row in stored.message_columns(key)):
            cells = [f"{name}\0{cell}\0" for name, cell in sorted(row.items()) if cell is not None]
            messages.update("".join(cells).encode(errors="surrogatepass"))
            rows, is_zeroed = rows + 1, is_zeroed or _is_zeroed(row)
        # In a sound database, rows that are gone were deleted or compacted.
        lacks_rows = rows < rows_before or any("started_at" not in columns for columns in sessions)
        is_whole = not (is_zeroed or conversation.incomplete or (lacks_rows and self._archive.damage_report()))
        unmasked = Document(self._archive, selection, self.options._replace(redact=False), (), self._tags)
        options = self.options._replace(redact=self.options.masks, force=False)
        facts = (tuple(options), unmasked.facts(), sessions, messages.hexdigest(), sorted(self.secrets))
        return Inputs(_short_digest(ascii(facts)), rows, is_whole)
