"""Finding Codex' threads, and where the messages lie in their rollout files.

Nearly everything is stored twice: as what the model got, and as an event that the person saw. Words come from the
events, which hold no injected context.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from hermes_tui.model.cells import count
from hermes_tui.model.incoming import Record
from hermes_tui.readers.codex.messages import CALLS, ITEMS, SCRIPT_TOOL, body_of, is_injected
from hermes_tui.readers.files import codex_files
from hermes_tui.readers.jsonl.lines import Line, LinesFile, Source, json_file, parsed, string, table, tables
from hermes_tui.readers.jsonl.messages import text_of
from hermes_tui.readers.jsonl.outline import Outline, Place, Table, time_of
from hermes_tui.readers.jsonl.reader import AgentHistory, Stored
from hermes_tui.readers.jsonl.spending import Call
from hermes_tui.system.log import suppress_and_log

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NAME = re.compile(rf"rollout-.*?({_UUID})(?:_({_UUID}))?\.jsonl(?:\.zst)?")
_KIND = re.compile(rb'\{"timestamp":"[^"]*",(?:"ordinal":(\d{1,15}),)?"type":"(\w+)","payload":\{(?:"type":"(\w+)")?')
_DUMPS = {b"world_state", b"additional_tools", b"reasoning", b"thread_settings_applied", b"task_complete"}
_RUNNING = re.compile(r"^Process running with session ID (\d+)", re.MULTILINE)
_IMPORTED_TURN = "external-import-turn-"
_NO_HISTORY = ("replacement_history", "replacement_history_metadata", "retained_context", "resume_metadata")
_OUTPUTS = ("aggregated_output", "formatted_output", "stdout", "stderr", "result")


class History(AgentHistory):
    def __init__(self, home: Path) -> None:
        super().__init__(home, _Outline)

    def listing(self, unreadable: list[str]) -> dict[str, Stored]:
        rollouts: dict[str, tuple[str, LinesFile]] = {}
        titles: dict[str, str] = {}
        imported: dict[str, str] = {}
        for path, status in codex_files(self.home, unreadable):
            if named := _NAME.fullmatch(os.path.basename(path)):
                key = named[2] or named[1]
                if key not in rollouts or not path.endswith(".zst"):  # Both forms can exist for a moment.
                    rollouts[key] = named[1], LinesFile(path, status)
            elif path.endswith("imports.json"):
                for each in tables(json_file(path).get("records")):
                    name = re.split(r"[/\\]", string(each.get("source_path")))[-1]
                    imported[string(each.get("imported_thread_id"))] = name.removesuffix(".jsonl")
            elif path.endswith("session_index.jsonl"):
                with suppress_and_log(OSError):
                    names = (parsed(line) for _at, line in LinesFile(path, status).lines(0))
                    titles = {string(each.get("id")): string(each.get("thread_name")) for each in names}
        # A rewind starts another file. The ids of those grow with time.
        threads: dict[str, list[LinesFile]] = defaultdict(list)
        for _key, (thread, file) in sorted(rollouts.items(), key=lambda each: (each[0] != each[1][0], each[0])):
            threads[thread].append(file)

        def columns(key: str, file: LinesFile) -> dict[str, object]:
            is_archived = file.name.startswith(archived)
            return {"title": titles.get(key), "copies": imported.get(key), "archived": int(is_archived)}

        archived = str(self.home / "archived_sessions")
        return {
            key: Stored(files, columns(key, files[-1]), bases=cache(partial(_past, key, files[0], rollouts)))
            for key, files in threads.items()
        }


class _Past(LinesFile):
    """The lines of another thread's file that a fork opens with. They stay as they are while that file grows."""

    def __init__(self, file: LinesFile, end: int) -> None:
        super().__init__(file.name, None)
        self.identity, self._end = (file.identity, end), end

    def lines(self, start: int) -> Iterator[tuple[int, bytes]]:
        return takewhile(lambda each: _ordinal_in(each[1]) < self._end, super().lines(start))


def _ordinal_in(raw: bytes) -> int:
    return int(kind[1]) if (kind := _KIND.match(raw)) and kind[1] else count(parsed(raw).get("ordinal"))


def _past(thread: str, file: LinesFile, rollouts: dict[str, tuple[str, LinesFile]]) -> list[Source]:
    """Find the files of other threads that a fork opens with, the earliest first."""
    past: dict[str, Source] = {}
    end = sys.maxsize
    while string((base := table(body_of(file.first_line()).get("history_base"))).get("thread_id")) in rollouts:
        owner, file = rollouts[base["thread_id"]]
        if owner == thread or file.name in past:
            break
        past[file.name] = _Past(file, end := min(end, count(base.get("end_ordinal_exclusive"))))
    return [*reversed(past.values())]


class _Outline(Outline):
    """Each message is a turn by itself here, since Codex can go back to any line."""

    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self._is_own_file = True
        self._source = -1
        self._first_own = 0
        self._ordinal = 0
        self._at: float | None = None
        self._turn_id = ""
        self._prompts: list[int] = []
        """The message with which each standing turn begins."""
        self._numbers = Table("numbers", int)
        self._model = ""
        self._total = ""
        self._is_counted = False
        self._reply: str | None = None
        self._is_open = False
        self._said: set[str] = set()
        self._tools = Table("tools", str)
        self._results = Table("results", str)
        self._running: dict[str, str] = {}
        self._polls: dict[str, str] = {}

    def is_wanted(self, raw: bytes) -> bool:
        kind = _KIND.match(raw)
        return not (kind and (kind[2] in _DUMPS or kind[3] in _DUMPS))

    def begin(self, source: Source) -> None:
        named = _NAME.fullmatch(os.path.basename(source.name))
        self._is_own_file = bool(named and named[1] == self.id)

    def take(self, line: Line, place: Place) -> None:
        kind, body = line.get("type"), body_of(line)
        self._at, self._ordinal = time_of(line) or self._at, count(line.get("ordinal"))
        is_first, self._source = place[0] != self._source, place[0]
        if is_first and (kind == "session_meta" or "id" in line):
            return self._meta(line, place)
        if self._ordinal < self._first_own:
            return None
        if kind == "event_msg":
            self._event(body, place)
        elif kind == "response_item" or "payload" not in line:
            self._item(body, place, is_bare="payload" not in line)
        elif kind == "turn_context":
            self._model, self._turn_id = string(body.get("model")), string(body.get("turn_id")) or self._turn_id
        elif kind == "token_usage_record":
            self._count_usage(string(body.get("response_id")), string(body.get("model")), body["usage"])
            self._is_counted = True
        elif kind == "compacted":
            self._add("summary", place)
        return None

    def _meta(self, line: Line, place: Place) -> None:
        """Take a file's first line. What lies at or after the point where it goes on was taken back."""
        meta = body_of(line)
        self._reply, self._prompts, self._is_open = None, [], False
        if self.facts:
            end = count(table(meta.get("history_base")).get("end_ordinal_exclusive"))
            self.undone |= {slot.turn for slot in self.slots.values() if slot.ordinal >= end}
        elif self._is_own_file:
            self._first_own = count(meta.get("subagent_history_start_ordinal"))
            self.origin = string(meta.get("forked_from_id")) or None
            self.note("meta", line, place)

    def describe(self, line: Line) -> dict[str, Any]:
        meta = body_of(line)
        source, helper = meta.get("source"), table(meta.get("source")).get("subagent")
        parent = table(table(helper).get("thread_spawn")).get("parent_thread_id") or meta.get("parent_thread_id")
        return {
            "cwd": string(meta.get("cwd")),
            "git_branch": string(table(meta.get("git")).get("branch")),
            "started_at": time_of(meta),
            "source": "tool" if helper else "exec" if source == "exec" else "cli",
            "run_by": "hermes" if meta.get("originator") == "hermes" else None,
            **({"parent_session_id": string(parent), "link": "_delegate_from"} if helper and parent else {}),
        }

    def columns(self) -> dict[str, Any]:
        return self.facts | {"model": self._model}

    def find_undone(self) -> None:
        """Do nothing: Codex says what it takes back."""

    def _add(self, kind: str, place: Place, **details: Any) -> str:
        """Name a message by its turn and its place there, which a fork's copy and a migration both keep."""
        scope = f"{self._turn_id or self.id}:{kind}"
        number = self._numbers[scope] = (self._numbers.get(scope) or 0) + 1
        self._is_open, self.turn = False, self.slot_count
        return self.add(f"{scope}:{number}", kind, self._at, place, self._ordinal, **details)

    def _prompt(self, place: Place) -> None:
        self._reply = None
        if self._turn_id and self._numbers.get(f"{self._turn_id}:prompt"):
            self._add("prompt", place, mid_turn=True)
        else:
            self._prompts.append(self.slot_count)
            self._add("prompt", place)

    def _say(self, part: str, place: Place) -> None:
        """Gather one model call's thoughts, words and tool calls in one reply."""
        if self._reply and self._is_open and (part == "call" or self._said <= {"thought"}):
            self.attach(self._reply, place)
        else:
            self._reply, self._said = self._add("reply", place), set()
        self._is_open = True
        self._said.add(part)

    def _event(self, event: Line, place: Place) -> None:
        item = table(event.get("item")) if event.get("type") == "item_completed" else event
        kind = item.get("type")
        if kind == "task_started":
            self._turn_id, self._reply, self._is_open = string(event.get("turn_id")), None, False
            self._is_counted = False
        elif kind in ("user_message", "UserMessage"):
            if not is_injected(string(item.get("message")) or text_of(item.get("content"))):
                self._prompt(place)
        elif kind in ("agent_message", "AgentMessage", "Plan"):
            self._say("text", place)
        elif kind in ("agent_reasoning", "agent_reasoning_raw_content", "Reasoning"):
            if item.get("text") or item.get("summary_text") or item.get("raw_content"):
                self._say("thought", place)
        elif kind in ITEMS:
            self._outcome(item, place)
        elif kind == "token_count" and (info := table(event.get("info"))):
            before, self._total = self._total, str(total := info["total_token_usage"])
            if before != self._total and not self._is_counted:
                self._count_usage(f"{self._turn_id}:{total.get('total_tokens')}", "", info["last_token_usage"])
        elif kind == "thread_rolled_back" and (turns := count(event.get("num_turns"))) and self._prompts:
            self.undone |= {*range(self._prompts[-turns:][0], self.slot_count)}
            del self._prompts[-turns:]
        elif kind in ("turn_aborted", "error"):
            self._add("notice", place)

    def _count_usage(self, key: str, model: str, usage: Line) -> None:
        names = "input", "output", "cached_input", "cache_write_input", "reasoning_output"
        sent, output, read, written, reasoning = (count(usage.get(f"{name}_tokens")) for name in names)
        if self._is_own_file and (sent or output) and not self._turn_id.startswith(_IMPORTED_TURN):
            reply = self.slots.get(self._reply) if self._reply and "counted" not in self._said else None
            at = reply.at if reply else self._at
            call = Call(at, model or self._model, max(0, sent - read - written), output, read, written, reasoning)
            self.count(key or f"{self._turn_id}:{self._ordinal}", call)
            self._said.add("counted")

    def _item(self, item: Line, place: Place, *, is_bare: bool) -> None:
        """Take what the model got or gave. The oldest files have no events, so their words are here too."""
        kind, call_id = string(item.get("type")), string(item.get("call_id") or item.get("id"))
        if kind in CALLS:
            self._tools[call_id] = name = string(item.get("name")) or kind.removesuffix("_call")
            self._results[call_id] = ""
            self._say("call", place)
            if name == "write_stdin":
                self._polls[call_id] = str(parsed(string(item.get("arguments")).encode()).get("session_id"))
            elif kind == "web_search_call":  # It has no output of its own.
                self._add("result", place, tool=name)
        elif kind.endswith("_call_output"):
            self._output(call_id, text_of(item.get("output")), place)
        elif kind == "agent_message":
            is_task = "Message Type: NEW_TASK" in text_of(item.get("content"))[:40]
            self._prompt(place) if is_task else self._add("notice", place)
        elif is_bare and kind == "message" and item.get("role") == "user":
            if not is_injected(text_of(item.get("content"))):
                self._prompt(place)
        elif is_bare and (kind == "reasoning" or item.get("role") == "assistant"):
            self._say("thought" if kind == "reasoning" else "text", place)

    def _output(self, call_id: str, text: str, place: Place) -> None:
        tool, self._is_open = self._tools.get(call_id) or "", False
        if self._results.get(call_id):
            return  # An item has told its outcome already.
        if tool == SCRIPT_TOOL and "inner" in self._said and text.startswith("Script completed"):
            return
        self._results[call_id] = uid = self._add("result", place, tool=tool)
        # A command that outlasts its call ends in the output of a later one.
        if (polled := self._polls.pop(call_id, None)) is not None:
            if "\nProcess exited with code " in text[:300] and (first := self._running.pop(polled, None)):
                self.attach(first, place)
        elif running := _RUNNING.search(text[:300]):
            self._running[running[1]] = uid

    def _outcome(self, item: Line, place: Place) -> None:
        """Take an item that tells what ran. One that a script made has no call, and stands for both."""
        call_id = string(item.get("call_id") or item.get("id"))
        if item.get("source") == "user_shell":
            self._add("notice", place)
        elif result := self._results.get(call_id):
            self.attach(result, place)
        elif tool := self._tools.get(call_id):
            self._results[call_id] = self._add("result", place, tool=tool)
        else:
            is_open = self._is_open
            self.attach(self._reply, place) if self._reply else self._say("call", place)
            self._said.add("inner")
            self._results[call_id] = self._add("result", place, tool=ITEMS[item["type"]])
            self._is_open = is_open

    def complete(self, record: Record, source: Source) -> None:
        for line in record["lines"]:
            body = body_of(line)
            line.pop("metadata", None)
            for name in (*_NO_HISTORY, "internal_chat_message_metadata_passthrough"):
                body.pop(name, None)
            item = table(body.get("item")) or body
            is_repeated = "aggregated_output" in item and record["kind"] == "result"
            for name in _OUTPUTS if record["kind"] == "reply" else _OUTPUTS[1:4] if is_repeated else ():
                item.pop(name, None)
