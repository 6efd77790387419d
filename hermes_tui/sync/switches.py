"""Which sessions are kept for good, and which are held only while the agent has them."""

import json
from collections.abc import Collection, Sequence

from hermes_tui.archive.layout import IN_DOUBT, UNCOPIED
from hermes_tui.archive.writing import Writer
from hermes_tui.sync.forgetting import is_never_kept


def unwanted_among(writer: Writer, ids: Collection[str]) -> list[str]:
    """Find the sessions that are not to be kept. A sub-agent or a continuation goes the way of its conversation."""
    sources = json.loads(writer.state.left_out)
    if not (writer.state.keeping and sources):
        return [] if writer.state.keeping else [*ids]
    lineage = writer.records.lineage(ids)
    found = (key for key in ids if key in lineage.sessions)
    return [key for key in found if lineage.sessions[lineage.root_of(key)].source in sources]


def apply_switches(writer: Writer, left_out: Sequence[str], keeping: bool | None = None) -> None:
    """Store the switches. What is wanted now stays for good, and what no longer is stays as far as it has come."""
    records, before = writer.records, writer.state
    writer.set_state(left_out=json.dumps(sorted(left_out)), keeping=before.keeping if keeping is None else keeping)
    if writer.state == before:
        return
    every = records.session_ids("record IS NOT NULL")
    unwanted = set(unwanted_among(writer, every))
    unwanted.update(row.id for row in records.session_rows("forgotten IS NOT NULL") if is_never_kept(row))
    writer.update_sessions(set(every) - unwanted, "lasting = NULL", shows=True)
    present = unwanted.intersection(records.session_ids(f"status <= {IN_DOUBT} AND lasting IS NULL"))
    writer.update_sessions(present, f"lasting = rows * (pending <> {UNCOPIED})", shows=True)
