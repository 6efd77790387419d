"""A strict scripted model on loopback, for Chat Completions, Anthropic Messages and Responses."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.provider_rules import Rejected, check_chat, check_messages, check_responses, sealed, signature


@dataclass
class Step:
    """One answer. It reports 400 uncached, 600 cached and 50 output tokens."""

    text: str = ""
    calls: list = field(default_factory=list)
    """(name, arguments), where the arguments are a dict or raw text."""
    reasoning: str = ""
    status: int = 200
    error: str | dict = "scripted failure"
    """The message, or the whole error object."""
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})
    """Sent with an error."""
    location: str = ""
    """Where a status such as 307 redirects to."""
    hold: threading.Event | None = None
    """Keeps the stream open after the text until the event is set."""
    before: Callable[[], object] | None = None
    """Called when the request has arrived."""
    breaks: str = ""
    """After the text: `drop` hangs up, and `error` sends an error inside the stream."""
    cut_off: bool = False
    """The reply ends at the output limit."""
    refused: bool = False
    """The reply ends at the provider's filter."""
    lingers: threading.Event | None = None
    """Keeps the connection open after the last event until the event is set."""
    usage: dict | None = None
    """Chat Completions' usage, in place of the usual figures."""
    chunks: list | None = None
    """Stream exactly these objects."""
    whole: dict | None = None
    """Ignore `stream`, and answer with this object."""


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _written(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _ending(step, cut_off, refused):
    return cut_off if step.cut_off else refused if step.refused else ""


def _chunk(delta, finish=None):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _chat_stream(step, number, body):
    """What comes before a hold or a break, and what comes after."""
    opening = [_chunk({"reasoning_content": step.reasoning})] if step.reasoning else []
    opening += [_chunk({"content": piece}) for piece in _pieces(step.text)]
    closing = []
    for index, (name, arguments) in enumerate(step.calls):
        start = {"id": f"call_{number}_{index}", "type": "function", "function": {"name": name, "arguments": ""}}
        parts = [start, *({"function": {"arguments": piece}} for piece in _pieces(_written(arguments)))]
        closing += [_chunk({"tool_calls": [{"index": index, **part}]}) for part in parts]
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 600}}
    finish = _ending(step, "length", "content_filter") or ("tool_calls" if step.calls else "stop")
    return opening, [*closing, _chunk({}, finish), {"choices": [], "usage": step.usage or usage}]


def _block(index, start, deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def _messages_stream(step, number, body):
    usage = {"input_tokens": 400, "cache_read_input_tokens": 600, "output_tokens": 1}
    opening, closing = [{"type": "message_start", "message": {"role": "assistant", "usage": usage}}], []
    if step.reasoning:
        signed = {"type": "signature_delta", "signature": signature(body, len(body["messages"]), step.reasoning)}
        thought = {"type": "thinking_delta", "thinking": step.reasoning}
        opening += _block(0, {"type": "thinking", "thinking": ""}, [thought, signed])
    if step.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(step.text)]
        opening += _block(1, {"type": "text", "text": ""}, deltas)
    for index, (name, arguments) in enumerate(step.calls):
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _pieces(_written(arguments))]
        start = {"type": "tool_use", "id": f"call_{number}_{index}", "name": name, "input": {}}
        closing += _block(2 + index, start, deltas)
    stop = _ending(step, "max_tokens", "refusal") or ("tool_use" if step.calls else "end_turn")
    ending = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 50}}
    return opening, [*closing, ending, {"type": "message_stop"}]


def _item(item, delta_type, pieces):
    return [
        {"type": "response.output_item.added", "item": {"type": item["type"], "id": item["id"]}},
        *({"type": f"response.{delta_type}.delta", "item_id": item["id"], "delta": piece} for piece in pieces),
        {"type": "response.output_item.done", "item": item},
    ]


def _responses_stream(step, number, body):
    opening, closing = [{"type": "response.created", "response": {"status": "in_progress"}}], []
    if step.reasoning:
        item = {
            "type": "reasoning",
            "id": f"rs_{number}",
            "summary": [{"type": "summary_text", "text": step.reasoning}],
        }
        if "reasoning.encrypted_content" in body.get("include", ()):
            item["encrypted_content"] = sealed(body, step.reasoning)
        opening += _item(item, "reasoning_summary_text", [step.reasoning])
    if step.text:
        item = {"type": "message", "id": f"msg_{number}", "content": [{"type": "output_text", "text": step.text}]}
        item["phase"] = "commentary" if step.calls else "final_answer"
        opening += _item(item, "output_text", _pieces(step.text))
    for index, (name, arguments) in enumerate(step.calls):
        item = {"type": "function_call", "id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
        item |= {"name": name, "arguments": _written(arguments)}
        closing += _item(item, "function_call_arguments", _pieces(item["arguments"]))
    usage = {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 600}}
    reason = _ending(step, "max_output_tokens", "content_filter")
    response = {"status": "incomplete" if reason else "completed", "usage": step.usage or usage, "error": None}
    response["incomplete_details"] = {"reason": reason} if reason else None
    return opening, [*closing, {"type": f"response.{response['status']}", "response": response}]


_STREAMS = {"chat": _chat_stream, "messages": _messages_stream, "responses": _responses_stream}
_PATHS = {"/chat/completions": "chat", "/v1/messages": "messages", "/responses": "responses"}
_API_MODES = {"messages": "anthropic_messages", "responses": "codex_responses"}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def _json(self, status, body, location="", headers=()):
        self.send_response(status)
        if location:
            self.send_header("Location", location)
        self.send_header("Content-Type", "application/json")
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def _events(self, events):
        lines = (
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in events
        )
        self.wfile.write("".join(lines).encode())

    def _answers_natively(self, body=None):
        if is_native := self.path in ("/api/ps", "/api/show", "/api/generate"):
            answer = self.server.model.native(self.path, body)
            self._json(404 if answer is None else 200, answer)
        return is_native

    def do_GET(self):
        if not self._answers_natively():
            self._json(200, {"data": self.server.model.offered})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if self._answers_natively(body):
            return
        protocol = next(name for end, name in _PATHS.items() if self.path.partition("?")[0].endswith(end))
        self.server.model.paths.append(self.path)
        step, number = self.server.model.receive(body, self.headers, protocol)
        error = step.error if isinstance(step.error, dict) else {"message": step.error}
        if step.before:
            step.before()
        if step.status != 200:
            self._json(step.status, {"error": error}, step.location, step.headers)
            return
        if step.whole:
            self._json(200, step.whole)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        opening, closing = _STREAMS[protocol](step, number, body)
        if step.chunks is not None:
            opening, closing = step.chunks, []
        self._events(opening)
        if step.hold:
            step.hold.wait(120)
        if step.breaks == "error":
            flat, nested = {"type": "error", **error}, {"type": "error", "error": error}
            self._events([{"chat": {"error": error}, "messages": nested, "responses": flat}[protocol]])
        elif not step.breaks:
            self._events(closing)
            self.wfile.write(b"data: [DONE]\n\n" if protocol == "chat" else b"")
        if step.lingers:
            step.lingers.wait(120)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        """A cancelled client hangs up in mid-stream."""


class ModelServer:
    def __init__(self):
        self.script = []
        self.requests = []
        self.headers = []
        self.paths = []
        self.offered = [{"id": "test-model"}, {"id": "other-model"}]
        self.native = lambda path, body: None
        """Answers Ollama's own API, under /api/."""
        self.rejected = []
        """Why each invalid request was answered with 400."""
        self.dialect = ""
        """Whose rules for reasoning fields apply: deepseek, gemini, mistral or openrouter."""
        self.window = 0
        """If set, a request of more tokens overflows. A token is four characters of its messages."""
        self.answer = lambda body: Step("Understood.")
        """Answers once the script has run out."""
        self._lock = threading.Lock()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._http.shutdown()
        self._http.server_close()

    def receive(self, body, headers, protocol):
        with self._lock:
            self.requests.append(body)
            self.headers.append({name.lower(): value for name, value in headers.items()})
            return self._step_for(body, protocol), len(self.requests)

    def _step_for(self, body, protocol):
        try:
            if protocol == "chat":
                check_chat(body, self.dialect)
            else:
                (check_messages if protocol == "messages" else check_responses)(body)
        except Rejected as rejected:
            self.rejected.append(str(rejected))
            return Step(status=400, error=str(rejected))
        if self.window and (tokens := len(json.dumps(body.get("messages") or body["input"])) // 4) > self.window:
            chat = f"This model's maximum context length is {self.window} tokens. However, you requested {tokens}."
            messages = f"prompt is too long: {tokens} tokens > {self.window} maximum"
            return Step(status=400, error=messages if protocol == "messages" else chat)
        return self.script.pop(0) if self.script else self.answer(body)

    def configure(self, home, protocol="chat", **model):
        """Point a profile at this server. `model` adds to config.yaml's table of that name."""
        fields = {"default": "test-model", "provider": "custom", "base_url": self.url}
        entry = ""
        if protocol == "responses":  # Plain `custom` speaks it only at OpenAI's and xAI's hosts.
            endpoint = {"api": model.pop("base_url", self.url), "api_mode": _API_MODES[protocol]}
            endpoint |= {name: model.pop(name) for name in ("api_key", "key_env") if name in model}
            fields["provider"], entry = "lab", f"providers:\n  lab: {json.dumps(endpoint)}\n"
        elif protocol == "messages":
            fields["api_mode"] = _API_MODES[protocol]
        lines = "".join(f"  {name}: {value}\n" for name, value in (fields | model).items())
        (home / "config.yaml").write_text(f"model:\n{lines}{entry}")
