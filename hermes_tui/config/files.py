"""Reading configuration files as people save them."""

import json
import re
from pathlib import Path

from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _


def read_config_text(path: Path) -> str:
    """The file's text with plain line ends, or nothing if it is missing.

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
    """Web pages and input methods put other spaces into a line's indentation and around its first `:` or `=`."""
    layout = r"(?m)^[^\S\n]*(?:[\w.-]+[^\S\n]*[:=][^\S\n]*)?"
    return re.sub(layout, lambda found: re.sub("[\u00a0\u3000]", " ", found[0]), text)


def require_readable(value: str, name: str, path: Path) -> str:
    if "\ufffd" in value:
        raise UserError(_("{name} in {path} is not UTF-8. Save the file as UTF-8.").format(name=name, path=path))
    return value


def wrong_value(path: Path, name: str, expected: str) -> UserError:
    return UserError(_("{path}: “{name}” must be {expected}.").format(path=path, name=name, expected=expected))
