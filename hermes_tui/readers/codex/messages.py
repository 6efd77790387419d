"""Codex' records in the common columns."""

import re
import shlex

from hermes_tui.model.incoming import Record
from hermes_tui.readers.jsonl import messages
from hermes_tui.readers.jsonl.lines import Line, parsed, string, table, tables
from hermes_tui.readers.jsonl.messages import Described, images_of, renamed, text_of
from hermes_tui.text.i18n import _

SCRIPT_TOOL = "exec"
CALLS = ("function_call", "custom_tool_call", "local_shell_call", "web_search_call")
ITEMS = {
    **dict.fromkeys(("CommandExecution", "exec_command_end"), "exec_command"),
    **dict.fromkeys(("FileChange", "patch_apply_end"), "apply_patch"),
    "McpToolCall": "mcp",
}
"""The items that tell what ran, each with its tool."""
_SHELLS = ("exec_command", "shell", "shell_command", "local_shell", "container.exec")
_INJECTED = (
    *("# AGENTS.md instructions", "<environment_context>", "<user_instructions>", "<turn_aborted>", "<skill>"),
    *("<user_shell_command>", "<subagent_notification>", "<recommended_plugins>"),
)
_REQUEST = "## My request for Codex:"
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Process|Exit code|Original token count|Total output lines)[^\n]*\n)+Output:\n?"
)
_EXIT = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,10})$", re.MULTILINE)


def body_of(line: Line) -> Line:
    return table(line.get("payload")) or line


def _item(line: Line) -> Line:
    body = body_of(line)
    return table(body.get("item")) or body


def is_injected(text: str) -> bool:
    return text.startswith(_INJECTED) and text.rstrip().endswith(">")


def _passed_on(item: Line) -> str:
    """Give what one agent wrote to another, without its heading. A real server's encrypted text is of no use."""
    hidden = (string(block.get("encrypted_content")) for block in tables(item.get("content")))
    heading, marker, text = text_of(item.get("content")).partition("Payload:\n")
    return (text if marker else heading) + "".join(each for each in hidden if not each.startswith("gAAAA"))


def _prompt(record: Record) -> Described:
    item = _item(record["lines"][0])
    if item.get("type") == "agent_message":
        return messages.prompt(_passed_on(item))
    text = string(item.get("message")) or text_of(item.get("content"))
    context, marker, words = text.partition(_REQUEST) if text.lstrip().startswith("# ") else ("", "", "")
    images = [
        *images_of(item.get("content")),
        *map(string, [*(item.get("images") or ()), *(item.get("local_images") or ())]),
    ]
    return messages.prompt(
        words if marker else text, images, context.strip() * bool(marker), "steer" if "mid_turn" in record else None
    )


def _command(command: object) -> str:
    if type(command) is not list:
        return string(command)
    words = [*map(string, command)]
    return words[-1] if len(words) > 2 and words[-2].lower() in ("-lc", "-c", "-command", "/c") else shlex.join(words)


def _notice(record: Record) -> Described:
    item = _item(record["lines"][0])
    if item.get("type") in ITEMS:
        return messages.notice(f"!{_command(item.get('command'))}\n{string(item.get('aggregated_output'))}")
    if item.get("type") == "turn_aborted":
        return messages.notice(_("Interrupted."))
    return messages.notice(string(item.get("message")) or _passed_on(item))


def _summary(record: Record) -> Described:
    text = string(_item(record["lines"][0]).get("message"))
    return messages.summary(text.partition("\n")[2] if text.startswith("Another language model started") else text)


def _patch(changes: Line) -> str:
    """Write the changes that were made as the patch that asks for them."""
    sections = []
    for path, change in changes.items():
        kind, lines = string(change.get("type")).title() or "Update", string(change.get("content")).splitlines()
        body = string(change.get("unified_diff")) or "".join(
            f"{'+' if kind == 'Add' else '-'}{line}\n" for line in lines
        )
        moved = f"{path} -> {change['move_path']}" if change.get("move_path") else None
        sections.append(f"*** {'Move' if moved else kind} File: {moved or path}\n{body}")
    return "\n".join(sections)


def _call(item: Line) -> Line:
    kind, call_id = string(item.get("type")), item.get("call_id") or item.get("id")
    name = string(item.get("name")) or ITEMS.get(kind) or kind.removesuffix("_call")
    written = item.get("arguments", item.get("input", item.get("action")))
    arguments = table(written) or parsed(string(written).encode())
    if kind == "McpToolCall":
        return messages.call(call_id, f"{item.get('server')}.{item.get('tool')}", arguments)
    if name in _SHELLS:
        asked = {"command": item.get("command")} if kind in ITEMS else renamed(arguments, cmd="command")
        words = asked.get("command")
        if type(words) is list and len(words) == 2 and words[0] == "apply_patch":
            return messages.call(call_id, "apply_patch", {"patch": words[1]}, "patch")
        return messages.call(call_id, name, asked | {"command": _command(words)}, "terminal")
    if name == "apply_patch":
        patch = _patch(table(item.get("changes"))) or arguments.get("input") or written
        return messages.call(call_id, name, {"patch": patch}, "patch")
    if name == "update_plan":
        todos = [renamed(each, step="content") for each in tables(arguments.get("plan"))]
        return messages.call(call_id, name, {"todos": todos}, "todo")
    if name == "spawn_agent":
        return messages.call(call_id, name, renamed(arguments, message="goal"), "delegate_task")
    if name == "web_search":
        return messages.call(call_id, name, arguments, "web_extract" if "url" in arguments else "web_search")
    return messages.call(call_id, name, arguments or {"input": written} if written else {})


def _reply(record: Record) -> Described:
    items, texts, thoughts, calls = [*map(_item, record["lines"])], [], [], []
    ran_something = any(item.get("type") in ITEMS for item in items)
    for item in items:
        kind = string(item.get("type"))
        if "easoning" in kind:
            thoughts += [string(item.get("text")), text_of(item.get("summary"))]
            thoughts += map(string, item.get("summary_text") or item.get("raw_content") or ())
        elif kind not in CALLS and kind not in ITEMS:
            texts.append(string(item.get("message") or item.get("text")) or text_of(item.get("content")))
        elif not (ran_something and item.get("name") == SCRIPT_TOOL):  # What a script ran says more than the script.
            calls.append(_call(item))
    return messages.reply(texts, thoughts, calls)


def _from_item(item: Line) -> Line:
    status = item.get("status") or ("failed" if item.get("success") is False else None)
    has_failed = status in ("failed", "declined")
    if ITEMS[item["type"]] == "exec_command":
        code = item.get("exit_code")
        error = status if has_failed and not code else None
        return {"output": string(item.get("aggregated_output")), "exit_code": code, "error": error}
    output = string(item.get("stdout")) or text_of(table(item.get("result")).get("content"))
    problem = string(item.get("stderr")) or string(table(item.get("error")).get("message")) or status
    return {
        "output": output,
        "error": problem if has_failed else None,
        "files_modified": [*table(item.get("changes"))] or None,
    }


def _from_output(output: object, tool: str) -> Line:
    text = text_of(table(output).get("content", output))
    if text.startswith('{"output":') and (old := parsed(text.encode())):
        return {"output": old.get("output"), "exit_code": table(old.get("metadata")).get("exit_code")}
    if header := _HEADER.match(text):
        code = _EXIT.search(header[0]) if tool != "write_stdin" else None
        return {"output": text[header.end() :], "exit_code": code and int(code[1])}
    # A command or a patch that ran has a heading. Without one, it was refused or could not start.
    never_ran = (tool in (*_SHELLS, "apply_patch") and not text.startswith("Success")) or text.startswith(
        "Script failed"
    )
    return {"error": text} if never_ran else {"output": text}


def _result(record: Record) -> Described:
    items, tool = [*map(_item, record["lines"])], record.get("tool", "")
    if told := [item for item in items if item.get("type") in ITEMS]:
        fields = _from_item(told[-1])
    else:
        parts = [_from_output(item.get("output"), tool) for item in items]
        fields = parts[-1] | ({"output": "".join(string(each.get("output")) for each in parts)} if parts[1:] else {})
    call_id = items[0].get("call_id") or items[0].get("id")
    return messages.result(call_id, tool, fields, images_of(items[0].get("output")))


columns_of = messages.describer(
    "Codex", {"prompt": _prompt, "notice": _notice, "summary": _summary, "reply": _reply, "result": _result}
)
