"""Small histories, written as each agent writes them."""

import json
import sqlite3
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from hermes_tui.archive.blocks import zstd
from tests.support.commands import cli


def new_id():
    return str(uuid.uuid4())


class Lines:
    clock = 0.0

    def __init__(self, path, days_ago=0):
        self.path, self.lines = path, []
        self.back = days_ago * 86400
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def now(self):
        """Later than every line before, in any file."""
        Lines.clock = max(Lines.clock + 0.01, time.time() - 600)
        return datetime.fromtimestamp(Lines.clock - self.back, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"

    def write(self, *lines):
        self.lines += lines
        self.raw("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode())

    def raw(self, data):
        with self.path.open("ab") as file:
            file.write(data)


class Claude(Lines):
    def __init__(self, key, days_ago=0, below=""):
        super().__init__(Path.home() / ".claude/projects/-work" / below / f"{key}.jsonl", days_ago)
        self.key, self.tip, self.cwd = key, None, "/work"

    def line(self, kind, parent=None, **fields):
        own = {"parentUuid": parent or self.tip, "type": kind, "uuid": new_id(), "timestamp": self.now()}
        self.write(own | {"sessionId": self.key, "cwd": self.cwd} | fields)
        self.tip = own["uuid"]
        return self.tip

    def user(self, content, **fields):
        return self.line("user", message={"role": "user", "content": content}, **fields)

    def block(self, block, key=None, output=10, model="claude-sonnet-4-5", **fields):
        usage = {"input_tokens": 100, "output_tokens": output, "cache_read_input_tokens": 1000}
        message = {"id": key or new_id(), "model": model, "content": [block], "usage": usage}
        return self.line("assistant", message=message, **fields)

    def turn(self, asked, answer="done", **fields):
        self.user(asked, **fields)
        return self.block({"type": "text", "text": answer})

    def tool(self, name, arguments, output="", *, failed=False, **fields):
        self.block({"type": "tool_use", "id": (key := new_id()), "name": name, "input": arguments})
        self.user([{"type": "tool_result", "tool_use_id": key, "content": output, "is_error": failed}], **fields)

    def fork(self, key, **marks):
        fork = Claude(key)
        fork.write(*(line | {"sessionId": key} | marks for line in self.lines))
        fork.tip = self.tip
        return fork


class Codex(Lines):
    def __init__(self, key=None, base=None, rollout="", **meta):
        self.key, self.total = key or new_id(), 0
        self.ordinal = base[1] if base else 0
        name = f"rollout-2026-01-01T00-00-00-{self.key}{rollout and '_' + rollout}.jsonl"
        super().__init__(Path.home() / ".codex/sessions/2026/01/01" / name)
        past = {"history_base": {"thread_id": base[0], "end_ordinal_exclusive": base[1]}} if base else {}
        self.line("session_meta", id=self.key, timestamp=self.now(), cwd="/work", **past, **meta)

    def line(self, kind, /, **payload):
        self.write({"timestamp": self.now(), "ordinal": self.ordinal, "type": kind, "payload": payload})
        self.ordinal += 1

    def event(self, kind, /, **fields):
        self.line("event_msg", type=kind, **fields)

    def item(self, kind, /, **fields):
        self.event("item_completed", item={"type": kind, "id": new_id(), **fields})

    def ask(self, words):
        self.event("task_started", turn_id=new_id())
        self.line("turn_context", model="gpt-5")
        self.line("response_item", type="message", role="user", content=[{"type": "input_text", "text": words}])
        self.item("UserMessage", content=[{"type": "text", "text": words}])

    def spend(self, *, recorded=True):
        usage = {"input_tokens": 1100, "cached_input_tokens": 1000, "output_tokens": 10}
        if recorded:
            self.line("token_usage_record", response_id=new_id(), model="gpt-5", usage=usage)
        self.total += 1110
        for _again in range(2):
            self.event(
                "token_count", info={"total_token_usage": {"total_tokens": self.total}, "last_token_usage": usage}
            )

    def turn(self, asked, answer="done", *, recorded=True):
        self.ask(asked)
        self.item("AgentMessage", content=[{"type": "Text", "text": answer}])
        self.spend(recorded=recorded)
        return self.key, self.ordinal


class OpenClaw(Lines):
    def __init__(self, key, suffix="", home=".openclaw", days_ago=0):
        super().__init__(Path.home() / home / "agents/main/sessions" / f"{key}.jsonl{suffix}", days_ago)
        self.key, self.tip = key, None
        self.write({"type": "session", "id": key, "timestamp": self.now(), "cwd": "/work"})

    def event(self, kind, **fields):
        self.write({"type": kind, "id": (key := new_id()[:8]), "parentId": self.tip, "timestamp": self.now()} | fields)
        self.tip = fields.get("targetId", key)
        return key

    def reply(self, *content):
        usage = {"input": 100, "output": 10, "cacheRead": 1000, "cost": {"total": 0.25}}
        return self.event("message", message={"role": "assistant", "model": "m", "content": content, "usage": usage})

    def turn(self, asked, answer="done"):
        self.event("message", message={"role": "user", "content": asked})
        return self.reply({"type": "text", "text": answer})

    def copy(self, key):
        copy = OpenClaw(key)
        copy.write(*self.lines[1:])
        copy.tip = self.tip
        return copy

    def into_database(self, chat, previous=None, **node):
        """Every other event is compressed."""
        path = self.path.parents[1] / "agent/openclaw-agent.sqlite"
        path.parent.mkdir(exist_ok=True)
        self.path.unlink()
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.executescript(
                """CREATE TABLE IF NOT EXISTS transcript_events (session_id, seq, event_json, event_zstd);
                CREATE TABLE IF NOT EXISTS session_windows (session_id, session_key, previous_session_id);
                CREATE TABLE IF NOT EXISTS session_nodes (
                    session_key PRIMARY KEY, current_session_id, label, spawned_by, fork_source_session_id, entry_json);
                CREATE TABLE IF NOT EXISTS auth_profile_store AS SELECT 'login-that-stays-put' AS secret"""
            )
            for seq, text in enumerate(map(json.dumps, self.lines)):
                cells = (None, zstd.compress(text.encode())) if seq % 2 else (text, None)
                connection.execute("INSERT INTO transcript_events VALUES (?, ?, ?, ?)", (self.key, seq, *cells))
            connection.execute("INSERT INTO session_windows VALUES (?, ?, ?)", (self.key, chat, previous))
            node |= {"session_key": chat, "current_session_id": self.key}
            sql = f"REPLACE INTO session_nodes ({', '.join(node)}) VALUES ({', '.join('?' * len(node))})"
            connection.execute(sql, [*node.values()])


def listed(agent, *query):
    return {each["id"]: each for each in cli("-p", agent, "list", "--json", *query).json}


def said(agent, key, role=None):
    messages = cli("-p", agent, "show", key, "--json").json["messages"]
    return [each["text"] for each in messages if role in (None, each["role"])]


def spent(*flags):
    """Model calls, input, output and cache reads."""
    totals = cli(*flags, "stats", "--json").json["totals"]
    return tuple(totals[name] for name in ("api_call_count", "input_tokens", "output_tokens", "cache_read_tokens"))


def calls(count):
    return count, 100 * count, 10 * count, 1000 * count


def deeds(agent):
    found = cli("-p", agent, "activity", "--json").json
    return sorted((each["target"], each["failed"], each["exit_code"]) for each in found)
