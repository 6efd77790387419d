"""What a reader gives to the sync: the protocol, and the sessions that pass through it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from hermes_tui.model.columns import Columns
from hermes_tui.model.records import MessageTally

if TYPE_CHECKING:
    from hermes_tui.model.call_log import LoggedCall

Record = dict[str, Any]
"""One message as its agent stored it: text, bytes, numbers, and lists and maps of those."""
ColumnsOf = Callable[[Record], Columns]
MergeOutcome = Literal["new", "known", "extended", "branched", "forgotten"]


class IncomingSession(NamedTuple):
    id: str
    columns: Columns
    """Empty if only its messages were found. `system_prompt` holds the prompt itself."""
    messages: Iterable[Record] = ()
    """In order, and gone through once."""
    usage: Sequence[Columns] = ()
    calls: "Sequence[LoggedCall]" = ()
    version: str | None = None
    """The reader's own note of what it read, which it is given back the next time."""
    tally: MessageTally = MessageTally()
    """Of the messages in the agent's files, whether or not they come along."""
    is_tail: bool = False
    """Whether the messages before the first of these are as they were at the last reading."""
    is_partial: bool = False
    """Whether damage may have hidden some of it."""


class Changes(NamedTuple):
    """How an agent's files differ from what a reader last saw."""

    cursor: dict[str, Any]
    present: set[str]
    changed: list[str]
    """The sessions that are new or differ."""
    edited: set[str] = set()  # noqa: RUF012
    """Those of them whose earlier messages may differ too."""
    files: Literal["untouched", "same", "replaced", "renumbered", "damaged"] = "same"
    """Once they are `renumbered`, an id no longer means the message that it meant."""
    calls: "Sequence[LoggedCall]" = ()
    deleted: set[str] = set()  # noqa: RUF012
    """Those of the changed ones that the agent marks as deleted. They are named once, and not as present again."""
    problem: str | None = None
    """Why a part of the files could not be read."""
    may_hide_edits: bool = True
    """Whether a session that is not among the changed may have been edited all the same."""


class Retention(NamedTuple):
    """When an agent deletes old conversations by itself."""

    days: float | None = None
    """None if it does not."""
    counts_from: Literal["idle_since", "ended_part_since"] = "idle_since"
    days_once_upgraded: float | None = None
    """What its next release will go by, from its first start."""


class Reader(Protocol):
    """One profile's files. It opens them when first asked, and raises `StoreError` if it cannot."""

    def attach(self, load_cursor: Callable[[], Mapping[str, Any]], held_columns: Callable[[str], Columns]) -> None:
        """Take ways to the stored cursor and to a session's stored row, for what the files no longer say."""
        return

    def changes(self, cursor: Mapping[str, Any], versions: Mapping[str, str | None]) -> Changes:
        """Compare the files with the cursor of the last call, and with the versions of the sessions then present."""

    def changes_near(self, cursor: Mapping[str, Any], versions: Mapping[str, str | None]) -> Changes | None:
        """Do the same for these sessions and their relatives alone. None if that cannot be told by itself."""

    def newest(self, count: int) -> list[str]:
        """Guess quickly which sessions were active last, and add their relatives."""

    def sessions(self, ids: Sequence[str] | None = None) -> Iterator[IncomingSession]:
        """Give these sessions, or all, without their messages."""

    def read(self, versions: Mapping[str, str | None]) -> Iterator[IncomingSession]:
        """Give these sessions with their messages. With a version, a tail may do. One that has gone is skipped."""

    def records(self, ids: Sequence[int]) -> dict[int, Record]:
        """Give single messages, if the files number them and answer at once."""

    def pictures(self, records: Iterable[Record]) -> Iterable[Path]:
        """Find the picture files in the profile's folder that these messages name."""

    def retention(self) -> Retention: ...

    def close(self) -> None: ...


class MergedSession(NamedTuple):
    id: str
    outcome: MergeOutcome
    added: int = 0
    """How many messages the archive gained."""
