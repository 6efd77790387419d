"""What a person typed is not Markdown: every character counts. Only a fence that they closed sets code apart."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

_OPENING = re.compile(r"( *)(`{3,}+(?!.*`)|~{3,}+(?!.*~))(.*)")
_LANGUAGE = re.compile(r"^[A-Za-z][A-Za-z0-9_+#.-]*")


class Passage(NamedTuple):
    text: str
    info: str | None = None
    """None for prose. For code, what follows the opening fence."""

    @property
    def language(self) -> str:
        return "".join(_LANGUAGE.findall(self.info or ""))


def _closing_line(lines: list[str], start: int, indent: int, fence: str) -> int | None:
    closing = re.compile(rf" {{0,{indent + 3}}}{fence}{fence[0]}*\s*")
    return next((at for at in range(start, len(lines)) if closing.fullmatch(lines[at])), None)


def _prose(lines: list[str]) -> list[Passage]:
    text = "\n".join(lines).strip("\n")
    return [Passage(text)] if text.strip() else []


def passages(text: str) -> Iterator[Passage]:
    """Split sanitised text that a person typed into prose and code. Only a fence that they closed makes code."""
    lines, start = text.split("\n"), 0
    never_closed = ""  # So that the rest of the text is searched in vain at most once for each kind of fence.
    numbered = enumerate(lines)
    for at, line in numbered:
        if not (opening := _OPENING.fullmatch(line)) or opening[2][0] in never_closed:
            continue
        indent, fence = len(opening[1]), opening[2]
        if (end := _closing_line(lines, at + 1, indent, fence)) is None:
            never_closed += fence[0]
            continue
        body = [inner for _at, inner in islice(numbered, end - at)][:-1]
        code = "\n".join(inner[:indent].lstrip(" ") + inner[indent:] for inner in body)
        if code.strip():
            yield from _prose(lines[start:at])
            yield Passage(code, opening[3].strip())
            start = end + 1
    yield from _prose(lines[start:])
