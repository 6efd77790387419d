"""Rows as they are stored, for exports and for building a model's context."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from hermes_tui.history.records import Row
from hermes_tui.store.store import Store

T = TypeVar("T")


class StoredRows:
    def __init__(self, store: Store) -> None:
        self._store = store

    def by_id(self, ids: Sequence[int]) -> dict[int, Row]:
        return self._store.messages.rows(ids)

    def batches(self, items: Sequence[T], ids_of: Callable[[T], Sequence[int]]) -> Iterator[list[T]]:
        """Runs of items whose rows are small enough to be held in memory together."""
        return self._store.messages.batches(items, ids_of)

    def checksums(self, ids: Sequence[int]) -> dict[int, int]:
        return self._store.messages.fingerprints(ids)

    def system_prompt(self, session_id: str) -> str | None:
        return self._store.sessions.system_prompt(session_id)

    def session_columns(self, session_id: str) -> dict[str, object]:
        columns = self._store.sessions.raw(session_id) or {"id": session_id}
        return columns | {"system_prompt": self.system_prompt(session_id)}

    def message_columns(self, session_id: str) -> Iterator[dict[str, object]]:
        return self._store.messages.raw(session_id)
