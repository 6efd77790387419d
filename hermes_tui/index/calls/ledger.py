"""The ledger: each conversation's usage by day, kept up to date from the catalogue, the log and our run records."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple, Protocol

from hermes_tui.index.cache_file import AMONG, CacheFile, read_meta, write_meta
from hermes_tui.index.calls import logged
from hermes_tui.index.calls.placing import PlacedChain, listed_rates, place_chain
from hermes_tui.index.catalogue.catalogue import Catalogue
from hermes_tui.index.catalogue.conditions import Condition
from hermes_tui.index.catalogue.spending import sums_of
from hermes_tui.model.call_log import LoggedCall
from hermes_tui.model.call_records import REVIEW_TASK, billed
from hermes_tui.model.calls import PlacedCall, Rates, added_up, caveats_of, gathered
from hermes_tui.model.records import Session
from hermes_tui.model.runs import RunRecord
from hermes_tui.model.usage import UNKNOWN_KEY, Caveats, Usage, day_of, total
from hermes_tui.readers.hermes.union import Union
from hermes_tui.system.log import note

VERSION = 1
FIGURES = (*Usage._fields, *(f"caveat_{name}" for name in Caveats._fields))
SUMS = sums_of(FIGURES)
TABLES = (
    *logged.TABLES,
    f"""CREATE TABLE portions (
        day TEXT, model TEXT, source TEXT, conversation TEXT, job TEXT, provider TEXT, estimable INT,
        {", ".join(FIGURES)})""",
    "CREATE INDEX portions_by_conversation ON portions (conversation)",
    "CREATE INDEX portions_by_day ON portions (day)",
    # The same without the conversations, so that the whole profile's chart costs its days, not its sessions.
    f"CREATE TABLE days (day TEXT, model TEXT, source TEXT, {', '.join(FIGURES)}, PRIMARY KEY (day, model, source))",
    "CREATE TABLE runs (conversation TEXT PRIMARY KEY, sign INT)",
    # The price list takes 200 ms to load.
    f"CREATE TABLE rates (provider TEXT, model TEXT, {', '.join(Rates._fields)}, PRIMARY KEY (provider, model))",
)
_BATCH = 500
_HALF_YEAR = 182 * 86400


class OwnRuns(Protocol):
    def recorded_calls(self) -> Mapping[str, int]: ...

    def runs_of(self, conversation: str) -> Sequence[RunRecord]: ...


class _Spent(NamedTuple):
    """A row of the catalogue's `spend`."""

    session: str
    day: str
    model: str
    provider: str | None
    task: str
    usage: Usage


def _zone() -> list[str]:
    """Days are local, so another time zone needs another ledger."""
    return [time.strftime("%z", time.localtime(1_700_000_000 + step * _HALF_YEAR)) for step in range(12)]


class Ledger:
    def __init__(self, store: Union, folder: Path | None) -> None:
        self.file = CacheFile(folder and folder / "ledger.db", VERSION, TABLES)
        self._store = store
        self._updating = threading.Lock()

    def update(self, catalogue: Catalogue, runs: OwnRuns) -> None:
        """Redo the conversations that have changed, or whose calls have."""
        with self._updating, self.file.transaction(write=True) as connection:
            known, meta = read_meta(connection), catalogue.meta()
            basis, version = [meta.get("epoch"), _zone()], meta.get("version", 0)
            entering = _Entering(connection, self._store, catalogue, runs)
            changed = entering.owners_of(logged.follow_logs(connection, self._store)) | entering.with_new_runs()
            if known.get("basis") != basis:
                for table in ("portions", "days"):
                    connection.execute(f"DELETE FROM {table}")
                entering.redo(catalogue.ids(Condition()))
            elif known["version"] != version:
                entering.redo(changed | {chain.conversation for chain in catalogue.chains(known["version"])})
                entering.redo(entering.gone())
            else:
                entering.redo(changed)
            if known != (state := {"basis": basis, "version": version}):
                write_meta(connection, **state)

    def placed(self, catalogue: Catalogue, runs: OwnRuns, chains: Iterable[Sequence[Session]]) -> list[PlacedChain]:
        """Every call of some chains, which needs no other conversation's figures."""
        with self._updating, self.file.transaction(write=True) as connection:
            entering = _Entering(connection, self._store, catalogue, runs)
            changed = entering.owners_of(logged.follow_logs(connection, self._store))
            if read_meta(connection):
                entering.redo(changed)
            return [entering.place(parts) for parts in chains]


class _Entering:
    """One transaction's work."""

    def __init__(self, connection: Connection, store: Union, catalogue: Catalogue, runs: OwnRuns) -> None:
        self._connection = connection
        self._store = store
        self._catalogue = catalogue
        self._runs = runs
        self._with_runs = runs.recorded_calls()

    def owners_of(self, sessions: Collection[str]) -> set[str]:
        sql = f"SELECT conversation FROM sessions WHERE id {AMONG}"
        return {key for (key,) in self._catalogue.file.query(sql, (json.dumps([*sessions]),))} if sessions else set()

    def with_new_runs(self) -> set[str]:
        """A run records its calls at its end, which need not change Hermes' database."""
        changed = set(self._connection.execute("SELECT * FROM runs")) ^ self._with_runs.items()
        if changed:
            self._connection.execute("DELETE FROM runs")
            self._connection.executemany("INSERT INTO runs VALUES (?, ?)", self._with_runs.items())
        return self.owners_of({key for key, _sign in changed})

    def gone(self) -> set[str]:
        """Every conversation has a portion, so counting tells whether one has left the catalogue."""
        distinct = "SELECT DISTINCT conversation FROM portions"
        if self._connection.execute(f"SELECT count(*) FROM ({distinct})").fetchone()[0] == self._catalogue.count(
            Condition()
        ):
            return set()
        return {key for (key,) in self._connection.execute(distinct)} - set(self._catalogue.ids(Condition()))

    def redo(self, conversations: Collection[str]) -> None:
        if not conversations:
            return
        note("ledger: %d conversations changed", len(conversations))
        execute, keys = self._connection.execute, sorted(conversations)
        days: set[object] = set()
        for start in range(0, len(keys), _BATCH):
            batch = json.dumps(keys[start : start + _BATCH])
            days.update(day for (day,) in execute(f"SELECT day FROM portions WHERE conversation {AMONG}", (batch,)))
            execute(f"DELETE FROM portions WHERE conversation {AMONG}", (batch,))
            rows = [*self._portions(batch)]
            days.update(row[0] for row in rows)
            self._connection.executemany(f"INSERT INTO portions VALUES (?{', ?' * (6 + len(FIGURES))})", rows)
        touched = (json.dumps([*days]),)
        execute(f"DELETE FROM days WHERE day {AMONG}", touched)
        execute(
            f"INSERT INTO days SELECT day, model, source, {SUMS} FROM portions WHERE day {AMONG} GROUP BY 1, 2, 3",
            touched,
        )

    def _portions(self, batch: str) -> Iterator[tuple[object, ...]]:
        spent: dict[str, list[_Spent]] = defaultdict(list)
        ends: dict[str, set[str]] = defaultdict(set)
        file, columns = self._catalogue.file, ", ".join(Usage._fields)
        with file.transaction() as catalogue:
            owners = catalogue.execute(
                f"SELECT id, surface, job FROM conversations WHERE id {AMONG}", (batch,)
            ).fetchall()
            sql = f"SELECT conversation, session, at, model, provider, task, {columns} FROM spend"
            for key, session, at, model, provider, task, *usage in catalogue.execute(
                f"{sql} WHERE conversation {AMONG}", (batch,)
            ):
                spent[key].append(_Spent(session, day_of(at), model, provider, task, Usage._make(usage)))
            for key, at in catalogue.execute(
                f"SELECT conversation, last_active FROM chains WHERE conversation {AMONG}", (batch,)
            ):
                ends[key].add(day_of(at or None))
        calls = logged.logged_for(
            self._connection, self._store, [row.session for rows in spent.values() for row in rows]
        )
        for key, source, job in owners:
            rows = spent[key]
            unpriced = {row.session for row in rows if row.usage.unpriced and not row.usage.priced}
            providers = {row.session: row.provider for row in rows}
            by_day = None if key in self._with_runs else _within_a_day(rows, ends[key], calls)
            for day, placed in (by_day or self._by_day(key)).items():
                alike: dict[tuple[str, str | None, bool], list[PlacedCall]] = defaultdict(list)
                for call in placed:
                    is_estimable = call.session in unpriced and not call.task
                    alike[call.model or UNKNOWN_KEY, providers.get(call.session), is_estimable].append(call)
                for (model, provider, is_estimable), same in alike.items():
                    usage, caveats = added_up(same)
                    yield day, model, source, key, job, provider, is_estimable, *map(_storable, (*usage, *caveats))

    def _by_day(self, conversation: str) -> dict[str, list[PlacedCall]]:
        chains = [chain.parts for chain in self._catalogue.chains_of([conversation])]
        sessions = {each.id: each for each in self._store.sessions.by_id(key for parts in chains for key in parts)}
        present = ([sessions[key] for key in parts if key in sessions] for parts in chains)
        return gathered(
            (call for parts in present if parts for call in self.place(parts).calls), lambda call: day_of(call.at)
        )

    def place(self, parts: Sequence[Session]) -> PlacedChain:
        lines = logged.logged_for(self._connection, self._store, [part.id for part in parts])
        runs = self._runs.runs_of(parts[0].id) if parts[0].id in self._with_runs else ()
        return place_chain(self._store, parts, [call for calls in lines.values() for call in calls], runs, self._rates)

    def _rates(self, provider: str, model: str) -> Rates:
        sql = f"SELECT {', '.join(Rates._fields)} FROM rates WHERE provider = ? AND model = ?"
        if row := self._connection.execute(sql, (provider, model)).fetchone():
            return Rates(*row)
        rates = listed_rates(provider, model)
        self._connection.execute("INSERT INTO rates VALUES (?, ?, ?, ?, ?, ?)", (provider, model, *rates))
        return rates


def _storable(figure: float) -> float:
    return figure if figure < 2**63 else float(figure)


def _within_a_day(
    rows: Sequence[_Spent], ends: set[str], calls: Mapping[str, set[LoggedCall]]
) -> dict[str, list[PlacedCall]] | None:
    """Most conversations begin and end on one day, and then their messages need not be read."""
    lines = {row.session: calls.get(row.session, set()) for row in rows}
    day, *others = {*ends, *(row.day for row in rows), *(call.day for each in lines.values() for call in each)}
    if others:
        return None
    for session, each in lines.items():
        counters = ((call.prompt - call.cache_read, call.cache_read, call.output) for call in each)
        usages = (row.usage for row in rows if row.session == session and row.task in ("", REVIEW_TASK))
        if each and tuple(map(sum, zip(*counters, strict=True))) != billed(total(usages)):
            return None
    return {
        day: [
            PlacedCall(
                session, model, task, None, usage, caveats_of(usage, usage, is_estimate=not (task or lines[session]))
            )
            for session, _day, model, _provider, task, usage in rows
        ]
    }
