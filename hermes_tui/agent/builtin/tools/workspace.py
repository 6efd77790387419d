"""The terminal and file tools, with Hermes' names and argument shapes."""

import asyncio
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from hermes_tui.agent.builtin.tools.approvals import Approvals, Denied
from hermes_tui.agent.builtin.tools.bash import find_bash, invocation
from hermes_tui.agent.builtin.tools.changes import change_question, whole_diff
from hermes_tui.agent.builtin.tools.deny_rules import denying_rule
from hermes_tui.agent.builtin.tools.key_guard import KeyGuard
from hermes_tui.agent.builtin.tools.patches import file_sections
from hermes_tui.agent.builtin.tools.paths import is_credential, resolved
from hermes_tui.agent.builtin.tools.registry import Arguments, Tool, ToolError
from hermes_tui.agent.process import run_command, run_process
from hermes_tui.system.folders import shown_path
from hermes_tui.system.processes import helper_command
from hermes_tui.text.i18n import _

_OUTPUT_BYTES = 50_000
_LONGEST_COMMAND_SECONDS = 3600
_FILE_SECONDS = 60
_PATH = ("string", "A path, absolute or relative to the working folder.")


class Workspace:
    def __init__(
        self,
        folder: Path,
        private: Sequence[Path],
        environment: Mapping[str, str],
        seconds: int,
        approvals: Approvals,
        guard: KeyGuard,
    ) -> None:
        self._guard = guard
        self._folder = Path(os.path.realpath(folder))
        self._private = private
        self._environment = environment
        self._seconds = seconds
        self._approvals = approvals

    def tools(self) -> list[Tool]:
        return [
            Tool(
                "terminal",
                "Run a bash command and return its output. It cannot read input or keep running in the background.",
                {"command": ("string", "The command."), "timeout": ("integer", "Seconds to allow."), "workdir": _PATH},
                ("command",),
                self._terminal,
            ),
            Tool(
                "read_file",
                "Read a text file, with line numbers.",
                {
                    "path": _PATH,
                    "offset": ("integer", "The first line, from 1."),
                    "limit": ("integer", "Lines, at most 2000."),
                },
                ("path",),
                self._read_file,
            ),
            Tool(
                "write_file",
                "Create a text file or replace all of it.",
                {"path": _PATH, "content": ("string", "The whole content.")},
                ("path", "content"),
                self._write_file,
            ),
            Tool(
                "patch",
                "Edit files. Mode `replace` swaps exact text in one file; `patch` applies a `*** Begin Patch` patch.",
                {
                    "mode": ("string", "`replace` (the default) or `patch`."),
                    "path": _PATH,
                    "old_string": ("string", "Text that occurs once."),
                    "new_string": ("string", "What takes its place."),
                    "replace_all": ("boolean", "Replace every occurrence."),
                    "patch": ("string", "The patch, for mode `patch`."),
                },
                (),
                self._patch,
            ),
            Tool(
                "search_files",
                "Search inside files with a regular expression, or find files by a glob.",
                {
                    "pattern": ("string", "The regular expression or glob."),
                    "target": ("string", "`content` (the default) or `files`."),
                    "path": _PATH,
                    "file_glob": ("string", "Only files with such names."),
                    "limit": ("integer", "The most results."),
                    "offset": ("integer", "Results to skip."),
                    "context": ("integer", "Lines around each match."),
                    "output_mode": ("string", "`content`, `files_only` or `count`."),
                },
                ("pattern",),
                self._search_files,
            ),
        ]

    async def _terminal(self, arguments: Arguments) -> Arguments:
        if arguments.get("background"):
            raise ToolError("Background commands are unavailable here. The command did not run.")
        command, folder = arguments["command"], resolved(arguments.get("workdir", "."), self._folder)
        if rule := denying_rule(command, self._approvals.rules.denied_commands):
            error = (
                f"The user's rule `{rule}` (approvals.deny) forbids this command. It did not run. Do not rephrase it."
            )
            return {"output": "", "exit_code": -1, "error": error}
        bash = await asyncio.to_thread(find_bash)
        try:
            question = _("Run this command in {folder}?").format(folder=shown_path(folder))
            subject = json.dumps(["run", str(folder), command])
            await self._approvals.require("terminal", [subject], question, command, "bash", runs_in=str(folder))
        except Denied as denied:
            return {"output": "", "exit_code": -1, "error": str(denied)}
        seconds = max(1, min(arguments.get("timeout") or self._seconds, max(self._seconds, _LONGEST_COMMAND_SECONDS)))
        program, variables = invocation(bash, command, self._environment)
        finished = await run_command(
            program, folder=folder, environment=variables, seconds=seconds, limit=_OUTPUT_BYTES
        )
        if finished.exit_code is None:
            return {"output": finished.output, "exit_code": 124, "error": f"The command timed out after {seconds} s."}
        return {"output": finished.output.rstrip("\n"), "exit_code": finished.exit_code, "error": None}

    async def _in_worker(self, job: str, arguments: Arguments) -> Arguments:
        finished = await run_process(
            helper_command("hermes_tui.agent.builtin.tools.file_worker"),
            folder=self._folder,
            environment=self._environment,
            seconds=_FILE_SECONDS,
            limit=200_000_000,
            stdin=json.dumps({**arguments, "job": job}).encode(),
        )
        if finished.exit_code != 0:
            raise ToolError(
                "The file operation timed out." if finished.exit_code is None else "The file operation failed."
            )
        result: Arguments = json.loads(finished.output)
        return result

    async def _readable(self, tool: str, written: str) -> str:
        path = resolved(written, self._folder)
        if is_credential(path, self._private) or is_credential(self._folder / written, ()):
            question = _("Let the model read this? It may hold credentials or other conversations.")
        elif not path.is_relative_to(self._folder):
            question = _("Let the model read this? It is outside the working folder.")
        elif self._approvals.unkept("read_file" if tool == "patch" else tool):
            question = _("Let the model read this?")
        else:
            return str(path)
        await self._approvals.require(tool, [read_subject(path)], question, str(path))
        return str(path)

    async def _read_file(self, arguments: Arguments) -> Arguments:
        path = await self._readable("read_file", arguments["path"])
        return await self._in_worker("read", {**arguments, "path": path, "secrets": [*await self._guard.secrets()]})

    async def _search_files(self, arguments: Arguments) -> Arguments:
        root = await self._readable("search_files", arguments.get("path", "."))
        hidden = {"private": list(map(str, self._private)), "secrets": [*await self._guard.secrets()]}
        return await self._in_worker("search", {**arguments, "path": root, **hidden})

    async def _edit(self, tool: str, edits: list[Arguments]) -> tuple[Arguments, list[str], str]:
        rules, reveals_content = self._approvals.rules, tool == "patch"
        # A link may have the name that counts, or lead to it.
        named = [path for edit in edits for path in (self._folder / edit["path"], resolved(edit["path"], self._folder))]
        for edit in edits:
            path = resolved(edit["path"], self._folder)
            if rules.write_roots and not any(map(path.is_relative_to, rules.write_roots)):
                raise ToolError(f"{path} is outside HERMES_WRITE_SAFE_ROOT. Nothing was written.")
            # Whether a patch applies, and its diff, tell the model what the file holds.
            edit["path"] = await self._readable(tool, edit["path"]) if reveals_content else str(path)
        paths = list(dict.fromkeys(edit["path"] for edit in edits))
        secrets = [*await self._guard.secrets()] if reveals_content else []
        plan = await self._in_worker("plan", {"edits": edits, "secrets": secrets})
        if holding := plan.get("holding_secrets"):
            question = _("Let the model patch this? It holds a secret of yours. You will see the change first.")
            await self._approvals.require(
                tool, [json.dumps(["patch", path]) for path in holding], question, "\n".join(holding)
            )
            plan = await self._in_worker("plan", {"edits": edits, "secrets": []})
        if "error" not in plan:
            question, diff = change_question(plan["files"], self._folder)
            subjects = [] if any(map(rules.steers_agents, named)) else [json.dumps(["write", path]) for path in paths]
            await self._approvals.require(tool, subjects, question, diff, "diff")
            plan |= await self._in_worker("write", {"edits": edits, "digest": plan["digest"]})
        if "error" in plan:
            raise ToolError(plan["error"])
        return {name: plan[name] for name in ("bytes_written", "dirs_created")}, paths, whole_diff(plan["files"])

    async def _write_file(self, arguments: Arguments) -> Arguments:
        result, paths, _diff = await self._edit(
            "write_file", [{"path": arguments["path"], "content": arguments["content"]}]
        )
        return {**result, "resolved_path": paths[0], "files_modified": paths}

    async def _patch(self, arguments: Arguments) -> Arguments:
        if arguments.get("mode") == "patch":
            edits: list[Arguments] = [
                {"operation": operation, "path": path, "body": body}
                for operation, path, body in file_sections(arguments.get("patch", ""))
            ]
        elif {"path", "old_string", "new_string"} <= arguments.keys():
            replacement = {"old": arguments["old_string"], "new": arguments["new_string"]}
            edits = [{"path": arguments["path"], "everywhere": arguments.get("replace_all", False), **replacement}]
        else:
            raise ToolError("Mode `replace` needs path, old_string and new_string.")
        _result, paths, diff = await self._edit("patch", edits)
        return {"success": True, "diff": diff[:_OUTPUT_BYTES], "files_modified": paths}


def read_subject(path: Path) -> str:
    return json.dumps(["read", os.path.realpath(path)])
