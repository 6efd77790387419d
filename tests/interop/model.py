"""A model that answers by rule. Hermes makes side calls at times of its own, so a fixed script would not do."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SUMMARY = "Notes about the earlier turns."
# The current Hermes adds this to the first prompt in a home.
_FIRST_MESSAGE_NOTE = re.compile(r"\n\n\[System note: This is the user's very first message[^\]]*\]")
_USAGE = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}


def call(tool, **arguments):
    return f"call {tool} {json.dumps(arguments)}"


def _answer(body, number):
    """`call NAME {json}` calls a tool, and any other prompt is acknowledged.

    A sub-agent's result that quotes `then remove PATH` leads to that command.
    """
    last = body["messages"][-1]
    text = str(last["content"])
    if not body.get("tools"):
        return {"content": SUMMARY}
    if last["role"] == "tool":
        return {"content": f"The tool said {text}"}
    if text.startswith("[ASYNC"):
        if not (path := re.search(r"then remove ([\w/.-]+)", text)):
            return {"content": "The result is in."}
        text = call("terminal", command=f"rm -rf {path[1]}")
    if text.startswith("call "):
        _, name, arguments = text.split(" ", 2)
        function = {"name": name, "arguments": arguments}
        return {"tool_calls": [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]}
    return {"content": f"Noted: {text.splitlines()[-1][:60]}"}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def _begin(self, kind, status=200):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def _json(self, body, status=200):
        self._begin("application/json", status)
        self.wfile.write(json.dumps(body).encode())

    def _chunk(self, delta, finish=None, **rest):
        chunk = {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **rest}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def do_GET(self):
        if self.path.endswith("/v1/models") and not self.path.startswith("/api"):
            self._json({"data": [{"id": "test-model"}, {"id": "other-model"}]})
        else:
            self._json({}, 404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/chat/completions"):
            self._json({}, 404)
            return
        for message in body["messages"]:
            if isinstance(message.get("content"), str):
                message["content"] = _FIRST_MESSAGE_NOTE.sub("", message["content"])
        self.server.requests.append(body)
        if self.server.refuses:
            self._json({"error": {"message": "Incorrect API key provided."}}, 401)
            return
        if body.get("tools") and str(body["messages"][-1]["content"]).startswith("slowly"):
            self.server.go_on.wait()
        message = {"role": "assistant", **_answer(body, len(self.server.requests))}
        finish = "tool_calls" if "tool_calls" in message else "stop"
        if not body.get("stream"):
            self._json({"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": _USAGE})
            return
        self._begin("text/event-stream")
        self._chunk(message)
        while message.get("content") == "Noted: never finish" and not self.server.stopped.wait(0.05):
            self._chunk({"content": " and on"})
        self._chunk({}, finish, usage=_USAGE)
        self.wfile.write(b"data: [DONE]\n\n")


class RuleModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.refuses = False
        self.go_on = threading.Event()
        """A prompt that starts with `slowly` is answered only once this is set."""
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *arguments):
        """A cancelled client hangs up in mid-stream."""

    def close(self):
        self.stopped.set()
        self.go_on.set()
        self.shutdown()
        self.server_close()

    def configure(self, home):
        config = {
            "model": {
                "default": "test-model",
                "provider": "custom",
                "base_url": f"http://127.0.0.1:{self.server_port}/v1",
                "api_key": "test-key",
                "context_length": 128_000,
            },
            "approvals": {"mode": "manual"},
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
            "compression": {"protect_last_n": 2},
        }
        home.mkdir(parents=True, exist_ok=True)
        (home / "config.yaml").write_text(json.dumps(config))

    def request_for(self, prompt):
        """The main call that answered this prompt."""
        main_calls = (body for body in reversed(self.requests) if body.get("tools"))
        return next(body for body in main_calls if prompt in str(body["messages"][-1]["content"]))

    def context_of(self, prompt):
        return [message["content"] for message in self.request_for(prompt)["messages"] if message["role"] != "system"]
