"""What must hold for any text. `harness.py` looks for exceptions, and `test_findings.py` keeps them."""

import json
import re

from markdown_it import MarkdownIt

from hermes_tui.errors import UserError
from hermes_tui.export.markdown import contained
from hermes_tui.model.decode import decode, decode_summary, is_hidden, searched_text
from hermes_tui.model.payload import MULTIMODAL_PREFIX, gist, outcome_of, readable
from hermes_tui.model.records import Row
from hermes_tui.query.language import MAX_TERMS, parse_query
from hermes_tui.secrets.masker import Masker
from hermes_tui.text.cells import clip, pad, width
from hermes_tui.text.fold import Folded
from hermes_tui.text.safe import one_line, sanitise, to_json, valid_unicode

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_GITHUB = MarkdownIt("commonmark").enable("table")


def query(text):
    for typing in (False, True):
        try:
            parsed = parse_query(text, typing=typing, now=1_780_000_000)
        except UserError:
            assert len(text) > MAX_TERMS
            continue
        to_json(parsed.filters)


def content(text):
    text = valid_unicode(text)  # As it comes out of SQLite.
    for role in ("user", "assistant", "tool"):
        for cell in (text, MULTIMODAL_PREFIX + text):
            row = Row(1, role, cell, tool_calls=text, codex_message_items=text, display_metadata=text)
            is_hidden(row)
            for message in (decode(row), decode_summary(row)):
                searched_text(message).encode()
    (readable(text) + gist(text)).encode()
    outcome_of(text)
    Masker().cell(text).encode()


def terminal(text):
    safe, line = sanitise(text), one_line(text)
    assert not _CONTROL.search(safe + to_json(text))
    assert sanitise(safe) == safe
    assert len(line.splitlines()) <= 1
    assert json.loads(to_json(text).encode()) == valid_unicode(text)
    for cells in (0, 1, 2, 7):
        assert width(clip(line, cells)) <= cells
        assert width(pad(line, cells)) == width(pad(line, cells, right=True)) == cells
    folded = Folded(safe)
    for offset in range(len(folded.text)):
        start, end = folded.original_span(offset, offset + 1)
        assert 0 <= start < end <= len(safe)


def markdown(text):
    environment = {}
    tokens = _GITHUB.parse(f"{contained(text)}\n\n## next\n", environment)
    assert [(each.type, each.level) for each in tokens[-3:-2]] == [("heading_open", 0)]
    assert tokens[-2].content == "next"
    kinds = {each.type for token in tokens for each in (token, *(token.children or ()))}
    assert not kinds & {"html_block", "html_inline", "image"}
    assert not environment.get("references")


PROPERTIES = {check.__name__: check for check in (query, content, terminal, markdown)}
