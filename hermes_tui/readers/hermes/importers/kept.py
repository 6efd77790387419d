"""The `kept.db` of release 0.2.0: Hermes' tables without their constraints, and some whose names begin `kept_`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.errors import Damaged, UserError
from hermes_tui.model import cells
from hermes_tui.model.incoming import IncomingSession
from hermes_tui.readers.hermes.call_log import kept_calls
from hermes_tui.readers.hermes.changes import digests, signs
from hermes_tui.readers.hermes.store import KEPT_VERSION_TABLE, Store
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

SERIES = 10**10
"""Each database that Hermes had at the path got an even series of ids. The odd one after it was for imported rows."""
_ROWS_PER_STEP, _SESSIONS_PER_STEP = 4000, 400
_SAMPLES = 24


class KeptState(NamedTuple):
    keeping: bool = True
    database: str = ""
    left_out: str = "[]"
    last_run: float | None = None
    series: int = 0
    copied_up_to: int = 0


def shown_id(stored: int, series: int) -> int:
    """Give the id under which 0.2.0 showed a row: Hermes' own for the current series, and a higher one for others."""
    return stored - series * SERIES if stored // SERIES == series else stored + SERIES


class KeptCopy:
    """One profile's `kept.db`, read as far as damage allows."""

    def __init__(self, path: Path) -> None:
        self.store = Store(path, is_input=True)
        try:
            if any(cells.count(version) > 1 for (version,) in self._rows(KEPT_VERSION_TABLE, "version")):
                raise UserError(_("{path} was written by a newer hermes-tui. Please upgrade.").format(path=path))
            self.store.database.check_indexes()
            counts = self.store.message_counts()
            self.sizes = dict.fromkeys(digests(self.store), 0) | {key: each.rows for key, each in counts.items()}
            self.state = self._state(max((each.last_id for each in counts.values()), default=0))
        except BaseException:
            self.close()
            raise

    def _rows(self, table: str, columns: str) -> list[Any]:
        return self.store.database.salvage(columns, table, "1") if table in self.store.schema.objects else []

    def _state(self, highest_id: int) -> KeptState:
        for keeping, database, left_out, last_run, series, copied in self._rows(
            "kept_state", ", ".join(KeptState._fields)
        ):
            sources: list[str] = []
            with suppress_and_log(ValueError, TypeError):
                sources = sorted(map(str, json.loads(left_out)))
            # Forgetting made an empty copy with the switch off, although nobody had turned it off.
            keeping = bool(keeping) or not (last_run or self.sizes)
            path, time = cells.text(database) or "", cells.moment(last_run)
            return KeptState(keeping, path, json.dumps(sources), time, cells.count(series), cells.count(copied))
        return KeptState(series=highest_id // (2 * SERIES) * 2)

    @property
    def is_damaged(self) -> bool:
        return self.store.database.damaged or self.store.database.schema_damaged

    def forgotten(self) -> list[str]:
        return [cells.key(key) for (key,) in self._without_rowid("kept_forgotten", "id")]

    def pictures(self) -> list[tuple[str, str, Path]]:
        """Give each picture's session, its path in the profile's folder, and the copy."""
        folder, rows = self.store.database.path.with_name("pictures"), "session_id, path, file"
        found = (
            (cells.key(key), str(path), str(name)) for key, path, name in self._without_rowid("kept_pictures", rows)
        )
        return [(key, path, folder / name) for key, path, name in found if Path(name).name == name]

    def _without_rowid(self, table: str, columns: str) -> list[Any]:
        with suppress_and_log(Damaged):
            if table in self.store.schema.objects:
                return self.store.database.query(f"SELECT {columns} FROM {table}")
        return []

    def highest_in(self, series: int) -> int:
        with suppress_and_log(Damaged):
            sql = "SELECT ifnull(max(id) - ?1, 0) FROM messages WHERE id BETWEEN ?1 AND ?2"
            return int(self.store.database.query(sql, (series * SERIES, (series + 1) * SERIES - 1))[0][0])
        return 0

    def cursor(self) -> dict[str, Any]:
        """Describe Hermes' database as of the last copy, so that a sync can tell whether it is another now."""
        base, highest = self.state.series * SERIES, self.highest_in(self.state.series)
        ids = [*range(highest, max(0, highest - _SAMPLES), -1), *range(1, highest, highest // _SAMPLES + 1)]
        found = signs(self.store, [base + key for key in ids])
        return {
            "given": max(highest, self.state.copied_up_to),
            "samples": {key - base: sign for key, sign in found.items()},
        }

    def steps(self) -> Iterator[list[str]]:
        """Split the sessions into runs that fit in memory."""
        step, rows = list[str](), 0
        for at, (key, size) in enumerate(self.sizes.items(), 1):
            step.append(key)
            if (rows := rows + size) > _ROWS_PER_STEP or len(step) == _SESSIONS_PER_STEP or at == len(self.sizes):
                yield step
                step, rows = [], 0

    def sessions(self, keys: Sequence[str]) -> list[IncomingSession]:
        """Read these sessions. Their messages have the ids and the `kept_` columns of this file."""
        messages, calls = self.store.messages(keys), {key: list[Any]() for key in keys}
        for call in kept_calls(self.store, keys):
            calls.setdefault(call.session, []).append(call)
        found = (session for session, _counts in self.store.incoming(keys))
        return [each._replace(messages=messages.get(each.id, []), calls=calls[each.id]) for each in found]

    def close(self) -> None:
        self.store.close()
