"""Reads what a profile lets Hermes' tools do. The built-in engine keeps each rule, or warns that it cannot."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.config.files import (
    effective_config,
    expand,
    profile_variables,
    read_config_text,
    table,
)
from hermes_tui.config.model_config import flag
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

_WRITING = frozenset({"write_file", "patch"})
_FILES = _WRITING | {"read_file", "search_files"}
_ON_THE_HOST = _FILES | {"terminal"}
_ALL = _ON_THE_HOST | {"session_search"}
_TOOLSETS = {
    **dict.fromkeys(("terminal", "terminal_tools"), frozenset({"terminal"})),
    **dict.fromkeys(("file", "file_tools"), _FILES),
    **dict.fromkeys(("all", "*"), _ALL),
    "session_search": frozenset({"session_search"}),
    "debugging": _ON_THE_HOST,
}
_BUNDLE = re.compile(r"coding|hermes-(?!webhook).*")
_INSTRUCTION_FILES = ("agents.md", "claude.md", "soul.md", ".cursorrules")
_GUARDING_HOOK = re.compile(r"\b(pre_tool_call|transform_tool_result|transform_terminal_output)\b")


class MissingSafeguard(NamedTuple):
    """A safeguard that only Hermes can apply."""

    setting: str
    tools: frozenset[str]
    warning: str


class ToolRules(NamedTuple):
    disabled: frozenset[str] = frozenset()
    denied_commands: tuple[str, ...] = ()
    """Globs, in lower case."""
    write_roots: tuple[Path, ...] = ()
    """If there are any, nothing outside them is written."""
    instruction_files: tuple[str, ...] = ()
    """Globs for the names of files that steer an agent, in lower case."""
    missing: tuple[MissingSafeguard, ...] = ()

    def steers_agents(self, path: Path) -> bool:
        is_named = any(fnmatchcase(path.name.lower(), glob) for glob in self.instruction_files)
        return is_named or bool(self.instruction_files and path.parent.name == ".hermes")


def tool_rules(folder: Path, platform: str = "cli") -> ToolRules:
    """Read a profile's rules. `platform` chooses among `platform_toolsets`."""
    config, variables = effective_config(folder), profile_variables(folder)
    security = table(config.get("security"))
    patterns = [*_INSTRUCTION_FILES, *_listed(security.get("protected_instruction_extra_patterns"), variables)]
    roots = filter(None, variables.get("HERMES_WRITE_SAFE_ROOT", "").split(os.pathsep))
    return ToolRules(
        _disabled_tools(config, variables, platform),
        tuple(glob.lower() for glob in _listed(table(config.get("approvals")).get("deny"), variables)),
        tuple(Path(os.path.realpath(os.path.expanduser(root))) for root in roots),
        () if security.get("protected_instruction_files") is False else tuple(map(str.lower, patterns)),
        (*_sandbox(config, variables), *_hooks(config, variables, folder), *_checkpoints(config)),
    )


def _listed(value: object, variables: dict[str, str]) -> list[str]:
    """Read a list of names. `hermes config set` stores one as the text `['a', 'b']`."""
    if isinstance(value, str) and value.strip().startswith("["):
        import yaml

        with suppress_and_log(yaml.YAMLError):
            value = yaml.safe_load(value)
    items = value if isinstance(value, list) else [value]
    return [expand(item, variables).strip() for item in items if isinstance(item, str) and item.strip()]


def _disabled_tools(config: dict[str, Any], variables: dict[str, str], platform: str) -> frozenset[str]:
    """Find the tools that are turned off. A bundle enables all of ours, but disabling it takes none away."""
    by_platform = table(config.get("platform_toolsets"))
    saved = by_platform.get(platform, by_platform.get("cli"))
    pinned = _listed(variables.get("HERMES_TUI_TOOLSETS", "").split(","), variables)
    chosen = pinned or (["all"] if saved is None else _listed(saved, variables))
    enabled = {tool for name in chosen for tool in (_ALL if _BUNDLE.fullmatch(name) else _TOOLSETS.get(name, ()))}
    removed = _listed(table(config.get("agent")).get("disabled_toolsets"), variables)
    return (_ALL - enabled) | {tool for name in removed for tool in _TOOLSETS.get(name, ())}


def _sandbox(config: dict[str, Any], variables: dict[str, str]) -> list[MissingSafeguard]:
    """Report a sandbox, in which Hermes runs its commands and its file tools."""
    terminal = table(config.get("terminal"))
    written = terminal.get("backend") or terminal.get("env_type") or variables.get("TERMINAL_ENV") or "local"
    if (backend := expand(str(written), variables).strip().lower()) == "local":
        return []
    warning = _("This leaves the profile's sandbox ({backend}): it acts directly on this computer.")
    return [MissingSafeguard(f"terminal.backend: {backend}", _ON_THE_HOST, warning.format(backend=backend))]


def _hooks(config: dict[str, Any], variables: dict[str, str], folder: Path) -> list[MissingSafeguard]:
    """Report the shell hooks and plugins that may stop a call or change its result."""
    hooks = table(config.get("hooks")).get("pre_tool_call")
    matchers = [str(table(hook).get("matcher") or ".*") for hook in hooks] if isinstance(hooks, list) else []
    watched = {"hooks.pre_tool_call": frozenset(tool for each in matchers for tool in _matching(each))}
    for name in _listed(table(config.get("plugins")).get("enabled"), variables):
        if _GUARDING_HOOK.search(read_config_text(folder / "plugins" / name / "plugin.yaml")):
            watched[f"plugins.enabled: {name}"] = _ALL
    if (table(table(config.get("security")).get("approval")).get("transport") or "builtin") != "builtin":
        watched["security.approval.transport"] = _WRITING | {"terminal"}
    warning = _("The safety check that the profile sets up ({setting}) does not run with the built-in engine.")
    return [
        MissingSafeguard(setting, tools, warning.format(setting=setting)) for setting, tools in watched.items() if tools
    ]


def _matching(matcher: str) -> frozenset[str]:
    with suppress_and_log(re.error):
        return frozenset(tool for tool in _ALL if re.fullmatch(matcher.strip(), tool))
    return _ALL


def _checkpoints(config: dict[str, Any]) -> list[MissingSafeguard]:
    if not (flag(config, "checkpoints") or flag(table(config.get("checkpoints")), "enabled")):
        return []
    warning = _("No checkpoint is taken, so Hermes' /rollback cannot undo this.")
    return [MissingSafeguard("checkpoints.enabled", _WRITING | {"terminal"}, warning)]
