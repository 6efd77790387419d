"""Prompts that were sent before, to be sent again."""

from collections.abc import Iterator
from dataclasses import replace

from hermes_tui.agent.request import Refused, Request
from hermes_tui.api.archive import Archive
from hermes_tui.model.attached import Attachment, taken_apart
from hermes_tui.model.content import content_with_pictures
from hermes_tui.model.decode import decode, text_and_images
from hermes_tui.model.records import Message, Row
from hermes_tui.model.summaries import is_bare_label
from hermes_tui.model.transcript import Entry, Transcript, decode_piece, piece_of
from hermes_tui.model.wrappers import IMAGE_PLACEHOLDER, without_memory
from hermes_tui.text.i18n import _


def _only_looks_like_a_summary(transcript: Transcript, entry: Entry, row: Row) -> bool:
    """A real one is flagged, or has its end label, or is the first after the turns that it replaced."""
    if row.is_summary or not is_bare_label(text_and_images(row.content)[0]) or not entry.in_context:
        return False
    earlier = reversed(transcript.entries[: transcript.entries.index(entry)])
    nearest = next((each for each in earlier if each.piece == "summary" or not each.in_context), None)
    return nearest is None or nearest.in_context


def prompts_from_last(archive: Archive, session: str) -> Iterator[tuple[Entry, Message]]:
    """Also those that begin like a summary or a notice of Hermes', where we can tell that a person typed them."""
    conversation = archive.family(session).conversation
    transcript = archive.transcript(conversation.chain)
    sent_by_us = {run.timestamp for run in archive.notes.runs_of(conversation.id)}
    is_last = True
    for entry in (entry for entry in reversed(transcript.entries) if entry.role == "user"):
        for row in archive.records.rows([entry.id]).values():
            message = decode_piece(row, entry.piece)
            if message.kind != "message" and (
                row.timestamp in sent_by_us or (is_last and _only_looks_like_a_summary(transcript, entry, row))
            ):
                message = decode(row)._replace(kind="message")
            if message.is_prompt:
                is_last = is_last and message.label == "steer"
                yield entry, message


def typed_words(text: str) -> str:
    """A prompt as the reader shows it, without the placeholders of its pictures."""
    return "\n".join(line for line in text.split("\n") if line != IMAGE_PLACEHOLDER)


def attachments_of(archive: Archive, message_id: int) -> tuple[Attachment, ...]:
    rows = archive.records.rows([message_id]).values()
    return next((taken_apart(content_with_pictures(row))[1] for row in rows), ())


def regenerating(archive: Archive, request: Request) -> Request:
    """The last prompt as it was stored, for a fork that ends just before it. A steer is part of its turn."""
    prompts = prompts_from_last(archive, request.session) if request.session else iter(())
    entry, message = next((pair for pair in prompts if pair[1].label != "steer"), (None, None))
    row = entry and archive.records.rows([entry.id]).get(entry.id)
    if not (entry and message and row):
        raise Refused(_("This conversation has no prompt to send again."))
    words, attachments = taken_apart(content_with_pictures(piece_of(row, entry.piece)))
    if message.attachments and not message.images:  # The row names a file, but stored text never decides what is read.
        raise Refused(_("Hermes did not store the last prompt's picture. Edit that prompt, and attach it again."))
    return replace(request, text=without_memory(words), attachments=attachments, fork_after=None, fork_before=entry.id)
