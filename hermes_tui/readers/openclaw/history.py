"""Finding OpenClaw's sessions, in its database and in files, and where the messages lie in them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hermes_tui.errors import Busy, StoreError
from hermes_tui.model import cells
from hermes_tui.model.incoming import Record, Retention
from hermes_tui.readers.database import Database
from hermes_tui.readers.files import named_files, openclaw_files
from hermes_tui.readers.jsonl.lines import Line, LinesFile, Source, json_file, parsed, string, table, unpacked
from hermes_tui.readers.jsonl.outline import Outline, Place, time_of
from hermes_tui.readers.jsonl.reader import AgentHistory, Stored
from hermes_tui.readers.jsonl.spending import Call
from hermes_tui.readers.openclaw.messages import NO_MODELS
from hermes_tui.system.log import handled, suppress_and_log

_PRUNED_AFTER_DAYS = 30
_PRUNE_SETTING = re.compile(r"""pruneAfter["']?\s*:\s*["']?(\d+(?:\.\d+)?)([dhm]?)""")
_MARK = re.compile(r"\.deleted\.(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d)")
_ARCHIVES = ("session_transcript_archives", "session_transcript_cold_archives")
_PAGE = 64
_WANTED = {
    "session_windows": ("session_id", "session_key", "previous_session_id", "channel", "transcript_updated_at"),
    "session_nodes": (
        *("session_key", "current_session_id", "label", "display_name", "spawned_by", "fork_source_session_id"),
        *("pinned_at", "archived_at", "entry_json"),
    ),
    "transcript_rewrite_watermarks": ("session_id", "generation"),
    "session_transcript_archives": ("session_id", "reason", "archive_name", "created_at"),
    "session_transcript_cold_archives": ("session_id", "archive_name"),
}


class Transcripts:
    """OpenClaw's database. Only the tables named here are read: logins lie beside them."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._events = f"seq, CAST(event_json AS BLOB), {self._existing('transcript_events', 'event_zstd')}"

    def _existing(self, table: str, *names: str) -> str:
        present = {row[1] for row in self.database.query(f"PRAGMA table_info({table})")}
        return ", ".join(name if name in present else "NULL" for name in names) if present else ""

    def rows(self, table: str) -> list[dict[str, Any]]:
        """Read a table's wanted columns. A table or a column that this release lacks reads as empty."""
        columns = self._existing(table, *_WANTED[table])
        rows = self.database.query(f"SELECT {columns} FROM {table}") if columns else []
        return [dict(zip(_WANTED[table], row, strict=True)) for row in rows]

    def sizes(self) -> dict[str, int]:
        sql = "SELECT session_id, count(*) + max(seq) FROM transcript_events GROUP BY 1"
        return dict(self.database.query(sql)) if self._existing("transcript_events", "seq") else {}

    def events(self, session_id: str, start: int, limit: int = _PAGE) -> dict[int, bytes]:
        sql = f"SELECT {self._events} FROM transcript_events WHERE session_id = ? AND seq >= ? ORDER BY seq LIMIT ?"
        rows = self.database.query(sql, (session_id, start, limit))
        return {seq: text or unpacked(packed if type(packed) is bytes else b"") for seq, text, packed in rows}

    def archived(self, table: str, session_id: str) -> bytes:
        sql = f"SELECT archive_blob FROM {table} WHERE session_id = ? AND archive_blob NOT NULL ORDER BY rowid DESC"
        blob = next((blob for (blob,) in self.database.query(f"{sql} LIMIT 1", (session_id,))), b"")
        return blob if type(blob) is bytes else b""


class Events:
    """One session's rows, as a `Source`."""

    def __init__(
        self, transcripts: Transcripts, session_id: str, generation: object, size: int, modified: float
    ) -> None:
        self._transcripts = transcripts
        self.name = session_id
        self.identity = generation
        self.size = size
        self.modified = modified

    def lines(self, start: int) -> Iterator[tuple[int, bytes]]:
        while page := self._transcripts.events(self.name, start):
            yield from page.items()
            start = max(page) + 1

    @contextmanager
    def opened(self) -> Iterator[Callable[[int], bytes]]:
        page: dict[int, bytes] = {}

        def line_at(position: int) -> bytes:
            nonlocal page
            page = page if position in page else self._transcripts.events(self.name, position)
            return page.get(position, b"")

        yield line_at


class History(AgentHistory):
    def __init__(self, home: Path) -> None:
        super().__init__(home, _Outline)
        self._databases: dict[str, Database] = {}
        self._ids: dict[tuple[str, object, float], str] = {}

    def listing(self, unreadable: list[str]) -> dict[str, Stored]:
        files = [*openclaw_files(self.home, unreadable)]
        found = self._list_files(LinesFile(*each) for each in files if ".jsonl" in os.path.basename(each[0]))
        entries: dict[str, Line] = {}
        stores = named_files(*self.home.glob("agents/*/sessions"), *self.home.glob("agents/*/agent/*.sqlite"))
        self.stores = {status.st_ino for _path, status in stores}
        for path in (path for path, _status in files if os.path.basename(path) == "sessions.json"):
            entries |= {key: table(each) for key, each in json_file(path).items()}
        for path in (path for path, _status in files if path.endswith(".sqlite")):
            try:
                self._list_database(path, found, entries)
            except Busy:
                raise
            except StoreError as error:
                handled(error)
                unreadable.append(path)
        # An entry may name its chat as the file is named, and not as the file's first line does.
        by_name = {_id_in_name(name): key for (name, *_state), key in self._ids.items()}
        named = {key: string(entry.get("sessionId")) for key, entry in entries.items()}
        current = {key: own if own in found else by_name.get(own, own) for key, own in named.items()}
        for key, entry in entries.items():
            if (own := current[key]) in found:
                found[own] = found[own]._replace(columns={**found[own].columns, **_columns(key, entry, current)})
        return found

    def _list_files(self, files: Iterable[LinesFile]) -> dict[str, Stored]:
        """Group the files by the session that each names in its first line. A reset can use a file's name again."""
        known, self._ids = self._ids, {}
        by_session = defaultdict(list)
        for file in sorted(files, key=_oldest_first):
            state = file.name, file.identity, file.modified
            self._ids[state] = known.get(state) or _session_of(file)
            by_session[self._ids[state]].append(file)
        return {key: _stored_files(own) for key, own in by_session.items()}

    def _list_database(self, path: str, found: dict[str, Stored], entries: dict[str, Line]) -> None:
        database = self._databases.get(path) or self._databases.setdefault(path, Database(Path(path), is_input=True))
        database.refresh()
        transcripts = Transcripts(database)
        sizes, windows = transcripts.sizes(), {row["session_id"]: row for row in transcripts.rows("session_windows")}
        generations = {
            row["session_id"]: row["generation"] for row in transcripts.rows("transcript_rewrite_watermarks")
        }
        for name in _ARCHIVES:
            for row in transcripts.rows(name):
                key, at = row["session_id"], cells.moment(cells.count(row.get("created_at")) / 1000)
                if key not in found and key not in sizes:
                    source = LinesFile(string(row["archive_name"]), None, partial(transcripts.archived, name, key))
                    found[key] = Stored([source], {}, at if row.get("reason") == "deleted" else None)
        firsts: dict[str, str] = {}
        sources: dict[str, list[Source]] = defaultdict(list)
        for key in _earliest_first(sizes, windows):
            window = windows.get(key, {})
            before = string(window.get("previous_session_id"))
            # A rewind goes on under a new id, with a copy of every event. That is still one chat.
            is_rewind = before in firsts and _opening(transcripts, key) == _opening(transcripts, before)
            first = firsts[key] = firsts[before] if is_rewind else key
            modified = cells.count(window.get("transcript_updated_at")) / 1000
            sources[first].append(Events(transcripts, key, generations.get(key), sizes[key], modified))
            columns = _columns(string(window.get("session_key")), {"lastChannel": window.get("channel")}, {})
            if first == key and before:
                columns |= {"parent_session_id": firsts.get(before, before), "link": "_reset_from"}
            elif first != key:
                columns = {**found[first].columns, "later_ids": " ".join(each.name for each in sources[first][1:])}
            found[first] = Stored(sources[first], columns)
        for node in transcripts.rows("session_nodes"):
            entry = parsed(string(node["entry_json"]).encode())
            own, origin = node["current_session_id"], node["fork_source_session_id"]
            entries[node["session_key"]] = entry | {
                "sessionId": firsts.get(own, own),
                "label": node["label"] or node["display_name"],
                "spawnedBy": node["spawned_by"],
                "forkedFrom": firsts.get(origin, origin),
                "pinnedAt": node["pinned_at"],
                "archivedAt": node["archived_at"],
            }

    def retention(self) -> Retention:
        with suppress_and_log(OSError):  # The file is JSON5, and holds logins: only this one setting is taken from it.
            if named := _PRUNE_SETTING.search((self.home / "openclaw.json").read_text(errors="replace")):
                return Retention(float(named[1]) / {"h": 24, "m": 1440}.get(named[2], 1))
        return Retention(_PRUNED_AFTER_DAYS)

    def close(self) -> None:
        for database in self._databases.values():
            database.close()


def _oldest_first(file: LinesFile) -> tuple[bool, str, bool]:
    """Order files by the time of the reset or the deletion that their names end in. One in use comes last."""
    name = os.path.basename(file.name)
    return name.endswith(".jsonl"), re.sub(r"\.(reset|deleted)\.", ".", name), ".deleted." in name


def _session_of(file: LinesFile) -> str:
    first = file.first_line()
    named = string(first.get("id")) if first.get("type") == "session" else ""
    return named or _id_in_name(file.name)


def _id_in_name(path: str) -> str:
    return os.path.basename(path).partition(".")[0].partition("-topic-")[0]


def _stored_files(files: list[LinesFile]) -> Stored:
    """Make one session of its files, which come oldest first. It was deleted if the last of them was."""
    if mark := _MARK.search(os.path.basename(files[-1].name)):
        return Stored(files, {}, cells.moment("{}:{}:{}Z".format(*mark.groups())))
    return Stored([each for each in files if not _MARK.search(os.path.basename(each.name))])


def _earliest_first(ids: Iterable[str], windows: dict[str, Line]) -> Iterator[str]:
    """Give each session after the one that it followed."""
    waiting = dict.fromkeys(ids)
    while waiting:
        chain = [waiting.popitem()[0]]
        while (before := windows.get(chain[-1], {}).get("previous_session_id")) in waiting:
            del waiting[before]
            chain.append(before)
        yield from reversed(chain)


def _opening(transcripts: Transcripts, session_id: str) -> list[tuple[object, object]]:
    events = map(parsed, transcripts.events(session_id, 0, 2).values())
    return [(each.get("id"), each.get("timestamp")) for each in events if each.get("type") != "session"][:1]


def _columns(key: str, entry: Line, current: dict[str, str]) -> dict[str, Any]:
    """Describe a chat by its key, such as `agent:main:telegram:group:7`, and its entry."""
    kind = key.split(":")[2 if key.startswith("agent:") and key.count(":") > 1 else 0]
    channel = string(entry.get("lastChannel") or table(entry.get("origin")).get("provider"))
    columns = {
        "session_key": key,
        "source": kind if kind in ("cron", "hook") else channel,
        "title": string(entry.get("label") or entry.get("displayName")),
        "pinned": int(bool(entry.get("pinnedAt"))),
        "archived": int(bool(entry.get("archivedAt"))),
        "origin": string(entry.get("forkedFrom")),
        "runs": " ".join(sorted(map(string, table(entry.get("cliSessionIds")).values()))),
    }
    if parent := current.get(string(entry.get("spawnedBy"))):
        columns |= {"parent_session_id": parent, "link": "_delegate_from"}
    return {name: cell for name, cell in columns.items() if cell}


class _Outline(Outline):
    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self._before_file: str | None = None
        """The last event of the files before this one. A file's first event goes on from there."""

    def describe(self, line: Line) -> dict[str, Any]:
        return {"cwd": string(line.get("cwd")), "started_at": time_of(line)}

    def take(self, line: Line, place: Place) -> None:
        kind, node, at = line["type"], string(line.get("id")) or f"{place[0]}:{place[1]}", time_of(line)
        if kind == "session" and not self.facts:
            self.note("session", line, place)
        if kind == "session" and isinstance(self.sources[place[0]], LinesFile):
            self._before_file = self.tip
        if kind == "session" or self.nodes.get(node) is not None:
            return
        self.follow(node, string(line["parentId"]) or self._before_file if "parentId" in line else self.tip)
        self.tip = (string(line.get("targetId")) or None) if kind == "leaf" else node
        uid, message = f"{node}:{line.get('timestamp')}", table(line.get("message"))  # Ids are short, and can recur.
        role = message.get("role")
        if role == "user":
            self.begin_turn(node)
            self.add(uid, "prompt", at, place)
        elif role == "assistant" and message.get("model") != "delivery-mirror":
            self.add(uid, "reply", at, place)
            self._count_reply(uid, at, message)
        elif role == "toolResult":
            self.add(uid, "result", at, place)
        elif kind in ("compaction", "branch_summary"):
            self.add(uid, "summary", at, place)
        elif kind == "reset" or role == "bashExecution":
            self.add(uid, "notice", at, place)

    def _count_reply(self, uid: str, at: float | None, message: Line) -> None:
        usage, model = table(message.get("usage")), string(message.get("model"))
        sent, output, read, written = (
            cells.count(usage.get(each)) for each in ("input", "output", "cacheRead", "cacheWrite")
        )
        if model not in NO_MODELS and (sent or output or read or written):
            cost = cells.money(table(usage.get("cost")).get("total"))
            self.count(uid, Call(at, model, sent, output, read, written, cost=cost))

    def complete(self, record: Record, source: Source) -> None:
        details = table(table(record["lines"][0].get("message")).get("details"))
        for name in ("aggregated", "content", "tool"):  # The result again, and a tool's description.
            details.pop(name, None)
