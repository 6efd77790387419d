"""Have a real Hermes write a month of chats, for `sharing_out`. Run it with Hermes' own Python, and offline:

    python tests/interop/offline.py HERMES_VENV/bin/python benchmarks/long_chats.py HOME [--seed N]

The model is scripted, and the clock is moved on between turns. The scripted provider counts tokens by a rule of its
own, caches prefixes for five minutes, for a day or not at all, and writes its bill by day to HOME/bill.json.
"""

import argparse
import json
import os
import random
import re
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from operator import eq
from pathlib import Path
from pydoc_data.topics import topics

DAYS = 30
CACHE_SECONDS = {"brief-cache": 300, "long-cache": 86400, "no-cache": 0}
PRICES = {"prompt": 2e-6, "completion": 8e-6, "cache_read": 0.5e-6}
PROSE = " ".join(" ".join(topics.values()).split())
FILES = sorted(Path(os.__file__).parent.glob("*.py"))
TOKEN = re.compile(r"[A-Za-z]{1,7}|\d{1,3}|\s{2,}|[^\s]")
real_time = time.time


class Provider(ThreadingHTTPServer):
    def __init__(self, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.chance = random.Random(seed)
        self.ahead = -(DAYS + 1) * 86400.0
        self.tool_calls_left = 0
        self.cached: dict[str, tuple[float, list[str]]] = {}
        self.bill: dict[str, Counter[str]] = defaultdict(Counter)

    def now(self) -> float:
        return real_time() + self.ahead

    def prose(self, typical: int) -> str:
        start = self.chance.randrange(len(PROSE) - 20_000)
        return PROSE[start : start + 10 + min(9000, int(typical * self.chance.lognormvariate(0, 0.9)))].strip()

    def answer(self, body: dict) -> tuple[dict, dict]:
        is_main = bool(body.get("tools")) and "Review the conversation above" not in str(body["messages"][-1])
        message = {"role": "assistant", "content": self.prose(600)}
        if is_main and self.tool_calls_left:
            self.tool_calls_left -= 1
            asked = {"path": str(self.chance.choice(FILES)), "limit": self.chance.choice((20, 60, 150, 500))}
            function = {"name": "read_file", "arguments": json.dumps(asked)}
            call = {"index": 0, "id": f"call_{self.chance.getrandbits(48):x}", "type": "function", "function": function}
            message = {"role": "assistant", "content": "", "tool_calls": [call]}
        pieces = [
            json.dumps(body.get("tools")),
            *(f"{m.get('content')}{m.get('tool_calls')}" for m in body["messages"]),
        ]
        sizes, model = [len(TOKEN.findall(piece)) for piece in pieces], body["model"]
        when, before = self.cached.get(model, (0, []))
        before = before if self.now() - when < CACHE_SECONDS[model] else []
        same = sum(1 for _same in takewhile(bool, map(eq, before, pieces)))
        prompt, read, output = sum(sizes), sum(sizes[:same]), len(TOKEN.findall(str(message)))
        if is_main:
            self.ahead += self.chance.uniform(2, 20)
            self.cached[model] = self.now(), pieces
            cost = (prompt - read) * PRICES["prompt"] + read * PRICES["cache_read"] + output * PRICES["completion"]
            self.bill[time.strftime("%F", time.localtime(self.now()))].update(tokens=prompt + output, cost=cost)
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        return message, usage | {"prompt_tokens_details": {"cached_tokens": read}}


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def log_message(self, *arguments: object) -> None:
        pass

    def reply(self, text: str, kind: str = "application/json", status: int = 200) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self) -> None:
        models = [{"id": name, "pricing": {kind: f"{n:.8f}" for kind, n in PRICES.items()}} for name in CACHE_SECONDS]
        self.reply(json.dumps({"data": models}), status=200 if self.path == "/v1/models" else 404)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/chat/completions"):
            self.reply("{}", status=404)
            return
        message, usage = self.server.answer(body)
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        if body.get("stream"):
            chunk = json.dumps({"id": "c", "choices": [choice | {"delta": message}], "usage": usage})
            self.reply(f"data: {chunk}\n\ndata: [DONE]\n\n", "text/event-stream")
        else:
            self.reply(json.dumps({"choices": [choice | {"message": message}], "usage": usage}))


def chat_for_a_month(provider: Provider, model: str, url: str) -> None:
    from hermes_state import SessionDB
    from run_agent import AIAgent

    chance, history = provider.chance, []
    start = real_time() - (DAYS + 1) * 86400
    provider.ahead = start - real_time()
    options = {"provider": "custom", "api_key": "none", "quiet_mode": True, "platform": "telegram"}
    agent = AIAgent(base_url=url, model=model, session_db=SessionDB(), session_id=model, **options)
    sittings = sorted(start + chance.uniform(0, DAYS * 86400) for _sitting in range(DAYS * 2 // 3))
    for sitting in sittings:
        provider.ahead = max(provider.ahead, sitting - real_time())
        for _turn in range(chance.choice((1, 1, 2, 3, 6))):
            provider.tool_calls_left = chance.choice((0, 0, 0, 1, 1, 2, 4, 8))
            history = agent.run_conversation(provider.prose(150), conversation_history=history)["messages"]
            for thread in threading.enumerate():
                if "review" in thread.name:
                    thread.join()
            provider.ahead += chance.expovariate(1 / 200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    options.home.mkdir(parents=True)
    os.environ["HERMES_HOME"] = str(options.home.absolute())
    provider = Provider(options.seed)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{provider.server_port}/v1"
    model = {"default": "no-cache", "provider": "custom", "base_url": url, "api_key": "none", "context_length": 128_000}
    config = {"model": model, "security": {"tirith_enabled": False, "allow_lazy_installs": False}}
    (options.home / "config.yaml").write_text(json.dumps(config))
    # Hermes' rows and Python's log records are stamped by these.
    time.time, time.time_ns = provider.now, lambda: int(provider.now() * 1e9)
    for name in CACHE_SECONDS:
        chat_for_a_month(provider, name, url)
    (options.home / "bill.json").write_text(json.dumps(provider.bill))


if __name__ == "__main__":
    main()
