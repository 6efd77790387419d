"""The secrets in a history: each distinct value with its places, and whether Hermes still has a scrubbed one."""

import hmac
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.listing import matching
from hermes_tui.api.results import ConversationKey
from hermes_tui.api.search import Searcher
from hermes_tui.archive.blocks import unpack
from hermes_tui.archive.layout import DELETED, IN_DOUBT, STAYS, MessageHeader, SessionRow
from hermes_tui.config.known_secrets import known_secrets
from hermes_tui.config.profiles import hermes_root
from hermes_tui.errors import ReportProgress, UserError, unreported
from hermes_tui.index.secrets import SecretScan, listed_texts
from hermes_tui.model.records import Conversation
from hermes_tui.notes.notes import Notes
from hermes_tui.query.language import Query
from hermes_tui.query.terms import Hit, Term
from hermes_tui.secrets.finder import find, merged, visible
from hermes_tui.secrets.masker import MASK, Masker, find_in_field, is_random
from hermes_tui.secrets.named import is_plain_name
from hermes_tui.secrets.removing import MAKERS_PREFIX, SHORTEST_PART
from hermes_tui.sync.scrubbing import Scrubbed
from hermes_tui.system.sqlite import AMONG
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

_ID_LENGTH = 10
_SHORTEST_BARE = 8
_CONFIGURED = "configured secret"
_VAGUE_KINDS = (_CONFIGURED, "named secret", "password")


class Occurrence(NamedTuple):
    """A message or a session that holds a secret."""

    archive: Archive
    conversation: str
    session: str
    message_id: int | None
    """None for a session's title, system prompt or settings."""
    time: float | None
    in_agent: bool
    in_trash: bool

    @property
    def key(self) -> ConversationKey:
        return ConversationKey(self.archive, self.conversation)

    @property
    def hit(self) -> Hit | None:
        """The place at which the reader opens it."""
        if self.message_id is None:
            return None
        chain = self.archive.records.lineage([self.session]).chain_start(self.session)
        return Hit(self.conversation, chain, self.message_id, 0, 0)


@dataclass
class Secret:
    id: str
    kind: str
    value: str = field(repr=False)
    occurrences: list[Occurrence]
    """The oldest first."""
    in_use: str | None
    """The variable or setting that still has it."""
    dismissed: bool

    @property
    def masked(self) -> str:
        """Enough to know a key by, and at most a fifth of a password."""
        value = self.value
        return one_line(f"{value[: min(len(value) // 5, 7)]}…{value[-4:] if len(value) >= 32 else ''}")

    @property
    def conversations(self) -> list[str]:
        return [*dict.fromkeys(each.conversation for each in self.occurrences)]

    @property
    def first_seen(self) -> float | None:
        return min((each.time for each in self.occurrences if each.time), default=None)

    @property
    def last_seen(self) -> float | None:
        return max((each.time for each in self.occurrences if each.time), default=None)

    @property
    def in_agent(self) -> bool:
        return any(each.in_agent for each in self.occurrences)

    def as_json(self) -> dict[str, object]:
        names = ("id", "kind", "masked", "conversations", "first_seen", "last_seen", "in_agent", "in_use", "dismissed")
        places = [
            {"profile": each.archive.profile.name, "conversation": each.conversation, "session": each.session}
            | {"message_id": each.message_id, "timestamp": each.time, "deleted": each.in_trash}
            for each in self.occurrences
        ]
        return {name: getattr(self, name) for name in names} | {"occurrences": places}


def is_in_agents_files(archive: Archive, row: SessionRow) -> bool:
    return archive.profile.kind != "own" and row.status <= IN_DOUBT


def _salt(notes: Notes) -> bytes:
    """Return the key of the ids' hashes. With it, an id that gets into a log is of no use for guessing a password."""
    if not notes.get("secrets", "salt"):
        notes.put("secrets", "salt", os.urandom(16).hex())
    return bytes.fromhex(notes.get("secrets", "salt"))


def _values_in(record: Any, known: Iterable[str]) -> dict[str, str]:
    """Find the secret values in a record, each with its kind."""
    found: dict[str, str] = {}
    for text, name in listed_texts(record):
        found |= {value: _CONFIGURED for value in known if value in text and value not in found}
        found |= {visible(text[each.start : each.end]): each.kind for each in merged(find_in_field(text, name))}
    return {
        value: kind
        for value, kind in found.items()
        if MASK[:-1] not in value and (kind in _VAGUE_KINDS or not MAKERS_PREFIX.fullmatch(value))
    }


def _occurrence(archive: Archive, row: SessionRow, message: MessageHeader | None) -> Occurrence:
    """Describe a place in a message, or else in the session itself. Its conversation is filled in later."""
    key, time = (message.id, message.time) if message else (None, archive.records.session(row).started_at)
    in_agent = is_in_agents_files(archive, row) and (message is None or message.fate == STAYS)
    return Occurrence(archive, row.id, row.id, key, time, in_agent, row.status == DELETED)


def _occurrences(
    archive: Archive, known: Sequence[str], progress: ReportProgress
) -> list[tuple[dict[str, str], Occurrence]]:
    """Scan what is new, and then read the values from each place that the scans have noted."""
    records, found = archive.records, []
    with closing(SecretScan(archive.syncer.folders.cache, records)) as scan:
        scan.update(known, progress)
        suspects, sessions = scan.messages(), scan.sessions()
    row_of, prompts = cache(records.session_row), dict[bytes | None, dict[str, str]]()

    with records.file.transaction(), records.file.decoding():
        sql = f"SELECT number, session, headers FROM blocks WHERE number {AMONG}"
        for number, session, packed in records.file.query(sql, (json.dumps([*suspects]),)):
            for position, (cells, record) in enumerate(
                zip(unpack(packed), records.block_records(number), strict=False)
            ):
                if position in suspects[number] and (values := _values_in(record, known)):
                    found.append((values, _occurrence(archive, row_of(session), MessageHeader._make(cells))))
        for row in (row for row in map(row_of, sessions) if row.record):
            if row.prompt not in prompts:
                prompts[row.prompt] = _values_in(records.system_prompt(row.id), known)
            if values := prompts[row.prompt] | _values_in(records.versions(row).ours, known):
                found.append((values, _occurrence(archive, row, None)))
    return found


def _repeats(archive: Archive, values: Iterable[str], progress: ReportProgress) -> Iterator[tuple[str, Occurrence]]:
    """Search for the messages that repeat a password with nothing beside it to give it away."""
    unusual = (each for each in values if len(each) >= _SHORTEST_BARE and not is_plain_name(each) and not find(each))
    queries = {value: Query(((term,),)) for value in unusual if (term := Term.of(value)).tokens}
    if queries:
        archive.update_index(progress)
    records, searcher = archive.records, Searcher(archive)
    headers_of = cache(lambda session: {each.id: each for each in records.headers(session)})
    for value, query in queries.items():
        ids = [hit.message_id for hit in searcher.hits(query, [match.id for match in searcher.find(query).matches])]
        with archive.snapshot():
            owners = records.owners(ids)
            for key, record in records.records(ids).items():
                if any(value in text for text, _name in listed_texts(record)):  # A search ignores case.
                    yield value, _occurrence(archive, records.session_row(owners[key]), headers_of(owners[key])[key])


def _whole_values(kinds: Mapping[str, str]) -> dict[str, str]:
    """Map each value to itself, or to the key of which it is the beginning, as in a title."""
    whole, longer = {}, ""
    for value in sorted(kinds, reverse=True):
        is_cut = len(value) >= SHORTEST_PART and longer.startswith(value) and kinds[value] not in _VAGUE_KINDS
        whole[value] = longer = longer if is_cut else value
    return whole


def secrets_in(
    archives: Sequence[Archive], query: Query | None = None, progress: ReportProgress = unreported
) -> list[Secret]:
    """Sync, read what is new, and list the secrets, the latest first. With a query, those in its conversations."""
    known = {value: name for each in archives for value, name in known_secrets(each.profile.folder).items()}
    kinds, places = dict[str, str](), list[tuple[str, Occurrence]]()
    wanted: set[tuple[Archive, str]] = set()
    found: dict[Archive, list[tuple[str, Occurrence]]] = {archive: [] for archive in archives}
    for archive in archives:
        archive.syncer.refresh(progress, backlog=float("inf"))
        for values, each in archive.run(partial(_occurrences, archive, [*known], progress)):
            kinds |= {value: kind for value, kind in values.items() if kinds.get(value, _CONFIGURED) in _VAGUE_KINDS}
            found[archive] += [(value, each) for value in values]
    for archive, own in found.items():
        own += _repeats(archive, kinds.keys() - known.keys(), progress)
        owners = archive.run(partial(archive.catalogue.owners, [*{each.session for _value, each in own}]))
        places += [(value, each._replace(conversation=owners.get(each.session, each.session))) for value, each in own]
        if query and not query.is_empty:
            condition = matching(archive, query, trash="counted")
            wanted |= {(archive, key) for key in archive.run(partial(archive.catalogue.ids, condition))}
    if not places:
        return []
    notes, whole, secrets = archives[0].notes, _whole_values(kinds), dict[str, Secret]()
    salt, dismissed = _salt(notes), set(notes.get("secrets", "dismissed") or ())
    for value, place in dict.fromkeys((whole[v], p) for v, p in sorted(places, key=lambda each: each[1].time or 0)):
        if value not in secrets:
            key = hmac.digest(salt, value.encode(errors="surrogatepass"), "sha256").hex()[:_ID_LENGTH]
            secrets[value] = Secret(key, kinds[value], value, [], known.get(value), key in dismissed)
        secrets[value].occurrences.append(place)
    listed = [
        each
        for each in secrets.values()
        if not query or query.is_empty or any(place.key in wanted for place in each.occurrences)
    ]
    return sorted(listed, key=lambda each: -(each.last_seen or 0))


def may_hold_secret(typed: str) -> bool:
    """Tell whether a typed search may hold a secret. People type a password bare, so a random word counts too."""
    mixed = (word for word in typed.split() if all(re.search(each, word) for each in ("[a-z]", "[A-Z]", r"\d")))
    if any(len(word) >= _SHORTEST_BARE and ":" not in word and is_random(word) for word in mixed):
        return True
    return Masker(known_secrets(hermes_root())).text(typed) != typed


def secret_with_id(secrets: Sequence[Secret], name: str) -> Secret:
    """Find a secret by its id. The error does not repeat the name, which may be the secret itself."""
    for each in secrets:
        if each.id == name.strip().lower():
            return each
    raise UserError(_("No secret has that id. “hermes-tui secrets” lists them."))


def dismiss(secrets: Sequence[Secret], *, undo: bool = False) -> None:
    """Call these false alarms, wherever they occur from now on."""
    for notes in [secrets[0].occurrences[0].archive.notes] if secrets else ():
        before, ids = set(notes.get("secrets", "dismissed") or ()), {each.id for each in secrets}
        notes.put("secrets", "dismissed", sorted(before - ids if undo else before | ids))
    for each in secrets:
        each.dismissed = not undo


def holds_scrubbed_value(archive: Archive, conversation: Conversation) -> bool:
    """Any of its parts counts, since a fork may start from an earlier one."""
    if archive.profile.agent != "hermes" or not archive.has_database:
        return False
    scrubbed, columns_of = Scrubbed(archive.notes), archive.records.columns_of
    try:
        for session in archive.syncer.reader.read(dict.fromkeys(conversation.chain)):
            clean = scrubbed.session(session := session._replace(messages=[*session.messages]), columns_of)
            has_other_prompt = clean.columns.get("system_prompt") != session.columns.get("system_prompt")
            if has_other_prompt or clean.messages != session.messages:
                return True
    finally:
        archive.syncer.release()
    return False
