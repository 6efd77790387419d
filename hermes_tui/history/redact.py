"""Masking API keys, tokens, private keys and passwords."""

import json
import re
from collections.abc import Iterable, Iterator

from hermes_tui.history.payload import COLOUR_CODE, DATA_IMAGE, MULTIMODAL_PREFIX, leading_json
from hermes_tui.history.records import Row
from hermes_tui.history.wrappers import split_frame
from hermes_tui.system.log import tolerating

MASK = "[REDACTED]"
_SHOWN_CELLS = {
    "content",
    "tool_calls",
    "tool_name",
    "reasoning",
    "reasoning_content",
    "codex_message_items",
    "display_kind",
    "display_metadata",
}
# A secret may follow a JSON escape such as \n, which ends in a letter.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})|(?<=\dm)|(?<=%[0-9A-F]{2}))"
_SHAPES = (
    r"(?:sk|pk|rk)[-_][A-Za-z0-9_-]{16,}",
    r"(?:gh[pousr]|github_pat|glpat|hf|gsk|r8|npm|pplx|xai|nvapi|tvly|fal|dop_v1|whsec|shpat)[-_][A-Za-z0-9_-]{20,}",
    r"pypi-[A-Za-z0-9_-]{40,}",
    r"(?:xox[a-z]|xapp)-[A-Za-z0-9-]{10,}",
    r"(?:AKIA|ASIA|LTAI|AKID)[A-Za-z0-9]{12,40}",
    r"AIza[A-Za-z0-9_-]{30,}",
    r"ya29\.[A-Za-z0-9_.-]{20,}",
    r"SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}",
    r"eyJ[A-Za-z0-9_-]{8,2000}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}",  # JSON web token
    r"(?:bot)?\d{8,12}:[A-Za-z0-9_-]{30,}",  # Telegram bot
    r"[MNO][A-Za-z0-9_-]{23,27}\.[A-Za-z0-9_-]{6}\.[A-Za-z0-9_-]{27,}",  # Discord bot
    r"[0-9a-f]{32}\.[A-Za-z0-9]{16}",  # Z.ai
)
_SECRET_NAME = (
    r"(?:api[_ -]?key|access[_-]?key|private[_-]?key|[_-]key|secret|token|passw(?:or)?d|pwd|密码|密碼|密钥|密鑰)"
)
_QUOTE = r"""\\*["']"""
_UNQUOTED = r"[!#-%*+\--:<-Z^-z|~]{6,}+(?![(\[])"
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[^-]|-(?!----)){0,20000}+(?:-----END [A-Z ]{0,40}-----)?)"
)
_KEY_SHAPE = re.compile(rf"(?=[\w.:-]{{15}}){_START}({'|'.join(_SHAPES)})", re.ASCII)
_URL_PASSWORD = re.compile(r":(?:\\?/){2}[^\s:/@\"]{0,200}:([^\s/\"]{1,200})@")
_WEBHOOK = re.compile(r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})", re.ASCII)
_AUTHORIZATION = re.compile(
    r"(?i:bearer|authorization:? +(?:basic|token)) +((?=[\w.~+/=-]{0,60}[0-9=_-])[\w.~+/=-]{8,}|[A-Za-z]{20,})",
    re.ASCII,
)
# Without quotes, a value made of letters is prose or code, except in a variable, a flag or a URL's query.
_NAMED_VALUE = re.compile(
    rf"{_SECRET_NAME}(?:{_QUOTE})?[ \t]{{0,9}}[:=：][ \t]{{0,9}}"
    rf"""(?:{_QUOTE}([^"'\\\n]{{6,500}}){_QUOTE}|((?=[!-~]{{0,60}}[0-9!@#$%^*+]){_UNQUOTED}))""",
    re.IGNORECASE,
)
_ASSIGNED_VALUE = re.compile(
    r"(?:_KEY|SECRET|TOKEN|PASSWORD|PASSWD|(?:[?&]|--)(?:\w{1,20}[_-])?(?:key|secret|token|password))"
    rf"=({_UNQUOTED})"
)
_NAME_CLUES = ("key", "secret", "token", "passw", "pwd", "密")
# A pattern runs only on text that holds one of its clues. The last group that matched is the secret.
_PATTERNS = (
    (_PRIVATE_KEY, ("private key",)),
    (_KEY_SHAPE, ("",)),
    (_URL_PASSWORD, ("@",)),
    (_WEBHOOK, ("hooks",)),
    (_AUTHORIZATION, ("bearer", "authorization")),
    (_NAMED_VALUE, _NAME_CLUES),
    (_ASSIGNED_VALUE, _NAME_CLUES),
)
_SECRET_FIELD = re.compile(_SECRET_NAME + "$", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\$\{?\w+\}?|<[\w -]+>|\*+|\d{1,7}")
_SHORTEST_MATCH = 6
_SHORTEST_REPEAT = 8
_LONGEST_REPEAT = 500
# Up to about this many, a search for each secret is faster than a look at each position of the text.
_SEARCHED_ONE_BY_ONE = 300
_LENIENT_JSON = json.JSONDecoder(strict=False)


class _KnownSecrets:
    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._lengths_by_start: dict[str, set[int]] = {}

    def add(self, secret: str) -> None:
        if len(secret) >= _SHORTEST_REPEAT:
            self._secrets.add(secret)
            if len(secret) <= _LONGEST_REPEAT:
                self._lengths_by_start.setdefault(secret[:_SHORTEST_REPEAT], set()).add(len(secret))

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        if len(self._secrets) <= _SEARCHED_ONE_BY_ONE:
            for secret in filter(text.__contains__, self._secrets):
                yield from (match.span() for match in re.finditer(re.escape(secret), text))
            return
        for start in range(len(text) - _SHORTEST_REPEAT + 1):
            for length in self._lengths_by_start.get(text[start : start + _SHORTEST_REPEAT], ()):
                if text[start : start + length] in self._secrets:
                    yield start, start + length


class Redactor:
    """Masks secrets by their shape, and remembers each, so that it is also masked where it stands with no clue."""

    def __init__(self, known_secrets: Iterable[str] = ()) -> None:
        self.count = 0
        self._known = _KnownSecrets()
        for secret in known_secrets:
            self._known.add(secret)

    def _mask(self, match: re.Match[str]) -> str:
        group = match.lastindex or 0
        secret = match[group]
        if MASK in secret or _PLACEHOLDER.fullmatch(secret):
            return match[0]
        self.count += 1
        # A word such as "password" in a sample URL is masked there, but not wherever else it is used.
        if not (secret.isalpha() and secret.islower() and len(secret) < 12):
            self._known.add(secret)
        start, end = (edge - match.start() for edge in match.span(group))
        return match[0][:start] + MASK + match[0][end:]

    def _mask_known(self, text: str) -> str:
        pieces, position = [], 0
        for start, end in sorted(self._known.spans(text)):
            if start >= position:
                pieces += [text[position:start], MASK]
                self.count += 1
            position = max(position, end)
        return "".join(pieces) + text[position:]

    def text(self, text: str) -> str:
        if len(text) < _SHORTEST_MATCH or DATA_IMAGE.fullmatch(text):
            return text
        # Colour can fall between a name and its value, or inside a key that grep found.
        masked = plain = COLOUR_CODE.sub("", text)
        lower = plain.lower()
        for pattern, clues in _PATTERNS:
            if any(map(lower.__contains__, clues)):
                masked = pattern.sub(self._mask, masked)
        masked = self._mask_known(masked)
        return text if masked == plain else masked

    def cell(self, text: str) -> str:
        """Mask a stored cell. JSON is masked string by string, so that it stays JSON and escapes hide nothing."""
        if framed := split_frame(text):
            return self.text(framed.opening) + self.cell(framed.payload) + framed.closing + self.text(framed.appended)
        with tolerating(RecursionError):
            if found := leading_json(text, _LENIENT_JSON):
                masked, rest = self._value(found[0], ""), self.text(found[1])
                if (masked, rest) == found:
                    return text
                prefix = MULTIMODAL_PREFIX if text.startswith(MULTIMODAL_PREFIX) else ""
                return prefix + json.dumps(masked, ensure_ascii=bool(prefix)) + rest
        return self.text(text)

    def row(self, row: Row) -> Row:
        """Mask the cells that a transcript shows."""
        return Row._make(
            self.cell(cell) if name in _SHOWN_CELLS and isinstance(cell, str) else cell
            for name, cell in zip(Row._fields, row, strict=True)
        )

    def _value(self, value: object, name: str) -> object:
        if isinstance(value, dict):
            return {self.text(key): self._value(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, name) for item in value]
        if type(value) in (str, int) and _SECRET_FIELD.search(name[-40:]):
            named = re.fullmatch(r"(.{6,})", str(value))
            if named and self._mask(named) == MASK:
                return MASK
        return self.cell(value) if isinstance(value, str) else value
