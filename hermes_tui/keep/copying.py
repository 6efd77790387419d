"""Copying what is new in Hermes' database."""

import json
import math
import os
import time
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from hermes_tui.errors import ReportProgress, unreported
from hermes_tui.keep import bulk, calls
from hermes_tui.keep.file import KeptCopy
from hermes_tui.keep.forgetting import finish_forgetting
from hermes_tui.keep.message_rows import places_for, put_message, spare_ids
from hermes_tui.keep.pictures import Pictures
from hermes_tui.keep.session_rows import put_session, put_usage
from hermes_tui.model import cells
from hermes_tui.model.alignment import RowPair
from hermes_tui.model.lineage import is_from_before_compression
from hermes_tui.readers.database import Busy, Damaged
from hermes_tui.readers.hermes.kept_layout import SERIES_SIZE, Numbering
from hermes_tui.readers.hermes.union_messages import UnionMessages
from hermes_tui.system.log import handled, note, tolerating
from hermes_tui.text.i18n import _

_SESSIONS_PER_TRANSACTION = 100
_ATTEMPTS = 3
# An edit in place leaves no trace, so each copy compares its share of the other sessions too.
_ALL_CHECKED_WITHIN_SECONDS = 86_400
_FEWEST_ROWS_CHECKED = 5000


class CopyReport(NamedTuple):
    sessions: int = 0
    """Those that were new or had changed."""
    unreadable: int = 0
    """Those that were not copied whole."""


class _Replaced(Exception):
    """Hermes' ids no longer mean the messages that they mean in the copy."""


class _Rewritten(Exception):
    """Hermes changed the session while it was being read."""


class Copier:
    def __init__(self, copy: KeptCopy, noted_ids: Iterable[int] = ()) -> None:
        self._copy = copy
        self._union = copy.union
        self._hermes = copy.union.require_hermes()
        self._pictures = Pictures(copy)
        self._digests: dict[str, int] = {}
        self._incomplete: set[str] = set()
        self._series = copy.state.series
        stored = Numbering(self._series).stored
        self._noted = {stored(key): [key] for key in noted_ids}

    def renumbered(self) -> dict[tuple[str, int], int]:
        """The new ids of noted messages, by conversation and old id: a new database may use that id too."""
        shown = Numbering(self._series).shown
        moves = [(key, stored) for stored, keys in self._noted.items() for key in keys if shown(stored) != key]
        signs = self._copy.kept.messages.signs([stored for _key, stored in moves])
        owners = {stored: cells.key(sign.owner) for stored, sign in signs.items()}
        lineage = self._union.lineage(owners.values())
        return {(lineage.chain_start(owners[stored]), key): shown(stored) for key, stored in moves if stored in owners}

    def run(
        self, left_out: Collection[str], progress: ReportProgress = unreported, *, thorough: bool = False
    ) -> CopyReport:
        for _attempt in range(_ATTEMPTS):
            try:
                self.follow_hermes()
                return self._run(left_out, progress, thorough=thorough)
            except _Replaced as error:
                handled(error)
                self._begin_series(Numbering(self._series).following)
        raise Busy(_("{path} keeps being replaced. Try again later.").format(path=self._union.path))

    def follow_hermes(self) -> None:
        """Give a database that has started again a series of its own."""
        self._union.refresh()
        self._hermes = self._union.require_hermes()
        if self._union.numbering.series != self._series:
            self._begin_series(self._union.numbering)

    def _begin_series(self, numbering: Numbering) -> None:
        note("keep: series %d begins", numbering.series)
        with self._copy.transaction():
            self._copy.set_state(series=numbering.series, copied_up_to=0)
            self._copy.query("UPDATE kept_sessions SET digest = NULL")
        self._series = numbering.series
        self._union.refresh()

    def _run(self, left_out: Collection[str], progress: ReportProgress, *, thorough: bool) -> CopyReport:
        copy, state, started = self._copy, self._union.state, time.time()
        # Read first, so that a write which lands in between is found again next time.
        logs = calls.read_new(copy, from_start=thorough or set(left_out) != set(state.left_out))
        highest, grown = self._grown(state.copied_up_to)
        self._digests = self._hermes.sessions.digests()
        known: dict[str, int | None] = dict(copy.query("SELECT id, digest FROM kept_sessions"))
        changed = grown | {key for key, digest in self._digests.items() if known.get(key) != digest}
        changed -= self._unwanted(changed - known.keys(), left_out)
        odd = {key for key in changed if cells.is_respelled(key)}
        share = 1 if thorough else abs(started - (state.last_run or started)) / _ALL_CHECKED_WITHIN_SECONDS
        share = max(share, _FEWEST_ROWS_CHECKED / max(1, highest))
        checked = _next_share(sorted((self._digests.keys() & known.keys()) - changed), state.checked_up_to, share)
        # In the order in which they were made, which is nearly that of their rows.
        keys = [key for key in {**self._digests, **dict.fromkeys(grown)} if key in changed and key not in odd] + checked
        note("keep: %d sessions changed, %d to check", len(changed), len(checked))
        for start in range(0, len(keys), _SESSIONS_PER_TRANSACTION):
            progress(start, len(keys))
            self._union.refresh()
            if self._union.numbering.series != self._series or self._union.hermes is not self._hermes:
                raise _Replaced
            self.copy_sessions(keys[start : start + _SESSIONS_PER_TRANSACTION], changed)
        with copy.transaction():
            calls.keep_logged(copy, logs)
            copy.set_state(
                last_run=started,
                copied_up_to=highest,
                checked_up_to=checked[-1] if checked else state.checked_up_to,
                left_out=json.dumps(sorted(left_out)),
                database=os.path.realpath(self._union.path),
            )
        if state.holds_deleted:
            finish_forgetting(copy)
        return CopyReport(len(changed - odd), len(odd | self._incomplete))

    def _grown(self, seen: int) -> tuple[int, set[str]]:
        """The highest id, and the sessions with messages above the one last seen."""
        hermes = self._hermes
        with tolerating(Damaged):
            highest = min(hermes.messages.highest_id(), SERIES_SIZE - 1)
            return max(highest, seen), hermes.messages.owners_above(seen) if seen else {
                *hermes.sessions.message_owners()
            }
        return seen, set(hermes.sessions.activities())

    def _unwanted(self, new: set[str], left_out: Collection[str]) -> set[str]:
        """A sub-agent or a continuation goes the way of its conversation."""
        forgotten = self._union.forgotten()
        unwanted = new & forgotten
        if left_out:
            sources = self._hermes.sessions.sources()
            unwanted |= {key for key in new if sources.get(key) in left_out}
        if not (new - unwanted and (forgotten or left_out)):
            return unwanted
        children = (new - unwanted) & self._hermes.sessions.with_a_parent()
        lineage = self._hermes.lineage(children)
        roots = {key: lineage.sessions[lineage.root_of(key)] for key in children if key in lineage.sessions}
        heirs = {key for key, root in roots.items() if root.id in forgotten}
        with self._copy.transaction():
            for key in heirs:  # Their link to it goes when Hermes prunes the parent.
                self._copy.put("kept_forgotten", {"id": key})
        return unwanted | heirs | {key for key, root in roots.items() if root.source in left_out}

    def copy_sessions(self, keys: Sequence[str], changed: Collection[str]) -> None:
        """Each session is copied whole or not at all."""
        copy, remaining = self._copy, keys
        for _attempt in range(_ATTEMPTS):
            with tolerating(bulk.NotInBulk):
                with bulk.transaction_beside(copy, self._hermes):
                    irregular = bulk.irregular(copy, keys)
                    regular = [key for key in keys if key not in irregular]
                    bulk.copy_messages(copy, self._hermes, regular)
                    known = copy.kept.sessions.present(regular)
                    bulk.add_sessions(copy, self._hermes, [key for key in regular if key not in known])
                    self._finish(regular, changed, merged=[*known])
                remaining = [key for key in keys if key in irregular]
                break
        for key in remaining:
            self._copy_aligned(key, is_changed=key in changed)

    def _finish(self, keys: Sequence[str], changed: Collection[str], merged: Sequence[str]) -> None:
        """All that belongs to the sessions but their messages. The rows of those in `merged` are yet to be written."""
        copy, theirs, ours = self._copy, self._hermes.sessions, self._copy.kept.sessions
        rows, kept_rows = theirs.raw_rows(merged), ours.raw_rows(merged)
        usage, kept_usage = theirs.raw_usage(merged), ours.raw_usage(merged)
        for key in keys:
            row, kept = rows.get(key), kept_rows.get(key, {})
            if row and kept.get("end_reason") == "compression" != row.get("end_reason"):
                versions = [*theirs.by_id([key]), *ours.by_id([key])]
                if len(versions) == 2 and is_from_before_compression(*versions):
                    row |= {"ended_at": kept.get("ended_at"), "end_reason": "compression"}
            wrote = row is not None and put_session(copy, kept, row, is_newer=True)
            if row and (prompt := row.get("system_prompt_hash")) and prompt != kept.get("system_prompt_hash"):
                copy.query(
                    "INSERT OR IGNORE INTO main.system_prompts VALUES (?, ?)", (prompt, theirs.system_prompt(key))
                )
            if put_usage(copy, key, kept_usage.get(key, ()), usage.get(key, ())) or wrote or key in changed:
                copy.note_change(key, None if key in self._incomplete else self._digests.get(key))
        self._pictures.keep([key for key in keys if key in changed])

    def _copy_aligned(self, key: str, *, is_changed: bool) -> None:
        for _attempt in range(_ATTEMPTS):
            with tolerating(_Rewritten):
                with self._copy.transaction():
                    wrote, moves = self._write_aligned(key)
                    self._finish([key], [key] if is_changed or wrote else [], merged=[key])
                for old in moves.keys() & self._noted.keys():
                    self._noted.setdefault(moves[old], []).extend(self._noted.pop(old))
                return
        self._incomplete.add(key)
        with self._copy.transaction():
            self._copy.note_change(key)

    def _write_aligned(self, key: str) -> tuple[bool, dict[int, int]]:
        """Whether it wrote, and the rows that it gave another id."""
        copy, hermes, numbering = self._copy, self._hermes, Numbering(self._series)
        both = UnionMessages(hermes.messages, copy.kept.messages, numbering)
        alignment = both.alignment(key)
        present, spare = [new for _old, new in alignment.pairs if new is not None], spare_ids(copy)
        self._require_same_ids(present)

        def id_for(pair: RowPair) -> int:
            if pair.new is not None and 0 <= pair.new < SERIES_SIZE:
                return numbering.stored(pair.new)
            return next(spare) if pair.old is None else pair.old

        ids = {pair: id_for(pair) for pair in alignment.pairs}
        places, wrote = places_for([*ids.values()]), False
        for batch in both.batches(alignment.pairs, lambda pair: [numbering.shown(ids[pair])]):
            ours = copy.kept.messages.raw_rows([old for old, _new in batch if old is not None])
            theirs = hermes.messages.raw_rows([new for _old, new in batch if new is not None])
            for pair in batch:
                kept = {} if pair.old is None else ours.get(pair.old, {})
                fresh = None if pair.new is None else theirs.get(pair.new)
                if hermes.database.damaged and (
                    kept or not fresh
                ):  # What a damaged file lacks or alters proves nothing.
                    row = kept
                    self._incomplete.update([key] if pair.new is not None and not (kept or fresh) else [])
                elif fresh:
                    row = {**kept, "active": None, **fresh, "kept_vanished": None}
                elif pair.new is not None:
                    raise _Rewritten
                elif pair.old in alignment.undone:
                    row = {**kept, "active": 0, "compacted": 0}
                else:
                    row = {**kept, "kept_vanished": 1} if present else kept
                if row:
                    wrote |= put_message(copy, kept, {**row, "id": ids[pair], "kept_place": places.get(ids[pair])})
        return wrote, {pair.old: new for pair, new in ids.items() if pair.old is not None and pair.old != new}

    def _require_same_ids(self, ids: Sequence[int]) -> None:
        base = Numbering(self._series).base
        theirs = self._hermes.messages.signs([key for key in ids if 0 <= key < SERIES_SIZE])
        ours = self._copy.kept.messages.signs([base + key for key in theirs])
        if not all(sign.could_be(theirs[key - base]) for key, sign in ours.items()):
            raise _Replaced


def _next_share(keys: list[str], after: str, share: float) -> list[str]:
    start = bisect_right(keys, after)
    return (keys[start:] + keys[:start])[: math.ceil(len(keys) * share)]
