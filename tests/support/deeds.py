"""Tool calls and their results, in the shapes that Hermes stores."""

import json

from tests.support.history import call


def use(history, session, tool, arguments, result, **columns):
    """Stores one call, and its result unless that is None. Returns the id of the call's row."""
    row = history.message(session, "assistant", "", calls=[call(tool, **arguments)], **columns)
    if result is not None:
        text = result if isinstance(result, str) else json.dumps(result)
        history.message(session, "tool", text, tool_call_id="c1", tool_name=tool, **columns)
    return row


def run(history, session, command, code=0, output="", **columns):
    result = {"output": output, "exit_code": code, "error": None}
    return use(history, session, "terminal", {"command": command}, result, **columns)


def diff_of(path, old, new):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


def patch(history, session, path, old, new, **columns):
    result = {"success": True, "diff": diff_of(path, old, new), "files_modified": [path], "resolved_path": path}
    return use(history, session, "patch", {"path": path, "old_string": old, "new_string": new}, result, **columns)


def write(history, session, path, content, **columns):
    result = {"bytes_written": len(content), "resolved_path": path, "files_modified": [path]}
    return use(history, session, "write_file", {"path": path, "content": content}, result, **columns)


def plan(history, session, *statuses, **columns):
    todos = [{"id": str(n), "content": f"step {n}", "status": status} for n, status in enumerate(statuses)]
    return use(history, session, "todo", {"todos": todos}, {"todos": todos}, **columns)
