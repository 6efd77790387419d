"""Writing a session's messages once their two versions have been aligned."""

from collections.abc import Iterator, Sequence
from itertools import count, pairwise

from hermes_tui.keep.file import KeptCopy
from hermes_tui.keep.session_rows import given
from hermes_tui.model.incoming import Columns
from hermes_tui.readers.hermes.kept_layout import SERIES_SIZE


def spare_ids(copy: KeptCopy) -> Iterator[int]:
    """For rows that have no id in Hermes' database."""
    first = copy.union.numbering.base + SERIES_SIZE
    sql = "SELECT max(id) FROM main.messages WHERE id BETWEEN ? AND ?"
    ((highest,),) = copy.query(sql, (first, first + SERIES_SIZE - 1))
    yield from count((highest or first) + 1)


def places_for(ids: Sequence[int]) -> dict[int, int]:
    """Nothing where the ids give the order themselves."""
    return {} if all(one < other for one, other in pairwise(ids)) else {key: place for place, key in enumerate(ids)}


def put_message(copy: KeptCopy, kept: Columns, row: Columns) -> bool:
    """Whether anything changed. `kept` is what the copy held of this message, perhaps under another id."""
    if given(row) == given(kept):
        return False
    if kept and kept["id"] != row["id"]:
        copy.query("DELETE FROM main.messages WHERE id = ?", [kept["id"]])
    copy.put("messages", row)
    return True
