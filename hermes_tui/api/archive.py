"""One profile's history, opened: what the front ends read it through."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from hermes_tui.api.storage import Folders, folders_for, has_history, remove_orphans
from hermes_tui.api.syncing import SMALL_BACKLOG, Syncer
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import CancelCheck, ReportProgress, StoreError, UserError, never_cancelled, unreported
from hermes_tui.index.catalogue import Condition, Marks, Preview
from hermes_tui.model.records import Conversation, Message, Session
from hermes_tui.notes.notes import NOTES_NAME, Notes, NotesFile
from hermes_tui.system.folders import data_folder, name_for, shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import N_, _, sentences
from hermes_tui.text.safe import one_line, valid_unicode

if TYPE_CHECKING:
    from hermes_tui.archive.reading import Records
    from hermes_tui.index.text.indexer import Arriving
    from hermes_tui.index.text.text_index import TextIndex
    from hermes_tui.model.lineage import Lineage
    from hermes_tui.model.transcript import Entry, Transcript
    from hermes_tui.readers.hermes.store import Store

T = TypeVar("T")

PREVIEW_LENGTH = 160
READ_ONLY = N_("Nothing is written to a database while --read-only is on.")
_CANDIDATES_SHOWN = 10


class NoSession(UserError):
    """Nothing has that id or title."""


class Family(NamedTuple):
    """A conversation with its relatives."""

    conversation: Conversation
    lineage: "Lineage"

    @property
    def parts(self) -> list[Session]:
        return [self.lineage.sessions[part] for part in self.conversation.chain]

    @property
    def members(self) -> tuple[str, ...]:
        return self.conversation.chain + self.conversation.subagents

    @property
    def root_id(self) -> str:
        """The listed conversation that this chain is, or belongs to."""
        return self.lineage.root_of(self.conversation.id)

    @property
    def is_subagent(self) -> bool:
        return self.root_id != self.conversation.id

    @property
    def in_trash(self) -> bool:
        return self.lineage.conversation(self.root_id).deleted

    def outside_trash(self) -> "Family":
        """Give this family, unless its conversation is in the trash."""
        if self.in_trash:
            raise NoSession(_("That conversation is in the trash."))
        return self

    def at(self, session_id: str) -> "Family":
        """Give the same family, seen from the chain that holds `session_id`."""
        return Family(self.lineage.conversation(self.lineage.chain_start(session_id)), self.lineage)


def notes_file_for(profile: Profile | None) -> NotesFile:
    """Give the notes file. The demo has one of its own."""
    return NotesFile((profile.folder if profile and profile.kind == "demo" else data_folder()) / NOTES_NAME)


def _identity(notes_key: str) -> str:
    return name_for(Path(os.sep, notes_key))


class Archive:
    """One profile's part of the archive and of the index, opened for a front end.

    `syncer`, `catalogue` and `store` are for this package alone.
    """

    def __init__(self, profile: Profile, *, read_only: bool = False, folders: Folders | None = None) -> None:
        """Open a profile. With `folders`, it may be one that has no history yet."""
        self.profile = profile
        self.read_only = read_only
        if profile.kind == "own" and not read_only:
            from hermes_tui.readers.hermes.own_profiles import prepare_own_database

            prepare_own_database(profile.database)
        if not (folders or has_history(profile)):
            remove_orphans()
            message = _("The profile “{name}” has no history yet: {path} does not exist.")
            message = _("{path} does not exist.") if profile.kind == "file" else message
            raise StoreError(message.format(name=profile.name, path=profile.database))
        self.syncer = Syncer(profile, folders or folders_for(profile), lambda key: Notes(notes_file_for(profile), key))
        self.folders = self.syncer.folders
        self.notes = self.syncer.notes
        self.catalogue = self.syncer.catalogue
        try:
            if folders is None:
                self.syncer.require_readable()
        except UserError:
            self.close()
            raise

    @property
    def records(self) -> "Records":
        """The sessions and messages as they are stored."""
        return self.syncer.records

    @property
    def store(self) -> "Store":
        """Hermes' database itself, for what writes to it."""
        from hermes_tui.readers.hermes.reader import HermesReader

        if not isinstance(reader := self.syncer.reader, HermesReader):
            raise UserError(_("Only Hermes' conversations can be changed here."))
        return reader.store

    @property
    def is_keeping(self) -> bool:
        return bool(self.syncer.state().keeping) and self.folders.lasts

    @property
    def has_database(self) -> bool:
        """Whether Hermes' database can be read. If not, all that is shown is only here."""
        with suppress_and_log(UserError):
            return bool(self.store)
        return False

    @property
    def path(self) -> Path:
        """Where the archive's file is."""
        return self.syncer.file.path

    @property
    def vectors_path(self) -> Path:
        return self.folders.cache / "vectors" / f"{self.identity}.db"

    def run(self, work: Callable[[], T]) -> T:
        """Do work that reads the index or the archive, mending either if it proves damaged."""
        return self.syncer.run(work)

    def refresh(self, progress: ReportProgress = unreported) -> None:
        """Take in what has changed, but for a large backlog of messages. This costs a few `stat`s when nothing has."""
        self.syncer.refresh(progress)

    def copy_everything(self, progress: ReportProgress = unreported) -> None:
        """Wait until the archive holds every message that the last refresh found."""
        if self.syncer.uncopied():
            self.syncer.refresh(progress, backlog=inf)

    def update_index(self, progress: ReportProgress = unreported) -> None:
        """Sync everything, and wait until all of it can be searched."""
        self.syncer.refresh(progress, backlog=SMALL_BACKLOG)
        if self.syncer.uncopied() and not self.syncer.behind:
            from hermes_tui.api.start_builder import copying_in_background

            with copying_in_background(self.syncer) as arriving:
                self.run(lambda: self.index_text(progress, arriving))
            self.copy_everything(progress)  # Whatever stopped the other process is met and reported here.
        remove_orphans()
        self.syncer.after_new_index = self.index_text
        self.run(lambda: self.index_text(progress))

    def index_text(
        self,
        progress: ReportProgress = unreported,
        arriving: "Arriving | None" = None,
        *,
        wait: bool = True,
        purge: bool = True,
        refill: bool = True,
    ) -> bool:
        """Bring the text index up to date with the archive. False if another process is at it and we do not wait."""
        from hermes_tui.index.text.text_index import TextIndex

        text = TextIndex(self.catalogue)
        if not (arriving or text.backlog() or (purge and text.holds_deleted_text())):
            return True
        from hermes_tui.index.recall.vector_file import purge_vectors
        from hermes_tui.index.text.indexer import Arriving, Indexer

        indexer = Indexer(self.records, self.catalogue, lambda: purge_vectors(self.vectors_path, self.catalogue))
        run = partial(indexer.run, progress, arriving or Arriving(), wait=wait, purge=purge, refill=refill)
        return self.syncer.unless_full(run)

    def purge_index(self, *, rewrite: bool = False) -> None:
        """Have text that has gone leave the index's file and the vectors. An index that was never built stays so."""
        if self.catalogue.file.query("SELECT 1 FROM shards WHERE profile = ? LIMIT 1", (self.catalogue.profile,)):
            self.index_text()
        elif rewrite:
            self.vectors_path.unlink(missing_ok=True)
        if rewrite:
            self.catalogue.file.scrub(rewrite=True)

    def recent(self, count: int) -> list[Conversation]:
        """Give the latest conversations of any kind."""
        return self.conversations(self.run(lambda: self.catalogue.ids(Condition("NOT deleted"), limit=count)))

    def text_index(self, check_cancelled: CancelCheck = never_cancelled, *, wait: bool = True) -> "TextIndex":
        """Give the text index. With `wait`, it first catches up with all that the last refresh found."""
        from hermes_tui.index.text.text_index import TextIndex

        if wait:
            self.copy_everything(lambda _done, _total: check_cancelled())
            self.index_text(lambda _done, _total: check_cancelled(), purge=False)
        return TextIndex(self.catalogue)

    def is_indexing(self) -> bool:
        """Whether a search that does not wait would miss something."""
        return bool(self.syncer.uncopied() or self.text_index(wait=False).backlog())

    def snapshot(self) -> AbstractContextManager[object]:
        """Have this thread read the archive in one state, whatever is synced meanwhile."""
        return self.syncer.file.transaction()

    def damage_report(self) -> str | None:
        """Say what is wrong with the agent's files, or keeps the archive from following them."""
        syncer, state = self.syncer, self.syncer.state()
        problem = None if syncer.file.is_only_imported(state) else state.problem
        if problem and not syncer.is_present():
            problem = sentences(problem, _("Only what the archive holds is shown."))
        return syncer.behind or problem or syncer.folders.problem

    def announcement(self) -> str | None:
        """Say that keeping is on, the first time that this is asked for one of an agent's profiles."""
        file, state = self.syncer.file, self.syncer.state()
        if state.announced or self.profile.kind == "demo" or self.profile.is_foreign or not self.is_keeping:
            return None
        with suppress_and_log(StoreError), file.writing(timeout=1):
            is_first = not any(row.announced for row in file.profiles() if row.agent == state.agent)
            file.update_profile(state.number, announced=True)
            message = _("Keeping is on: your history is copied to {path}. “hermes-tui keep off” stops that.")
            return message.format(path=shown_path(file.path)) if is_first else None
        return None

    def backlog_report(self) -> str | None:
        if not (self.is_keeping and (rows := self.syncer.uncopied())):
            return None
        return _("About {n} messages are not in the archive yet. “hermes-tui keep” copies them.").format(n=f"{rows:,}")

    @property
    def identity(self) -> str:
        """A short name for the profile, which outlasts a move or a new name."""
        return _identity(self.syncer.state().notes_key)

    def other_identities(self) -> dict[str, str]:
        """Give the name of each other profile in this archive, by its identity."""
        rows = self.syncer.file.profiles()
        return {_identity(row.notes_key): row.name for row in rows if row.number != self.catalogue.profile}

    def tags(self) -> Mapping[str, Sequence[str]]:
        return self.notes.marks("tag")

    def marks(self) -> Marks:
        notes = self.notes
        return Marks(frozenset(notes.marks("pin")), frozenset(notes.marks("archive")), notes.marks("tag"))

    def size(self) -> int:
        """Count its conversations, without the trash."""
        return self.run(lambda: self.catalogue.count(Condition("NOT deleted")))

    def conversations(self, ids: Sequence[str], *, with_trash: bool = False) -> list[Conversation]:
        """Load conversations with the user's marks. One in the trash comes without its words, unless `with_trash`."""
        found, marks = self.run(lambda: self.catalogue.conversations(ids)), self.marks()
        marked = (_with_marks(found[key], marks) for key in ids if key in found)
        return [
            each._replace(title=_("(in the trash)"), cwd=None) if each.deleted and not with_trash else each
            for each in marked
        ]

    def has_session(self, session_id: str) -> bool:
        return bool(self.store.sessions([session_id]))

    def family(self, session_id: str, *, exactly: bool = False, at_once: bool = False) -> Family:
        """Give the chain that holds this session, as the agent has it now. For a sub-agent that is its own chain.

        Relatives that are in the trash are left out. A long chain is compared with the agent's files at most once a
        minute: always if it is wanted `exactly`, and not now if it is wanted `at_once`.
        """

        def resolve() -> Family:
            lineage = self.syncer.lineage(session_id)
            if session_id not in lineage.sessions:
                raise NoSession(_("There is no session “{name}” in this profile.").format(name=one_line(session_id)))
            trash = {lineage.root_of(key) for key, each in lineage.sessions.items() if each.deleted}
            if trash := trash - {lineage.root_of(session_id)}:
                from hermes_tui.model.lineage import Evidence, Lineage

                others = [each for key, each in lineage.sessions.items() if lineage.root_of(key) not in trash]
                lineage = Lineage(others, Evidence(self.records.rows_by))
            return Family(_with_marks(lineage.conversation(lineage.chain_start(session_id)), self.marks()), lineage)

        self.syncer.refresh_near([session_id])
        family = self.run(resolve)
        has_changed = self.syncer.compare(family.members, surely=exactly, unless_long=at_once)
        return self.run(resolve) if has_changed else family

    def may_differ(self, family: Family) -> bool:
        """Whether the agent's files have changed since this chain was last compared with them."""
        return self.syncer.may_differ(family.members)

    def find(self, name: str, *, with_trash: bool = False) -> tuple[Family, str]:
        """Find the conversation that an id, an id prefix or a title stands for, and the session that was named.

        The trash is found only `with_trash`, and only by an exact id.
        """
        name = valid_unicode(name)
        is_id = name in self.run(lambda: self.records.sessions([name]))
        self.syncer.refresh_near([name]) if is_id else self.refresh()
        self.syncer.derive()
        if with_trash and (owner := self.run(lambda: self.catalogue.owners([name])).get(name)):
            return self.family(owner), name
        named = self.run(lambda: self.catalogue.named(name) or self.catalogue.named(name.strip().removesuffix("…")))
        by_root = {named[session_id]: session_id for session_id in sorted(named, reverse=True)}
        if len(by_root) > 1:
            candidates = sorted(self.conversations([*by_root]), key=lambda each: -(each.last_active or 0))
            raise Ambiguous(self, name, candidates)
        if not by_root:
            raise NoSession(_("There is no session “{name}” in this profile.").format(name=one_line(name)))
        root, session_id = by_root.popitem()
        return self.family(root), session_id

    def transcript(self, chain: Sequence[str]) -> "Transcript":
        return self.records.transcript(chain)

    def messages(self, transcript: "Transcript") -> "Iterator[tuple[Entry, Message]]":
        """Go through all of a transcript, in bounded memory."""
        for batch in self.records.batches(transcript.entries, lambda entry: [entry.id]):
            yield from transcript.messages(batch)

    def previews(self, conversations: Sequence[Conversation]) -> dict[str, str]:
        """Give the start of each one's first prompt, as the agent has it now."""

        def read(generation: int) -> tuple[object, dict[str, Preview]]:
            """Give the catalogue's version, and the previews. One that is made here has yet to be compared."""
            known = self.catalogue.previews([each.id for each in conversations])
            lacking = [each for each in conversations if each.id not in known]
            self.syncer.copy([part for each in lacking for part in each.chain])
            version = self.catalogue.version()
            for each in lacking:
                text = self._first_prompt(each, ids := list[int]())
                known[each.id] = Preview(one_line(text, PREVIEW_LENGTH), ids, generation - 1)
            return version, known

        def load() -> dict[str, str]:
            generation = self.syncer.state().generation
            version, known = read(generation)
            if unsure := {key: each for key, each in known.items() if each.generation != generation}:
                if self.syncer.compare_messages([key for each in unsure.values() for key in each.message_ids]):
                    version, known = read(generation)
                with suppress_and_log(StoreError):
                    self.catalogue.put_previews({k: known[k]._replace(generation=generation) for k in unsure}, version)
            return {key: each.text for key, each in known.items()}

        return self.run(load)

    def preview(self, conversation: Conversation) -> str:
        return self.previews([conversation])[conversation.id]

    def first_prompt(self, conversation: Conversation) -> str:
        """Give the first thing that the user really typed, passing over greetings."""
        self.syncer.copy(conversation.chain)
        return self._first_prompt(conversation, [])

    def _first_prompt(self, conversation: Conversation, read: list[int]) -> str:
        from hermes_tui.model.decode import is_hidden, summary_parts
        from hermes_tui.model.small_talk import first_telling
        from hermes_tui.model.transcript import decode_piece

        def typed() -> Iterator[str]:
            for row in (row for part in conversation.chain for row in self.records.rows_by(part, "user")):
                message = decode_piece(row, "carried" if summary_parts(row) else "whole")
                if message.is_prompt and message.text and not is_hidden(row):
                    read.append(row.id)
                    yield message.words

        return first_telling(typed())

    def heading(self, conversation: Conversation) -> str:
        """Give a conversation's title, or else the start of its first prompt."""
        return one_line(conversation.title or "") or self.preview(conversation) or _("(empty)")

    def require_writable(self) -> None:
        if self.read_only:
            raise UserError(_(READ_ONLY))
        if self.profile.kind == "machine":
            raise UserError(
                _("“{name}” is another machine's history, and is read-only.").format(name=self.profile.name)
            )

    def close(self) -> None:
        self.notes.file.close()
        self.syncer.close()


class Ambiguous(UserError):
    """A name fits several conversations."""

    def __init__(self, archive: Archive, name: str, candidates: Sequence[Conversation]) -> None:
        self.archive, self.name, self.candidates = archive, name, candidates
        super().__init__(self.worded(archive.heading))

    def worded(self, heading: Callable[[Conversation], str]) -> str:
        lines = [f"  {one_line(c.id)}  {one_line(heading(c), 60)}" for c in self.candidates[:_CANDIDATES_SHOWN]]
        lines += ["  …"] * (len(self.candidates) > _CANDIDATES_SHOWN)
        message = _("“{name}” could mean {count} conversations:").format(
            name=one_line(self.name), count=len(self.candidates)
        )
        return "\n".join([message, *lines])


def _with_marks(conversation: Conversation, marks: Marks) -> Conversation:
    pinned, archived = conversation.id in marks.pinned, conversation.id in marks.archived
    if not pinned and not archived:
        return conversation
    return conversation._replace(pinned=conversation.pinned or pinned, archived=conversation.archived or archived)
