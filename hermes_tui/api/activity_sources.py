"""Activity from the index as far as that is current, and from the database for the rest."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from hermes_tui.errors import Checkpoint
from hermes_tui.index.activity.recording import Recorded, Recorder
from hermes_tui.index.activity.table import ActivityTable
from hermes_tui.index.cache import Cache
from hermes_tui.index.cache_file import CacheFile
from hermes_tui.index.catalogue.catalogue import Chain
from hermes_tui.index.text.text_index import ACTIVITY_TABLES
from hermes_tui.readers.hermes.union import Union

_SHORT_BACKLOG = 2000


class ActivitySources(NamedTuple):
    tables: list[ActivityTable]
    partial: bool
    """Whether chains that the index still lacks were left out."""


def _read_into(file: CacheFile, store: Union, chains: Iterable[Chain], checkpoint: Checkpoint) -> None:
    with file.transaction(write=True) as connection:

        def execute(sql: str, *values: object) -> None:
            connection.execute(sql, values)

        for number, chain in enumerate(chains):
            sql = "INSERT INTO chains (number, root, conversation) VALUES (?, ?, ?)"
            execute(sql, number, chain.root, chain.conversation)
            transcript = store.messages.transcript(chain.parts)
            recorder = Recorder(store, execute, (number, chain.root), transcript.entries, Recorded())
            for entry, message in transcript.messages():
                checkpoint()
                recorder.add(entry, message)
            recorder.finish()


@contextmanager
def open_activity(
    store: Union, cache: Cache, conversations: Collection[str] | None, checkpoint: Checkpoint, *, patient: bool
) -> Iterator[ActivitySources]:
    """With None, of all conversations. Unless `patient`, a long backlog is left out."""
    catalogue, index = cache.catalogue, cache.index
    if index and patient and conversations is not None and len(conversations) == 1:
        # The reader asks at every step, and during a first build the whole backlog is slow to work out.
        if index.covers(next(iter(conversations)), catalogue.chains_of(conversations)):
            yield ActivitySources([ActivityTable(index.file, conversations)], partial=False)
            return
        index = index if index.has_begun(*conversations) else None
    backlog = index and index.current_backlog(catalogue)
    if index and backlog and 0 < backlog.rows < _SHORT_BACKLOG:
        # Quicker than reading a long conversation again for its one new message.
        cache.update_index(lambda done, total: checkpoint(), purge=False)
        index = cache.index
        backlog = index and index.current_backlog(catalogue)
    if index and backlog:
        tables = [ActivityTable(index.file, conversations, backlog.stale_roots)]
        wanted = None if conversations is None else set(conversations)
        roots = [root for root, owner in backlog.outdated.items() if wanted is None or owner in wanted]
        if not roots or not patient:
            yield ActivitySources(tables, partial=bool(roots))
            return
        unindexed = catalogue.chains_at(roots)
    else:
        tables, unindexed = [], catalogue.chains() if conversations is None else catalogue.chains_of(conversations)
    with ExitStack() as stack:
        file = stack.enter_context(closing(CacheFile(None, 1, ACTIVITY_TABLES)))
        _read_into(file, store, unindexed, checkpoint)
        yield ActivitySources([*tables, ActivityTable(file, None)], partial=False)
