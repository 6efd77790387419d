"""Merging a session's own row and its usage with those in the archive.

In a sound file every change is followed. After a replacement, a recovery or an import, a poorer version never replaces
a richer one, and what was spent on both sides adds up. Ours then differs from the agent's, so the agent's is stored
too, and later only what changes in it is followed.
"""

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hermes_tui.archive.reading import SessionVersions
from hermes_tui.model import cells
from hermes_tui.model.columns import Columns, SessionRecord
from hermes_tui.model.incoming import IncomingSession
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
_BRANCH_ID = re.compile(r"(.+)_[0-9a-f]{8}")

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
    returned: bool = False
    """Whether a message has just come back to the agent's version."""


def split_prompt(session: IncomingSession) -> tuple[SessionRecord, object]:
    """Part a session's row from its system prompt, which is large and often shared."""
    columns = {name: None if name == "system_prompt" else cell for name, cell in session.columns.items()}
    return SessionRecord(columns, [*session.usage]), session.columns.get("system_prompt")


def _rows(record: SessionRecord) -> dict[str, Columns]:
    """Give the session's own row and its usage rows, each under a key that finds it in another version."""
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
    """Add two sets of figures, less what both have counted."""
    return [a + b - c for a, b, c in zip(one, other, less or [0] * len(one), strict=True)]


def _cost(figures: Sequence[float]) -> float:
    return max(figures[len(COUNTER_COLUMNS) :])


def _is_less(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether the first figures are the earlier ones. Counters only grow, so those have counted less."""
    return (sum(one[: len(COUNTER_COLUMNS)]), _cost(one)) < (sum(other[: len(COUNTER_COLUMNS)]), _cost(other))


def recorded_spending(versions: SessionVersions, replies: int) -> Spending | None:
    """Give what a session had spent at an earlier sync, if one saw it with just so many replies."""
    return next((dict(spending) for count, spending in reversed(versions.spent) if count == replies), None)


def known_shared_spending(old: SessionVersions, theirs: SessionRecord, overlap: Overlap) -> Spending | None:
    """Give what had been spent where two versions part, if one of them ends there or a sync has recorded it."""
    if not overlap.shared:
        return {}
    if overlap.shared == overlap.ours:
        return spending_of(old.ours)
    recorded = recorded_spending(old, overlap.shared)
    return spending_of(theirs) if recorded is None and not overlap.new else recorded


def shared_spending(old: SessionVersions, theirs: SessionRecord, overlap: Overlap) -> Spending:
    """Work out what had been spent where two versions part. What no sync has recorded is shared out by replies."""
    if (known := known_shared_spending(old, theirs, overlap)) is not None:
        return known
    start, base = next((each for each in reversed(old.spent) if each[0] < overlap.shared), (0, Spending()))
    end, ours = next((each for each in old.spent if each[0] > overlap.shared), (overlap.ours, spending_of(old.ours)))
    other, nothing = spending_of(theirs), [0.0] * len(_FIGURES)
    shares = [(overlap.shared - start) / (last - start) for last in (end, overlap.shared + overlap.new)]
    return {
        key: [
            low + min((one - low) * shares[0], (two - low) * shares[1])
            for low, one, two in zip(base.get(key, nothing), ours[key], other[key], strict=True)
        ]
        for key in ours.keys() & other.keys()
    }


def as_estimate(record: SessionRecord) -> SessionRecord:
    """Turn what a provider charged into an estimate, for a session whose share of it was worked out."""

    def estimated(row: Columns) -> Columns:
        cost = cells.money(row.get("actual_cost_usd"))
        return {**row, "actual_cost_usd": None, "estimated_cost_usd": cost, "cost_status": "estimated"} if cost else row

    return _record({key: estimated(row) for key, row in _rows(record).items()})


def less_spending(record: SessionRecord, spent: Spending) -> SessionRecord:
    nothing = [0.0] * len(_FIGURES)
    return _record(
        {key: _with_figures(row, _plus(_figures(row), nothing, spent.get(key))) for key, row in _rows(record).items()}
    )


def branch_id(session_id: str, first: Columns) -> str:
    """Name a version that went on differently by its first own message, so that a later import finds it."""
    return f"{session_id}_{zlib.crc32(ascii((session_id, first.get('role'), first.get('content'))).encode()):08x}"


def branched_by_import(key: str) -> str | None:
    """Give the session from whose id `branch_id` may have made this one."""
    return found[1] if (found := _BRANCH_ID.fullmatch(key)) else None


def is_placeholder(columns: Columns) -> bool:
    """Whether a row is lacking, or was made up by a recovery."""
    return not columns or columns.get("source") == RECOVERED_SOURCE


def starts_later(theirs: Columns, ours: Columns) -> bool:
    """Whether the agent has begun the session again under its old id."""
    new, old = (cells.moment(each.get("started_at")) for each in (theirs, ours))
    return bool(new and old and new > old + 1 and not is_placeholder(theirs))


def is_made_anew(ours: Columns, theirs: Columns) -> bool:
    """Whether the agent's row is a stand-in for one that it lost: from a recovery, or from a fresh database."""
    return (
        not theirs or (is_placeholder(theirs) and ours.get("source") != RECOVERED_SOURCE) or starts_later(theirs, ours)
    )


def is_put_back(old: SessionVersions, theirs: SessionRecord, overlap: Overlap) -> bool:
    """Whether the agent, after a poorer version, has one from before its loss again. We have counted that already."""
    if not old.agents or is_placeholder(theirs.columns):
        return False
    spent_the_same = not overlap.new and _figures(theirs.columns) == _figures(old.ours.columns)
    return overlap.returned or spent_the_same or is_placeholder(old.agents.columns)


def _filled(preferred: Columns, other: Columns) -> dict[str, Any]:
    """Take the other's cell wherever the preferred row has none."""
    return {**other, **{name: cell for name, cell in preferred.items() if cell is not None or name not in other}}


def _predates_compression(ours: Columns, overlap: Overlap) -> bool:
    """Whether the other version is from before a compression that we have seen, as a snapshot may be."""
    if ours.get("end_reason") != "compression":
        return False
    compressed_at = cells.moment(ours.get("ended_at"))
    return compressed_at is None or (overlap.last_time or 0) <= compressed_at + EARLY_CONTINUATION_SECONDS


def _richer_columns(ours: Columns, theirs: Columns, overlap: Overlap, *, is_newer: bool) -> dict[str, Any]:
    if not is_newer or not theirs:
        return _filled(ours, theirs)
    if is_made_anew(ours, theirs):
        row = _filled(ours, dict.fromkeys(theirs) if is_placeholder(theirs) else theirs)
        if is_placeholder(theirs) and not (overlap.new or theirs.get("end_reason") == "compression"):
            return row
        row["last_activity_at"] = theirs.get("last_activity_at")
    else:
        row = _filled(theirs, ours) | ({"pinned": 1} if cells.flag(ours.get("pinned")) else {})
    ending = ours if _predates_compression(ours, overlap) else theirs
    return row | {name: ending.get(name) for name in _ENDING}


def _richer_spending(old: SessionVersions, theirs: SessionRecord, overlap: Overlap, *, adds_up: bool) -> Spending:
    """Give the figures of the rows that both versions have."""
    ours, other, seen = spending_of(old.ours), spending_of(theirs), spending_of(old.agents or old.ours)
    common = shared_spending(old, theirs, overlap) if adds_up and overlap.new else {}
    is_anew = is_made_anew(old.ours.columns, theirs.columns)
    # A fresh database's first row for the session counts from nothing, however far it has come.
    goes_on = not overlap.parted and not starts_later(theirs.columns, (old.agents or old.ours).columns)

    def figures(key: str) -> list[float]:
        had, has = ours[key], other[key]
        if adds_up and goes_on and key in seen and not _is_less(has, seen[key]):
            return _plus(had, has, seen[key])
        if adds_up and overlap.new:
            has_restarted = is_anew or key not in common or _is_less(has, common[key])
            return _plus(had, has, None if has_restarted else common[key])
        return had if _is_less(has, had) else has

    return {key: figures(key) for key in ours.keys() & other.keys()}


def richer(
    old: SessionVersions, theirs: SessionRecord, overlap: Overlap, *, is_newer: bool, adds_up: bool
) -> SessionRecord:
    """Merge a version that may lack something. With `adds_up`, the cost of its new replies comes on top of ours."""
    ours, other = _rows(old.ours), _rows(theirs)
    merged = ours | other
    for key, figures in _richer_spending(old, theirs, overlap, adds_up=adds_up).items():
        if key == _OWN_ROW:
            row = _richer_columns(ours[key], other[key], overlap, is_newer=is_newer)
        else:
            row = _filled(other[key], ours[key])
        had, has = _figures(ours[key]), _figures(other[key])
        if _is_less(has, had) and not _cost(has) and "cost_status" in ours[key]:  # All of the cost is ours.
            row["cost_status"] = ours[key]["cost_status"]
        merged[key] = _with_figures(row, figures)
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
