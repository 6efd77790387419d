"""The file tools, with Hermes' names and arguments. They ask for approval here, and file_worker.py does the work."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from hermes_tui.agent.builtin.tools.approvals import Approvals, KeyGuard
from hermes_tui.agent.builtin.tools.file_worker import file_sections, is_credential, resolved
from hermes_tui.agent.builtin.tools.registry import PATH_PARAMETER, Arguments, Tool, ToolError
from hermes_tui.system.folders import shown_path
from hermes_tui.system.processes import helper_command
from hermes_tui.system.running import run_process
from hermes_tui.text.i18n import _, ngettext

_LONGEST_DIFF = 50_000
_FILE_SECONDS = 60


@dataclass
class Files:
    folder: Path
    private: Sequence[Path]
    """The places that hold keys or other conversations."""
    environment: Mapping[str, str]
    approvals: Approvals
    guard: KeyGuard

    def tools(self) -> list[Tool]:
        return [
            Tool(
                "read_file",
                "Read a text file, with line numbers.",
                {
                    "path": PATH_PARAMETER,
                    "offset": ("integer", "The first line, from 1."),
                    "limit": ("integer", "Lines, at most 2000."),
                },
                ("path",),
                self._read_file,
            ),
            Tool(
                "write_file",
                "Create a text file or replace all of it.",
                {"path": PATH_PARAMETER, "content": ("string", "The whole content.")},
                ("path", "content"),
                self._write_file,
            ),
            Tool(
                "patch",
                "Edit files. Mode `replace` swaps exact text in one file; `patch` applies a `*** Begin Patch` patch.",
                {
                    "mode": ("string", "`replace` (the default) or `patch`."),
                    "path": PATH_PARAMETER,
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
                    "path": PATH_PARAMETER,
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

    async def _in_worker(self, job: str, arguments: Arguments) -> Arguments:
        finished = await run_process(
            helper_command("hermes_tui.agent.builtin.tools.file_worker"),
            folder=self.folder,
            environment=self.environment,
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
        """Resolve a path, asking first if it is private or outside the working folder."""
        path = resolved(written, self.folder)
        if is_credential(path, self.private) or is_credential(self.folder / written, ()):
            question = _("Let the model read this? It may hold credentials or other conversations.")
        elif not path.is_relative_to(self.folder):
            question = _("Let the model read this? It is outside the working folder.")
        elif self.approvals.missing("read_file" if tool == "patch" else tool):
            question = _("Let the model read this?")
        else:
            return str(path)
        await self.approvals.require(tool, [read_subject(path)], question, str(path))
        return str(path)

    async def _read_file(self, arguments: Arguments) -> Arguments:
        path = await self._readable("read_file", arguments["path"])
        return await self._in_worker("read", {**arguments, "path": path, "secrets": [*await self.guard.secrets()]})

    async def _search_files(self, arguments: Arguments) -> Arguments:
        root = await self._readable("search_files", arguments.get("path", "."))
        hidden = {"private": list(map(str, self.private)), "secrets": [*await self.guard.secrets()]}
        return await self._in_worker("search", {**arguments, "path": root, **hidden})

    async def _edit(self, tool: str, edits: list[Arguments]) -> tuple[Arguments, list[str], str]:
        """Plan edits, show their diff for approval, and write them. Gives the result, the paths and the diff."""
        rules, reveals_content = self.approvals.rules, tool == "patch"
        # A link may have the name that counts, or lead to it.
        named = [path for edit in edits for path in (self.folder / edit["path"], resolved(edit["path"], self.folder))]
        for edit in edits:
            path = resolved(edit["path"], self.folder)
            if rules.write_roots and not any(map(path.is_relative_to, rules.write_roots)):
                raise ToolError(f"{path} is outside HERMES_WRITE_SAFE_ROOT. Nothing was written.")
            # Whether a patch applies, and its diff, tell the model what the file holds.
            edit["path"] = await self._readable(tool, edit["path"]) if reveals_content else str(path)
        paths = list(dict.fromkeys(edit["path"] for edit in edits))
        secrets = [*await self.guard.secrets()] if reveals_content else []
        plan = await self._in_worker("plan", {"edits": edits, "secrets": secrets})
        if holding := plan.get("holding_secrets"):
            question = _("Let the model patch this? It holds a secret of yours. You will see the change first.")
            await self.approvals.require(
                tool, [json.dumps(["patch", path]) for path in holding], question, "\n".join(holding)
            )
            plan = await self._in_worker("plan", {"edits": edits, "secrets": []})
        if "error" not in plan:
            question, diff = change_question(plan["files"], self.folder)
            subjects = [] if any(map(rules.steers_agents, named)) else [json.dumps(["write", path]) for path in paths]
            await self.approvals.require(tool, subjects, question, diff, "diff")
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
        return {"success": True, "diff": diff[:_LONGEST_DIFF], "files_modified": paths}


def read_subject(path: Path) -> str:
    """Give the name under which the approval to read a file is remembered."""
    return json.dumps(["read", os.path.realpath(path)])


class PlannedFile(TypedDict):
    path: str
    is_new: bool
    is_deleted: bool
    hunks: list[str]
    """The lines of a unified diff, without the two that name the file."""


def _counts(files: Sequence[PlannedFile]) -> str:
    signs = [line[0] for file in files for line in file["hunks"]]
    return f"(+{signs.count('+')} −{signs.count('-')})"


def _asking(file: PlannedFile, folder: Path) -> str:
    path = Path(file["path"])
    name = str(path.relative_to(folder)) if path.is_relative_to(folder) else shown_path(path)
    text = _("Delete {path}?") if file["is_deleted"] else _("Create {path}?") if file["is_new"] else _("Change {path}?")
    return f"{text.format(path=name)} {_counts([file])}"


def change_question(files: Sequence[PlannedFile], folder: Path) -> tuple[str, str]:
    """Give the question and its diff. A small screen has few lines, so they go to the change and not to headers."""
    if len(files) == 1:
        return _asking(files[0], folder), "\n".join(files[0]["hunks"])
    lines = [line for file in files for line in (f"=== {_asking(file, folder)}", *file["hunks"])]
    text = ngettext("Change {n} file?", "Change {n} files?", len(files))
    return f"{text} {_counts(files)}", "\n".join(lines)


def whole_diff(files: Sequence[PlannedFile]) -> str:
    return "\n".join(line for file in files for line in (f"--- {file['path']}", f"+++ {file['path']}", *file["hunks"]))
