"""One self-contained HTML page. It runs no script and loads nothing, and its policy tells the browser so too."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from markdown_it.token import Token

from hermes_tui.export.document import Compression, Document, SubagentStart, Turn
from hermes_tui.export.markdown import tool_summary
from hermes_tui.model.payload import readable
from hermes_tui.model.pictures import inline_picture
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import N_, _
from hermes_tui.text.markdown import is_too_complex, is_web_address, parse, parser, passages
from hermes_tui.text.safe import sanitise

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_ADDRESS = re.compile(r"(https?://[\w#$%&*+,./:;=?@~!-]*[\w/=#])", re.ASCII)
_FACT_LABELS = {
    "session_id": N_("Id"),
    "source": N_("Source"),
    "model": N_("Model"),
    "started_at": N_("Started"),
    "input_tokens": N_("Input"),
    "output_tokens": N_("Output"),
    "cache_read_tokens": N_("Cache read"),
    "cost": N_("Cost"),
}


def _text(text: str) -> str:
    return escape(sanitise(text))


def _link(url: str, label: str) -> str:
    return f'<a href="{_text(url)}" rel="noreferrer">{_text(label)}</a>'


def _preformatted(text: str) -> str:
    return f"<pre>{_text(text)}</pre>"


def _rendered(text: str) -> str:
    if is_too_complex(text):
        return _preformatted(text)
    tokens = parse(sanitise(text))
    for token in tokens:
        for position, child in enumerate(token.children or ()):
            if child.type == "image" and token.children:  # Showing it would fetch it.
                link = _link(str(child.attrs["src"]), f"[image] {child.content}")
                token.children[position] = Token("html_inline", "", 0, content=link)
    # Entities such as &#x202e; are decoded by the parser.
    return sanitise(parser().renderer.render(tokens, parser().options, {}))


def _typed(text: str) -> Iterator[str]:
    for passage in passages(sanitise(text)):
        if passage.info is None:
            pieces = enumerate(_ADDRESS.split(passage.text))
            linked = "".join(_link(piece, piece) if at % 2 else _text(piece) for at, piece in pieces)
            yield f'<p class="typed">{linked}</p>\n'
        else:
            yield f'<p class="info">{_text(passage.info)}</p>' if passage.info else ""
            yield f"<pre><code>{_text(passage.text)}</code></pre>\n"


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{_text(summary)}</summary>{body}</details>\n"


def _images(urls: Sequence[str]) -> str:
    inline = [f'<p><img alt="image" src="{_text(url)}"></p>' for url in urls if inline_picture(url)]
    return "".join(inline + [f"<p>{_link(url, url)}</p>" for url in urls if is_web_address(url)])


def _turn(turn: Turn) -> Iterator[str]:
    message = turn.message
    voice = "tool" if message is None else message.role if message.kind == "message" else message.kind
    when = f" <time>{local_time(message.timestamp)}</time>" if message and message.timestamp else ""
    yield f'<article class="{voice}"><header><b>{_text(turn.speaker)}</b>{when}</header>\n'
    if message:
        if message.context:
            yield _folded(_("context"), _preformatted(message.context))
        if message.reasoning:
            yield _folded(_("reasoning"), _rendered(message.reasoning))
        yield ("".join(_typed(message.text)) if message.is_typed else _rendered(message.text)) + _images(message.images)
    for use in turn.tools:
        body = _preformatted(readable(use.call.arguments)) if use.call else ""
        body += _preformatted(use.result.shown) + _images(use.result.images) if use.result else ""
        yield _folded(tool_summary(use), body)
    yield "</article>\n"


def _fact(label: str, value: object) -> str:
    shown = f"{value:,}" if isinstance(value, int) else str(value)
    return f"<div><dt>{_text(label)}</dt> <dd>{_text(shown)}</dd></div>"


def html_page(document: Document) -> Iterator[str]:
    facts = document.metadata()
    title, heading = _text(document.title()), _text(document.heading())
    style = (Path(__file__).parent / "page.css").read_text(encoding="utf-8")
    listed = "".join(_fact(_(label), facts[name]) for name, label in _FACT_LABELS.items() if facts[name])
    yield (
        '<!doctype html>\n<html><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>\n{style}</style></head>\n<body><h1>{heading}</h1>\n<dl>{listed}</dl>\n"
    )
    if prompt := document.system_prompt():
        yield _folded(_("system prompt"), _preformatted(prompt))
    for block in document.blocks():
        if isinstance(block, Compression):
            yield f'<div class="rule">{_text(_("Compressed {when}").format(when=local_time(block.at)))}</div>\n'
        elif isinstance(block, SubagentStart):
            yield f"<h2>{_text(_('Sub-agent {id}').format(id=block.id))}</h2>\n"
        else:
            yield from _turn(block)
    yield "</body></html>\n"
