"""MCP's read-only tools, and no others, with a number to cite on each message that they give."""

import asyncio
import inspect
from collections.abc import Callable, Sequence

from pydantic import TypeAdapter

from hermes_tui.agent.asking.sources import Sources
from hermes_tui.agent.builtin.tools.registry import Arguments, Registry, Tool, ToolError
from hermes_tui.api.archive import Archive
from hermes_tui.api.evidence import passage_of
from hermes_tui.api.public_json import Json
from hermes_tui.api.tools import ArchiveTools
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.secrets.finder import find
from hermes_tui.secrets.masker import with_masks
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.figures import local_time
from hermes_tui.text.safe import one_line

_MOST = {"max_chars": 12_000, "limit": 20}
"""A result that the registry had to cut would hold numbers that the model never saw."""
_TEXTS = ("quoted_passage", "quoted_text", "quoted_target")


class CitableTools:
    def __init__(self, archives: Sequence[Archive], settings: Settings, sources: Sources) -> None:
        self._archives = {one_line(archive.profile.name): archive for archive in archives}
        self._sources = sources
        self.history = ArchiveTools(archives, settings, redact=True)
        self.registry = Registry(self._tool(name, method) for name, method in self.history.by_name().items())

    def _tool(self, name: str, method: Callable[..., Json]) -> Tool:
        adapter: TypeAdapter[Json] = TypeAdapter(method)  # type: ignore[arg-type]
        schema = adapter.json_schema()
        parameters = {
            key: (each["type"], each.get("description") or ", ".join(each.get("enum", [key])))
            for key, each in schema["properties"].items()
        }

        def call(arguments: Arguments) -> Json:
            arguments |= {key: min(arguments[key], most) for key, most in _MOST.items() if key in arguments}
            try:
                return self._numbered(adapter.validate_python(arguments))
            except UserError as error:
                raise ToolError(with_masks(str(error), find(str(error)))) from error

        async def handle(arguments: Arguments) -> Arguments:
            return await asyncio.to_thread(call, arguments)

        return Tool(name, inspect.getdoc(method) or "", parameters, tuple(schema.get("required", ())), handle)

    def _numbered(self, result: Arguments) -> Json:
        lists = (key for key in ("results", "closest", "messages") if key in result)
        return result | {key: [self._with_number(each, result) for each in result[key]] for key in lists}

    def _with_number(self, item: Arguments, result: Arguments) -> Json:
        facts = result | item
        message_id, text = item.get("message_id", item.get("id")), next(filter(None, map(item.get, _TEXTS)), "")
        if message_id is not None and text:
            archive = self._archives[facts.get("profile") or next(iter(self._archives))]
            with suppress_and_log(UserError):  # It may have gone since. It then has no number.
                passage = passage_of(self.history.masking_of(archive), facts["session"], message_id, text)
                return {"cite": f"[{self._sources.add(passage)}]", "time": local_time(passage.timestamp)} | item
        return item
