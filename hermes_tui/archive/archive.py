"""One profile's history. Everything above this layer reads through here."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from hermes_tui.config.folders import data_folder
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UserError
from hermes_tui.history.decode import is_hidden, summary_parts
from hermes_tui.history.lineage import Lineage
from hermes_tui.history.records import Conversation, Session
from hermes_tui.history.transcript import Transcript, decode_piece
from hermes_tui.index import cache_file
from hermes_tui.index.cache_file import CacheFailure, CacheReplaced
from hermes_tui.index.catalogue import Catalogue, Marks
from hermes_tui.index.fts import best_engine
from hermes_tui.index.text_index import TextIndex
from hermes_tui.notes.file import NotesFile
from hermes_tui.notes.notes import Notes
from hermes_tui.store.store import Store
from hermes_tui.text.i18n import N_, _
from hermes_tui.text.safe import one_line

Result = TypeVar("Result")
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


class Archive:
    def __init__(self, profile: Profile, *, read_only: bool = False) -> None:
        self.profile = profile
        self.read_only = read_only
        if profile.kind == "own" and not read_only:
            from hermes_tui.store.layout import prepare_own_database

            prepare_own_database(profile.database)
        if not profile.exists:
            cache_file.remove_orphans()
            if profile.kind != "file":
                message = _("The profile “{name}” has no history yet: {path} does not exist.")
                raise UserError(message.format(name=profile.name, path=profile.database))
        self.store = Store(profile.database)
        # Our own profiles keep their notes when the data folder moves.
        owner = profile.name if profile.kind == "own" else os.path.realpath(profile.database)
        self.notes = Notes(notes_file_for(profile), owner)
        self.cache_folder = cache_file.folder_for(profile.database)
        self.cache_problem: str | None = None
        self._catalogue: Catalogue | None = None
        self._index: TextIndex | None = None
        self._syncing = threading.RLock()
        self._opening = threading.Lock()

    def _open_cache(self) -> Catalogue:
        with self._opening:
            if self._catalogue is None:
                try:
                    cache_file.label_folder(self.profile.database)
                except OSError as error:
                    self.cache_problem = error.strerror
                engine = None if self.cache_problem else best_engine()
                self._index = TextIndex(self.cache_folder, engine) if engine else None
                self._catalogue = Catalogue(self.store, None if self.cache_problem else self.cache_folder)
            return self._catalogue

    @property
    def catalogue(self) -> Catalogue:
        return self._catalogue or self._open_cache()

    @property
    def index(self) -> TextIndex | None:
        """None where it cannot be kept; searches then read the database."""
        self._open_cache()
        return self._index

    def cached(self, work: Callable[[], Result]) -> Result:
        """Do work that uses the cache. A damaged cache is started afresh, and an unusable one is done without."""
        discarded: set[object] = set()
        resync = False
        while True:
            try:
                if resync:
                    with self._syncing:
                        self.catalogue.sync.run()
                return work()
            except CacheReplaced:
                resync = True
                with suppress(OSError):
                    cache_file.label_folder(self.profile.database)
            except CacheFailure as failure:
                if failure.file.path is None:
                    raise UserError(_("The cache failed: {reason}.").format(reason=failure)) from failure
                resync = True
                if failure.damaged and failure.file not in discarded:
                    discarded.add(failure.file)
                    failure.file.discard()
                    continue
                self.cache_problem, self._index = str(failure), None
                if failure.file is self.catalogue.file:
                    self._catalogue = Catalogue(self.store, None)

    def refresh(self) -> None:
        """Bring the catalogue up to date. This costs one `stat` when nothing has changed."""
        with self._syncing:
            self.cached(lambda: self.catalogue.sync.run())

    def take_in_appends(self) -> bool:
        """The quick part of `refresh`, whatever the archive's size. False if there was nothing that it could do."""
        with self._syncing:
            return self.cached(lambda: self.catalogue.sync.take_in_appends())

    def update_index(
        self, progress: Callable[[int, int], None] = lambda done, total: None, *, wait: bool = True, purge: bool = True
    ) -> bool:
        """False if another process is at it and we were not to wait."""

        def update() -> bool:
            index = self.index
            if index is None:
                return True
            if index.current_backlog(self.catalogue).is_empty and not (purge and index.holds_deleted_text()):
                return True
            from hermes_tui.index.indexer import Indexer

            return Indexer(self.store, self.catalogue, index).run(progress, wait=wait, purge=purge)

        return self.cached(update)

    def damage_report(self) -> str | None:
        database = self.store.database
        damaged, found_at = database.damaged, database.damage.found_at()
        with suppress(CacheFailure):
            if self._catalogue and found_at and not damaged:
                damaged = self._catalogue.meta().get("damaged") or bool(self._index and self._index.met_damage())
        message = _("{path} is damaged, so rows may be missing here. Nothing was changed; run “hermes doctor”.")
        return message.format(path=self.profile.database) if damaged else None

    def marks(self) -> Marks:
        notes = self.notes
        return Marks(frozenset(notes.marks("pin")), frozenset(notes.marks("archive")), notes.marks("tag"))

    def conversations(self, ids: Sequence[str]) -> list[Conversation]:
        found, marks = self.cached(lambda: self.catalogue.conversations(ids)), self.marks()
        return [_with_marks(found[key], marks) for key in ids if key in found]

    def recent(self, wanted: int) -> list[Conversation]:
        """The latest conversations without the catalogue, for a first screen that does not wait for it."""
        found, marks = self.store.lineage(self.store.sessions.recently_active(wanted)).conversations(), self.marks()
        return sorted(
            (_with_marks(each, marks) for each in found), key=lambda c: (c.last_active or 0, c.id), reverse=True
        )

    def family(self, session_id: str) -> Family:
        """The chain that holds this session. For a sub-agent that is its own, not its conversation's."""
        lineage = self.store.lineage([session_id])
        if session_id not in lineage.sessions:
            raise NoSession(_("There is no session “{name}” in this profile.").format(name=one_line(session_id)))
        return Family(_with_marks(lineage.conversation(lineage.chain_start(session_id)), self.marks()), lineage)

    def find(self, name: str) -> tuple[Family, str]:
        """The conversation that an id, an id prefix or a title stands for, and the session that was named."""
        named = self.store.sessions.named(name) or self.store.sessions.named(name.strip())
        lineage = self.store.lineage(named or [name])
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
        return self.store.messages.transcript(chain)

    def preview(self, conversation: Conversation) -> str:
        return one_line(self.first_prompt(conversation), PREVIEW_LENGTH)

    def first_prompt(self, conversation: Conversation) -> str:
        """The first thing that the user really typed."""
        for part in conversation.chain:
            for row in self.store.messages.opening_prompts(part):
                message = decode_piece(row, "carried" if summary_parts(row) else "whole")
                if message.is_prompt and message.text and not is_hidden(row):
                    return message.words
        return ""

    def heading(self, conversation: Conversation) -> str:
        return one_line(conversation.title or "") or self.preview(conversation) or _("(empty)")

    def require_writable(self) -> None:
        if self.read_only:
            raise UserError(_(READ_ONLY))

    def close(self) -> None:
        for cache in (self._catalogue, self._index):
            if cache is not None:
                cache.file.close()
        self.notes.file.close()
        self.store.close()


def _with_marks(conversation: Conversation, marks: Marks) -> Conversation:
    pinned, archived = conversation.id in marks.pinned, conversation.id in marks.archived
    if not pinned and not archived:
        return conversation
    return conversation._replace(pinned=conversation.pinned or pinned, archived=conversation.archived or archived)
