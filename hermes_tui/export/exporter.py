"""One conversation in the chosen format."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator

from hermes_tui import __version__
from hermes_tui.api.archive import Archive
from hermes_tui.config.known_secrets import secrets_to_mask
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
_LAYOUT = 2
"""Raise it when the same conversation comes out differently, so that mirrors are written again."""
_FIRST_FIELDS = {
    "Options": "format tools reasoning subagents system_prompt redact force",
    "Session": "id source surface parent_id title model started_at ended_at end_reason session_key delegate_from "
    "branched_from reset_from cwd provider base_url archived hidden pinned usage model_usage tool_calls revision "
    "heartbeat activity",
    "Activity": "rows last_id last_time inactive_id_sum",
}


def _as_first_released(name: str, record: object) -> str:
    def spelled(field: str) -> str:
        value = getattr(record, field)
        return _as_first_released("Activity", value) if field == "activity" else ascii(value)

    return f"{name}({', '.join(f'{field}={spelled(field)}' for field in _FIRST_FIELDS[name].split())})"


def _short_digest(facts: str) -> str:
    return hashlib.sha256(facts.encode()).hexdigest()[:24]


def _digest_of_messages(archive: Archive, session_ids: Iterable[str]) -> str:
    """Of every cell. A row that is edited in place leaves no other trace."""
    digest = hashlib.sha256()
    for session_id in session_ids:
        for row in archive.stored.message_columns(session_id):
            cells = [f"{name}\0{cell}\0" for name, cell in row.items() if cell is not None]
            digest.update("".join(cells).encode(errors="surrogatepass"))
    return digest.hexdigest()


def rendering() -> str:
    """Changes when the same inputs may give another file."""
    return _short_digest(ascii((__version__, _LAYOUT, _("You"), time.tzname)))


class Exporter:
    def __init__(self, archive: Archive, options: ExportOptions) -> None:
        self._archive = archive
        self.options = options
        self.secrets_masked = 0
        self._secrets = secrets_to_mask(archive.profile.folder) if options.redact else []
        self._tags = archive.tags()

    def document(self, selection: Selection) -> Document:
        redactor = Redactor(self._secrets) if self.options.redact else None
        document = Document(self._archive, selection, self.options, redactor, self._tags)
        if redactor:
            document.learn_secrets(redactor)
        return document

    def chunks(self, document: Document, save_image: SaveImage | None = None) -> Iterator[str]:
        yield from FORMATS[self.options.format](document, save_image)
        self.secrets_masked += document.redactor.count if document.redactor else 0

    def inputs(self, selection: Selection) -> str:
        """A digest of all that an export shows, which takes far less time than the export."""
        options, stored = self.options._replace(force=False), self._archive.stored
        document = Document(self._archive, selection, options, None, self._tags)
        conversation = selection.family.conversation
        members = conversation.chain + conversation.subagents
        # Masking learns from the session rows too.
        reads_sessions = options.redact or options.format == "jsonl"
        columns = [stored.session_columns(key) for key in members] if reads_sessions else document.system_prompt()
        messages = _digest_of_messages(self._archive, members)
        facts = (tuple(options), document.facts(), columns, messages, sorted(self._secrets))
        return _short_digest(ascii(facts))

    def first_release_inputs(self, selection: Selection) -> str:
        """What 0.1.0 recorded instead, to tell whether a conversation has changed since its note was written."""
        conversation, sessions = selection.family.conversation, selection.family.lineage.sessions
        members = [sessions[key] for key in conversation.chain + conversation.subagents]
        sample = self._archive.stored.checksums([member.activity.last_id for member in members])
        then = ", ".join(_as_first_released("Session", member) for member in members)
        options = _as_first_released("Options", self.options._replace(force=False))
        facts = f"'0.1.0', {_('You')!a}, {time.tzname!a}, {options}, [{then}], {sample}"
        return _short_digest(f"({facts}, {self._tags.get(conversation.id)!a})")

    def leaks(self, text: str) -> bool:
        """Whether it holds a secret of the profile's that this export would mask."""
        return Redactor(self._secrets).text(text) != Redactor().text(text)
