"""OpenClaw's records in the common columns."""

import re

from hermes_tui.model.incoming import Record
from hermes_tui.readers.jsonl import messages
from hermes_tui.readers.jsonl.lines import Line, string, table, tables
from hermes_tui.readers.jsonl.messages import Described, images_of, renamed, text_of
from hermes_tui.text.i18n import _

NO_MODELS = ("gateway-injected", "delivery-mirror")
_CONTEXT = re.compile(
    r"\s*[^\n]{1,120}(?:\(untrusted(?: metadata|, for context)\):|⟦openclaw:ctx⟧:?)\n```\w*\n(?s:.*?)\n```\s*"
    r"|\s*<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>(?s:.*?)<<<END_OPENCLAW_INTERNAL_CONTEXT>>>\s*"
)
_CLOCK = re.compile(r"\[[A-Z][a-z]{2} \d{4}-\d\d-\d\d \d\d:\d\d[^\]\n]{0,20}\] ?")
_HEARTBEATS = ("[OpenClaw heartbeat poll]", "Read HEARTBEAT.md")
_NOTICES = ("[Inter-session message]", "A new session was started via /new or /reset")
_SILENCE = ("HEARTBEAT_OK", "NO_REPLY")
_RESETS = ("/new", "/reset")
_EXITED = re.compile(r"\s*\(Command exited with code (-?\d{1,10})\)\s*\Z")
_TOOLS = {
    **dict.fromkeys(("exec", "bash"), "terminal"),
    **dict.fromkeys(("edit", "apply_patch"), "patch"),
    "read": "read_file",
    "write": "write_file",
    "web_fetch": "web_extract",
    "sessions_spawn": "delegate_task",
}


def _message(record: Record) -> Line:
    return table(record["lines"][0].get("message"))


def _prompt(record: Record) -> Described:
    content = _message(record).get("content")
    text, start = text_of(content), 0
    while found := _CONTEXT.match(text, start) or _CLOCK.match(text, start):
        start = found.end()
    words, stored = text[start:], text[:start]
    if words.endswith("<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"):
        words = words.rpartition("<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>")[0]
    if words.startswith("[Subagent Context]"):
        task = words.partition("\n[Subagent Task]")[2].lstrip(": ") or words
        words = task.removesuffix("Begin. Execute the assigned task to completion.")
    if words.startswith(_HEARTBEATS) or words.strip() in _RESETS:
        return messages.notice("")
    if words.startswith(_NOTICES):
        return messages.notice(words)
    quoted = (
        each[0].partition("\n")[2].strip() for each in _CONTEXT.finditer(stored) if "for context" in each[0][:140]
    )
    return messages.prompt(words, images_of(content), "\n\n".join(quoted))


def _call(block: Line) -> Line:
    name, arguments = string(block.get("name")), table(block.get("arguments"))
    if name == "tool_call" and type(arguments.get("id")) is str:
        name, arguments = arguments["id"].rpartition(":")[2], table(arguments.get("args"))
    if common := _TOOLS.get(name):
        arguments = renamed(arguments, file_path="path", task="goal", input="patch")
    if name == "edit":
        edits = [
            renamed(each, oldText="old_string", newText="new_string")
            for each in tables(arguments.get("edits")) or [arguments]
        ]
        pairs = [(string(each.get("old_string")), string(each.get("new_string"))) for each in edits]
        arguments = messages.patch_of(string(arguments.get("path")), pairs)
    return messages.call(block.get("id"), name, arguments, common)


def _reply(record: Record) -> Described:
    message = _message(record)
    blocks, text = tables(message.get("content")), text_of(message.get("content"), "\n\n")
    is_cut_off = bool(message.get("openclawAbort")) or message.get("stopReason") == "aborted"
    if message.get("model") in NO_MODELS and not is_cut_off:
        return messages.notice("" if text.endswith(("New session started.", "Session reset.")) else text)
    text = text.removeprefix("[[reply_to_current]]").strip()
    calls = [_call(block) for block in blocks if block.get("type") == "toolCall"]
    if text in _SILENCE and not calls:
        return messages.reply([], [], [])
    stopped = message.get("stopReason")
    ending = "interrupted" if is_cut_off else stopped if stopped in ("length", "error") else None
    texts = [text, string(message.get("errorMessage")) * (ending == "error")]
    return messages.reply(texts, [string(block.get("thinking")) for block in blocks], calls, ending)


def _result(record: Record) -> Described:
    message = _message(record)
    tool, answer = message.get("toolName"), message
    if tool == "tool_call":
        answer = table(table(message.get("details")).get("result")) or message
    text, details = text_of(answer.get("content")), table(answer.get("details"))
    code = details.get("exitCode")
    if (ended := _EXITED.search(text, max(0, len(text) - 60))) and _TOOLS.get(string(tool)) == "terminal":
        text, code = text[: ended.start()], int(ended[1])
    fields: Line = {"content" if tool == "read" else "output": text, "exit_code": code, "diff": details.get("patch")}
    if not code and (message.get("isError") or details.get("status") in ("error", "failed")):
        fields = {"error": string(details.get("error")) or text or _("failed")}
    return messages.result(message.get("toolCallId"), tool, fields, images_of(answer.get("content")))


def _summary(record: Record) -> Described:
    return messages.summary(string(record["lines"][0].get("summary")))


def _notice(record: Record) -> Described:
    if message := _message(record):
        return messages.notice(f"!{string(message.get('command'))}\n{string(message.get('output'))}")
    return messages.notice(_("The context was cleared."))


columns_of = messages.describer(
    "OpenClaw", {"prompt": _prompt, "notice": _notice, "summary": _summary, "reply": _reply, "result": _result}
)
