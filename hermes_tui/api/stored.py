"""Rows as they are stored, for exports and for building a model's context."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from hermes_tui.model.records import Row, Session
from hermes_tui.readers.hermes.union import Union

T = TypeVar("T")


class StoredRows:
    def __init__(self, store: Union) -> None:
        self._store = store

    def by_id(self, ids: Sequence[int]) -> dict[int, Row]:
        return self._store.messages.rows(ids)

    def ids(self, session_ids: Sequence[str]) -> list[int]:
        """In reading order."""
        return [row_id for session_id in session_ids for row_id in self._store.messages.ids(session_id)]

    def batches(self, items: Sequence[T], ids_of: Callable[[T], Sequence[int]]) -> Iterator[list[T]]:
        """Runs of items whose rows are small enough to be held in memory together."""
        return self._store.messages.batches(items, ids_of)

    def checksums(self, ids: Sequence[int]) -> dict[int, int]:
        return self._store.messages.fingerprints(ids)

    def sessions(self, session_ids: Sequence[str]) -> dict[str, Session]:
        return {session.id: session for session in self._store.sessions.by_id(session_ids)}

    def watch(self, session_ids: Sequence[str]) -> Callable[[], bool]:
        """A test of whether these sessions' present rows are all still there, and none was undone or compacted."""

        def inactive() -> dict[str, float]:
            return {key: session.activity.inactive_id_sum for key, session in self.sessions(session_ids).items()}

        inactive_before, ids_before = inactive(), {*self.ids(session_ids)}
        all_exist = inactive_before.keys() >= set(session_ids)
        return lambda: all_exist and ids_before.issubset(self.ids(session_ids)) and inactive() == inactive_before

    def system_prompt(self, session_id: str) -> str | None:
        return self._store.sessions.system_prompt(session_id)

    def session_columns(self, session_id: str) -> dict[str, object]:
        columns = self._store.sessions.raw(session_id) or {"id": session_id}
        return columns | {"system_prompt": self.system_prompt(session_id)}

    def message_columns(self, session_id: str) -> Iterator[dict[str, object]]:
        return self._store.messages.raw(session_id)
