"""A chat with another agent for the demo, written as Claude Code stores it."""

import json
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any

from hermes_tui.demo.scripts import read_table
from hermes_tui.system.folders import make_private_file
from hermes_tui.text.figures import MINUTE

_SECONDS_APART = 25


def _lines(chat: dict[str, Any], random: Random) -> Iterator[dict[str, Any]]:
    context = 14_000

    def reply(*content: dict[str, Any]) -> dict[str, Any]:
        nonlocal context
        written = random.randint(200, 900)
        usage = {
            "input_tokens": random.randint(3, 40),
            "cache_read_input_tokens": (context := context + written),
            "cache_creation_input_tokens": written,
            "output_tokens": 60 + len(json.dumps(content)) // 4,
        }
        message = {"id": f"msg_{random.getrandbits(64):x}", "model": chat["model"], "content": content, "usage": usage}
        return {"type": "assistant", "message": message}

    for turn in chat["turns"]:
        yield {"type": "user", "message": {"content": turn["ask"]}}
        for step in turn["steps"]:
            call_id = f"toolu_{random.getrandbits(64):x}"
            yield reply({"type": "tool_use", "id": call_id, "name": step["tool"], "input": step["input"]})
            result = {"type": "tool_result", "tool_use_id": call_id, "content": step["out"]}
            yield {"type": "user", "message": {"content": [result | {"is_error": step["out"].startswith("Exit code")}]}}
        yield reply({"type": "text", "text": turn["answer"].strip()})


def write_chats(projects: Path, now: float) -> None:
    random = Random(2)

    def new_id() -> str:
        return str(uuid.UUID(int=random.getrandbits(128), version=4))

    for chat in read_table("claude_code")["chat"]:
        session, lines, parent = new_id(), [*_lines(chat, random)], None
        for number, line in enumerate(lines, 1):
            moment = now - chat["minutes_ago"] * MINUTE - (len(lines) - number) * _SECONDS_APART
            line |= {"parentUuid": parent, "uuid": (parent := new_id()), "sessionId": session, "cwd": chat["folder"]}
            line["timestamp"] = datetime.fromtimestamp(moment, UTC).isoformat()
        lines.append({"type": "ai-title", "aiTitle": chat["title"]})
        file = make_private_file(projects / chat["folder"].replace("/", "-") / f"{session}.jsonl")
        file.write_text("".join(f"{json.dumps(line)}\n" for line in lines), encoding="utf-8")
