"""Reads configuration files as people save them, a profile's .env and config.yaml among them. Keys are never copied."""

import io
import json
import os
import re
from pathlib import Path
from typing import Any

from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _


def read_config_text(path: Path) -> str:
    """Give a file's text with plain line ends, or nothing if it is missing.

    Bytes of a legacy encoding become U+FFFD. In a comment that is harmless; `require_readable` refuses it in a value.
    """
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise UserError(_("Cannot read {path}: {reason}.").format(path=path, reason=error.strerror)) from error
    text = data.decode(json.detect_encoding(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x00\x1a")


def plain_spaces(text: str) -> str:
    """Replace the other spaces that web pages and input methods put into indentation and around `:` or `=`."""
    layout = r"(?m)^[^\S\n]*(?:[\w.-]+[^\S\n]*[:=][^\S\n]*)?"
    return re.sub(layout, lambda found: re.sub("[\u00a0\u3000]", " ", found[0]), text)


def require_readable(value: str, name: str, path: Path) -> str:
    if "\ufffd" in value:
        raise UserError(_("{name} in {path} is not UTF-8. Save the file as UTF-8.").format(name=name, path=path))
    return value


def wrong_value(path: Path, name: str, expected: str) -> UserError:
    return UserError(_("{path}: “{name}” must be {expected}.").format(path=path, name=name, expected=expected))


SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW(OR)?D|CREDENTIAL", re.IGNORECASE)
REFERENCE = re.compile(r"\$\{(?:env:)?(\w+)\}")


def read_dotenv(folder: Path) -> dict[str, str]:
    text = read_config_text(folder / ".env")
    if not text:
        return {}
    from dotenv.parser import parse_stream

    values: dict[str, str] = {}
    for binding in parse_stream(io.StringIO(text)):
        if binding.key and binding.value is not None:
            values[binding.key] = expand(binding.value, {**os.environ, **values}).strip()
    return values


def unreadable_line(folder: Path, name: str) -> int | None:
    """Find the number of a line of .env that was meant to set `name`, for use when it did not."""
    attempt = re.compile(rf"[^#]*?\b{re.escape(name)}\b\s*[=:＝：]\s*['\"]?[^\s#'\"]")
    lines = read_config_text(folder / ".env").split("\n")
    return next((number for number, line in enumerate(lines, 1) if attempt.match(line)), None)


def expand(text: str, variables: dict[str, str]) -> str:
    """Fill in `${NAME}` and `${env:NAME}`. One that is not set stays, so that a message can name it."""
    return REFERENCE.sub(lambda match: variables.get(match[1], match[0]), text)


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.yaml"
    text = read_config_text(path)
    if not text.strip():
        return {}
    import yaml

    try:
        config = yaml.load(plain_spaces(text), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        reason = getattr(error, "problem", None) or getattr(error, "reason", None) or type(error).__name__
        if mark and re.match(r" *\t", "".join(text.split("\n")[mark.line : mark.line + 1])):
            reason = _("it is indented with a tab, and YAML needs spaces")
        message = _("{path} is not valid YAML (line {line}): {reason}.")
        raise UserError(message.format(path=path, line=mark.line + 1 if mark else "?", reason=reason)) from None
    if config is not None and not isinstance(config, dict):
        raise UserError(_("{path} must hold lines of the form “name: value”.").format(path=path))
    return config or {}


def managed_folder() -> Path:
    """Give the folder of an administrator's config.yaml and .env, which override every profile's."""
    return Path(os.environ.get("HERMES_MANAGED_DIR", "").strip() or "/etc/hermes")


def effective_dotenv(folder: Path) -> dict[str, str]:
    """Give the variables that the profile's and the managed .env set."""
    return {name: value for each in (folder, managed_folder()) for name, value in read_dotenv(each).items() if value}


def effective_config(folder: Path) -> dict[str, Any]:
    """Give the profile's config.yaml, overridden by the managed one."""
    config, managed = read_config(folder), read_config(managed_folder())
    for each in (config, managed):
        if isinstance(each.get("model"), str):
            each["model"] = {"default": each["model"]}
    return _overlaid(config, managed)


def _overlaid(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for name, value in above.items():
        if isinstance(below.get(name), dict) and isinstance(value, dict | None):
            value = _overlaid(below[name], value or {})
        merged[name] = value
    return merged


def secrets_of(folder: Path) -> list[str]:
    """Give the values of the profile's secret variables."""
    with suppress_and_log(UserError):
        return [value for name, value in read_dotenv(folder).items() if SECRET_NAME.search(name)]
    return []


def table(value: object) -> dict[Any, Any]:
    """Give a value if it is a table, else an empty one."""
    return value if isinstance(value, dict) else {}


def profile_variables(folder: Path) -> dict[str, str]:
    """Give the environment as Hermes has it in this profile."""
    return {**os.environ, **effective_dotenv(folder)}
