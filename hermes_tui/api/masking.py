"""Stored text with its secrets masked, for a reader that is not the user.

A message is masked before it is cut, since half a secret no longer looks like one.
"""

import json
from collections.abc import Iterable, Mapping, Sequence

from hermes_tui import __version__
from hermes_tui.api.archive import Archive
from hermes_tui.config.known_secrets import secrets_to_mask
from hermes_tui.model.records import Conversation, Row
from hermes_tui.secrets.masker import MASK, Masker
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.sqlite import AMONG, FileFailure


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
        self._learnt_sessions: set[int] = set()
        self._learnt_blocks: set[tuple[int, str]] = set()

    def go_on_with(self, archive: Archive) -> None:
        """Use the history as it was opened anew, with the keys that were set up since. An old key stays a secret."""
        self.archive = archive
        self.masker.add(secrets_to_mask(archive.profile.folder) if self.on else ())

    def learn(self, conversation: Conversation) -> None:
        """Read a conversation for secrets: a password that is named in one message may stand bare in another."""
        if not self.on:
            return
        stored, blocks = self.archive.records, dict[int, str]()
        # In one snapshot, since a sync replaces a block that it adds to.
        with stored.file.transaction():
            for row in stored.session_rows(f"id {AMONG}", json.dumps(conversation.chain + conversation.subagents)):
                if hash(row) not in self._learnt_sessions:
                    self.masker.learn(_texts_in(stored.session_columns(row.id)))
                    self._learnt_sessions.add(hash(row))
                blocks |= stored.block_checksums(row.id)
            if new := set(blocks.items()) - self._learnt_blocks:
                self._learn_blocks({number: f"{checksum} {__version__}" for number, checksum in sorted(new)})
                self._learnt_blocks |= new

    def _learn_blocks(self, checksums: Mapping[int, str]) -> None:
        """Read blocks for secrets. The index remembers where they are, so that only the first process reads it all."""
        stored, index = self.archive.records, self.archive.catalogue.file
        places: dict[int, list[int]] = {}
        with suppress_and_log(FileFailure), index.decoding():
            rows = index.query(f"SELECT * FROM secret_places WHERE block {AMONG}", (json.dumps([*checksums]),))
            places = {number: [*map(int, json.loads(at))] for number, was, at in rows if was == checksums[number]}
        found = []
        for number, checksum in checksums.items():
            if places.get(number) == []:
                continue
            records = enumerate(stored.block_records(number))
            texts = {at: _texts_in(stored.columns_of(each)) for at, each in records if at in places.get(number, [at])}
            holding = self.masker.learn(cell for cells in texts.values() for cell in cells)
            if texts and number not in places:
                positions = [at for at, cells in texts.items() if not holding.isdisjoint(cells)]
                found.append((number, checksum, json.dumps(positions)))
        if found:
            with suppress_and_log(FileFailure), index.transaction(write=True, wait=0) as connection:
                connection.executemany("REPLACE INTO secret_places VALUES (?, ?, ?)", found)

    def text(self, text: str) -> str:
        return self.masker.text(text) if self.on else text

    def target(self, target: str) -> str:
        """Mask a call's target, which may be an argument without its name."""
        return MASK if target in self.masker.named else self.text(target)

    def rows(self, ids: Sequence[int]) -> dict[int, Row]:
        rows = self.archive.records.rows(ids)
        if not self.on:
            return rows
        self.masker.learn_rows(rows.values())  # Searching them together is quicker than one by one.
        return {key: self.masker.row(row) for key, row in rows.items()}

    def heading(self, conversation: Conversation) -> str:
        """Return a conversation's title or else its first prompt, masked and not cut."""
        self.learn(conversation)
        title = (conversation.title or "").strip()
        return self.text(title or self.archive.first_prompt(conversation))
