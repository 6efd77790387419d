"""Defines tools, and dispatches the model's calls to them by name. Whatever a tool does, the model gets a result."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from hermes_tui.model.records import ToolCall
from hermes_tui.system.log import handled

Arguments = dict[str, Any]
MAX_RESULT = 100_000
PATH_PARAMETER = ("string", "A path, absolute or relative to the working folder.")
_TYPES: dict[str, type] = {"string": str, "integer": int, "boolean": bool}


class ToolError(Exception):
    """A failure that the model is given as the call's result."""


class CancelledBeforeStart(asyncio.CancelledError):
    """The run was cancelled while a call was waiting for approval."""


class ToolDefinition(TypedDict):
    name: str
    description: str
    parameters: dict[str, object]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, tuple[str, str]]
    """Name to (JSON type, description)."""
    required: tuple[str, ...]
    handler: Callable[[Arguments], Awaitable[Arguments]]

    @property
    def definition(self) -> ToolDefinition:
        properties = {name: {"type": kind, "description": about} for name, (kind, about) in self.parameters.items()}
        schema: Arguments = {"type": "object", "properties": properties, "required": list(self.required)}
        return {"name": self.name, "description": self.description, "parameters": schema}

    def checked(self, written: str) -> Arguments:
        """Parse a call's arguments, and check their types."""
        try:
            arguments = json.loads(written.strip() or "{}", strict=False)
        except (ValueError, RecursionError) as error:
            raise ToolError(f"The arguments are not valid JSON ({error}). The tool did not run.") from error
        if not isinstance(arguments, dict):
            raise ToolError("The arguments must be a JSON object. The tool did not run.")
        arguments = {name: value for name, value in arguments.items() if value is not None}
        for name, (kind, _about) in self.parameters.items():
            value = arguments.get(name)
            if kind == "integer" and isinstance(value, str | float) and str(value).removesuffix(".0").isdecimal():
                arguments[name] = int(float(value))
            elif (name in self.required or value is not None) and type(value) is not _TYPES[kind]:
                raise ToolError(f"The argument `{name}` must be given as a {kind}. The tool did not run.")
        return arguments


class Registry:
    def __init__(
        self, tools: Iterable[Tool], screen: Callable[[str, Arguments], Awaitable[Arguments]] | None = None
    ) -> None:
        """`screen` gets each tool's name and result, errors included, and gives what the model may see of it."""
        self._screen = screen
        self._tools = {tool.name: tool for tool in tools}

    @property
    def definitions(self) -> list[ToolDefinition]:
        return [tool.definition for tool in self._tools.values()]

    async def run(self, call: ToolCall) -> str:
        try:
            result = await self._dispatch(call)
        except Exception as error:  # A call that was stored must get its result.
            handled(error)
            result = {"error": str(error) or type(error).__name__}
        if self._screen:
            result = await self._screen(call.name, result)
        encoded = json.dumps(result, ensure_ascii=False)
        if len(encoded) <= MAX_RESULT:
            return encoded
        return json.dumps({"truncated": True, "start_of_result": encoded[: MAX_RESULT // 2]}, ensure_ascii=False)

    async def _dispatch(self, call: ToolCall) -> Arguments:
        tool = self._tools.get(call.name)
        if tool is None:
            raise ToolError(
                f"The tool `{call.name}` is unavailable here. Available: {', '.join(self._tools) or 'none'}."
            )
        return await tool.handler(tool.checked(call.arguments))
