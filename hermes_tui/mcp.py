"""Serves the tools of `api/mcp_tools.py` over MCP."""

import inspect
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from hermes_tui import __version__
from hermes_tui.api.archive import Archive
from hermes_tui.api.mcp_tools import QUOTED, ArchiveTools, error_text
from hermes_tui.api.public_json import Json
from hermes_tui.errors import UserError
from hermes_tui.text.safe import one_line, to_json

_INSTRUCTIONS = f"The user's past conversations with Hermes Agent, read-only. Start with recall, then read. {QUOTED}"


class _StrictServer(MCPServer):
    """Refuses an unknown argument, which the SDK would drop, and takes null for an argument that was left out."""

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        given = {key: value for key, value in arguments.items() if value is not None}
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := given.keys() - known.keys()):
                names = one_line(", ".join(sorted(unknown)), 200)
                raise ToolError(f"{name} has no argument {names}. It takes {', '.join(known)}.")
        return await super().call_tool(name, given, context)


def build_server(tools: ArchiveTools, opened: Callable[[], AbstractContextManager[list[Archive]]]) -> MCPServer:
    """Make the server. It opens the history only during a call, since Hermes does not prune while it is held."""
    server = _StrictServer("hermes-tui", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING")
    # The SDK runs calls in threads of their own, and the tools share what they have learnt of secrets.
    one_at_a_time = threading.Lock()

    def answering(tool: Callable[..., Json]) -> Callable[..., str]:
        @wraps(tool)
        def answer(**arguments: object) -> str:
            with one_at_a_time:
                try:
                    with opened() as archives:
                        tools.go_on_with(archives)
                        return to_json({"note": QUOTED, **tool(**arguments)})
                except UserError as error:
                    raise ToolError(error_text(error)) from error

        return answer

    hints = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    for name, tool in tools.by_name().items():
        server.add_tool(
            answering(tool), name, description=inspect.getdoc(tool), annotations=hints, structured_output=False
        )
    return server
