"""Syncing a generated Claude Code and Codex home, beside agentsview.

    python -m benchmarks.agents FOLDER [--megabytes 1000] [--files 5000] [--agentsview PROGRAM]

The files have the shapes and the proportions of real ones: most bytes are request dumps, repeats and tool output.
"""

import argparse
import json
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

from benchmarks.measure import Cost, duration, median_of, megabytes, print_table, timed, timed_process

Line = dict[str, Any]


class Talk:
    def __init__(self) -> None:
        self.random = Random(1)
        letters = "etaoinshrdlucmfwypvbgk"
        words = ["".join(self.random.choices(letters, k=self.random.randint(2, 9))) for _ in range(20_000)]
        drawn = self.random.choices(words, cum_weights=[*accumulate(1 / n for n in range(1, 20_001))], k=1_000_000)
        self._text = "".join(word + ("\n" if at % 12 == 0 else " ") for at, word in enumerate(drawn))
        self.clock = time.time() - 25 * 86400

    def text(self, usual: int) -> str:
        start = self.random.randrange(len(self._text) - 100_000)
        return self._text[start : start + min(60_000, int(usual * self.random.lognormvariate(0, 0.7)))]

    def id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def now(self) -> str:
        self.clock += 0.5
        return datetime.fromtimestamp(self.clock, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def claude_turn(talk: Talk, session: str, tip: list[str | None]) -> Iterator[Line]:
    def line(kind: str, **fields: Any) -> Line:
        parent, tip[0] = tip[0], talk.id()
        where = {"timestamp": talk.now(), "cwd": "/work", "sessionId": session, "version": "2.1.358"}
        return {"parentUuid": parent, "isSidechain": False, "type": kind, **fields, "uuid": tip[0], **where}

    if tip[0] is None:
        yield {"type": "api-request-shape", "sessionId": session, "shape": {"system": talk.text(40_000)}}
    yield line("user", message={"role": "user", "content": talk.text(200)})
    yield line("attachment", attachment={"type": "task_reminder", "text": talk.text(600)})
    for remaining in reversed(range(talk.random.randint(1, 8))):
        key, call, output = f"msg_{talk.id()}", f"toolu_{talk.id()}", talk.text(2000)
        usage = {"input_tokens": 9, "output_tokens": 300, "cache_read_input_tokens": talk.random.randint(9000, 150_000)}
        message = {"id": key, "role": "assistant", "model": "claude-sonnet-4-5", "usage": usage}
        yield {"type": "api-request", "id": talk.id(), "params": talk.text(900)}
        yield line("assistant", message=message | {"content": [{"type": "text", "text": talk.text(300)}]})
        if remaining:
            use = {"type": "tool_use", "id": call, "name": "Bash", "input": {"command": talk.text(60)}}
            result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": output}]}
            yield line("assistant", message=message | {"content": [use]})
            yield line("user", message=result, toolUseResult={"stdout": output, "stderr": ""})
            yield {"type": "api-request-blob", "hash": talk.id(), "message": result}


def codex_turn(talk: Talk, session: str, tip: list[str | None]) -> Iterator[Line]:
    turn = talk.id()

    def line(kind: str, **payload: Any) -> Line:
        tip[0] = str(ordinal := 0 if tip[0] is None else int(tip[0]) + 1)
        return {"timestamp": talk.now(), "ordinal": ordinal, "type": kind, "payload": payload}

    def said(role: str, item: str, text: str) -> Iterator[Line]:
        block = {"type": "input_text" if role == "user" else "output_text", "text": text}
        yield line("response_item", type="message", role=role, content=[block])
        shown = {"type": item, "id": talk.id(), "content": [{"type": "text", "text": text}]}
        yield line("event_msg", type="item_completed", turn_id=turn, item=shown)

    if tip[0] is None:
        yield line(
            "session_meta", id=session, timestamp=talk.now(), cwd="/work", base_instructions={"text": talk.text(20_000)}
        )
        yield line("response_item", type="message", role="developer", content=[{"text": talk.text(15_000)}])
    yield line("event_msg", type="task_started", turn_id=turn)
    yield line("turn_context", turn_id=turn, model="gpt-5", cwd="/work")
    yield from said("user", "UserMessage", talk.text(200))
    for remaining in reversed(range(talk.random.randint(1, 8))):
        call, command, output = f"call_{talk.id()}", talk.text(60), talk.text(2000)
        usage = {"input_tokens": talk.random.randint(9000, 150_000), "cached_input_tokens": 8000, "output_tokens": 300}
        yield line("response_item", type="reasoning", summary=[], encrypted_content=talk.text(1500))
        yield from said("assistant", "AgentMessage", talk.text(300))
        if remaining:
            yield line(
                "response_item",
                type="function_call",
                name="exec_command",
                call_id=call,
                arguments=json.dumps({"cmd": command}),
            )
        yield line("token_usage_record", response_id=talk.id(), model="gpt-5", usage=usage)
        if remaining:
            ran = {"type": "CommandExecution", "id": call, "command": ["sh", "-lc", command], "exit_code": 0}
            yield line("event_msg", type="item_completed", turn_id=turn, item=ran | {"aggregated_output": output})
            yield line(
                "response_item",
                type="function_call_output",
                call_id=call,
                output=f"Process exited with code 0\nOutput:\n{output}",
            )
        yield line(
            "event_msg",
            type="token_count",
            info={"total_token_usage": {"total_tokens": int(tip[0] or 0)}, "last_token_usage": usage},
        )
    yield line("event_msg", type="task_complete", turn_id=turn)


def generate(home: Path, size: int, files: int) -> None:
    talk = Talk()
    weights = [talk.random.lognormvariate(0, 1) for _ in range(files)]
    written = 0
    for number, reached in enumerate(accumulate(weights)):
        session, tip = talk.id(), [None]
        turn, name = (
            (claude_turn, f".claude/projects/-work-{number % 40}/{session}.jsonl"),
            (codex_turn, f".codex/sessions/2026/01/{number % 28 + 1:02}/rollout-2026-01-01T00-00-00-{session}.jsonl"),
        )[number % 2]
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        goal = size * reached / sum(weights)
        with (home / name).open("w") as file:
            while tip[0] is None or written < goal:
                written += sum(
                    file.write(json.dumps(each, separators=(",", ":")) + "\n") for each in turn(talk, session, tip)
                )
        os.utime(home / name, (talk.clock, talk.clock))


def unchanged_sync(environment: dict[str, str]) -> Cost:
    from hermes_tui.api.archive import Archive
    from hermes_tui.config.profiles import other_profiles
    from hermes_tui.readers import agents

    def sync() -> None:
        agents._listings.clear()  # As in a new process, every file is looked at.
        for archive in archives:
            archive.refresh()

    with patch.dict(os.environ, environment, clear=True), ExitStack() as stack:
        archives = [stack.enter_context(closing(Archive(each))) for each in other_profiles()]
        return median_of(9, lambda: timed(sync))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a scratch folder; the generated home is reused")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--agentsview", help="the program to compare with")
    options = parser.parse_args()
    home = options.folder.absolute() / f"home-{options.megabytes}-{options.files}"
    if not home.exists():
        with ProcessPoolExecutor(1) as pool:  # A child's peak memory starts from its parent's.
            pool.submit(generate, home, options.megabytes * 10**6, options.files).result()
    for name in (".local", ".cache", ".agentsview"):
        shutil.rmtree(home / name, ignore_errors=True)
    environment, ours = {"HOME": str(home), "PATH": os.environ["PATH"]}, [sys.executable, "-m", "hermes_tui"]

    def for_both(*arguments: str) -> Cost:
        costs = [timed_process([*ours, "-p", agent, *arguments], environment) for agent in ("claude-code", "codex")]
        return Cost(
            sum(each.wall for each in costs), sum(each.cpu for each in costs), max(each.memory for each in costs)
        )

    costs = {"First sync (`keep`)": for_both("keep"), "Its index (`index`)": for_both("index")}
    costs["Sync with nothing new, in the process"] = unchanged_sync(environment)
    costs["`list --all-profiles`"] = median_of(5, lambda: timed_process([*ours, "list", "--all-profiles"], environment))
    for label in ("agentsview, first sync", "agentsview, nothing new") if options.agentsview else ():
        costs[label] = timed_process([options.agentsview, "sync"], environment | {"AGENTSVIEW_NO_DAEMON": "1"})
    rows = [
        [name, duration(each.wall), duration(each.cpu), megabytes(each.memory) if each.memory else "–"]
        for name, each in costs.items()
    ]
    print_table(f"{options.megabytes} MB in {options.files} files", ["", "Time", "Processor", "Memory"], rows)


if __name__ == "__main__":
    main()
