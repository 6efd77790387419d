"""One profile's history, opened.

`union`, `store` and `cache` are for this package alone. The layers above use the other methods, and the modules
beside this one.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from hermes_tui.api.stored import StoredRows
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UserError
from hermes_tui.index import cache_file
from hermes_tui.index.cache import Cache
from hermes_tui.index.catalogue.conditions import Condition, Marks
from hermes_tui.model.decode import is_hidden, summary_parts
from hermes_tui.model.lineage import Lineage
from hermes_tui.model.records import Conversation, Message, Session
from hermes_tui.model.small_talk import first_telling
from hermes_tui.model.transcript import Entry, Transcript, decode_piece
from hermes_tui.notes.file import NotesFile
from hermes_tui.notes.notes import Notes
from hermes_tui.readers.hermes.layout import prepare_own_database
from hermes_tui.readers.hermes.store import Store
from hermes_tui.readers.hermes.union import Union, kept_damage
from hermes_tui.system.folders import data_folder
from hermes_tui.text.i18n import N_, _, sentences
from hermes_tui.text.safe import one_line

PREVIEW_LENGTH = 160
READ_ONLY = N_("Nothing is written to a database while --read-only is on.")
_CANDIDATES_SHOWN = 10


class NoSession(UserError):
    """Nothing has that id or title."""


class Family(NamedTuple):
    """A conversation with its relatives, fresh from the database."""

    conversation: Conversation
    lineage: Lineage

    @property
    def parts(self) -> list[Session]:
        return [self.lineage.sessions[part] for part in self.conversation.chain]

    @property
    def root_id(self) -> str:
        """The listed conversation that this chain is, or belongs to."""
        return self.lineage.root_of(self.conversation.id)

    @property
    def is_subagent(self) -> bool:
        return self.root_id != self.conversation.id

    def at(self, session_id: str) -> "Family":
        """The same family, seen from the chain that holds `session_id`."""
        return Family(self.lineage.conversation(self.lineage.chain_start(session_id)), self.lineage)


def notes_file_for(profile: Profile | None) -> NotesFile:
    """The demo keeps its notes to itself."""
    return NotesFile((profile.folder if profile and profile.kind == "demo" else data_folder()) / "notes.db")


def notes_for(profile: Profile) -> Notes:
    """Our own profiles keep their notes when the data folder moves."""
    return Notes(notes_file_for(profile), profile.name if profile.kind == "own" else os.path.realpath(profile.database))


class Archive:
    def __init__(self, profile: Profile, *, read_only: bool = False) -> None:
        self.profile = profile
        self.read_only = read_only
        if profile.kind == "own" and not read_only:
            prepare_own_database(profile.database)
        if not profile.has_history:
            cache_file.remove_orphans()
            if profile.kind != "file":
                message = _("The profile “{name}” has no history yet: {path} does not exist.")
                raise UserError(message.format(name=profile.name, path=profile.database))
        self.union = Union(profile.database)
        self.notes = notes_for(profile)
        self.cache = Cache(self.union)
        self.stored = StoredRows(self.union)

    @property
    def store(self) -> Store:
        """Hermes' database alone, for what writes to it. History is read from `union`."""
        return self.union.require_hermes()

    @property
    def is_keeping(self) -> bool:
        return self.union.state.keeping

    @property
    def has_database(self) -> bool:
        """If not, all that it shows is kept."""
        return self.union.hermes is not None

    def refresh(self) -> None:
        """Take in what has changed. This costs one `stat` when nothing has."""
        self.cache.refresh()

    def without_waiting(self) -> AbstractContextManager[None]:
        """For reads that draw a frame: in this thread, a locked database is an error at once."""
        return self.union.without_waiting()

    def damage_report(self) -> str | None:
        union = self.union
        if union.kept_problem or (union.kept and union.kept.database.damaged):
            return union.kept_problem or kept_damage(union.kept_path)
        if union.hermes is None:
            return sentences(union.hermes_problem, _("Only kept history is shown."))
        database = union.hermes.database
        damaged = database.damaged or (database.damage.found_at() and self.cache.met_damage())
        message = _("{path} is damaged, so rows may be missing here. Run “hermes doctor”.")
        return message.format(path=self.profile.database) if damaged else None

    def tags(self) -> Mapping[str, Sequence[str]]:
        return self.notes.marks("tag")

    def marks(self) -> Marks:
        notes = self.notes
        return Marks(frozenset(notes.marks("pin")), frozenset(notes.marks("archive")), notes.marks("tag"))

    def size(self) -> int:
        """How many conversations it holds."""
        return self.cache.run(lambda: self.cache.catalogue.count(Condition()))

    def conversations(self, ids: Sequence[str]) -> list[Conversation]:
        found, marks = self.cache.run(lambda: self.cache.catalogue.conversations(ids)), self.marks()
        return [_with_marks(found[key], marks) for key in ids if key in found]

    def recent(self, wanted: int) -> list[Conversation]:
        """The latest conversations without the catalogue, for a first screen that does not wait for it."""
        return self.resolved(self.union.sessions.recently_active(wanted))

    def resolved(self, session_ids: Iterable[str]) -> list[Conversation]:
        """The conversations of these sessions' families, fresh from the database, the latest first."""
        found, marks = self.union.lineage(session_ids).conversations(), self.marks()
        return sorted(
            (_with_marks(each, marks) for each in found), key=lambda c: (c.last_active or 0, c.id), reverse=True
        )

    def has_session(self, session_id: str) -> bool:
        return bool(self.store.sessions.by_id([session_id]))

    def family(self, session_id: str) -> Family:
        """The chain that holds this session. For a sub-agent that is its own, not its conversation's."""
        lineage = self.union.lineage([session_id])
        if session_id not in lineage.sessions:
            raise NoSession(_("There is no session “{name}” in this profile.").format(name=one_line(session_id)))
        return Family(_with_marks(lineage.conversation(lineage.chain_start(session_id)), self.marks()), lineage)

    def find(self, name: str) -> tuple[Family, str]:
        """The conversation that an id, an id prefix or a title stands for, and the session that was named."""
        named = self.union.sessions.named(name) or self.union.sessions.named(name.strip())
        lineage = self.union.lineage(named or [name])
        by_root = {lineage.root_of(session_id): session_id for session_id in sorted(named, reverse=True)}
        if len(by_root) > 1:
            candidates = sorted(map(lineage.conversation, by_root), key=lambda each: -(each.last_active or 0))
            lines = [f"  {one_line(c.id)}  {one_line(self.heading(c), 60)}" for c in candidates[:_CANDIDATES_SHOWN]]
            lines += ["  …"] * (len(candidates) > _CANDIDATES_SHOWN)
            message = _("“{name}” could mean {count} conversations:").format(name=one_line(name), count=len(candidates))
            raise UserError("\n".join([message, *lines]))
        root, session_id = by_root.popitem() if by_root else (name, name)
        return self.family(root), session_id

    def transcript(self, chain: Sequence[str]) -> Transcript:
        return self.union.messages.transcript(chain)

    def messages(self, transcript: Transcript) -> Iterator[tuple[Entry, Message]]:
        """All of a transcript, in bounded memory."""
        for batch in self.stored.batches(transcript.entries, lambda entry: [entry.id]):
            yield from transcript.messages(batch)

    def preview(self, conversation: Conversation) -> str:
        return one_line(self.first_prompt(conversation), PREVIEW_LENGTH)

    def first_prompt(self, conversation: Conversation) -> str:
        """The first thing that the user really typed, passing over greetings."""
        rows = (row for part in conversation.chain for row in self.union.messages.opening_prompts(part))
        shown = (decode_piece(row, "carried" if summary_parts(row) else "whole") for row in rows if not is_hidden(row))
        return first_telling(message.words for message in shown if message.is_prompt and message.text)

    def heading(self, conversation: Conversation) -> str:
        return one_line(conversation.title or "") or self.preview(conversation) or _("(empty)")

    def require_writable(self) -> None:
        if self.read_only:
            raise UserError(_(READ_ONLY))

    def close(self) -> None:
        self.cache.close()
        self.notes.file.close()
        self.union.close()


def _with_marks(conversation: Conversation, marks: Marks) -> Conversation:
    pinned, archived = conversation.id in marks.pinned, conversation.id in marks.archived
    if not pinned and not archived:
        return conversation
    return conversation._replace(pinned=conversation.pinned or pinned, archived=conversation.archived or archived)
