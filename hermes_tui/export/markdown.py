"""Markdown that reads well on GitHub and in Obsidian."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import quote

from hermes_tui.export.document import Compression, Document, SubagentStart, Turn
from hermes_tui.export.escaping import as_typed, contained, fenced, plain
from hermes_tui.model.payload import gist, readable
from hermes_tui.model.pictures import inline_picture
from hermes_tui.model.transcript import ToolUse
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.markdown import is_web_address
from hermes_tui.text.safe import one_line, to_json

SaveImage = Callable[[str, bytes], str]
"""Stores an image under a file name, and returns its path relative to the document."""


def _yaml(value: object) -> str:
    """Write a value as YAML, which JSON is but for a few characters and for numbers such as 1e-05."""
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").removesuffix(".")
    return re.sub("[<\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", to_json(value))


def _folded(summary: str, *bodies: str) -> str:
    return "\n\n".join([f"<details>\n<summary>{html.escape(summary, quote=False)}</summary>", *bodies, "</details>"])


def tool_summary(use: ToolUse) -> str:
    about = one_line(gist(use.call.arguments), 80) if use.call else ""
    missing = "" if use.result else f" ({_('no result')})"
    return one_line(use.name, 60) + (f": {about}" if about else "") + missing


def _images(message_id: int, urls: Sequence[str], save_image: SaveImage | None) -> Iterator[str]:
    for number, url in enumerate(urls, 1):
        if save_image and (image := inline_picture(url)):
            yield f"![image]({quote(save_image(f'{message_id}-{number}.{image[0]}', image[1]))})"
        elif is_web_address(url):
            yield f"[image]({quote(url, safe=':/?&=%#@+,;')})"


def _turn(turn: Turn, save_image: SaveImage | None) -> Iterator[str]:
    message = turn.message
    yield f"## {plain(turn.speaker)}" + (f" · {local_time(message.timestamp)}" if message and message.timestamp else "")
    if message:
        if message.context:
            yield _folded(_("context"), fenced(message.context))
        if message.reasoning:
            yield _folded(_("reasoning"), contained(message.reasoning))
        if message.text:
            yield as_typed(message.text) if message.is_typed else contained(message.text)
        yield from _images(message.id, message.images, save_image)
    for use in turn.tools:
        bodies = [fenced(readable(use.call.arguments))] if use.call else []
        if use.result:
            bodies += [fenced(use.result.shown), *_images(use.result.id, use.result.images, save_image)]
        yield _folded(tool_summary(use), *bodies)


def markdown(document: Document, save_image: SaveImage | None = None) -> Iterator[str]:
    facts = document.facts()
    yield "---\n" + "".join(f"{name}: {_yaml(value)}\n" for name, value in facts.items()) + "---\n"
    yield f"\n# {plain(document.heading())}\n"
    if prompt := document.system_prompt():
        yield f"\n{_folded(_('system prompt'), fenced(prompt))}\n"
    for block in document.blocks():
        if isinstance(block, Compression):
            yield f"\n---\n\n*{_('Compressed {when}').format(when=local_time(block.at))}*\n"
        elif isinstance(block, SubagentStart):
            yield f"\n# {_('Sub-agent {id}').format(id=plain(block.id))}\n"
        else:
            yield from (f"\n{part}\n" for part in _turn(block, save_image))
