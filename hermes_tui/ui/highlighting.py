"""Highlighting code in the theme's colours."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING

from rich.style import Style

from hermes_tui.ui.spans import Colours, Spans, span

if TYPE_CHECKING:
    from pygments.lexer import Lexer

# Pygments' lexers can take quadratic time on one long line.
_LONGEST_HIGHLIGHTED_LINE = 500
_LONGEST_HIGHLIGHTED = 20_000
_COLOUR_NAMES = {
    "Comment": "quiet",
    "Keyword": "secondary",
    "Operator.Word": "secondary",
    "Literal.String": "good",
    "Literal.Number": "accent",
    "Name.Function": "primary",
    "Name.Class": "warning",
    "Name.Builtin": "primary",
    "Name.Tag": "primary",
    "Name.Decorator": "warning",
    "Name.Variable": "accent",
    "Generic.Inserted": "good",
    "Generic.Deleted": "error",
    "Generic.Subheading": "primary",
}


@lru_cache(maxsize=64)
def _lexer(language: str) -> "Lexer | None":
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=True)
    except ClassNotFound:
        return None


@cache
def _languages_by_pattern() -> dict[str, str]:
    """Map file names to languages. Pygments' own look-up imports every candidate, and scans for plug-ins."""
    from pygments.lexers import get_all_lexers

    found: dict[str, str] = {}
    for _name, aliases, patterns, _types in get_all_lexers(plugins=False):
        for pattern in patterns if aliases else ():
            if pattern not in found or pattern.removeprefix("*.") in aliases:
                found[pattern] = aliases[0]
    return found | {"*.txt": "", "*.h": "c", "*.html": "html", "*.xml": "xml"}


def language_of(path: str) -> str:
    name, languages = path.replace("\\", "/").rpartition("/")[2], _languages_by_pattern()
    return languages.get(name) or languages.get(f"*.{name.rpartition('.')[2].lower()}" if "." in name else "", "")


@lru_cache(maxsize=512)
def _style(token: object, colours: Colours) -> Style | None:
    kind = str(token).removeprefix("Token.")
    return next((getattr(colours, name) for prefix, name in _COLOUR_NAMES.items() if kind.startswith(prefix)), None)


def highlighted(code: str, language: str, colours: Colours) -> list[Spans]:
    """Colour each line of `code`, which must be sanitised."""
    plain = code.expandtabs(4).split("\n")
    modest = len(code) <= _LONGEST_HIGHLIGHTED and max(map(len, plain)) <= _LONGEST_HIGHLIGHTED_LINE
    lexer = _lexer(language.lower()) if language and modest else None
    if lexer is None:
        return [[span(line)] for line in plain]
    lines: list[Spans] = [[]]
    for token, text in lexer.get_tokens("\n".join(plain) + "\n"):
        for position, part in enumerate(text.split("\n")):
            lines += [[]] if position else []
            lines[-1] += [span(part, _style(token, colours))] if part else []
    return lines[: len(plain)]
