"""Stored text with its secrets masked, for a reader that is not the user.

A message is masked before it is cut, since half a secret no longer looks like one.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from hermes_tui.api.archive import Archive
from hermes_tui.config.known_secrets import secrets_to_mask
from hermes_tui.model.records import Conversation, Row
from hermes_tui.secrets.masker import Masker


def _texts_in(columns: Mapping[str, object]) -> list[str]:
    cells = (cell for cell in columns.values() if cell and isinstance(cell, str | bytes))
    return [cell if isinstance(cell, str) else cell.decode(errors="replace") for cell in cells]


class Masking:
    """Masks one profile's text. `learn` a conversation first, and then ask for its `rows` or any `text`."""

    def __init__(self, archive: Archive, *, on: bool = True, secrets: Iterable[str] | None = None) -> None:
        """`secrets` are those that the user has set up, if they were read already."""
        self.archive = archive
        self.on = on
        self.masker = Masker(secrets_to_mask(archive.profile.folder) if secrets is None and on else secrets or ())
        self._learnt: dict[str, set[int]] = {}

    def go_on_with(self, archive: Archive) -> None:
        """Use the history as it was opened anew, with the keys that were set up since. An old key stays a secret."""
        self.archive = archive
        self.masker.add(secrets_to_mask(archive.profile.folder) if self.on else ())

    def learn(self, conversation: Conversation) -> None:
        """Read a conversation for secrets: a password that is named in one message may stand bare in another."""
        stored = self.archive.records
        for session in conversation.chain + conversation.subagents if self.on else ():
            known = self._learnt.get(session)
            if known is None or not known.issuperset(stored.ids([session])):
                read: set[int] = set()
                self.masker.learn(self._cells(session, known or (), read))
                self._learnt[session] = read.union(known or ())

    def _cells(self, session: str, known: Container[int], read: set[int]) -> Iterator[str]:
        """Yield the texts of a session and of its messages that are not `known`, whose ids go into `read`."""
        stored = self.archive.records
        yield from _texts_in(stored.session_columns(session))
        for header, record in stored.messages(session, lambda header: header.id not in known):
            read.add(header.id)
            yield from _texts_in(stored.columns_of(record))

    def text(self, text: str) -> str:
        return self.masker.text(text) if self.on else text

    def rows(self, ids: Sequence[int]) -> dict[int, Row]:
        rows = self.archive.records.rows(ids)
        return {key: self.masker.row(row) for key, row in rows.items()} if self.on else rows

    def heading(self, conversation: Conversation) -> str:
        """Return a conversation's title or else its first prompt, masked and not cut."""
        self.learn(conversation)
        title = (conversation.title or "").strip()
        return self.text(title or self.archive.first_prompt(conversation))
