"""One conversation in the chosen format."""

import hashlib
import time
from collections.abc import Callable, Iterator

from hermes_tui import __version__
from hermes_tui.archive.archive import Archive
from hermes_tui.config.environment import secrets_of
from hermes_tui.export.document import Document, Selection
from hermes_tui.export.html_page import html_page
from hermes_tui.export.jsonl import jsonl
from hermes_tui.export.markdown import SaveImage, markdown
from hermes_tui.export.options import ExportOptions, Format
from hermes_tui.history.redact import Redactor
from hermes_tui.text.i18n import _

FORMATS: dict[Format, Callable[[Document, SaveImage | None], Iterator[str]]] = {
    "md": markdown,
    "html": lambda document, _save_image: html_page(document),
    "jsonl": lambda document, _save_image: jsonl(document),
}


class Exporter:
    def __init__(self, archive: Archive, options: ExportOptions) -> None:
        self._archive = archive
        self.options = options
        self.secrets_masked = 0

    def document(self, selection: Selection) -> Document:
        redactor = Redactor(secrets_of(self._archive.profile.folder)) if self.options.redact else None
        document = Document(self._archive, selection, self.options, redactor)
        if redactor:
            document.learn_secrets(redactor)
        return document

    def chunks(self, document: Document, save_image: SaveImage | None = None) -> Iterator[str]:
        yield from FORMATS[self.options.format](document, save_image)
        self.secrets_masked += document.redactor.count if document.redactor else 0

    def inputs(self, selection: Selection) -> str:
        """A digest of all that an export depends on, so that an unchanged conversation need not be read."""
        family = selection.family
        members = [family.lineage.sessions[key] for key in family.conversation.chain + family.conversation.subagents]
        sample = self._archive.stored.checksums([member.activity.last_id for member in members])
        tags = self._archive.tags().get(family.conversation.id)
        facts = (__version__, _("You"), time.tzname, self.options._replace(force=False), members, sample, tags)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]
