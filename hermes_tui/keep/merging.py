"""Merging a session from a backup or an export into the copy. What the copy holds already is never overwritten."""

import json
import zlib
from collections.abc import Mapping, Sequence

from hermes_tui.keep.calls import keep_imported
from hermes_tui.keep.file import KeptCopy
from hermes_tui.keep.message_rows import places_for, put_message, spare_ids
from hermes_tui.keep.session_rows import given, put_session, put_usage
from hermes_tui.model import cells
from hermes_tui.model.alignment import Aligner, Alignment
from hermes_tui.model.incoming import Columns, IncomingSession, MergedSession, MergeOutcome
from hermes_tui.model.payload import parse_json
from hermes_tui.readers.database import Damaged
from hermes_tui.readers.hermes.kept_layout import SERIES_SIZE
from hermes_tui.readers.hermes.messages import likeness_of
from hermes_tui.system.log import tolerating
from hermes_tui.text.safe import valid_unicode

_INHERITED = ("source", "title", "model", "system_prompt", "cwd", "ended_at", "end_reason")


def _stands_apart(columns: Columns) -> bool:
    config = parse_json(cells.text(columns.get("model_config")))
    markers = (config.get(name) for name in ("_branched_from", "_reset_from")) if isinstance(config, dict) else ()
    return columns.get("parent_session_id") in markers


class Merger:
    def __init__(self, copy: KeptCopy) -> None:
        self._copy = copy
        self._forgotten = copy.union.forgotten()

    def merge(self, session: IncomingSession) -> MergedSession:
        key = valid_unicode(str(session.columns["id"]))
        parent = session.columns.get("parent_session_id")
        if parent in self._forgotten and not _stands_apart(session.columns) and not self._copy.kept.sessions.raw(key):
            self._forgotten.add(key)
        if key in self._forgotten:
            return MergedSession(key, "forgotten")
        merged = self._merge(key, given(session.columns), [*map(given, session.messages)], session.usage)
        if session.calls or merged.outcome == "new":
            with self._copy.transaction():
                keep_imported(self._copy, key, session.calls)
        return merged

    def _aligned(self, old: Sequence[int], rows: Sequence[Columns]) -> tuple[Alignment, bool]:
        """And whether the rows have the times that the kept ones lack, having come from a `session_<id>.json`."""
        likenesses = self._copy.kept.messages.likenesses

        def align(new: Sequence[int], same: Mapping[int, int]) -> Alignment:
            aligner = Aligner(old, new, same, "import")
            return aligner.align(likenesses, lambda numbers: {at: likeness_of(rows[at]) for at in numbers})

        alignment = align(range(len(rows)), {})
        lacks_times = any(row.timestamp is None for row in likenesses(old[:1]).values())
        if not (lacks_times and any("timestamp" in row for row in rows)):
            return alignment, False
        # Such a file holds the context, so its rows may be compaction's copies rather than their originals.
        live = align([at for at, row in enumerate(rows) if row.get("active") != 0], {})
        same = {one: other for one, other in live.pairs if one is not None and other is not None}
        return min(align(range(len(rows)), same), alignment, key=lambda each: len(each.pairs)), True

    def _merge(self, key: str, columns: Columns, rows: Sequence[Columns], usage: Sequence[Columns]) -> MergedSession:
        copy, kept = self._copy, self._copy.kept
        kept_row, old = kept.sessions.raw(key), kept.messages.ids(key)
        alignment, gives_times = self._aligned(old, rows)
        if alignment.diverges_at is not None:
            return self._branch(key, columns, rows, alignment.diverges_at)
        added = sum(pair.old is None for pair in alignment.pairs)
        is_newer = bool(added) and alignment.pairs[-1].old is None
        if old and not any("timestamp" in row for row in rows):  # The time of such a file only stands in for theirs.
            columns = {name: cell for name, cell in columns.items() if is_newer or name != "last_activity_at"}
        with copy.transaction():
            wrote = self._write_messages(key, alignment, rows, is_newer=is_newer) if added or gives_times else False
            wrote |= put_session(
                copy, kept_row, self._with_shared_prompt({**columns, "id": key}, kept_row), is_newer=is_newer
            )
            wrote |= put_usage(copy, key, kept.sessions.raw_usage([key]).get(key, ()), usage)
            if wrote:
                copy.note_change(key)
        outcome: MergeOutcome = "new" if not (kept_row or old) else "extended" if added else "known"
        return MergedSession(key, outcome, added)

    def _with_shared_prompt(self, columns: dict[str, object], kept: Columns) -> Columns:
        """A prompt that many sessions share is stored once, as Hermes does it. One that is known stays."""
        prompt, digest = columns.pop("system_prompt", None), columns.pop("system_prompt_hash", None)
        if prompt is None or kept.get("system_prompt") or kept.get("system_prompt_hash"):
            return columns
        if digest is None:
            return columns | {"system_prompt": prompt}
        self._copy.query("INSERT OR IGNORE INTO system_prompts VALUES (?, ?)", (digest, prompt))
        return columns | {"system_prompt_hash": digest}

    def _branch(self, key: str, columns: Columns, rows: Sequence[Columns], start: int) -> MergedSession:
        """Its id follows from where it parts, so that a later import of the same story finds it."""
        first = next(row for row in rows[start:] if likeness_of(row).is_turn)
        mark = zlib.crc32(ascii((key, first.get("role"), first.get("content"))).encode())
        branch = f"{key}_{mark:08x}"
        if branch in self._forgotten:
            return MergedSession(key, "forgotten")
        inherited = {name: columns[name] for name in _INHERITED if name in columns} | {
            "parent_session_id": key,
            "model_config": json.dumps({"_branched_from": key}),
            "started_at": first.get("timestamp") or columns.get("started_at"),
        }
        if title := inherited.get("title"):
            inherited["title"] = f"{title} #2"
        merged = self._merge(branch, given(inherited), rows, ())
        return merged._replace(id=key, outcome="branched" if merged.outcome == "new" else merged.outcome)

    def _free_ids(self, wanted: Sequence[object]) -> set[int]:
        """The ids that Hermes has used up and no longer uses: a message from its own backup keeps its id."""
        copy, hermes = self._copy, self._copy.union.hermes
        free = {key for key in wanted if type(key) is int and 0 < key < SERIES_SIZE}
        if hermes:
            used_up = 0
            with tolerating(Damaged):
                used_up = hermes.messages.last_id_given()
            free = {key for key in free if key <= used_up}
            free -= hermes.messages.signs([*free]).keys()
            if hermes.database.damaged:
                return set()
        elif copy.union.path.exists():
            return set()
        base = copy.union.numbering.base
        return free - {key - base for key in copy.kept.messages.signs([base + key for key in free])}

    def _write_messages(self, key: str, alignment: Alignment, rows: Sequence[Columns], *, is_newer: bool) -> bool:
        copy, spare = self._copy, spare_ids(self._copy)
        free = self._free_ids([rows[new].get("id") for old, new in alignment.pairs if old is None and new is not None])

        def new_id(row: Columns) -> int:
            wanted = row.get("id")
            if type(wanted) is int and wanted in free:
                free.remove(wanted)
                return copy.union.numbering.stored(wanted)
            return next(spare)

        ids = {pair: new_id(rows[pair.new or 0]) if pair.old is None else pair.old for pair in alignment.pairs}
        places = places_for([*ids.values()])
        for batch in copy.kept.messages.batches(alignment.pairs, lambda pair: [pair.old] if pair.old else []):
            ours = copy.kept.messages.raw_rows([old for old, _new in batch if old is not None])
            for pair in batch:
                kept = {} if pair.old is None else ours.get(pair.old, {})
                incoming = {} if pair.new is None else rows[pair.new]
                is_fuller = kept.get("timestamp") is None and "timestamp" in incoming
                row = {**kept, **incoming} if is_fuller or not kept else kept | _flags(incoming) if is_newer else kept
                if row:
                    own = {"id": ids[pair], "session_id": key, "kept_place": places.get(ids[pair])}
                    put_message(copy, kept, {**row, **own})
        return True


def _flags(row: Columns) -> dict[str, object]:
    """What a later version knows of a row: that it was compacted or undone since."""
    return {"active": 0, "compacted": row.get("compacted", 0)} if row.get("active") == 0 else {}
