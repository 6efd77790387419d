"""Stored text with its secrets masked, for a reader that is not the user.

A message is masked before it is cut, since half a secret no longer looks like one.
"""

from collections.abc import Iterable, Mapping, Sequence

from hermes_tui.api.archive import Archive
from hermes_tui.config.known_secrets import secrets_to_mask
from hermes_tui.model.records import Conversation, Row
from hermes_tui.secrets.masker import Masker


class Masking:
    def __init__(self, archive: Archive, *, on: bool = True, secrets: Iterable[str] | None = None) -> None:
        """`secrets` are those that the user has set up, if they were read already."""
        self.archive = archive
        self.on = on
        self.masker = Masker(secrets_to_mask(archive.profile.folder) if secrets is None and on else secrets or ())
        self._learnt: dict[str, set[object]] = {}

    def go_on_with(self, archive: Archive) -> None:
        """Use the history as it was opened anew, with the keys that were set up since. An old key stays a secret."""
        self.archive = archive
        self.masker.add(secrets_to_mask(archive.profile.folder) if self.on else ())

    def learn(self, conversation: Conversation) -> None:
        """Read a conversation for secrets: a password that is named in one message may stand bare in another."""
        stored = self.archive.records
        for session in conversation.chain + conversation.subagents if self.on else ():
            known = self._learnt.get(session)
            if known is not None and known.issuperset(stored.ids([session])):
                continue
            self._learn_columns(stored.session_columns(session))
            known = set(known or ())
            for columns in stored.message_columns(session):
                if columns["id"] not in known:
                    self._learn_columns(columns)
                    known.add(columns["id"])
            self._learnt[session] = known

    def _learn_columns(self, columns: Mapping[str, object]) -> None:
        for cell in {cell for cell in columns.values() if isinstance(cell, str | bytes)}:
            self.masker.learn(cell if isinstance(cell, str) else cell.decode(errors="replace"))

    def text(self, text: str) -> str:
        return self.masker.text(text) if self.on else text

    def rows(self, ids: Sequence[int]) -> dict[int, Row]:
        rows = self.archive.records.rows(ids)
        return {key: self.masker.row(row) for key, row in rows.items()} if self.on else rows

    def heading(self, conversation: Conversation) -> str:
        """Its title or else its first prompt, whole."""
        self.learn(conversation)
        title = (conversation.title or "").strip()
        return self.text(title or self.archive.first_prompt(conversation))
