"""The state of a database and its index, where its bytes are, and what Hermes could free. Nothing is synced."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from hermes_tui.api.agents import retention_of
from hermes_tui.api.archive import Archive
from hermes_tui.api.keeping import KeepStatus
from hermes_tui.api.storage import folders_for
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.config.profiles import Profile
from hermes_tui.index.text.fts import best_engine
from hermes_tui.model.lineage import Evidence, Lineage
from hermes_tui.model.records import Session
from hermes_tui.readers.hermes.sizes import Sizes, measure
from hermes_tui.readers.hermes.transaction import damage_blocker
from hermes_tui.readers.hermes.writer import write_blocker
from hermes_tui.secrets.finder import find
from hermes_tui.secrets.masker import with_masks
from hermes_tui.sync.arrivals_and_losses import PRUNED_BY_HAND_AFTER_DAYS
from hermes_tui.system.shells import typed_command
from hermes_tui.system.sqlite import SharedFile
from hermes_tui.text.figures import DAY, megabytes
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import one_line

_NOTABLE_COLUMNS = (
    ("messages", "active"),
    ("messages", "compacted"),
    ("messages", "message_uid"),
    ("sessions", "archived"),
    ("sessions", "pinned"),
    ("session_model_usage", "task"),
)
_NOTABLE_TABLES = {"compression_locks", "session_turn_leases", "session_admissions", "system_prompts"}


class DatabaseHealth(NamedTuple):
    features: list[str]
    damage: str | None
    unwritable: str | None
    """Why we would not append to it."""


class IndexHealth(NamedTuple):
    path: Path
    size: int
    unindexed: int
    folder_problem: str | None

    @property
    def summary(self) -> str:
        if self.unindexed:
            return _("About {n} messages are not indexed yet.").format(n=f"{self.unindexed:,}")
        return _("The index is up to date ({size}).").format(size=megabytes(self.size))


def full_text_version() -> int | None:
    return engine.number if (engine := best_engine()) else None


def database_health(archive: Archive) -> DatabaseHealth:
    store = archive.store
    features = [f"{table}.{column}" for table, column in _NOTABLE_COLUMNS if store.schema.has(table, column)]
    store.database.check_indexes()
    damage, blocker = damage_blocker(store), write_blocker(store)
    features += sorted(store.schema.objects & _NOTABLE_TABLES)
    return DatabaseHealth(features, damage and damage.reason, blocker and blocker.reason)


def index_health(archive: Archive) -> IndexHealth:
    syncer = archive.syncer
    unindexed = archive.run(lambda: archive.text_index(wait=False).backlog()) + syncer.uncopied()
    return IndexHealth(syncer.index_file.path, syncer.index_file.size(), unindexed, syncer.folders.problem)


def delete_index(archive: Archive) -> None:
    """Delete the index, which all profiles share, and this profile's vectors."""
    archive.syncer.delete_index()
    _vectors(archive).delete()


def damaged_archive(profile: Profile) -> Path | None:
    """Check every page and block of the archive that holds a profile, before opening it would repair them."""
    from hermes_tui.archive.repair import verify

    with closing(ArchiveFile(folders_for(profile).archive)) as file:
        return None if verify(file) and not file.is_damaged else file.path


def notes_problem(archive: Archive) -> str | None:
    return archive.notes.file.problem() if archive.notes.file.path.exists() else None


_NAMED = 5
_OLD_DAYS = 90
_WORTH_FREEING_BYTES = 10_000_000


class Line(NamedTuple):
    text: str
    remedy: str = ""


class Space(NamedTuple):
    sizes: Sizes
    by_source: dict[str, int]
    by_job: dict[str, int]
    largest: dict[str, int]
    """Conversations."""
    titles: dict[str, str]
    archive_bytes: int
    index_bytes: int

    def json(self) -> dict[str, object]:
        sizes = self.sizes
        return {
            "file": sizes.file,
            "wal": sizes.wal,
            "free": sizes.free,
            "search_indexes": sizes.search,
            "messages": sizes.messages,
            "other": _other(sizes),
            "by_source": self.by_source,
            "by_job": self.by_job,
            "largest": self.largest,
            "archive": self.archive_bytes,
            "index": self.index_bytes,
            "estimated": sizes.tables_are_estimated or sizes.sessions_are_estimated,
        }


def _other(sizes: Sizes) -> int:
    return max(0, sizes.file - sizes.free - sizes.search - sizes.messages)


def _vectors(archive: Archive) -> SharedFile:
    return SharedFile(archive.vectors_path, lambda _connection: None)


def space_of(archive: Archive) -> Space:
    try:
        sizes = measure(archive.store)
    finally:
        archive.syncer.release()
    owners = archive.run(lambda: archive.catalogue.owners(sizes.by_session))

    def summed(key_of: Callable[[Session], str | None]) -> Counter[str]:
        found = Counter[str]()
        for key, session in sizes.sessions.items():
            found[key_of(session) or ""] += sizes.by_session[key]
        del found[""]
        return +found

    largest = dict(summed(lambda session: owners.get(session.id, session.id)).most_common(_NAMED))
    # What the archive has synced and yet lacks was forgotten, and so has no title here.
    is_new = archive.syncer.state().last_run is None
    titles = {key: sizes.sessions[key].title for key in largest if is_new and key in sizes.sessions}
    titles |= {each.id: each.title for each in archive.conversations([*largest])}
    runs = [session for session in sizes.sessions.values() if session.source == "cron"]
    jobs = {each.id: each.job for each in Lineage(runs, Evidence(lambda *_: ())).conversations()}
    return Space(
        sizes,
        dict(summed(lambda session: session.source).most_common()),
        dict(summed(lambda session: jobs.get(session.id)).most_common()),
        largest,
        {key: with_masks(title, find(title)) for key, title in titles.items() if title},
        archive.syncer.file.size_with_pictures(),
        archive.syncer.index_file.size() + _vectors(archive).size(),
    )


def space_report(space: Space) -> Iterator[Line]:
    sizes = space.sizes
    about, roughly = "≈" * sizes.tables_are_estimated, "≈" * sizes.sessions_are_estimated

    def listed(label: str, parts: dict[str, int]) -> Iterator[Line]:
        named = [f"{one_line(name, 40)} {roughly}{megabytes(size)}" for name, size in [*parts.items()][:_NAMED]]
        yield from [Line(f"{label}: {', '.join(named + ['…'] * (len(parts) > _NAMED))}")] if parts else ()

    yield Line(
        _("The database takes {size}, and its write-ahead log {wal}.").format(
            size=megabytes(sizes.file), wal=megabytes(sizes.wal)
        )
    )
    for label, size, mark in (
        (_("Hermes' search indexes"), sizes.search, about),
        (_("The messages themselves"), sizes.messages, about),
        (_("Sessions, system prompts and the rest"), _other(sizes), about),
        (_("Free pages"), sizes.free, ""),
    ):
        yield Line(f"{label}: {mark}{megabytes(size)} ({size / max(1, sizes.file):.0%})")
    yield from listed(_("Messages by source"), space.by_source)
    yield from listed(_("Messages by cron job"), space.by_job)
    for key, size in space.largest.items():
        name = f"{one_line(key)}  {one_line(space.titles.get(key, ''), 50)}".rstrip()
        yield Line(_("Large conversation: {size}, {name}").format(size=megabytes(size), name=name))
    text = _("hermes-tui's files, for all profiles: the archive {archive}, the index {index}")
    yield Line(text.format(archive=megabytes(space.archive_bytes), index=megabytes(space.index_bytes)))


def _prunable(archive: Archive, sizes: Sizes) -> int:
    """Estimate what a prune by age frees. Nothing, if it would take a chat that the trash would then hide."""
    by_start, now = retention_of(archive).counts_from == "ended_part_since", time.time()
    old = [
        each
        for each in sizes.sessions.values()
        if each.ended_at
        and not each.pinned
        and ((each.started_at if by_start else each.last_active) or now) < now - _OLD_DAYS * DAY
    ]
    if any((each.last_active or 0) > now - PRUNED_BY_HAND_AFTER_DAYS * DAY for each in old):
        return 0
    share = sum(sizes.by_session[each.id] for each in old) / max(1, sizes.by_session.total())
    return int(share * (sizes.messages + sizes.search))


def ways_to_free(archive: Archive, space: Space, status: KeepStatus) -> Iterator[Line]:
    """Name only those of Hermes' commands after which every conversation still shows here."""
    if archive.profile.kind != "hermes":
        return
    sizes = space.sizes

    def command(*words: str) -> str:
        return typed_command(["hermes", "-p", archive.profile.name, "sessions", *words])

    if sizes.free > _WORTH_FREEING_BYTES:
        text = _(
            "Hermes 0.17 and later can give back {size} of free pages, and no conversation changes. Close it first."
        )
        yield Line(text.format(size=megabytes(sizes.free)), command("optimize"))
    if sizes.copies_text and sizes.search > _WORTH_FREEING_BYTES:
        text = _("The search indexes hold two more copies of every message. Hermes 0.22 can rebuild them without.")
        yield Line(sentences(text, _("No conversation changes.")), command("optimize-storage"))
    if (freed := _prunable(archive, sizes)) < _WORTH_FREEING_BYTES:
        return
    text = _("Ended sessions older than {days} days take about {size}.").format(days=_OLD_DAYS, size=megabytes(freed))
    if status.on and not (
        status.uncopied or status.expiring or status.at_risk or archive.syncer.left_out() or archive.damage_report()
    ):
        steps = _("{one}, then {other}").format(
            one=command("prune", "--older-than", str(_OLD_DAYS)), other=command("optimize")
        )
        yield Line(sentences(text, _("They are in the archive, and stay visible here if Hermes prunes them.")), steps)
    else:
        yield Line(sentences(text, _("Not all of them are kept here, so do not prune them yet.")))
