"""Turning a transcript's messages into the documents that are searched."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hermes_tui.model.decode import searched_text
from hermes_tui.model.records import Message, ToolCall
from hermes_tui.model.transcript import Entry, RowPart, Transcript
from hermes_tui.query.language import ROLES, Query
from hermes_tui.query.terms import SPOKEN_WEIGHT
from hermes_tui.text.fold import fold

PIECES: tuple[RowPart, ...] = ("whole", "summary", "carried")
TOOL_SEPARATOR = "\x01"
_WEIGHTS = {"user": 10, "assistant": SPOKEN_WEIGHT, "summary": 5, "notice": 4, "tool": 3}


class SearchedMessage(NamedTuple):
    """A message as the index holds it."""

    message_id: int
    piece: int
    role: int
    weight: int
    tools: str
    """The names of the tools called or answered, each between separators."""
    text: str

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.text.encode(), self.role)


def _document(entry: Entry, message: Message, tool_names: Sequence[str]) -> SearchedMessage:
    role = message.role if message.kind == "message" else message.kind
    weight = _WEIGHTS["tool" if role == "assistant" and not message.text else role]
    tools = TOOL_SEPARATOR.join(("", *map(fold, tool_names), "")) if tool_names else ""
    return SearchedMessage(
        entry.id, PIECES.index(entry.piece), ROLES.index(role), weight, tools, searched_text(message)
    )


def documents(transcript: Transcript) -> Iterator[SearchedMessage]:
    return (document for _entry, _message, document in with_documents(transcript, transcript.entries))


def with_documents(
    transcript: Transcript, entries: Sequence[Entry]
) -> Iterator[tuple[Entry, Message, SearchedMessage]]:
    """Yield these entries with their messages and documents.

    Old Hermes leaves the tool's name off a result, so `entries` must not start after a result's call.
    """
    calls: Sequence[ToolCall] = ()
    for entry, message in transcript.messages(entries):
        calls = message.calls or calls
        own = [call for call in calls if call.id == (message.call_id or "")] if entry.role == "tool" else message.calls
        names = [message.tool_name] if message.tool_name else [part.name for call in own for part in call.parts]
        yield entry, message, _document(entry, message, list(filter(None, names)))


class Scope(NamedTuple):
    """The messages in which terms are looked for, from `role:` and `tool:`."""

    roles: frozenset[int] = frozenset(range(len(ROLES)))
    tools: tuple[str, ...] = ()

    @classmethod
    def of(cls, query: Query) -> "Scope":
        def numbers(negated: bool) -> set[int]:
            names = [name for each in query.filtered_by("role") if each.negated == negated for name in each.values]
            return {ROLES.index("notice" if name == "system" else name) for name in names}

        tools = (name for each in query.filtered_by("tool") if not each.negated for name in each.values)
        roles = (numbers(False) or cls().roles) - numbers(True)
        return cls(frozenset(roles), tuple(TOOL_SEPARATOR + name + TOOL_SEPARATOR for name in tools))

    @property
    def covers_titles(self) -> bool:
        return not self.tools and len(self.roles) >= len(ROLES) - 1 and ROLES.index("user") in self.roles

    def takes_tools(self, tools: str) -> bool:
        return not self.tools or any(tool in tools for tool in self.tools)

    def holds(self, document: SearchedMessage) -> bool:
        return document.role in self.roles and self.takes_tools(document.tools)

    def sql(self) -> tuple[str, tuple[str, ...]]:
        """Give the condition on `docs d`, and its parameters."""
        conditions = ["d.shown"]
        if len(self.roles) < len(ROLES):
            conditions.append(f"d.role IN ({','.join(map(str, self.roles))})")
        if self.tools:
            conditions.append("(" + " OR ".join(["instr(d.tools, ?)"] * len(self.tools)) + ")")
        return " AND ".join(conditions), self.tools
