"""Numbers the passages that the model is shown, at first and by its tools, and checks its citations against them."""

import asyncio
import inspect
import json
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pydantic import TypeAdapter

from hermes_tui.agent.builtin.context import estimate_tokens
from hermes_tui.agent.builtin.tools.registry import Arguments, Registry, Tool, ToolError
from hermes_tui.api.archive import Archive
from hermes_tui.api.evidence import Passage, passage_of
from hermes_tui.api.public_json import Json
from hermes_tui.api.tools import ArchiveTools, error_text
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.figures import local_time
from hermes_tui.text.safe import one_line

_CODE = r"(?P<code>```.*?(?:```|\Z)|`[^`\n]*`)"
_NUMBERS = r"\d{1,9}(?: ?[,，、;–-] ?\d{1,9})*"
# `argv[0]` is no citation, since the numbers start at one.
_CITATION = re.compile(rf"{_CODE}|(?P<space> ?)[\[【](?!0\])\^?(?P<numbers>{_NUMBERS})[\]】]", re.DOTALL)
_LONGEST_RANGE = 100


class Citation(NamedTuple):
    number: int
    passage: Passage


def _quoted(text: str) -> str:
    """Quote a text on one line, so that no stored text can pass for the next passage or for the question."""
    return re.sub("[\x85\u2028\u2029]", " ", json.dumps(text, ensure_ascii=False))


def _heading(passage: Passage) -> str:
    where = f"session {_quoted(passage.conversation)}, profile {_quoted(passage.archive.profile.name)}"
    return f"\nConversation {_quoted(passage.title)} ({where}{', a weak match' * passage.weak})"


def _line(number: int, passage: Passage) -> str:
    return f"[{number}] {local_time(passage.timestamp)} {passage.role}: {_quoted(passage.text)}"


class Sources:
    def __init__(self) -> None:
        self.passages: list[Passage] = []

    def add(self, passage: Passage) -> int:
        self.passages.append(passage)
        return len(self.passages)

    def start_with(self, passages: Sequence[Passage], tokens: int) -> str:
        """Number the most promising that fit, in place of any before, and give them as the model reads them."""
        chosen: dict[tuple[object, str], list[Passage]] = {}
        for each in passages:
            key = each.archive, each.conversation
            if (size := estimate_tokens(_line(999, each) + _heading(each) * (key not in chosen)) + 1) <= tokens:
                tokens -= size
                chosen.setdefault(key, []).append(each)
        self.passages, lines = [], []
        for own in chosen.values():
            own.sort(key=lambda each: (each.timestamp or 0, each.hit.message_id))
            lines += [_heading(own[0]), *(_line(self.add(each), each) for each in own)]
        return "\n".join(lines)

    def checked(self, answer: str) -> tuple[str, list[Citation], int]:
        """Give the answer with only its real citations, those, and how many were made up."""
        cited: set[int] = set()
        made_up: set[int] = set()

        def check(found: re.Match[str]) -> str:
            if found["code"]:
                return found[0]
            numbers: list[int] = []
            for first, last in re.findall(r"(\d+)(?: ?[–-] ?(\d+))?", found["numbers"]):
                if int(last or first) - int(first) not in range(_LONGEST_RANGE):  # A date, as in [2026-03].
                    return found[0]
                numbers += range(int(first), int(last or first) + 1)
            real = [number for number in dict.fromkeys(numbers) if 1 <= number <= len(self.passages)]
            cited.update(real)
            made_up.update(set(numbers) - cited)
            return found["space"] + "".join(f"[{number}]" for number in real) if real else ""

        text = _CITATION.sub(check, answer)
        return text, [Citation(number, self.passages[number - 1]) for number in sorted(cited)], len(made_up)


_MOST = {"max_chars": 12_000, "limit": 20}
"""A result that the registry had to cut would hold numbers that the model never saw."""
_TEXTS = ("quoted_passage", "quoted_text", "quoted_target")


class CitableTools:
    """MCP's read-only tools, and no others, with a number to cite on each message that they give."""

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
                raise ToolError(error_text(error)) from error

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
