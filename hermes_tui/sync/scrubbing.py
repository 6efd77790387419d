"""Removing one value from a profile's records in the archive."""

from collections.abc import Collection, Iterator
from typing import Any

from hermes_tui.archive.blocks import unpack
from hermes_tui.archive.layout import MessageHeader, SessionRow
from hermes_tui.archive.reading import Block, Records, SessionVersions
from hermes_tui.archive.writing import Writer
from hermes_tui.model.columns import SessionRecord
from hermes_tui.model.incoming import Record
from hermes_tui.secrets.removing import Holder, Remover, Spellings
from hermes_tui.sync.scrubbed import moment_of


def sessions_that_may_hold(records: Records, spellings: Spellings, after_change: int = -1) -> set[str]:
    """Find the sessions whose bytes may hold the value, among those that changed later than `after_change`."""
    changed, values = "s.profile = ? AND change > ?", (records.profile, after_change)
    is_its_own = "(b.profile, session) = (s.profile, id)"
    packed = {
        f"SELECT id, record FROM sessions s WHERE {changed} AND record NOT NULL": False,
        f"SELECT id, records FROM sessions s JOIN blocks b ON {is_its_own} WHERE {changed}": True,
    }
    prompts = f"SELECT hash, data FROM prompts WHERE hash IN (SELECT prompt FROM sessions s WHERE {changed})"
    found = set[str]()
    with records.file.transaction() as connection:
        for sql, roughly in packed.items():
            rows = connection.execute(sql, values)
            found.update(key for key, data in rows if spellings.may_be_in(records.bytes_of(data), roughly=roughly))
        for digest, data in connection.execute(prompts, values):
            if spellings.may_be_in(records.bytes_of(data)):
                found.update(records.session_ids("prompt = ?", digest))
    return found


class SessionScrub:
    """Works out one session's records without the value, counts the places, and can `write` the result."""

    def __init__(self, records: Records, row: SessionRow, remover: Remover, known: Collection[int]) -> None:
        """The `known` messages are read whatever their bytes say: colour codes may lie inside a key."""
        self._records = records
        self._row = row
        self._remover = remover
        self._blocks = records.blocks(row.id)
        before = remover.count
        self._messages = {key: record for block in self._blocks for key, record in self._changed(block, known)}
        old = records.versions(row)
        agents = old.agents and self._own_row(old.agents)
        self._versions = SessionVersions(self._own_row(old.ours), agents, remover.record(old.spent))
        prompts = records.file.query("SELECT data FROM prompts WHERE hash = ?", (row.prompt,))
        with records.file.decoding():
            prompt = {"system_prompt": unpack(prompts[0][0]) if prompts else None}
        self._prompt = remover.record(prompt, Holder(row.id))["system_prompt"]
        self.count = remover.count - before

    def _own_row(self, record: SessionRecord) -> SessionRecord:
        return SessionRecord(*self._remover.record(record, Holder(self._row.id)))

    def _changed(self, block: Block, known: Collection[int]) -> Iterator[tuple[int, Record]]:
        records, remover = self._records, self._remover
        ((data,),) = records.file.query("SELECT records FROM blocks WHERE number = ?", (block.number,))
        if remover.spellings.may_be_in(records.bytes_of(data)) or any(each.id in known for each in block.headers):
            for header, record in zip(block.headers, records.block_records(block.number), strict=False):
                before = remover.count
                clean = remover.record(record, Holder(self._row.id, *moment_of(records.columns_of(record))))
                if remover.count > before:
                    yield header.id, clean

    def write(self, writer: Writer) -> None:
        row = self._row
        messages: Iterator[tuple[MessageHeader, Any]] = (
            (header, self._messages.get(header.id)) for block in self._blocks for header in block.headers
        )
        changed = writer.put_messages(row.id, self._blocks, messages)
        prompt = writer.put_prompt(self._prompt)
        row = row._replace(revision=row.revision + changed, edits=row.edits + 1, prompt=prompt)
        writer.put_session(self._row, row, self._versions)
        writer.set_state(holds_erased=True)
