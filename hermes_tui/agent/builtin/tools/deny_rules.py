"""Matching a command against the profile's `approvals.deny`. A match by mistake is better than a miss."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

# After one of these, any later word may be the program that runs.
_RUNS_OTHERS = re.compile(
    r"\w+=.*|\d*[<>].*|(a|ba|c|da|fi|k|tc|z)?sh|env|sudo|doas|su|eval|exec|command|builtin|time|timeout|watch|nice|ionice|"
    r"nohup|setsid|stdbuf|flock|chroot|xargs|parallel|find|busybox|if|then|elif|else|do|while|until|!|\{"
)
_MOST_LEADING_WORDS = 40


def _readings(command: str) -> Iterator[str]:
    """The command as written, without its quoting, and each simple command in it."""
    yield command.strip()
    plain = re.sub(r"\$\{ifs\}|\$ifs\b", " ", unicodedata.normalize("NFKC", command).replace("\\\n", ""))
    plain = re.sub(r"""\$?["']|\\""", "", plain)
    yield " ".join(plain.split())
    for part in re.split(r"[;&|\n`)]|\$?\(", plain):
        words = part.split()
        is_wrapped = words and (_RUNS_OTHERS.fullmatch(words[0]) or _RUNS_OTHERS.fullmatch(_name(words[0])))
        for start, program in enumerate(words[: _MOST_LEADING_WORDS if is_wrapped else 1]):
            yield from (" ".join([name, *words[start + 1 :]]) for name in {program, _name(program)})


def _name(program: str) -> str:
    return program.rpartition("/")[2]


def denying_rule(command: str, globs: Sequence[str]) -> str | None:
    """The first of `globs` that forbids the command."""
    readings = _readings(command.lower()) if globs else ()
    return next((glob for reading in readings for glob in globs if fnmatchcase(reading, glob)), None)
