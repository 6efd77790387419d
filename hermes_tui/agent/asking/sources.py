"""The passages that the model was shown, by number, and the check of its citations against them."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from hermes_tui.agent.builtin.context import estimate_tokens
from hermes_tui.api.evidence import Passage
from hermes_tui.text.figures import local_time

_CODE = r"(?P<code>```.*?(?:```|\Z)|`[^`\n]*`)"
_NUMBERS = r"\d{1,9}(?: ?[,，、;–-] ?\d{1,9})*"
# `argv[0]` is no citation, since the numbers start at one.
_CITATION = re.compile(rf"{_CODE}|(?P<space> ?)[\[【](?!0\])\^?(?P<numbers>{_NUMBERS})[\]】]", re.DOTALL)
_LONGEST_RANGE = 100


class Citation(NamedTuple):
    number: int
    passage: Passage


def _quoted(text: str) -> str:
    """On one line, so that no stored text can pass for the next passage or for the question."""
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
