"""Replacing secrets in text and in stored cells, and walking through the texts that a cell or a record holds."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any

from hermes_tui.model.cells import BrokenText, lenient_text
from hermes_tui.model.payload import DATA_IMAGE, MULTIMODAL_PREFIX, leading_json
from hermes_tui.model.records import Row
from hermes_tui.model.wrappers import split_frame
from hermes_tui.secrets.finder import Finding, KnownValues, find, merged
from hermes_tui.secrets.named import is_secret, reads_as_words, strength_of
from hermes_tui.system.log import suppress_and_log

MASK = "[REDACTED]"
Rewrite = Callable[[str, str], str]
"""Takes a text and the name of the field that holds it, which may be empty."""
FieldText = tuple[str, str]
"""A text, and the name of the field that holds it."""
_SHOWN_CELLS = (
    *("content", "tool_calls", "tool_name", "reasoning", "context", "reasoning_content"),
    *("codex_message_items", "display_kind", "display_metadata"),
)
_shown_cells = attrgetter(*_SHOWN_CELLS)
_STRUCTURE = {"id", "session_id", "parent_session_id", "message_uid", "uid", "role", "type", "kind", "end_reason"}
_MAY_BE_JSON = re.compile(r'\0|\s*[{\["]')
_FIELD_NAME = re.compile("[a-z_]+")
_SEAL = re.compile(r"(?i)(?:thinking|thought|text)?_?signature")
"""Providers put one on each block of reasoning. It is random, and opens nothing."""
_SHORTEST_REPEAT = 8
_LONGEST_REPEAT = 500
_MOST_CLEAN_CELLS = 200_000
_BATCH_LENGTH = 100_000
_GAP = "\n \n"
"""Between joined texts. No rule lets what stands before it hide a secret after it."""
_LENIENT_JSON = json.JSONDecoder(strict=False)


def is_random(value: str) -> bool:
    """Tell whether a value is so random that a part gives it away. A part of a phrase or a path does not."""
    return "://" not in value and not reads_as_words(value) and not re.match(r"[/~].*[/.]", value)


def with_masks(text: str, findings: Iterable[Finding]) -> str:
    pieces, position = [], 0
    for each in merged(findings):
        pieces += [text[position : each.start], MASK]
        position = each.end
    return "".join(pieces) + text[position:]


def _name_of(key: str, fields: Mapping[Any, object]) -> str:
    """Give the name that a field's value goes by. In `{"name": "DB_PASSWORD", "value": …}` another field holds it."""
    if not key.lower().endswith("value"):
        return key
    labels = (label for field, label in fields.items() if str(field).lower().endswith(("name", "key")))
    return next((label for label in labels if isinstance(label, str) and strength_of(label[-60:])), key)


def rewrite_value(value: Any, rewrite: Rewrite, name: str = "") -> Any:
    """Rewrite each key, string and whole number in decoded JSON."""
    if isinstance(value, dict):
        return {rewrite(key, ""): rewrite_value(item, rewrite, _name_of(key, value)) for key, item in value.items()}
    if isinstance(value, list):
        return [rewrite_value(item, rewrite, name) for item in value]
    if type(value) is int:
        return value if (digits := rewrite(str(value), name)) == str(value) else digits
    return rewrite(value, name) if isinstance(value, str) else value


def rewrite_cell(text: str, rewrite: Rewrite, name: str = "") -> str:
    """Rewrite a stored cell. JSON is taken string by string, so that it stays JSON and its escapes hide nothing."""
    if framed := split_frame(text):
        payload = rewrite_cell(framed.payload, rewrite)
        return rewrite(framed.opening, "") + payload + framed.closing + rewrite(framed.appended, "")
    if not _MAY_BE_JSON.match(text):
        return rewrite(text, name)
    with suppress_and_log(RecursionError):
        if found := leading_json(text, _LENIENT_JSON):
            value = rewrite_value(found[0], lambda inner, field: rewrite_cell(inner, rewrite, field), name)
            if (value, rest := rewrite(found[1], "")) == found:
                return text
            prefix = MULTIMODAL_PREFIX if text.startswith(MULTIMODAL_PREFIX) else ""
            return prefix + json.dumps(value, ensure_ascii=bool(prefix)) + rest
    return rewrite(text, name)


def _is_structure(key: object, item: object, within: str) -> bool:
    return key in _STRUCTURE and isinstance(item, str) and (not within or bool(_FIELD_NAME.fullmatch(item)))


def rewrite_record(value: Any, rewrite: Rewrite, name: str = "") -> Any:
    """Rewrite each text in a stored record, also in its BLOBs. What holds the record together stays as it is."""
    if isinstance(value, dict):
        return {
            rewrite(key, "") if isinstance(key, str) and not _FIELD_NAME.fullmatch(key) else key: (
                item if _is_structure(key, item, name) else rewrite_record(item, rewrite, _name_of(str(key), value))
            )
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [rewrite_record(item, rewrite, name) for item in value]
    if isinstance(value, bytes | BrokenText):
        raw = value.raw if isinstance(value, BrokenText) else value
        text = rewrite_record(raw.decode(errors="surrogateescape"), rewrite, name)
        raw = re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text).encode(errors="surrogateescape")
        return lenient_text(raw) if isinstance(value, BrokenText) else raw
    if not isinstance(value, str):
        return value
    return rewrite_cell(value, rewrite, name)


def _is_opaque(text: str, name: str) -> bool:
    """Tell a picture, or a provider's sealed reasoning, which has the shape of a token and is none."""
    return name == "encrypted_content" or bool(DATA_IMAGE.fullmatch(text))


def texts_of(record: Any) -> list[FieldText]:
    """List each text in a stored record or cell once, with the name that it stands under."""
    texts: dict[FieldText, None] = {}

    def note(text: str, name: str) -> str:
        if not _is_opaque(text, name):
            texts[text, name] = None
        return text

    if isinstance(record, dict):  # Most of a message's columns are empty or numbers.
        record = {name: cell for name, cell in record.items() if cell and type(cell) not in (int, float)}
    rewrite_record(record, note)
    return [*texts]


def suspects(groups: Sequence[Collection[FieldText]]) -> set[int]:
    """Find the positions of the groups that may hold a secret. One long text is searched thrice as fast as many."""
    joined = ["".join({text + _GAP: None for text, _name in texts}) for texts in groups]
    ends, found = [*accumulate(map(len, joined))], set[int]()
    for each in find("".join(joined)):
        found.update(range(bisect_right(ends, each.start), bisect_left(ends, each.end) + 1))
    for position, texts in enumerate(groups):
        if any(name and strength_of(name[-60:]) and find_in_field(text, name) for text, name in texts):
            found.add(position)
    return found


def find_in_field(text: str, name: str) -> list[Finding]:
    """Find the secrets in a string that stands under a name in JSON. The name alone may give it away."""
    if _is_opaque(text, name):
        return []
    found = find(text)
    if _SEAL.fullmatch(name):
        return found
    if name and len(text) <= 4 * _LONGEST_REPEAT and "\n" not in text and (strength := strength_of(name[-60:])):
        scheme = re.match(r"(?i)(?:bearer|basic|token) +|", text)
        start = scheme.end() if scheme else 0
        if is_secret(name, "credential" if start else strength, text[start:], "quoted"):
            found.append(Finding(start, len(text), "password" if strength == "password" else "named secret"))
    return found


class Masker:
    """Masks secrets, and remembers each, so that it is also masked where nothing gives it away."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.count = 0
        """How many masks it has put in."""
        self.values: set[str] = set()
        self.named: set[str] = set()
        """What a field's name gave away. Some are too short or too plain to be masked wherever they occur."""
        self._known = KnownValues()
        self._clean: set[int] = set()
        """Hashes of cells in which no rule found anything. Most cells are learnt from and then masked."""
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        """Take note of secrets that the user has set up."""
        for value in values:
            if len(value) >= _SHORTEST_REPEAT:
                self._remember(value)

    def _remember(self, value: str) -> None:
        if value not in self.values:
            self.values.add(value)
            self._known.add(value, "repeat", in_part=is_random(value))

    def _find(self, text: str, name: str) -> list[Finding]:
        """Find the secrets in a text, and remember those that would be secrets anywhere else too."""
        found = find_in_field(text, name)
        for each in found:
            value = text[each.start : each.end]
            if name and value == text:
                self.named.add(" ".join(value.split()))
            if each.kind == "private key":
                self.add(re.findall(r"[A-Za-z0-9+/]{40,100}", value))
            # A word in a sample setting, as in POSTGRES_PASSWORD=nextcloud, is not masked wherever else it is used.
            elif len(value) <= _LONGEST_REPEAT and (each.is_stated or len(value) >= 12 or not value.isalpha()):
                for form in (value, value.rstrip("!?")):
                    is_mixed = re.search(r"\d", form) and not form.isdigit()
                    if len(form) >= (6 if is_mixed else _SHORTEST_REPEAT):
                        self._remember(form)
        return found

    def learn(self, cells: Iterable[str]) -> set[str]:
        """Take note of the secrets in these stored cells, before text that may repeat them is masked.

        Returns the cells that hold one.
        """
        holding, batch, length = set[str](), dict[str, None](), 0
        for cell in cells:
            if hash(cell) not in self._clean:
                batch[cell], length = None, length + len(cell)
            if length > _BATCH_LENGTH:
                holding.update(self._learn_batch([*batch]))
                batch, length = {}, 0
        return holding.union(self._learn_batch([*batch]))

    def _learn_batch(self, cells: Sequence[str]) -> Iterator[str]:
        texts = [*map(texts_of, cells)]
        doubtful = suspects(texts) if cells else ()
        for position, cell in enumerate(cells):
            if position in doubtful and [each for text in texts[position] for each in self._find(*text)]:
                yield cell
            elif len(self._clean) < _MOST_CLEAN_CELLS:
                self._clean.add(hash(cell))

    def _masked(self, text: str, by_rule: Iterable[Finding] = ()) -> str:
        found = merged([*by_rule, *self._known.find(text)])
        self.count += len(found)
        return with_masks(text, found) if found else text

    def text(self, text: str, name: str = "") -> str:
        return self._masked(text, self._find(text, name))

    def cell(self, text: str) -> str:
        """Mask a stored cell, which may be JSON."""
        if hash(text) not in self._clean:
            return rewrite_cell(text, self.text)
        return rewrite_cell(text, lambda inner, _name: self._masked(inner)) if self.values else text

    def learn_rows(self, rows: Iterable[Row]) -> None:
        self.learn(cell for row in rows for cell in _shown_cells(row) if isinstance(cell, str))

    def row(self, row: Row) -> Row:
        """Mask the cells that a transcript shows."""
        changed: dict[str, Any] = {
            name: masked
            for name, cell in zip(_SHOWN_CELLS, _shown_cells(row), strict=True)
            if isinstance(cell, str) and (masked := self.cell(cell)) != cell
        }
        return row._replace(**changed) if changed else row
