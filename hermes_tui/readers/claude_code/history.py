"""Finding Claude Code's sessions, and where the messages lie in them."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from hermes_tui.model.cells import count
from hermes_tui.model.incoming import Record, Retention
from hermes_tui.readers.claude_code.messages import COMMAND, COMMAND_OUTPUT, is_typed
from hermes_tui.readers.files import claude_code_files
from hermes_tui.readers.jsonl.lines import (
    LONGEST_LINE,
    Line,
    LinesFile,
    Source,
    json_file,
    parsed,
    string,
    table,
    tables,
)
from hermes_tui.readers.jsonl.messages import text_of
from hermes_tui.readers.jsonl.outline import Outline, Place, Table, time_of
from hermes_tui.readers.jsonl.reader import AgentHistory, Stored
from hermes_tui.readers.jsonl.spending import Call
from hermes_tui.system.log import suppress_and_log

_CLEANUP_DAYS = 30
_LARGEST_WARM_UP, _WARM_UP_SECONDS = 32_000, 60
_SPILLED = re.compile(r"<persisted-output>\n[^\n]*tool-results[/\\]([\w-][\w.-]*)")
_DUMPS = tuple(
    b'{"type":"' + name
    for name in b"api-request file-history- queue-operation last-prompt cost-state call-started".split()
)
_NO_HISTORY = ("rendered", "wireToolInputs")
_REPEATED = ("originalFile", "file", "content", "stdout", "stderr", "oldString", "newString")
"""Of `toolUseResult`: whole files, and what the call and its result say already."""


class History(AgentHistory):
    def __init__(self, home: Path) -> None:
        super().__init__(home, _Outline)
        self._loose: dict[tuple[str, int], tuple[str, bool]] = {}

    def listing(self, unreadable: list[str]) -> dict[str, Stored]:
        found: dict[str, Stored] = {}
        side_calls: dict[str, list[Source]] = defaultdict(list)
        start = len(str(self.home / "projects")) + 1
        # A session that was copied to another project's folder counts where it is longest.
        for path, status in sorted(claude_code_files(self.home, unreadable), key=lambda each: each[1].st_size):
            file, parts = LinesFile(path, status), path[start:].split(os.sep)
            name = parts[-1].removesuffix(".jsonl")
            if len(parts) == 2 and not name.startswith("agent-"):
                found[name] = Stored([file])
            elif len(parts) > 2 and name == "calls.jsonl.record":
                side_calls[parts[1]].append(file)
            elif len(parts) > 1 and name.startswith("agent-"):
                parent, is_warm_up = (parts[1], False) if len(parts) > 2 else self._loose_file(file)
                if is_warm_up:
                    side_calls[parent].append(file)
                else:
                    link = {"parent_session_id": parent, "origin": parent, "link": "_delegate_from"}
                    found[name] = Stored([file], link)
        # 2.0 warms up under a new id before it resumes a chat, and leaves that id's file empty.
        chats = {key for key, each in found.items() if each.sources[0].size}
        beside = [(file, key) for key in sorted(chats & side_calls.keys()) for file in side_calls[key]]
        for key in sorted(side_calls.keys() - chats):
            first = side_calls[key][0]
            folder = os.path.dirname(first.name)
            gaps = [
                (abs(file.modified - first.modified), chat)
                for file, chat in beside
                if os.path.dirname(file.name) == folder
            ]
            if gaps and min(gaps)[0] < _WARM_UP_SECONDS:
                side_calls[min(gaps)[1]] += side_calls.pop(key)
        for key, files in side_calls.items():
            own = found[key].sources if key in found else []
            if own or files[0].name.endswith(".jsonl"):
                found[key] = Stored([*own, *sorted(files, key=lambda file: file.name)])
        return found

    def _loose_file(self, file: LinesFile) -> tuple[str, bool]:
        """Give the session of a file that 2.0 wrote beside it, and whether it only warmed up the cache."""
        if (key := (file.name, file.size)) not in self._loose:
            with suppress_and_log(OSError):
                lines = [parsed(line) for _at, line in file.lines(0)] if file.size < _LARGEST_WARM_UP else []
                asked = [
                    text_of(table(each.get("message")).get("content")) for each in lines if each.get("type") == "user"
                ]
                is_warm_up = bool(lines) and (asked[:1] == ["Warmup"] or (not asked and len(lines) == 1))
                self._loose[key] = string(file.first_line().get("sessionId")), is_warm_up
        return self._loose.get(key, ("", False))

    def retention(self) -> Retention:
        return Retention(count(json_file(self.home / "settings.json").get("cleanupPeriodDays")) or _CLEANUP_DAYS)


class _Outline(Outline):
    is_ordered = False

    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self._replies = Table("replies", str)
        """By the turn and the model's id for it."""
        self._tools: dict[str, str] = {}
        """Those of the calls that wait for their results."""
        self._prompts = 0
        self._command: str | None = None
        self._side_model = ""
        self._is_own_file = True

    def is_wanted(self, raw: bytes) -> bool:
        return not raw.startswith(_DUMPS)

    def begin(self, source: Source) -> None:
        self._is_own_file = os.path.basename(source.name) == f"{self.id}.jsonl"

    def describe(self, line: Line) -> dict[str, Any]:
        if type(line.get("uuid")) is not str:
            return {_title_subject(line): string(line.get("customTitle") or line.get("aiTitle") or line.get("summary"))}
        entrance = string(line.get("entrypoint"))
        source = "cli" if entrance in ("", "sdk-cli") else entrance.removeprefix("claude-")
        return {"cwd": line["cwd"], "git_branch": string(line.get("gitBranch")), "source": source}

    def columns(self) -> dict[str, Any]:
        facts = self.facts
        # Older releases have a summary for a title, which may be another session's.
        leaves = (name for name in reversed(facts) if name.startswith("summary "))
        older = next(
            (facts[name] for name in leaves if self.nodes.get(name.removeprefix("summary ")) is not None), None
        )
        title = facts.get("custom-title") or facts.get("ai-title") or older
        return {name: facts.get(name) for name in ("cwd", "git_branch", "source")} | {"title": title}

    def take(self, line: Line, place: Place) -> None:
        kind, uuid = line.get("type"), line.get("uuid")
        if type(uuid) is not str:
            if kind in ("custom-title", "ai-title", "summary"):
                self.note(_title_subject(line), line, place)
            return
        is_aside = not self._is_own_file or (line.get("isSidechain") and not self.id.startswith("agent-"))
        if is_aside or self.nodes.get(uuid) is not None:  # A line that is written again may have the final usage.
            self._side_call(line)
            return
        is_boundary = line.get("subtype") == "compact_boundary"
        self.follow(uuid, self.tip if is_boundary else string(line.get("parentUuid")))
        if "cwd" not in self.facts and string(line.get("cwd")):
            self.note("folder", line, place)
        if kind in ("user", "assistant") or is_boundary:
            self.tip = uuid
        if kind == "assistant":
            self._reply(line, place)
        elif kind == "user":
            self._user(line, place)
        elif kind == "attachment" and line["attachment"].get("type") == "queued_command":
            self.add(uuid, "queued", time_of(line), place)
        elif kind == "system" and line.get("subtype") == "local_command":
            self._spoken(line, string(line.get("content")), "notice", place)

    def _reply(self, line: Line, place: Place) -> None:
        message, uuid = line["message"], line["uuid"]
        self._command = None
        if message.get("model") == "<synthetic>":
            self.add(uuid, "notice", time_of(line), place)
            return
        if begun := self._replies.get(key := f"{self._prompts} {string(message.get('id')) or uuid}"):
            self.attach(begun, place)
        else:
            self._replies[key] = self.add(uuid, "reply", time_of(line), place)
        for block in tables(message.get("content")):
            if block.get("type") == "tool_use":
                self._tools[string(block.get("id"))] = string(block.get("name"))
        origin = string(line.get("requestSessionId") or table(line.get("forkedFrom")).get("sessionId"))
        if origin and origin != self.id:
            self.origin = origin
        self._count_reply(line)

    def _count_reply(self, line: Line) -> None:
        """Count a reply's call once. Each of its lines repeats the usage, and the first may have too little output."""
        message = line["message"]
        key, usage = string(message.get("id")) or line["uuid"], table(message.get("usage"))
        if usage and message.get("model") != "<synthetic>":
            known = self.calls.get(key)
            if known is None or count(usage.get("output_tokens")) > known.call.output:
                self.count(key, _call(known.call.at if known else time_of(line), string(message.get("model")), usage))

    def _side_call(self, line: Line) -> None:
        attachment = table(line.get("attachment"))
        if line.get("type") == "assistant":
            self._count_reply(line)
        elif attachment.get("type") == "model_call":
            self._side_model = string(table(attachment.get("sent")).get("model")) or self._side_model
            if usage := table(table(attachment.get("came")).get("usage")):
                self.count(line["uuid"], _call(time_of(line), self._side_model, usage))

    def _user(self, line: Line, place: Place) -> None:
        content, uuid = line["message"]["content"], line["uuid"]
        results = [(at, each) for at, each in enumerate(tables(content)) if each.get("type") == "tool_result"]
        for at, block in results:
            tool = self._tools.pop(string(block.get("tool_use_id")), "")
            self.add(f"{uuid}:{at}", "result", time_of(line), place, tool=tool, block=at)
        if line.get("isCompactSummary"):
            self.add(uuid, "summary", time_of(line), place)
        elif not line.get("isMeta") and ((text := text_of(content)) or not results):
            if not results and is_typed(line, text):
                self.begin_turn(uuid)
                self._prompts += 1
            self._spoken(line, text, "prompt", place)

    def _spoken(self, line: Line, text: str, kind: str, place: Place) -> None:
        """Add a prompt or a notice. A command that Claude Code answers itself is one message with its output."""
        if self._command and text.startswith(COMMAND_OUTPUT):
            self.attach(self._command, place)
        else:
            uid = self.add(line["uuid"], kind, time_of(line), place)
            self._command = uid if text.startswith(COMMAND) else None

    def complete(self, record: Record, source: Source) -> None:
        for line in record["lines"]:
            for name in _NO_HISTORY:
                line.pop(name, None)
            if details := table(line.get("toolUseResult")):
                line["toolUseResult"] = {name: value for name, value in details.items() if name not in _REPEATED}
        if record["kind"] == "result":
            block = tables(record["lines"][0]["message"]["content"])[record["block"]]
            if named := _SPILLED.match(text_of(block.get("content"))):
                record["whole"] = _spilled(source.name, named[1])


def _title_subject(line: Line) -> str:
    return f"{line['type']} {string(line.get('leafUuid'))}".strip()


def _spilled(session_file: str, name: str) -> str | None:
    """Read the whole of a large result, which lies in the folder of the session or of its parent."""
    folder = session_file.removesuffix(".jsonl").rsplit(f"{os.sep}subagents{os.sep}", 1)[0]
    path = os.path.join(folder, "tool-results", name)
    with suppress_and_log(OSError):
        if os.path.isfile(path) and os.path.realpath(path) == os.path.join(
            os.path.realpath(folder), "tool-results", name
        ):
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read(LONGEST_LINE // 4)
    return None


def _call(at: float | None, model: str, usage: Line) -> Call:
    names = "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
    uncached, output, read, written = map(count, map(usage.get, names))
    thinking = count(table(usage.get("output_tokens_details")).get("thinking_tokens"))
    long = count(table(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return Call(at, model, uncached, output, read, written, thinking, min(long, written))
