"""Finding Claude Code's sessions, and where the messages lie in them."""

import os
import re
from collections import defaultdict
from pathlib import Path

from hermes_tui.model.cells import count
from hermes_tui.model.incoming import Record, Retention
from hermes_tui.readers.claude_code.messages import COMMAND, COMMAND_OUTPUT, is_typed
from hermes_tui.readers.files import claude_code_files
from hermes_tui.readers.jsonl.lines import LONGEST_LINE, Line, LinesFile, Source, parsed, string, table, tables
from hermes_tui.readers.jsonl.messages import text_of
from hermes_tui.readers.jsonl.outline import Call, Outline, Place, Slot, Tree, time_of
from hermes_tui.readers.jsonl.reader import Stored
from hermes_tui.system.log import suppress_and_log

_CLEANUP_DAYS = 30
_LARGEST_WARM_UP = 32_000
_SPILLED = re.compile(r"<persisted-output>\n[^\n]*tool-results[/\\]([\w-][\w.-]*)")
_NO_HISTORY = ("rendered", "wireToolInputs")
_REPEATED = ("originalFile", "file", "content", "stdout", "stderr", "oldString", "newString")
"""Of `toolUseResult`: whole files, and what the call and its result say already."""


class History:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._loose: dict[tuple[str, int], tuple[str, bool]] = {}

    def listing(self, unreadable: list[str]) -> dict[str, Stored]:
        found: dict[str, Stored] = {}
        side_calls: dict[str, list[Source]] = defaultdict(list)
        start = len(str(self._home / "projects")) + 1
        # A session that was copied to another project's folder counts where it is longest.
        for path, status in sorted(claude_code_files(self._home, unreadable), key=lambda each: each[1].st_size):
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
            near = [each for each in beside if os.path.dirname(each[0].name) == os.path.dirname(first.name)]
            if near:
                side_calls[min(near, key=lambda each: abs(each[0].modified - first.modified))[1]] += side_calls.pop(key)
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

    def outline(self, session_id: str) -> Outline:
        return _Outline(session_id)

    def retention(self) -> Retention:
        with suppress_and_log(OSError):
            return Retention(
                count(parsed((self._home / "settings.json").read_bytes().strip()).get("cleanupPeriodDays"))
                or _CLEANUP_DAYS
            )
        return Retention(_CLEANUP_DAYS)

    def close(self) -> None:
        pass


class _Outline(Outline):
    is_ordered = False
    skipped = tuple(
        b'{"type":"' + name
        for name in (
            b"api-request",
            b"file-history-",
            b"queue-operation",
            b"last-prompt",
            b"cost-state",
            b"call-started",
        )
    )

    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self._tree = Tree()
        self._replies: dict[str, Slot] = {}
        self._tools: dict[str, str] = {}
        self._titles: dict[str, str] = {}
        self._summaries: dict[str, str] = {}
        self._command: Slot | None = None
        self._side_model = ""
        self._is_own_file = True

    def begin(self, source: Source) -> None:
        self._is_own_file = os.path.basename(source.name) == f"{self.id}.jsonl"

    def take(self, line: Line, place: Place) -> None:
        kind, uuid = line.get("type"), line.get("uuid")
        if type(uuid) is not str:
            if kind in ("custom-title", "ai-title"):
                self._titles[kind] = string(line.get("customTitle") or line.get("aiTitle"))
            elif kind == "summary":  # The title of older releases, which may be another session's.
                self._summaries[string(line.get("leafUuid"))] = string(line.get("summary"))
            return
        if not self._is_own_file or (line.get("isSidechain") and not self.id.startswith("agent-")):
            self._side_call(line)
            return
        tree = self._tree
        if uuid in tree.parents:
            self._side_call(line)  # A line that is written again may have the final usage.
            return
        is_boundary = line.get("subtype") == "compact_boundary"
        tree.parents[uuid] = tree.tip if is_boundary else string(line.get("parentUuid")) or None
        if "cwd" not in self.columns and (folder := string(line.get("cwd"))):
            entrance = string(line.get("entrypoint"))
            source = "cli" if entrance in ("", "sdk-cli") else entrance.removeprefix("claude-")
            self.columns |= {"cwd": folder, "git_branch": string(line.get("gitBranch")), "source": source}
        if kind in ("user", "assistant") or is_boundary:
            tree.tip = uuid
        if kind == "assistant":
            self._reply(line, place)
        elif kind == "user":
            self._user(line, place)
        elif kind == "attachment" and line["attachment"].get("type") == "queued_command":
            self.add(uuid, "queued", time_of(line), place, uuid)
        elif kind == "system" and line.get("subtype") == "local_command":
            self._spoken(line, string(line.get("content")), "notice", place)

    def _reply(self, line: Line, place: Place) -> None:
        message, uuid = line["message"], line["uuid"]
        self._command = None
        if message.get("model") == "<synthetic>":
            self.add(uuid, "notice", time_of(line), place, uuid)
            return
        key = string(message.get("id")) or uuid
        if slot := self._replies.get(key):
            slot.places.append(place)
        else:
            self._replies[key] = self.add(uuid, "reply", time_of(line), place, uuid)
        for block in tables(message.get("content")):
            if block.get("type") == "tool_use":
                self._tools[string(block.get("id"))] = string(block.get("name"))
        origin = string(line.get("requestSessionId") or table(line.get("forkedFrom")).get("sessionId"))
        if origin and origin != self.id:
            self.origin = origin
        self._count(line)

    def _count(self, line: Line) -> None:
        """Each line of a reply repeats its usage, and the earlier ones may have too little output."""
        message = line["message"]
        key, usage = string(message.get("id")) or line["uuid"], table(message.get("usage"))
        if usage and message.get("model") != "<synthetic>":
            known = self.calls.get(key)
            if known is None or count(usage.get("output_tokens")) > known.output:
                self.calls[key] = _call(known.at if known else time_of(line), string(message.get("model")), usage)

    def _side_call(self, line: Line) -> None:
        attachment = table(line.get("attachment"))
        if line.get("type") == "assistant":
            self._count(line)
        elif attachment.get("type") == "model_call":
            self._side_model = string(table(attachment.get("sent")).get("model")) or self._side_model
            if usage := table(table(attachment.get("came")).get("usage")):
                self.calls[line["uuid"]] = _call(time_of(line), self._side_model, usage)

    def _user(self, line: Line, place: Place) -> None:
        content, uuid = line["message"]["content"], line["uuid"]
        results = [(at, each) for at, each in enumerate(tables(content)) if each.get("type") == "tool_result"]
        for at, block in results:
            tool = self._tools.pop(string(block.get("tool_use_id")), "")
            self.add(f"{uuid}:{at}", "result", time_of(line), place, uuid, tool=tool, block=at)
        if line.get("isCompactSummary"):
            self.add(uuid, "summary", time_of(line), place, uuid)
        elif not line.get("isMeta") and ((text := text_of(content)) or not results):
            if not results and is_typed(line, text):
                self._tree.prompts.add(uuid)
                self._replies.clear()
            self._spoken(line, text, "prompt", place)

    def _spoken(self, line: Line, text: str, kind: str, place: Place) -> None:
        """A command that Claude Code answers itself is one message with its output."""
        if self._command and text.startswith(COMMAND_OUTPUT):
            self._command.places.append(place)
            return
        slot = self.add(line["uuid"], kind, time_of(line), place, line["uuid"])
        self._command = slot if text.startswith(COMMAND) else None

    def settle(self) -> None:
        self._tree.mark_undone(self.slots)
        older = next((text for leaf, text in reversed(self._summaries.items()) if leaf in self._tree.parents), None)
        self.columns["title"] = self._titles.get("custom-title") or self._titles.get("ai-title") or older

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
    return Call(at, model, uncached, output, read, written, thinking, long)
