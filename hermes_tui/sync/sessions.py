"""Merging a session's own row and its usage with those in the archive.

In a sound file every change is followed. After a replacement, a recovery or an import, a poorer version never replaces
a richer one, and what was spent on both sides adds up. Ours then differs from the agent's, so the agent's is stored
too, and later only what changes in it is followed.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hermes_tui.archive.reading import SessionVersions
from hermes_tui.model import cells
from hermes_tui.model.columns import Columns, SessionRecord
from hermes_tui.model.lineage import EARLY_CONTINUATION_SECONDS
from hermes_tui.model.records import RECOVERED_SOURCE
from hermes_tui.model.usage import COUNTER_COLUMNS

_COSTS = ("estimated_cost_usd", "actual_cost_usd")
_FIGURES = (*COUNTER_COLUMNS, *_COSTS)
SPENDING_COLUMNS = (*_FIGURES, "cost_status", "cost_source", "billing_provider")
_USAGE_KEY = ("model", "billing_provider", "billing_base_url", "billing_mode", "task")
_ENDING = ("ended_at", "end_reason")
_MARKS_KEPT = 50
_OWN_ROW = ""

Spending = dict[str, list[float]]
"""The figures of the session's own row, and of each of its usage rows."""


class Overlap(NamedTuple):
    """How two versions share their messages. Only replies are counted, since only they cost anything."""

    ours: int = 0
    shared: int = 0
    new: int = 0
    parted: bool = False
    """Whether a message has just left the agent's version, or come back to it."""
    last_time: float | None = None
    """Of the other version's messages."""


def _rows(record: SessionRecord) -> dict[str, Columns]:
    usage = {"\0".join(cells.text(row.get(name)) or "" for name in _USAGE_KEY): row for row in record.usage}
    return {_OWN_ROW: record.columns, **usage}


def _record(rows: Mapping[str, Columns]) -> SessionRecord:
    return SessionRecord(rows[_OWN_ROW], [row for key, row in rows.items() if key != _OWN_ROW])


def _figures(row: Columns) -> list[float]:
    return [cells.money(row.get(name)) if name in _COSTS else cells.count(row.get(name)) for name in _FIGURES]


def spending_of(record: SessionRecord) -> Spending:
    return {key: _figures(row) for key, row in _rows(record).items()}


def _with_figures(row: Columns, figures: Sequence[float]) -> Columns:
    rounded = (round(each, 12) if name in _COSTS else round(each) for name, each in zip(_FIGURES, figures, strict=True))
    changed = {name: max(0, new) for name, new, old in zip(_FIGURES, rounded, _figures(row), strict=True) if new != old}
    return {**row, **changed}


def _plus(one: Sequence[float], other: Sequence[float], less: Sequence[float] | None) -> list[float]:
    return [a + b - c for a, b, c in zip(one, other, less or [0] * len(one), strict=True)]


def _is_less(one: Sequence[float], other: Sequence[float]) -> bool:
    """Counters only grow, so the row that has counted less is the earlier one."""
    return (sum(one[: -len(_COSTS)]), max(one[-len(_COSTS) :])) < (
        sum(other[: -len(_COSTS)]),
        max(other[-len(_COSTS) :]),
    )


def shared_spending(old: SessionVersions, theirs: SessionRecord, overlap: Overlap) -> Spending:
    """Work out what had been spent where two versions part: as a sync recorded it, or else shared out by replies."""
    ours = spending_of(old.ours)
    if not overlap.shared:
        return {}
    for replies, spending in reversed([*old.spent, (overlap.ours, ours)]):
        if replies == overlap.shared:
            return dict(spending)
    other = spending_of(theirs)
    shares = overlap.shared / overlap.ours, overlap.shared / (overlap.shared + overlap.new)
    return {
        key: [min(a * shares[0], b * shares[1]) for a, b in zip(ours[key], other[key], strict=True)]
        for key in ours.keys() & other.keys()
    }


def less_spending(record: SessionRecord, spent: Spending) -> SessionRecord:
    nothing = [0.0] * len(_FIGURES)
    return _record(
        {key: _with_figures(row, _plus(_figures(row), nothing, spent.get(key))) for key, row in _rows(record).items()}
    )


def is_made_anew(ours: Columns, theirs: Columns) -> bool:
    """Whether the agent's row is a stand-in for one that it lost: from a recovery, or from a fresh database."""
    if not theirs or (theirs.get("source") == RECOVERED_SOURCE != ours.get("source")):
        return True
    started = [cells.moment(each.get("started_at")) for each in (ours, theirs)]
    return bool(started[0] and (started[1] or 0) > started[0] + 1)


def _filled(preferred: Columns, other: Columns) -> dict[str, Any]:
    return {**other, **{name: cell for name, cell in preferred.items() if cell is not None or name not in other}}


def _richer_columns(ours: Columns, theirs: Columns, overlap: Overlap, *, is_newer: bool) -> dict[str, Any]:
    if not is_newer or not theirs:
        return _filled(ours, theirs)
    if is_made_anew(ours, theirs):
        is_placeholder = theirs.get("source") == RECOVERED_SOURCE
        row = _filled(ours, {name: None if is_placeholder else cell for name, cell in theirs.items()})
        if is_placeholder and not overlap.new:
            return row
        row["last_activity_at"] = theirs.get("last_activity_at")
    else:
        row = _filled(theirs, ours) | ({"pinned": 1} if cells.flag(ours.get("pinned")) else {})
    # A snapshot's row does not know of a compression that we have seen.
    compressed_at = cells.moment(ours.get("ended_at")) if ours.get("end_reason") == "compression" else 0
    predates = compressed_at != 0 and (overlap.last_time or 0) <= (compressed_at or 7e9) + EARLY_CONTINUATION_SECONDS
    return row | {name: (ours if predates else theirs).get(name) for name in _ENDING}


def richer(
    old: SessionVersions, theirs: SessionRecord, overlap: Overlap, *, is_newer: bool, adds_up: bool
) -> SessionRecord:
    """Merge a version that may lack something. With `adds_up`, the cost of its new replies comes on top of ours."""
    ours, other, seen = _rows(old.ours), _rows(theirs), spending_of(old.agents or old.ours)
    common = shared_spending(old, theirs, overlap) if adds_up and overlap.new else {}
    merged = ours | other
    for key in ours.keys() & other.keys():
        row = (
            _filled(other[key], ours[key])
            if key
            else _richer_columns(ours[key], other[key], overlap, is_newer=is_newer)
        )
        had, has = _figures(ours[key]), _figures(other[key])
        if adds_up and not overlap.parted and key in seen and not _is_less(has, seen[key]):
            figures = _plus(had, has, seen[key])
        elif adds_up and overlap.new:
            has_restarted = key not in common or _is_less(has, common[key]) or is_made_anew(ours[""], other[""])
            figures = _plus(had, has, None if has_restarted else common[key])
        else:
            figures = had if _is_less(has, had) else has
        is_priced_by_us = _is_less(has, had) and not any(has[-len(_COSTS) :]) and "cost_status" in ours[key]
        merged[key] = _with_figures(
            row | ({"cost_status": ours[key]["cost_status"]} if is_priced_by_us else {}), figures
        )
    return _record(merged)


def followed(old: SessionVersions, theirs: SessionRecord) -> SessionRecord:
    """Apply to our version what has changed in the agent's, which is sound."""
    ours, seen, other = _rows(old.ours), _rows(old.agents or old.ours), _rows(theirs)
    merged = {key: row for key, row in ours.items() if key in other or key not in seen} | other
    for key in ours.keys() & other.keys():
        before = seen.get(key, {})
        if ours[key] != before:
            changed = {
                name: cell for name, cell in other[key].items() if cell != before.get(name) or name not in ours[key]
            }
            figures = _plus(_figures(ours[key]), _figures(other[key]), _figures(before))
            merged[key] = _with_figures({**ours[key], **changed}, figures)
    # Hermes cuts the link when it prunes the parent.
    if merged[_OWN_ROW].get("parent_session_id") is None and (parent := old.ours.columns.get("parent_session_id")):
        merged[_OWN_ROW] = {**merged[_OWN_ROW], "parent_session_id": parent}
    return _record(merged)


def new_versions(
    old: SessionVersions, merged: SessionRecord, agents: SessionRecord | None, replies: int
) -> SessionVersions:
    """Put together what is stored. `replies` is how many we had before this merge."""
    spent = old.spent
    if replies and old.ours.columns and (before := spending_of(old.ours)) != spending_of(merged):
        spent = [*spent, [replies, before]][-_MARKS_KEPT:]
    return SessionVersions(merged, None if agents is None or _rows(agents) == _rows(merged) else agents, spent)
