"""Rendering one conversation in the chosen format, and telling cheaply whether it would come out as before."""

import hashlib
import time
from collections.abc import Callable, Iterator

from hermes_tui import __version__
from hermes_tui.api.archive import Archive
from hermes_tui.config.known_secrets import secrets_to_mask
from hermes_tui.export.document import Document, ExportOptions, Format, Selection
from hermes_tui.export.html_page import html_page
from hermes_tui.export.jsonl import jsonl
from hermes_tui.export.markdown import SaveImage, markdown
from hermes_tui.text.i18n import _

FORMATS: dict[Format, Callable[[Document, SaveImage | None], Iterator[str]]] = {
    "md": markdown,
    "html": lambda document, _save_image: html_page(document),
    "jsonl": lambda document, _save_image: jsonl(document),
}
_LAYOUT = 3
"""Raise it when the same conversation comes out differently, so that mirrors are written again."""


def _short_digest(facts: str) -> str:
    return hashlib.sha256(facts.encode()).hexdigest()[:24]


def rendering() -> str:
    """Return a digest that changes when the same conversation may give another file."""
    return _short_digest(ascii((__version__, _LAYOUT, _("You"), time.tzname)))


class Exporter:
    """Renders one profile's conversations, and counts the secrets in them."""

    def __init__(self, archive: Archive, options: ExportOptions) -> None:
        self._archive = archive
        self.options = options
        self.profile, self.other_profiles = archive.identity, archive.other_identities()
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

    def soundness(self, selection: Selection, rows_before: int) -> tuple[int, bool]:
        """Count a conversation's rows, and tell whether damage to the database has cost it any rows or text."""
        conversation, stored = selection.family.conversation, self._archive.records
        members = conversation.chain + conversation.subagents
        rows = len(members) + len(stored.ids(members))
        if conversation.incomplete:
            return rows, False
        # In a sound database, rows that are gone were deleted or compacted.
        lacks_rows = rows < rows_before or any("started_at" not in stored.session_columns(key) for key in members)
        return rows, not (lacks_rows and self._archive.damage_report())

    def inputs(self, selection: Selection) -> str:
        """Digest all that an export shows, cell by cell: a row that is edited in place leaves no other trace."""
        conversation, stored = selection.family.conversation, self._archive.records
        members, messages = conversation.chain + conversation.subagents, hashlib.sha256()
        for row in (row for key in members for row in stored.message_columns(key)):
            cells = [f"{name}\0{cell}\0" for name, cell in sorted(row.items()) if cell is not None]
            messages.update("".join(cells).encode(errors="surrogatepass"))
        facts = Document(self._archive, selection, self.options._replace(redact=False), (), self._tags).metadata()
        options = tuple(self.options._replace(redact=self.options.masks, force=False))
        sessions = [*map(stored.session_columns, members)]
        return _short_digest(ascii((options, facts, sessions, messages.hexdigest(), sorted(self.secrets))))
