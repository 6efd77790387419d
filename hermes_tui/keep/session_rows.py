"""Bringing a session's own row and its usage into the copy. Neither a parent nor known usage is ever lost."""

from collections.abc import Sequence

from hermes_tui.keep.file import KeptCopy
from hermes_tui.model import cells
from hermes_tui.model.incoming import Columns
from hermes_tui.model.usage import COUNTER_COLUMNS

_COSTS = ("estimated_cost_usd", "actual_cost_usd")
_SPENDING = (*COUNTER_COLUMNS, *_COSTS, "cost_status", "cost_source", "pricing_version")
USAGE_KEY = ("model", "billing_provider", "billing_base_url", "billing_mode", "task")


def given(row: Columns) -> dict[str, object]:
    return {name: value for name, value in row.items() if value is not None}


def _spent(row: Columns) -> tuple[int, bool]:
    counted = sum(cells.count(row.get(name)) for name in COUNTER_COLUMNS)
    return counted, any(cells.money(row.get(name)) for name in _COSTS)


def _merged(preferred: Columns, other: Columns) -> dict[str, object]:
    """Counters only grow, so the row that has counted more is the later one."""
    row = {**other, **preferred}
    if _spent(other) > _spent(preferred):
        row |= {name: other.get(name) for name in _SPENDING}
    if row.get("parent_session_id") is None:
        row["parent_session_id"] = other.get("parent_session_id")
    return given(row)


def put_session(copy: KeptCopy, kept: Columns, incoming: Columns, *, is_newer: bool) -> bool:
    """Whether anything changed. An older row only fills what the kept one lacks."""
    row = _merged(incoming, kept) if is_newer else _merged(given(kept), incoming)
    if row == given(kept):
        return False
    copy.put("sessions", row)
    if kept.get("system_prompt_hash") not in (None, row.get("system_prompt_hash")):
        copy.drop_unused_prompts()
    return True


def put_usage(copy: KeptCopy, session_id: str, kept: Sequence[Columns], incoming: Sequence[Columns]) -> bool:
    def key(row: Columns) -> tuple[str, ...]:
        return tuple(cells.text(row.get(name)) or "" for name in USAGE_KEY)

    known, changed = {key(row): given(row) for row in kept}, False
    for row in incoming:
        before = known.get(key(row), {})
        merged = _merged(row, before) | dict(zip(USAGE_KEY, key(row), strict=True), session_id=session_id)
        if merged != before:
            copy.put("session_model_usage", merged)
            changed = True
    return changed
