"""The messages of Hermes' database and of the kept copy, each once."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from hermes_tui.model.alignment import Aligner, Alignment, Origin
from hermes_tui.model.records import LIVE, UNDONE, VANISHED, Row
from hermes_tui.model.replies import Measure
from hermes_tui.model.transcript import Outline
from hermes_tui.readers.hermes.kept_layout import OWN_PREFIX, SERIES_SIZE, Numbering
from hermes_tui.readers.hermes.messages import MessageReader, Messages

T = TypeVar("T")


class Overlap(NamedTuple):
    """How the two files share one session's messages."""

    ids: list[int]
    """All of them, in order."""
    only_kept: frozenset[int] = frozenset()
    undone: frozenset[int] = frozenset()
    all_copied: bool = True


class UnionMessages(MessageReader):
    """It does not wait for a copy to be made: rows are paired here by the rules that the copy will follow."""

    def __init__(self, hermes: Messages | None, kept: Messages, numbering: Numbering) -> None:
        self._hermes = hermes
        self._kept = kept
        self._numbering = numbering
        self._aligned = lru_cache(maxsize=16)(self._align)

    def _align(self, hermes: Messages, old: Sequence[int], new: Sequence[int]) -> Alignment:
        numbering, present = self._numbering, set(new)
        same = {key: shown for key in old if (shown := numbering.shown(key)) in present}
        origin: Origin = "same file" if any(numbering.shown(key) < SERIES_SIZE for key in old) else "replaced file"
        return Aligner(old, new, same, origin).align(self._kept.likenesses, hermes.likenesses)

    def alignment(self, session_id: str) -> Alignment:
        """The kept file's rows, by their ids there, as the old version; Hermes' as the new."""
        old = tuple(self._kept.ids(session_id))
        if self._hermes is None:
            return Aligner(old, (), {}, "same file").align(self._kept.likenesses, self._kept.likenesses)
        return self._aligned(self._hermes, old, tuple(self._hermes.ids(session_id)))

    def overlap(self, session_id: str) -> Overlap:
        kept = [*map(self._numbering.shown, self._kept.ids(session_id))]
        present = self._hermes.ids(session_id) if self._hermes else []
        if not present:
            return Overlap(kept)
        if set(present).issuperset(kept):
            return Overlap(present, all_copied=len(kept) == len(present))
        alignment, shown = self.alignment(session_id), self._numbering.shown
        ids = [shown(old or 0) if new is None else new for old, new in alignment.pairs]
        only_kept = frozenset(shown(old or 0) for old, new in alignment.pairs if new is None)
        all_copied = all(old is not None for old, _new in alignment.pairs)
        return Overlap(ids, only_kept, frozenset(map(shown, alignment.undone)), all_copied)

    def _from_either(
        self, ids: Sequence[int], read: Callable[[Messages, Sequence[int]], Mapping[int, T]]
    ) -> dict[int, T]:
        """The copy also stands in for a row on a damaged page, or one that went a moment ago."""
        found = dict(read(self._hermes, ids)) if self._hermes else {}
        if missing := [self._numbering.stored(key) for key in ids if key not in found]:
            found.update((self._numbering.shown(key), value) for key, value in read(self._kept, missing).items())
        return found

    def ids(self, session_id: str) -> list[int]:
        return self.overlap(session_id).ids

    def outline(self, session_id: str) -> Outline:
        outline = self._hermes.outline(session_id) if self._hermes else []
        if {row_id for row_id, *_rest in outline}.issuperset(map(self._numbering.shown, self._kept.ids(session_id))):
            return outline
        overlap = self.overlap(session_id)

        def state_of(row_id: int, stored: int) -> int:
            if row_id in overlap.undone:
                return UNDONE
            return VANISHED if stored == LIVE and row_id in overlap.only_kept else stored

        return [(key, role, state_of(key, state), odd) for key, role, state, odd in self.outline_of(overlap.ids)]

    def outline_of(self, ids: Sequence[int]) -> Outline:
        found = self._from_either(ids, lambda source, keys: {row[0]: row for row in source.outline_of(keys)})
        rows = ((key, found[key]) for key in ids if key in found)
        return [(key, role, state, special) for key, (_stored, role, state, special) in rows]

    def rows(self, ids: Sequence[int]) -> dict[int, Row]:
        found = self._from_either(ids, Messages.rows)
        return {key: row if row.id == key else row._replace(id=key) for key, row in found.items()}

    def raw_rows(self, ids: Sequence[int]) -> dict[int, dict[str, object]]:
        return {
            key: {name: value for name, value in row.items() if not name.startswith(OWN_PREFIX)} | {"id": key}
            for key, row in self._from_either(ids, Messages.raw_rows).items()
        }

    def sizes(self, ids: Sequence[int]) -> dict[int, int]:
        return self._from_either(ids, Messages.sizes)

    def measures(self, ids: Sequence[int]) -> dict[int, Measure]:
        return self._from_either(ids, Messages.measures)

    def fingerprints(self, ids: Sequence[int]) -> dict[int, int]:
        return self._from_either(ids, Messages.fingerprints)

    def uids(self, session_id: str, *, standing: bool = False) -> dict[int, str]:
        kept = self._kept.uids(session_id, standing=standing)
        found = {self._numbering.shown(key): uid for key, uid in kept.items()}
        return found | (self._hermes.uids(session_id, standing=standing) if self._hermes else {})

    def has_called(self, session_id: str, tool: str) -> bool:
        return any(source.has_called(session_id, tool) for source in (self._hermes, self._kept) if source)

    def any_between(self, session_ids: Sequence[str], start: float, end: float) -> bool:
        return any(source.any_between(session_ids, start, end) for source in (self._hermes, self._kept) if source)
