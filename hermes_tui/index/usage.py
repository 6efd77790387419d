"""Filling the usage table: each session's tokens and cost, put on the days of its model calls."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from hermes_tui.archive.reading import Records
from hermes_tui.index.catalogue import Catalogue, Condition
from hermes_tui.index.file import FIGURES
from hermes_tui.model.call_log import LoggedCall
from hermes_tui.model.call_records import (
    BYTES_PER_TOKEN,
    REVIEW_TASK,
    Measure,
    StoredReply,
    billed,
    records_of,
    replies_in,
)
from hermes_tui.model.calls import CallEvidence, PlacedCall, Rates, added_up, caveats_of, gathered, placed_calls
from hermes_tui.model.columns import row_of
from hermes_tui.model.records import Conversation, Session
from hermes_tui.model.runs import RunRecord
from hermes_tui.model.transcript import Transcript
from hermes_tui.model.usage import UNKNOWN_KEY, day_of, split_by_model, total
from hermes_tui.system.log import note, suppress_and_log
from hermes_tui.system.sqlite import AMONG, FileFailure
from hermes_tui.text.fold import fold

_BATCH = 500


class OwnRuns(Protocol):
    def recorded_calls(self) -> Mapping[str, int]: ...

    def runs_of(self, conversation: str) -> Sequence[RunRecord]: ...


class PlacedChain(NamedTuple):
    transcript: Transcript
    measures: Mapping[int, Measure]
    calls: list[PlacedCall]


def _listed_rates(provider: str, model: str) -> Rates:
    """Look up a model's relative prices. They only divide a stored cost, so typical ones do for an unlisted model."""
    from hermes_tui.config.models import price_of

    kinds = ([1000 * (kind == other) for other in Rates._fields] for kind in Rates._fields)
    prices = [price_of(tokens, model, provider, "", {}) or 0 for tokens in kinds]
    return Rates(*(price / prices[0] for price in prices)) if prices[0] and prices[1] else Rates()


def _whole_sessions(sessions: Sequence[Session], calls: Mapping[str, Sequence[LoggedCall]]) -> list[PlacedCall] | None:
    """Place usage without reading messages, if all of it lies in one day. That is true of most conversations."""
    days = {day_of(moment) for each in sessions for moment in (each.started_at or each.last_active, each.last_active)}
    if len(days | {call.day for each in sessions for call in calls.get(each.id, ())}) > 1:
        return None
    placed = []
    for session in sessions:
        rows = [
            (model, "", usage)
            for model, usage in split_by_model(session.model or "", session.usage, session.model_usage)
        ]
        rows += session.side_tasks
        lines, at = calls.get(session.id, ()), session.started_at or session.last_active
        counters = ((call.prompt - call.cache_read, call.cache_read, call.output) for call in lines)
        logged = total(usage for _model, task, usage in rows if task in ("", REVIEW_TASK))
        if lines and tuple(map(sum, zip(*counters, strict=True))) != billed(logged):
            return None
        for model, task, usage in rows:
            caveats = caveats_of(usage, usage, is_estimate=not (task or lines))
            placed.append(PlacedCall(session.id, model, task, at, usage, caveats))
    return placed


class UsageTable:
    """Fills one profile's rows of the usage table."""

    def __init__(self, catalogue: Catalogue, records: Records, runs: OwnRuns) -> None:
        self._catalogue = catalogue
        self._records = records
        self._runs = runs
        self._with_runs = runs.recorded_calls()

    def update(self, zone: str) -> None:
        """Work out the usage of the conversations that have changed. Days are local, so another `zone` changes all."""
        file, profile = self._catalogue.file, self._catalogue.profile
        with file.transaction(write=True) as connection:
            for known_zone, known_runs in connection.execute(
                "SELECT zone, runs FROM profiles WHERE number = ?", (profile,)
            ).fetchall():
                # A run records its calls at its end, which need not change the agent's files.
                with file.decoding():
                    changed = {key for key, _sign in json.loads(known_runs or "{}").items() ^ self._with_runs.items()}
                owners = json.dumps([*self._catalogue.owners(changed).values()])
                sql = f"UPDATE conversations SET has_usage = 0 WHERE profile = ? AND (? OR id {AMONG})"
                connection.execute(sql, (profile, known_zone != zone, owners))
            sql = "UPDATE profiles SET zone = ?, runs = ? WHERE number = ?"
            connection.execute(sql, (zone, json.dumps(self._with_runs), profile))
        while self._fill_batch():
            time.sleep(0)  # Lets another thread have the file.

    def _fill_batch(self) -> bool:
        catalogue = self._catalogue
        with catalogue.file.transaction(write=True) as connection, self._records.file.transaction():
            ids = [key for (key,) in catalogue.select("id", Condition("NOT has_usage"), f"LIMIT {_BATCH}")]
            note("index: the usage of %d conversations has changed", len(ids))
            conversations, values = catalogue.conversations(ids).values(), (catalogue.profile, json.dumps(ids))
            members = [key for each in conversations for key in each.chain + each.subagents]
            sessions, calls = self._records.sessions(members), self._records.calls(members)
            rows = [row for each in conversations for row in self._rows(each, sessions, calls)]
            connection.execute(f"DELETE FROM usage WHERE profile = ? AND conversation {AMONG}", values)
            connection.executemany(f"INSERT INTO usage VALUES ({catalogue.profile}{', ?' * (11 + len(FIGURES))})", rows)
            connection.execute(f"UPDATE conversations SET has_usage = 1 WHERE profile = ? AND id {AMONG}", values)
        return len(ids) == _BATCH

    def _rows(
        self, conversation: Conversation, sessions: Mapping[str, Session], calls: Mapping[str, Sequence[LoggedCall]]
    ) -> Iterator[tuple[object, ...]]:
        members = [sessions[key] for key in conversation.chain + conversation.subagents if key in sessions]
        placed = None if conversation.id in self._with_runs else _whole_sessions(members, calls)
        if placed is None:
            chains = (
                [sessions[key] for key in each.parts if key in sessions]
                for each in self._catalogue.chains_of([conversation.id])
            )
            placed = [call for parts in chains if parts for call in self.place(parts).calls]
        for day, of_day in gathered(placed, lambda call: day_of(call.at)).items():
            alike: dict[tuple[str, str, str], list[PlacedCall]] = defaultdict(list)
            for call in of_day:
                alike[call.session, call.task, call.model or UNKNOWN_KEY].append(call)
            for (key, task, model), same in alike.items():
                session, (usage, caveats) = sessions[key], added_up(same)
                is_estimable = bool(session.usage.unpriced and not session.usage.priced and not task)
                started_at = session.started_at or session.last_active
                yield (
                    *(
                        conversation.id,
                        key,
                        task,
                        model,
                        fold(conversation.surface),
                        conversation.job,
                        session.provider,
                    ),
                    *(is_estimable, started_at, day_of(started_at), day),
                    *(figure if figure < 2**63 else float(figure) for figure in (*usage, *caveats)),
                )

    def place(self, parts: Sequence[Session], after: Mapping[str, float] = {}) -> PlacedChain:
        """Put a time on each model call of a chain. Of a part in `after`, the usage is all from after that time."""
        records, keys = self._records, [part.id for part in parts]
        ids, measures = defaultdict[str, list[int]](list), dict[int, Measure]()
        with records.file.transaction():
            transcript = records.transcript(keys)
            for key in keys:
                for header, record in records.messages(key, lambda _header: True):
                    ids[key].append(header.id)
                    measures[header.id] = Measure.of(row_of(header.id, records.columns_of(record)))
        replies = replies_in(parts, transcript, ids, measures)
        runs = self._runs.runs_of(keys[0]) if keys[0] in self._with_runs else ()
        recorded = records_of(parts, replies, [call for own in records.calls(keys).values() for call in own], runs)
        by_session: dict[str, list[StoredReply]] = defaultdict(list)
        for reply in replies:
            by_session[reply.session].append(reply)
        calls: list[PlacedCall] = []
        for part in parts:
            prompt_tokens = len(records.system_prompt(part.id) or "") // BYTES_PER_TOKEN
            evidence = CallEvidence(by_session[part.id], recorded[part.id], prompt_tokens)
            if since := after.get(part.id):
                later = [each for each in evidence.records if each.at > since]
                evidence = CallEvidence([each for each in evidence.replies if each.at > since], later, prompt_tokens)
            calls += placed_calls(part, evidence, partial(self._rates, part.provider or ""))
        return PlacedChain(transcript, measures, calls)

    def _rates(self, provider: str, model: str) -> Rates:
        file = self._catalogue.file
        for (stored,) in file.query("SELECT rates FROM rates WHERE provider = ? AND model = ?", (provider, model)):
            with file.decoding():
                return Rates(*json.loads(stored))
        rates = _listed_rates(provider, model)
        with suppress_and_log(FileFailure), file.transaction(write=True, wait=0) as connection:
            connection.execute("REPLACE INTO rates VALUES (?, ?, ?)", (provider, model, json.dumps(rates)))
        return rates
