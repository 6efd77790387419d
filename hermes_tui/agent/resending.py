"""Prompts that were sent before, to be sent again."""

from collections.abc import Iterator
from dataclasses import replace

from hermes_tui.agent.request import Refused, Request
from hermes_tui.api.archive import Archive
from hermes_tui.history.attached import Attachment, taken_apart
from hermes_tui.history.records import Message
from hermes_tui.history.transcript import Entry, piece_of
from hermes_tui.history.wrappers import IMAGE_PLACEHOLDER, without_memory
from hermes_tui.text.i18n import _


def prompts_from_last(archive: Archive, session: str) -> Iterator[tuple[Entry, Message]]:
    transcript = archive.transcript(archive.family(session).conversation.chain)
    for entry in reversed(transcript.entries):
        if entry.role == "user":
            yield from (pair for pair in transcript.messages([entry]) if pair[1].is_prompt)


def typed_words(text: str) -> str:
    """A prompt as the reader shows it, without the placeholders of its pictures."""
    return "\n".join(line for line in text.split("\n") if line != IMAGE_PLACEHOLDER)


def attachments_of(archive: Archive, message_id: int) -> tuple[Attachment, ...]:
    return next((taken_apart(row.content)[1] for row in archive.stored.by_id([message_id]).values()), ())


def regenerating(archive: Archive, request: Request) -> Request:
    """The last prompt as it was stored, for a fork that ends just before it. A steer is part of its turn."""
    prompts = prompts_from_last(archive, request.session) if request.session else iter(())
    entry, message = next((pair for pair in prompts if pair[1].label != "steer"), (None, None))
    row = entry and archive.stored.by_id([entry.id]).get(entry.id)
    if not (entry and message and row):
        raise Refused(_("This conversation has no prompt to send again."))
    words, attachments = taken_apart(piece_of(row, entry.piece).content)
    if message.attachments and not message.images:  # The row names a file, but stored text never decides what is read.
        raise Refused(_("Hermes did not store the last prompt's picture. Edit that prompt, and attach it again."))
    return replace(request, text=without_memory(words), attachments=attachments, fork_after=None, fork_before=entry.id)
