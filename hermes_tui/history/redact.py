"""Masking API keys, tokens, private keys and passwords."""

import json
import re
from collections.abc import Iterable

from hermes_tui.history.payload import DATA_IMAGE, MULTIMODAL_PREFIX

MASK = "[REDACTED]"
# A secret may follow a JSON escape such as \n, which ends in a letter.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})|(?<=\dm))"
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
# In each pattern, the last group that matched is the secret.
_PATTERNS = [
    re.compile(
        r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:[^-]|-(?!----)){0,20000}+(?:-----END [A-Z ]{0,40}-----)?)"
    ),
    re.compile(rf"{_START}({'|'.join(_SHAPES)})"),
    re.compile(r":(?:\\?/){2}[^\s:/@\"]{0,200}:([^\s/\"]{1,200})@"),
    re.compile(r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})", re.ASCII),
    re.compile(
        r"(?i:bearer|authorization:? +(?:basic|token)) +((?=[\w.~+/=-]{0,60}[0-9=_-])[\w.~+/=-]{8,}|[A-Za-z]{20,})",
        re.ASCII,
    ),
    re.compile(
        rf"""{_SECRET_NAME}(?:{_QUOTE})?[ \t]{{0,9}}[:=：][ \t]{{0,9}}"""
        rf"""(?:{_QUOTE}([^"'\\\n]{{6,500}}){_QUOTE}|((?=[!-~]{{0,60}}[0-9!@#$%^*+])[!#-%*+\--:<-Z^-z|~]{{6,}}+(?![(\[])))""",
        re.IGNORECASE,
    ),
]
_SECRET_FIELD = re.compile(_SECRET_NAME + "$", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\$\{?\w+\}?|<[\w -]+>|\*+|\d{1,7}")
_SHORTEST_REPEAT = 8


class Redactor:
    """Masks secrets by their shape, and remembers each, so that it is also masked where it stands with no clue."""

    def __init__(self, known_secrets: Iterable[str] = ()) -> None:
        self.count = 0
        self._known = {secret for secret in known_secrets if len(secret) >= _SHORTEST_REPEAT}

    def _mask(self, match: re.Match[str]) -> str:
        group = match.lastindex or 0
        secret = match[group]
        if MASK in secret or _PLACEHOLDER.fullmatch(secret):
            return match[0]
        self.count += 1
        # A word such as "password" in a sample URL is masked there, but not wherever else it is used.
        if len(secret) >= _SHORTEST_REPEAT and not (secret.isalpha() and secret.islower() and len(secret) < 12):
            self._known.add(secret)
        start, end = (edge - match.start() for edge in match.span(group))
        return match[0][:start] + MASK + match[0][end:]

    def text(self, text: str) -> str:
        if DATA_IMAGE.fullmatch(text):
            return text
        for pattern in _PATTERNS:
            text = pattern.sub(self._mask, text)
        for secret in sorted((secret for secret in self._known if secret in text), key=len, reverse=True):
            self.count += text.count(secret)
            text = text.replace(secret, MASK)
        return text

    def cell(self, text: str) -> str:
        """Mask a stored cell. JSON is masked string by string, so that it stays JSON and escapes hide nothing."""
        prefix = MULTIMODAL_PREFIX if text.startswith(MULTIMODAL_PREFIX) else ""
        if text[len(prefix) :].lstrip()[:1] in ("{", "[", '"'):
            try:
                value = json.loads(text[len(prefix) :], strict=False)
                masked = self._value(value, "")
                return text if masked == value else prefix + json.dumps(masked)
            except (ValueError, RecursionError):
                pass
        return self.text(text)

    def _value(self, value: object, name: str) -> object:
        if isinstance(value, dict):
            return {self.text(key): self._value(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, name) for item in value]
        if not isinstance(value, str):
            return value
        named = _SECRET_FIELD.search(name[-40:]) and re.fullmatch(r"(.{6,})", value)
        return self._mask(named) if named else self.cell(value)
