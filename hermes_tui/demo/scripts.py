"""The demo's written conversations, read from `conversations.toml`."""

import tomllib
from importlib.resources import files
from typing import Any, NamedTuple

_SUBJECT = "<subject>"


class DemoTurn(NamedTuple):
    ask: str
    answer: str
    think: str = ""
    tool: str = ""
    argument: str = ""
    result: str = ""
    image: bool = False


class Script(NamedTuple):
    title: str
    turns: tuple[DemoTurn, ...]
    source: str = ""
    shape: str = ""
    folder: str = ""


def _turn(table: dict[str, Any], subject: str) -> DemoTurn:
    filled: dict[str, Any] = {
        key: value.replace(_SUBJECT, subject).strip() if isinstance(value, str) else value
        for key, value in table.items()
    }
    return DemoTurn(**filled)


def load_scripts() -> dict[str, list[Script]]:
    """The scripts of each group (`showcase`, `everyday`, `cron`): one for each title and subject of an entry."""
    groups = tomllib.loads(files(__package__).joinpath("conversations.toml").read_text("utf-8"))
    return {
        group: [
            Script(
                title.replace(_SUBJECT, subject),
                tuple(_turn(turn, subject) for turn in entry["turns"]),
                entry.get("source", ""),
                entry.get("shape", ""),
                entry.get("folder", ""),
            )
            for entry in entries
            for title in (entry["title"], *entry.get("other_titles", ()))
            for subject in entry.get("subjects", [""])
        ]
        for group, entries in groups.items()
    }
