"""Stored text with its secrets masked, for a reader that is not the user.

A message is masked before it is cut, since half a secret no longer looks like one.
"""

from collections.abc import Sequence

from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ResultRow
from hermes_tui.config.known_secrets import secrets_to_mask
from hermes_tui.history.decode import searched_text
from hermes_tui.history.records import Conversation, Row
from hermes_tui.history.redact import Redactor
from hermes_tui.history.transcript import decode_piece
from hermes_tui.index.text.documents import PIECES
from hermes_tui.query.matches import Hit
from hermes_tui.query.snippets import make_passage, passage_at
from hermes_tui.query.terms import Term


class Masking:
    def __init__(self, archive: Archive, *, on: bool = True) -> None:
        self._archive = archive
        self._redactor = Redactor(secrets_to_mask(archive.profile.folder)) if on else None
        self._learnt: set[int] = set()

    def learn(self, conversation: Conversation) -> None:
        """A password that is named in one message may stand bare in another."""
        for session in conversation.chain + conversation.subagents if self._redactor else ():
            new = [key for key in self._archive.union.messages.ids(session) if key not in self._learnt]
            for batch in self._archive.stored.batches(new, lambda key: [key]):
                self._learnt.update(self.rows(batch))

    def text(self, text: str) -> str:
        return self._redactor.text(text) if self._redactor else text

    def rows(self, ids: Sequence[int]) -> dict[int, Row]:
        rows, redactor = self._archive.stored.by_id(ids), self._redactor
        return {key: redactor.row(row) for key, row in rows.items()} if redactor else rows

    def passage(self, row: ResultRow, hits: Sequence[Hit], terms: Sequence[Term], start: int = 0) -> str | None:
        """The row's snippet, cut anew from the masked message; None if it is from no message."""
        for hit in (hit for hit in hits if row.snippet and hit.message_id == row.snippet.message_id):
            for stored in self.rows([hit.message_id]).values():
                text = searched_text(decode_piece(stored, PIECES[hit.piece]))
                return (make_passage(None, text, terms) or passage_at(None, text, start)).text
        return None
