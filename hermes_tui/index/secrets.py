"""Which messages and sessions hold something that looks like a secret. Only their places are stored, never a value."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hermes_tui.archive.blocks import encode
from hermes_tui.archive.reading import Records
from hermes_tui.errors import ReportProgress
from hermes_tui.index.file import cache_file
from hermes_tui.secrets.masker import FieldText, suspects, texts_of

_VERSION = 2
"""Raise it when the finder finds more, and the index's version too."""
_TABLES = (
    "CREATE TABLE scans (profile INT PRIMARY KEY, archive TEXT, block INT, change INT, known TEXT, known_block INT)",
    "CREATE TABLE messages (profile INT, block INT, position INT, PRIMARY KEY (profile, block, position))",
    "CREATE TABLE sessions (profile INT, id TEXT, PRIMARY KEY (profile, id))",
)
_BLOCKS_PER_STEP = 200
_SHORTEST = 6


def listed_texts(record: Any) -> list[FieldText]:
    """List a record's texts that are long enough to hold a secret which could be scrubbed."""
    return [each for each in texts_of(record) if len(each[0]) >= _SHORTEST]


def _suspects(records: Sequence[Any]) -> set[int]:
    return suspects([*map(listed_texts, records)])


class SecretScan:
    """Searches one profile's blocks and sessions, and remembers in `secrets.db` how far it came and what it found."""

    def __init__(self, cache_folder: Path, records: Records) -> None:
        self.file = cache_file(cache_folder / "secrets.db", _VERSION, _TABLES)
        self._records = records
        self._profile = records.profile

    def close(self) -> None:
        self.file.close()

    def _store(self, table: str, rows: Sequence[Sequence[object]], **reached: object) -> None:
        with self.file.transaction(write=True) as connection:
            for row in rows:
                connection.execute(f"REPLACE INTO {table} VALUES ({self._profile}{', ?' * len(row)})", row)
            for name, value in reached.items():
                connection.execute(f"UPDATE scans SET {name} = ? WHERE profile = ?", (value, self._profile))

    def _reached(self) -> tuple[int, int, str, int]:
        """Say how far the earlier scans came. Start again if the archive is another, or an earlier state of itself."""
        state = self._records.state()
        archive = f"{self._records.file.uid()} {state.epoch}"
        sql = "SELECT block, change, known, known_block FROM scans WHERE profile = ? AND archive = ? AND change <= ?"
        for row in self.file.query(sql, (self._profile, archive, state.change)):
            return row  # type: ignore[no-any-return]
        with self.file.transaction(write=True) as connection:
            for table in ("messages", "sessions"):
                connection.execute(f"DELETE FROM {table} WHERE profile = ?", (self._profile,))
            self._store("scans", [(archive, 0, -1, "", 0)])
        return 0, -1, "", 0

    def update(self, known: Sequence[str], progress: ReportProgress) -> None:
        """Read what is new. Blocks never change, so those are the ones with higher numbers.

        The `known` values need no shape or name. When they change, the bytes of all blocks are searched for them.
        """
        records = self._records
        block, change, known_before, known_block = self._reached()
        signature = f"{zlib.crc32(ascii(sorted(known)).encode()) & 0xFFFF:x} {len(known)}"
        if signature != known_before:
            known_block, change = 0 if known else block, -1
        needles = {form.encode(errors="replace") for each in known for form in (each, json.dumps(each)[1:-1])}
        sql = "SELECT number FROM blocks WHERE +profile = ? AND number > ? ORDER BY number"
        numbers = [number for (number,) in records.file.query(sql, (self._profile, min(block, known_block)))]
        for start in range(0, len(numbers), _BLOCKS_PER_STEP):
            progress(start, len(numbers))
            step, rows = numbers[start : start + _BLOCKS_PER_STEP], []
            for number in step:
                positions = _suspects(records.block_records(number)) if number > block else set()
                rows += [(number, position) for position in positions.union(self._holding(number, needles))]
            self._store(
                "messages", rows, block=max(block, step[-1]), known=signature, known_block=step[-1], change=change
            )
        self._update_sessions(change, known, signature)

    def _holding(self, number: int, needles: set[bytes]) -> Iterator[int]:
        records = self._records
        for (data,) in records.file.query("SELECT records FROM blocks WHERE number = ?", (number,)) if needles else ():
            if any(map(records.bytes_of(data).__contains__, needles)):
                encoded = enumerate(map(encode, records.block_records(number)))
                yield from (at for at, each in encoded if any(map(each.__contains__, needles)))

    def _update_sessions(self, after_change: int, known: Sequence[str], signature: str) -> None:
        records, prompts = self._records, dict[bytes | None, bool]()

        def is_suspect(record: Any) -> bool:
            return bool(_suspects([record])) or any(each in text for text, _name in texts_of(record) for each in known)

        with records.file.transaction():
            change, found = records.state().change, []
            for row in records.session_rows("change > ? AND record NOT NULL", after_change):
                if row.prompt not in prompts:
                    prompts[row.prompt] = is_suspect(records.system_prompt(row.id))
                if prompts[row.prompt] or is_suspect(records.versions(row).ours):
                    found.append((row.id,))
        self._store("sessions", found, change=change, known=signature)

    def messages(self) -> Mapping[int, Sequence[int]]:
        """Give the positions of the suspects, by block. Some of the blocks may have gone."""
        sql = "SELECT block, json_group_array(position) FROM messages WHERE profile = ? GROUP BY block"
        return {block: json.loads(positions) for block, positions in self.file.query(sql, (self._profile,))}

    def sessions(self) -> list[str]:
        return [key for (key,) in self.file.query("SELECT id FROM sessions WHERE profile = ?", (self._profile,))]
