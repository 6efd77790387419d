"""Conversations as they are written in this package's TOML files: a `[[chat]]` is a `Script`, with its `turns`."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, Literal, NamedTuple

_SUBJECT = "<subject>"
DemoStep = Mapping[str, Any]
"""One tool call. tools.py has the kinds."""


class DemoTurn(NamedTuple):
    ask: str
    answer: str = ""
    """Without one, the run was interrupted."""
    think: str = ""
    steps: tuple[DemoStep, ...] = ()
    image: bool = False
    before: Literal["", "compress", "compact", "branch", "reset"] = ""
    """What happens to the session first."""
    undone: bool = False
    fork: "Script | None" = None
    """A conversation that branches off after this turn."""
    pause: float = 0
    """Seconds since the turn before began, if it is not a few minutes."""


class Script(NamedTuple):
    title: str
    turns: tuple[DemoTurn, ...]
    source: str = "cli"
    folder: str = ""
    model: str = ""
    minutes_ago: int = 0
    day: int = 0
    """How many days ago it ended, `at` a local time. Today's have `minutes_ago` instead."""
    at: str = ""
    archived: bool = False
    pinned: bool = False
    tags: tuple[str, ...] = ()
    kept: bool = False
    """Whether Hermes has pruned it."""


def read_table(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(f"{name}.toml").read_text("utf-8"))


def _turn(table: dict[str, Any]) -> DemoTurn:
    turn = DemoTurn(**table)
    fork = _script(table["fork"]) if "fork" in table else None
    return turn._replace(answer=turn.answer.strip(), steps=tuple(turn.steps), fork=fork)


def _script(table: dict[str, Any]) -> Script:
    return Script(**table)._replace(turns=tuple(map(_turn, table["turns"])))


def written_scripts() -> list[Script]:
    return [_script(table) for name in ("stories", "questions") for table in read_table(name)["chat"]]


def filled(value: Any, blank: str, text: str) -> Any:
    if isinstance(value, dict):
        return {key: filled(item, blank, text) for key, item in value.items()}
    if isinstance(value, list):
        return [filled(item, blank, text) for item in value]
    return value.replace(blank, text) if isinstance(value, str) else value


def template_scripts() -> list[list[Script]]:
    """For each template, a script for each of its titles and subjects."""

    def variants(subjects: list[str], other_titles: list[str], title: str, **rest: Any) -> list[Script]:
        titles = (title, *other_titles)
        return [_script(filled({"title": each, **rest}, _SUBJECT, subject)) for each in titles for subject in subjects]

    return [variants(**table) for table in read_table("templates")["chat"]]
