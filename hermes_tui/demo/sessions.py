"""DemoSessions in the making: their rows as Hermes would store them, on a clock that starts at zero."""

import base64
import json
import struct
import zlib
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from hermes_tui.demo.scripts import DemoTurn
from hermes_tui.history.summaries import summary_content

DELEGATING_TOOL = "delegate_task"
_FIRST_ARGUMENT = {"terminal": "command", "read_file": "path", "search_files": "pattern", DELEGATING_TOOL: "goal"}
_PROMPT_AND_TOOLS_TOKENS = 9000


class DemoModel(NamedTuple):
    name: str
    provider: str
    cost_status: str
    dollars_per_million: float


class DemoRow(NamedTuple):
    timestamp: float
    role: str
    content: str
    reasoning: str | None = None
    tool_calls: str | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    finish_reason: str | None = None
    active: int = 1
    compacted: int = 0


@dataclass
class DemoSpending:
    """Named as Hermes' columns are."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    reasoning_tokens: int = 0
    api_call_count: int = 0


@dataclass
class DemoSession:
    random: Random
    source: str
    model: DemoModel
    title: str | None
    folder: str = ""
    parent: "DemoSession | None" = None
    marker: str = ""
    started_at: float = 0
    end_reason: str | None = None
    rows: list[DemoRow] = field(default_factory=list)
    children: list["DemoSession"] = field(default_factory=list)
    side_tasks: list[str] = field(default_factory=list)
    spent: DemoSpending = field(default_factory=DemoSpending)
    id: str = ""

    @property
    def clock(self) -> float:
        return self.rows[-1].timestamp if self.rows else self.started_at

    def family(self) -> list["DemoSession"]:
        return [self, *(member for child in self.children for member in child.family())]

    def child(self, title: str | None, marker: str = "", source: str = "") -> "DemoSession":
        child = DemoSession(self.random, source or self.source, self.model, title, self.folder, self, marker)
        child.started_at = self.clock + 1
        self.children.append(child)
        return child

    def play(self, turn: DemoTurn, *, interrupted: bool = False) -> None:
        asked_at = self.clock + (self.random.uniform(40, 400) if self.rows else 0)
        self.rows.append(DemoRow(asked_at, "user", _with_image(turn.ask) if turn.image else turn.ask))
        if turn.tool:
            call_id = f"call_{self.random.getrandbits(48):012x}"
            function = {"name": turn.tool, "arguments": _json({_FIRST_ARGUMENT[turn.tool]: turn.argument})}
            self._reply("", turn.think, _json([{"id": call_id, "type": "function", "function": function}]))
            if interrupted:
                return
            finished_at = self._delegate(turn) if turn.tool == DELEGATING_TOOL else self.clock
            self.rows.append(DemoRow(finished_at + 2, "tool", _result(turn), tool_call_id=call_id, tool_name=turn.tool))
        self._reply(turn.answer, "" if turn.tool else turn.think)

    def _reply(self, text: str, reasoning: str, calls: str | None = None) -> None:
        prompt = _PROMPT_AND_TOOLS_TOKENS + 700 * min(len(self.rows), 120) + self.random.randrange(3000)
        cached = prompt * 3 // 4 if self.spent.api_call_count else 0
        self.spent.input_tokens += prompt - cached
        self.spent.cache_read_tokens += cached
        self.spent.output_tokens += len(f"{text}{reasoning}{calls or ''}".encode()) // 3
        self.spent.reasoning_tokens += len(reasoning.encode()) // 3
        self.spent.api_call_count += 1
        moment, finish = self.clock + self.random.uniform(3, 20), "tool_calls" if calls else "stop"
        self.rows.append(DemoRow(moment, "assistant", text, reasoning or None, calls, finish_reason=finish))

    def _delegate(self, turn: DemoTurn) -> float:
        agent = self.child(None, "_delegate_from", "subagent")
        agent.play(DemoTurn(turn.argument, turn.result, tool="terminal", argument="ls", result="README.md\ndata\nsrc"))
        agent.end_reason = "agent_close"
        return agent.clock

    def live_copies(self) -> list[DemoRow]:
        return [row._replace(timestamp=self.clock + 1) for row in self.rows if row.active]

    def _shortened(self) -> list[DemoRow]:
        """What a compression leaves: a summary, and copies of the last turn."""
        live = self.live_copies()
        prompts = [index for index, row in enumerate(live) if row.role == "user"]
        asked = [live[index].content for index in prompts if not live[index].content.startswith(("\0", "["))]
        notes = "\n".join(f"- {text.splitlines()[0][:160]}" for text in asked[-8:])
        self.side_tasks.append("compression")
        return [DemoRow(self.clock + 1, "user", summary_content(f"## Requests so far\n{notes}")), *live[prompts[-1] :]]

    def compress(self, title: str | None) -> "DemoSession":
        child = self.child(title)
        child.rows, self.end_reason = self._shortened(), "compression"
        return child

    def compact(self) -> None:
        shortened = self._shortened()
        self.rows = [row._replace(active=0, compacted=1) if row.active else row for row in self.rows] + shortened

    def play_and_undo(self, turn: DemoTurn) -> None:
        kept = len(self.rows)
        self.play(turn)
        self.rows[kept:] = [row._replace(active=0) for row in self.rows[kept:]]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _result(turn: DemoTurn) -> str:
    if turn.tool == DELEGATING_TOOL:
        return _json({"results": [{"status": "completed", "summary": turn.result}]})
    if turn.tool == "terminal":
        return _json({"output": turn.result, "exit_code": 0, "error": None})
    return _json({"content": turn.result, "total_lines": turn.result.count("\n") + 1})


def _with_image(text: str) -> str:
    url = "data:image/png;base64," + base64.b64encode(_bar_chart()).decode()
    return "\0json:" + json.dumps([{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}])


def _bar_chart() -> bytes:
    """A 96 by 48 greyscale PNG."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    bars = (9, 11, 10, 12, 44, 13, 10, 9)
    lines = (bytes([0, *(70 if x % 12 > 2 and 48 - y <= bars[x // 12] else 245 for x in range(96))]) for y in range(48))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 96, 48, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"".join(lines))) + chunk(b"IEND", b"")
