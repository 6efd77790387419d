"""Finding Codex' threads, and where the messages lie in their rollout files.

Nearly everything is stored twice: as what the model got, and as an event that the person saw. Words come from the
events, which hold no injected context.
"""

import os
import re
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path

from hermes_tui.model.cells import count
from hermes_tui.model.incoming import Record, Retention
from hermes_tui.readers.codex.messages import CALLS, ITEMS, SCRIPT_TOOL, body_of, is_injected
from hermes_tui.readers.files import codex_files
from hermes_tui.readers.jsonl.lines import Line, LinesFile, Source, parsed, string, table, tables
from hermes_tui.readers.jsonl.messages import text_of
from hermes_tui.readers.jsonl.outline import Call, Outline, Place, Slot, time_of
from hermes_tui.readers.jsonl.reader import Stored
from hermes_tui.system.log import suppress_and_log

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NAME = re.compile(rf"rollout-.*?({_UUID})(?:_({_UUID}))?\.jsonl(?:\.zst)?")
_KIND = re.compile(rb'\{"timestamp":"[^"]*",(?:"ordinal":\d+,)?"type":"(\w+)","payload":\{(?:"type":"(\w+)")?')
_DUMPS = {b"world_state", b"additional_tools", b"reasoning", b"thread_settings_applied", b"task_complete"}
_RUNNING = re.compile(r"^Process running with session ID (\d+)", re.MULTILINE)
_IMPORTED_TURN = "external-import-turn-"
_NO_HISTORY = ("replacement_history", "replacement_history_metadata", "retained_context", "resume_metadata")
_OUTPUTS = ("aggregated_output", "formatted_output", "stdout", "stderr", "result")


class History:
    def __init__(self, home: Path) -> None:
        self._home = home

    def listing(self, unreadable: list[str]) -> dict[str, Stored]:
        rollouts: dict[str, tuple[str, LinesFile]] = {}
        titles: dict[str, str] = {}
        imported: dict[str, str] = {}
        for path, status in codex_files(self._home, unreadable):
            if named := _NAME.fullmatch(os.path.basename(path)):
                key = named[2] or named[1]
                if key not in rollouts or not path.endswith(".zst"):  # Both forms can exist for a moment.
                    rollouts[key] = named[1], LinesFile(path, status)
            elif path.endswith("imports.json"):
                with suppress_and_log(OSError):
                    for each in tables(parsed(Path(path).read_bytes().strip()).get("records")):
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
        archived = str(self._home / "archived_sessions")
        return {
            key: Stored(
                files,
                {
                    "title": titles.get(key),
                    "copies": imported.get(key),
                    "archived": int(files[-1].name.startswith(archived)),
                },
                bases=cache(partial(_past, key, files[0], rollouts)),
            )
            for key, files in threads.items()
        }

    def outline(self, session_id: str) -> Outline:
        return _Outline(session_id)

    def retention(self) -> Retention:
        return Retention()

    def close(self) -> None:
        pass


def _past(thread: str, file: LinesFile, rollouts: dict[str, tuple[str, LinesFile]]) -> list[Source]:
    """Find the files of other threads that a fork opens with, the earliest first."""
    past: list[Source] = []
    while (base := string(table(body_of(file.first_line()).get("history_base")).get("thread_id"))) in rollouts:
        owner, file = rollouts[base]
        if owner == thread or file in past:
            break
        past.insert(0, file)
    return past


class _Outline(Outline):
    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self._is_own_file = True
        self._has_meta = False
        self._first_own = 0
        self._ordinal = 0
        self._at: float | None = None
        self._turn = ""
        self._turns: list[int] = []
        """Where each turn that stands begins, among the slots."""
        self._numbers = Counter[tuple[str, str]]()
        self._model = ""
        self._total: object = None
        self._is_counted = False
        self._reply: Slot | None = None
        self._is_open = False
        self._said: set[str] = set()
        self._tools: dict[str, str] = {}
        self._results: dict[str, Slot] = {}
        self._running: dict[str, Slot] = {}
        self._polls: dict[str, str] = {}

    def is_wanted(self, raw: bytes) -> bool:
        kind = _KIND.match(raw)
        return not (kind and (kind[1] in _DUMPS or kind[2] in _DUMPS))

    def begin(self, source: Source) -> None:
        named = _NAME.fullmatch(os.path.basename(source.name))
        self._is_own_file = bool(named and named[1] == self.id)

    def take(self, line: Line, place: Place) -> None:
        kind, body = line.get("type"), body_of(line)
        self._at, self._ordinal = time_of(line) or self._at, count(line.get("ordinal"))
        if place[1] == 0 and (kind == "session_meta" or "id" in line):
            return self._meta(body)
        if self._ordinal < self._first_own:
            return None
        if kind == "event_msg":
            self._event(body, place)
        elif kind == "response_item" or "payload" not in line:
            self._item(body, place, is_bare="payload" not in line)
        elif kind == "turn_context":
            self._model, self._turn = string(body.get("model")), string(body.get("turn_id")) or self._turn
            self.columns["model"] = self._model
        elif kind == "token_usage_record":
            self._count(string(body.get("response_id")), string(body.get("model")), body["usage"])
            self._is_counted = True
        elif kind == "compacted":
            self._add("summary", place)
        return None

    def _meta(self, meta: Line) -> None:
        """Take a file's first line. What lies at or after the point where it goes on was taken back."""
        end = count(table(meta.get("history_base")).get("end_ordinal_exclusive"))
        if self._has_meta:
            for slot in self.slots:
                slot.undone |= slot.node >= end
        else:  # A fork has only the standing turns of its base.
            self.slots = [slot for slot in self.slots if slot.node < end]
        self._reply, self._turns, self._is_open = None, [], False
        if self._has_meta or not self._is_own_file:
            return
        self._has_meta, self._first_own = True, count(meta.get("subagent_history_start_ordinal"))
        source, helper = meta.get("source"), table(meta.get("source")).get("subagent")
        parent = table(table(helper).get("thread_spawn")).get("parent_thread_id") or meta.get("parent_thread_id")
        self.origin = string(meta.get("forked_from_id")) or None
        self.columns |= {
            "cwd": string(meta.get("cwd")),
            "git_branch": string(table(meta.get("git")).get("branch")),
            "started_at": time_of(meta),
            "source": "tool" if helper else "exec" if source == "exec" else "cli",
            "run_by": "hermes" if meta.get("originator") == "hermes" else None,
            **({"parent_session_id": string(parent), "link": "_delegate_from"} if helper and parent else {}),
        }

    def _add(self, kind: str, place: Place, **details: object) -> Slot:
        """Name a message by its turn and its place there, which a fork's copy and a migration both keep."""
        scope = self._turn or self.id
        self._numbers[scope, kind] += 1
        self._is_open = False
        return self.add(f"{scope}:{kind}:{self._numbers[scope, kind]}", kind, self._at, place, self._ordinal, **details)

    def _prompt(self, place: Place) -> None:
        is_mid_turn = bool(self._turn and self._numbers[self._turn, "prompt"])
        self._turns += [] if is_mid_turn else [len(self.slots)]
        self._reply = None
        self._add("prompt", place, **({"mid_turn": True} if is_mid_turn else {}))

    def _say(self, part: str, place: Place) -> None:
        """Gather one model call's thoughts, words and tool calls in one reply."""
        if self._reply and self._is_open and (part == "call" or self._said <= {"thought"}):
            self._reply.places.append(place)
        else:
            self._reply, self._said = self._add("reply", place), set()
        self._is_open = True
        self._said.add(part)

    def _event(self, event: Line, place: Place) -> None:
        item = table(event.get("item")) if event.get("type") == "item_completed" else event
        kind = item.get("type")
        if kind == "task_started":
            self._turn, self._reply, self._is_open = string(event.get("turn_id")), None, False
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
            total, self._total = self._total, info["total_token_usage"]
            if total != self._total and not self._is_counted:
                self._count(f"{self._turn}:{self._total.get('total_tokens')}", "", info["last_token_usage"])
        elif kind == "thread_rolled_back" and (turns := count(event.get("num_turns"))) and self._turns:
            for slot in self.slots[self._turns[-min(turns, len(self._turns))] :]:
                slot.undone = True
            del self._turns[-turns:]
        elif kind in ("turn_aborted", "error"):
            self._add("notice", place)

    def _count(self, key: str, model: str, usage: Line) -> None:
        names = "input", "output", "cached_input", "cache_write_input", "reasoning_output"
        sent, output, read, written, reasoning = (count(usage.get(f"{name}_tokens")) for name in names)
        if self._is_own_file and (sent or output) and not self._turn.startswith(_IMPORTED_TURN):
            at = self._reply.at if self._reply and "counted" not in self._said else self._at
            call = Call(at, model or self._model, max(0, sent - read - written), output, read, written, reasoning)
            self.calls[key or f"{self._turn}:{self._ordinal}"] = call
            self._said.add("counted")

    def _item(self, item: Line, place: Place, *, is_bare: bool) -> None:
        """Take what the model got or gave. The oldest files have no events, so their words are here too."""
        kind, call_id = string(item.get("type")), string(item.get("call_id") or item.get("id"))
        if kind in CALLS:
            self._tools[call_id] = name = string(item.get("name")) or kind.removesuffix("_call")
            self._results.pop(call_id, None)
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
        tool, self._is_open = self._tools.get(call_id, ""), False
        if call_id in self._results:
            return  # An item has told its outcome already.
        if tool == SCRIPT_TOOL and "inner" in self._said and text.startswith("Script completed"):
            return
        self._results[call_id] = slot = self._add("result", place, tool=tool)
        # A command that outlasts its call ends in the output of a later one.
        if (polled := self._polls.pop(call_id, None)) is not None:
            if "\nProcess exited with code " in text[:300] and (first := self._running.pop(polled, None)):
                first.places.append(place)
        elif running := _RUNNING.search(text[:300]):
            self._running[running[1]] = slot

    def _outcome(self, item: Line, place: Place) -> None:
        """Take an item that tells what ran. One that a script made has no call, and stands for both."""
        call_id = string(item.get("call_id") or item.get("id"))
        if item.get("source") == "user_shell":
            self._add("notice", place)
        elif slot := self._results.get(call_id):
            slot.places.append(place)
        else:
            is_open = self._is_open
            if call_id not in self._tools:
                if self._reply:
                    self._reply.places.append(place)
                else:
                    self._say("call", place)
                self._said.add("inner")
            self._results[call_id] = self._add("result", place, tool=self._tools.get(call_id, ITEMS[item["type"]]))
            self._is_open = is_open and call_id not in self._tools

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
