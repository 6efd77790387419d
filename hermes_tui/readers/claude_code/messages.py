"""Claude Code's records in the common columns."""

import re

from hermes_tui.model.incoming import Record
from hermes_tui.model.payload import COLOUR_CODE
from hermes_tui.readers.jsonl import messages
from hermes_tui.readers.jsonl.lines import Line, string, table, tables
from hermes_tui.readers.jsonl.messages import Described, images_of, renamed, text_of
from hermes_tui.text.i18n import _

COMMAND = ("<command-name>", "<command-message>")
COMMAND_OUTPUT = ("<local-command-stdout>", "<local-command-stderr>")
_OUTPUT = (*COMMAND_OUTPUT, "<bash-stdout>", "<bash-stderr>")
_INTERRUPTED = "[Request interrupted by user"
_NOTICES = (*_OUTPUT, _INTERRUPTED, "<task-notification>", "<local-command-caveat>", "Stop hook feedback:")
_CONTEXT = re.compile(r"\s*<(system-reminder|ide_opened_file|ide_selection)>(.*?)</\1>\s*", re.DOTALL)
_EXIT = re.compile(r"Exit code (-?\d{1,10})(?:\n|\Z)")
_NUMBERED = re.compile(r"^ *(\d+)[\t→]", re.MULTILINE)
_SHELLS = ("Bash", "PowerShell")
_TOOLS = {
    **dict.fromkeys(_SHELLS, "terminal"),
    **dict.fromkeys(("Edit", "MultiEdit"), "patch"),
    **dict.fromkeys(("Write", "NotebookEdit"), "write_file"),
    **dict.fromkeys(("Agent", "Task"), "delegate_task"),
    "Read": "read_file",
    "WebFetch": "web_extract",
    "WebSearch": "web_search",
    "TodoWrite": "todo",
}


def is_typed(line: Line, text: str) -> bool:
    origin = table(line.get("origin")).get("kind")
    return origin == "human" or (origin in (None, "channel") and not text.startswith(_NOTICES))


def _tagged(text: str, *names: str) -> list[str]:
    inside = (text.partition(f"<{name}>")[2].rpartition(f"</{name}>")[0].strip() for name in names)
    return [COLOUR_CODE.sub("", each) for each in inside if each]


def _without_context(content: object) -> tuple[str, str]:
    """Part the words from what was put before them. Only an editor's context is worth showing."""
    words, context = [], []
    for text in [content] if type(content) is str else [string(each.get("text")) for each in tables(content)]:
        start = 0
        while found := _CONTEXT.match(text, start):
            context += [found[2].strip()] * (found[1] != "system-reminder")
            start = found.end()
        words.append(text[start:])
    return "\n".join(filter(None, words)), "\n\n".join(context)


def _plain(text: str) -> str:
    """Take the tags off a command, its output or a notification."""
    if text.startswith(COMMAND):
        return " ".join(_tagged(text, "command-name", "command-args")) or text
    if text.startswith("<bash-input>"):
        return "!" + "".join(_tagged(text, "bash-input"))
    if text.startswith(_OUTPUT):
        return "\n".join(_tagged(text, *(tag.strip("<>") for tag in _OUTPUT)))
    if text.startswith("<task-notification>"):
        return "\n\n".join(_tagged(text, "summary", "result"))
    return _("Interrupted.") if text.startswith(_INTERRUPTED) else "" if text.startswith("<local-command-c") else text


def _content(line: Line) -> object:
    return table(line.get("message")).get("content") or line.get("content")


def _notice(record: Record) -> Described:
    return messages.notice("\n".join(_plain(text_of(_content(line))) for line in record["lines"]))


def _said(line: Line, content: object, label: str | None = None) -> Described:
    words, context = _without_context(content)
    if not is_typed(line, words) or line.get("isMeta"):
        return messages.notice(_plain(words), context)
    if words.startswith("<bash-input>"):
        return messages.prompt(_plain(words), (), context, "shell")
    return messages.prompt(_plain(words) if words.startswith(COMMAND) else words, images_of(content), context, label)


def _prompt(record: Record) -> Described:
    line, *output = record["lines"]
    return _notice(record) if output else _said(line, _content(line))


def _queued(record: Record) -> Described:
    attachment = record["lines"][0]["attachment"]
    return _said(attachment, attachment.get("prompt"), "steer")


def _summary(record: Record) -> Described:
    text = text_of(_content(record["lines"][0]))
    if text.startswith("This session is being continued"):
        text = _CONTEXT.sub("\n", text.partition("\n")[2] or text).strip().removeprefix("Summary:")
        text = re.split(r"\n+(?:If you need specific details from before|Please continue the conversation from)", text)[
            0
        ]
    return messages.summary(text)


def _call(block: Line) -> Line:
    name = string(block.get("name"))
    arguments, common = table(block.get("input")), _TOOLS.get(name)
    if name == "MultiEdit":
        edits = [
            (string(each.get("old_string")), string(each.get("new_string"))) for each in tables(arguments.get("edits"))
        ]
        arguments = messages.patch_of(string(arguments.get("file_path")), edits)
    elif common:
        arguments = renamed(arguments, file_path="path", notebook_path="path", new_source="content")
        arguments = renamed(arguments, prompt="goal") if common == "delegate_task" else arguments
    return messages.call(block.get("id"), name, arguments, common)


def _reply(record: Record) -> Described:
    lines = record["lines"]
    texts, thoughts, calls = [], [], []
    for content in map(_content, lines):
        texts.append(text_of(content, "\n\n"))
        for block in tables(content):
            thoughts.append(string(block.get("thinking")))
            calls += [_call(block)] if block.get("type") == "tool_use" else []
    ending = "length" if lines[-1]["message"].get("stop_reason") == "max_tokens" else None
    return messages.reply(texts, thoughts, calls, "interrupted" if lines[-1].get("isAbortedMidStream") else ending)


def _diff(details: Line) -> str | None:
    lines = []
    for hunk in tables(details.get("structuredPatch")):
        lines.append("@@ -{},{} +{},{} @@".format(*map(hunk.get, ("oldStart", "oldLines", "newStart", "newLines"))))
        lines += map(string, hunk.get("lines") or ())
    return "".join(f"{line}\n" for line in lines) or None


def _result(record: Record) -> Described:
    line, tool = record["lines"][0], record.get("tool")
    block, details = tables(_content(line))[record["block"]], table(line.get("toolUseResult"))
    text = text_of(block.get("content"))
    if text.startswith("<persisted-output>"):
        text = record.get("whole") or "".join(_tagged(text, "persisted-output")) or text
    if text.endswith(("</system-reminder>", "</system-reminder>\n")):
        text = text.rpartition("<system-reminder>")[0].rstrip() if "<system-reminder>" in text else text
    fields: Line = {"output": text}
    if block.get("is_error"):
        ended = _EXIT.match(text) if tool in _SHELLS else None
        error = "".join(_tagged(text, "tool_use_error")) or text or _("failed")
        fields = {"output": text[ended.end() :], "exit_code": int(ended[1])} if ended else {"error": error}
    elif tool in _SHELLS:
        # It keeps no code for a command that goes on in the background, nor for one that it excuses, such as grep's.
        is_unknown = details.get("backgroundTaskId") or details.get("returnCodeInterpretation")
        fields |= {"error": _("Interrupted.")} if details.get("interrupted") else {} if is_unknown else {"exit_code": 0}
    elif tool == "Read":
        fields = {"content": _NUMBERED.sub(r"\1|", text)}
    elif tool in ("Edit", "MultiEdit"):
        fields["diff"] = _diff(details)
    elif text.startswith("[Subagent hand-back]"):
        fields = {"output": text.partition("\n")[2].strip() or text}
    described = messages.result(block.get("tool_use_id"), tool, fields, images_of(block.get("content")))
    return described | {"is_preview": "whole" in record and not record["whole"]}


columns_of = messages.describer(
    "Claude Code",
    {"prompt": _prompt, "queued": _queued, "notice": _notice, "summary": _summary, "reply": _reply, "result": _result},
)
