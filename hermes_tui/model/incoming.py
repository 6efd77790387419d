"""A session on its way into the kept copy, and what became of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from hermes_tui.model.call_log import LoggedCall

Columns = Mapping[str, object]
"""A row by Hermes' column names, with values as SQLite stores them: `tool_calls` is JSON text, a time is seconds."""
MergeOutcome = Literal["new", "known", "extended", "branched", "forgotten"]


class IncomingSession(NamedTuple):
    columns: Columns
    """Only `id` is required. `system_prompt` holds the prompt itself."""
    messages: Iterable[Columns]
    """In order, and gone through once. `id` and `timestamp` may be missing."""
    usage: Sequence[Columns] = ()
    """Its rows of `session_model_usage`."""
    calls: Sequence[LoggedCall] = ()
    """Those that another kept copy has saved from Hermes' log."""


class MergedSession(NamedTuple):
    id: str
    outcome: MergeOutcome
    added: int = 0
    """How many messages the copy gained."""
