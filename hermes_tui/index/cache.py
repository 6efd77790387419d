"""One database's catalogue and text index: opened when needed, mended when damaged, and done without if need be."""

import threading
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypeVar

from hermes_tui.errors import ReportProgress, UserError, unreported
from hermes_tui.index import cache_file
from hermes_tui.index.cache_file import CacheFailure, CacheReplaced
from hermes_tui.index.catalogue.catalogue import Catalogue
from hermes_tui.index.text.fts import best_engine
from hermes_tui.index.text.text_index import TextIndex
from hermes_tui.readers.hermes.union import Union
from hermes_tui.system.log import handled, tolerating
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    from hermes_tui.index.calls.ledger import Ledger

T = TypeVar("T")


class Cache:
    def __init__(self, store: Union) -> None:
        self._store = store
        self.folder = cache_file.folder_for(store.path)
        self.problem: str | None = None
        self._catalogue: Catalogue | None = None
        self._index: TextIndex | None = None
        self._ledger: Ledger | None = None
        self._syncing = threading.RLock()
        self._opening = threading.Lock()

    def _open(self) -> Catalogue:
        with self._opening:
            if self._catalogue is None:
                try:
                    cache_file.label_folder(self._store.path)
                except OSError as error:
                    self.problem = error.strerror
                engine = None if self.problem else best_engine()
                self._index = TextIndex(self.folder, engine) if engine else None
                self._catalogue = Catalogue(self._store, None if self.problem else self.folder)
            return self._catalogue

    @property
    def catalogue(self) -> Catalogue:
        return self._catalogue or self._open()

    @property
    def index(self) -> TextIndex | None:
        """None where it cannot be kept; searches then read the database."""
        self._open()
        return self._index

    @property
    def ledger(self) -> "Ledger":
        from hermes_tui.index.calls.ledger import Ledger  # Only the stats need it.

        self._open()
        with self._opening:
            self._ledger = self._ledger or Ledger(self._store, None if self.problem else self.folder)
            return self._ledger

    def run(self, work: Callable[[], T]) -> T:
        """Do work that uses the cache. A damaged cache is started afresh, and an unusable one is done without."""
        discarded: set[object] = set()
        resync = False
        while True:
            try:
                if resync:
                    with self._syncing:
                        self.catalogue.sync.run()
                return work()
            except CacheReplaced as error:
                handled(error)
                resync = True
                with tolerating(OSError):
                    cache_file.label_folder(self._store.path)
            except CacheFailure as failure:
                handled(failure.__cause__ or failure)
                if failure.file.path is None:
                    raise UserError(_("The cache failed: {reason}.").format(reason=failure)) from failure
                resync = True
                if failure.damaged and failure.file not in discarded:
                    discarded.add(failure.file)
                    failure.file.discard()
                    continue
                self.problem, self._index, self._ledger = str(failure), None, None
                if failure.file is self.catalogue.file:
                    self._catalogue = Catalogue(self._store, None)

    def refresh(self) -> None:
        """Bring the catalogue up to date. This costs one `stat` when nothing has changed."""
        with self._syncing:
            self.run(lambda: self.catalogue.sync.run())

    def is_current(self) -> bool:
        """Whether `refresh` would find nothing to do."""
        with tolerating(CacheFailure):
            return self.catalogue.sync.is_current(self._store.refresh())
        return False

    def take_in_appends(self) -> bool:
        """The quick part of `refresh`, whatever the archive's size. False if there was nothing that it could do."""
        with self._syncing:
            return self.run(lambda: self.catalogue.sync.take_in_appends())

    def update_index(self, progress: ReportProgress = unreported, *, wait: bool = True, purge: bool = True) -> bool:
        """False if another process is at it and we were not to wait."""

        def update() -> bool:
            index = self.index
            if index is None:
                return True
            if index.current_backlog(self.catalogue).is_empty and not (purge and index.holds_deleted_text()):
                return True
            from hermes_tui.index.recall.vector_file import purge_vectors
            from hermes_tui.index.text.indexer import Indexer  # A search of a current index does without it.

            indexer = Indexer(self._store, self.catalogue, index, lambda: purge_vectors(self.folder, index.file))
            return indexer.run(progress, wait=wait, purge=purge)

        return self.run(update)

    def mark_stale(self, conversation_ids: Collection[str]) -> None:
        """Have these conversations read again, because the index turned out to differ from them."""
        self.run(lambda: index.mark_stale(conversation_ids) if (index := self.index) else None)

    def met_damage(self) -> bool:
        """Whether it was built from a damaged database, as far as it has been opened."""
        with tolerating(CacheFailure):
            if self._catalogue:
                return self._catalogue.meta().get("damaged") or bool(self._index and self._index.met_damage())
        return False

    def close(self) -> None:
        for part in (self._catalogue, self._index, self._ledger):
            if part is not None:
                part.file.close()
