"""Prints the names that a release promises to keep. It describes whichever `hermes_tui` is on the path."""

import json
from importlib import import_module
from typing import Literal, get_args, get_origin

from hermes_tui import __version__
from hermes_tui.cli.parser import build_parser
from hermes_tui.config.settings import Price, Settings


def _module(name, in_first_release):
    try:
        return import_module(f"hermes_tui.{name}")
    except ModuleNotFoundError:
        return import_module(f"hermes_tui.{in_first_release}")


def _commands():
    main, commands = build_parser()
    for command, parser in {"hermes-tui": main, **commands}.items():
        yield f"command {command}"
        for action in parser._actions:
            for flag in action.option_strings or ["ARGUMENT"]:
                yield f"command {command} {flag}" + " VALUE" * bool(action.option_strings and action.nargs != 0)
                yield from (f"command {command} {flag} {choice}" for choice in action.choices or ())


def _settings(table, prefix=""):
    for name, kind in table.__annotations__.items():
        if hasattr(kind, "_fields"):
            yield from _settings(kind, f"{prefix}{name}.")
        elif get_origin(kind) is Literal:
            yield from (f"setting {prefix}{name} = {choice!r}" for choice in get_args(kind))
        else:
            yield f"setting {prefix}{name}: {kind.__name__}"


def promises():
    language, actions = _module("query.language", "index.query"), _module("ui.actions", "ui.keys")
    return [
        *_commands(),
        *_settings(Settings),
        *_settings(Price, "prices.MODEL."),
        *(f"filter {name}:" for name in language.FILTERS),
        *(f"filter is:{state}" for state in language.STATES),
        *(f"filter role:{role}" for role in language.ROLES),
        # An action's scope decides which others may have the same key.
        *(f"action {action.id} in {scope}" for scope, listed in actions.ACTIONS.items() for action in listed),
    ]


if __name__ == "__main__":
    print(json.dumps({"version": __version__, "promises": promises()}))
