"""A scripted model on loopback, for Chat Completions."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Step:
    """One answer. `hold` keeps the stream open after the text until the event is set."""

    text: str = ""
    calls: list = field(default_factory=list)
    """(name, arguments), where the arguments are a dict or raw text."""
    reasoning: str = ""
    status: int = 200
    error: str = "scripted failure"
    hold: threading.Event | None = None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def _json(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def _chunk(self, delta=None, finish=None, **rest):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        self.wfile.write(f"data: {json.dumps({'choices': choices, **rest})}\n\n".encode())

    def do_GET(self):
        self._json(200, {"data": [{"id": "test-model"}, {"id": "other-model"}]})

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model.requests.append(body)
        step = model.script.pop(0) if model.script else Step("Understood.")
        if step.status != 200:
            self._json(step.status, {"error": {"message": step.error}})
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        if step.reasoning:
            self._chunk({"reasoning_content": step.reasoning})
        for start in range(0, len(step.text), 5):
            self._chunk({"content": step.text[start : start + 5]})
        if step.hold:
            step.hold.wait(30)
        for index, (name, arguments) in enumerate(step.calls):
            function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
            self._chunk(
                {"tool_calls": [{"index": index, "id": f"call_{len(model.requests)}_{index}", "function": function}]}
            )
        self._chunk({}, "tool_calls" if step.calls else "stop")
        self._chunk(
            usage={"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 600}}
        )
        self.wfile.write(b"data: [DONE]\n\n")


class ModelServer:
    def __init__(self):
        self.script = []
        self.requests = []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self._http.handle_error = lambda *arguments: None  # A cancelled client hangs up in mid-stream.
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._http.shutdown()
        self._http.server_close()

    def configure(self, home):
        """Point a profile at this server."""
        (home / "config.yaml").write_text(
            f"model:\n  default: test-model\n  provider: custom\n  base_url: {self.url}\n"
        )
