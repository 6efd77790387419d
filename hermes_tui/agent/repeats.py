"""Recognising an input that was sent before: by its id, never by its text."""

from hermes_tui.agent.events import RunEnded
from hermes_tui.archive.append import Appender
from hermes_tui.archive.archive import Archive
from hermes_tui.history.decode import decode
from hermes_tui.history.runs import RunRecord
from hermes_tui.text.i18n import _


def stored_input(archive: Archive, record: RunRecord) -> int | None:
    """The input's row, if the process lived long enough to store it."""
    if record.engine == "builtin":
        return Appender(archive).input_row(record)
    # Hermes stamps the row itself. We held the conversation, so it is the first prompt after our mark.
    if not record.session or not Appender(archive).session(record.session):
        return None
    later = archive.notes.run_after(record)
    transcript = archive.transcript(archive.family(record.session).conversation.chain)
    limit = later.after_id if later else float("inf")
    rows = [entry for entry in transcript.entries if record.after_id < entry.id <= limit and entry.role == "user"]
    # The notice that opens a turn of Hermes' own may have come first, but an input can look like a notice too.
    prompts = (entry.id for entry, message in transcript.messages(rows) if message.is_prompt)
    return next(prompts, rows[0].id if rows else None)


def earlier_ending(archive: Archive, record: RunRecord) -> RunEnded | None:
    """How a repeated input's run ended, or None if there is still something to do for it."""
    input_row = stored_input(archive, record)
    repeated = _("This input was sent before; nothing new was stored.")
    if record.outcome == "delivered" and (record.reply_id or input_row is None):
        rows = archive.stored.by_id([record.reply_id]).values()
        return RunEnded("delivered", repeated, "".join(decode(row).text for row in rows))
    if input_row is None:
        return None
    transcript = archive.transcript(archive.family(record.session).conversation.chain)
    # What Hermes stored for a run that went wrong can look like a reply, and is none.
    failed_up_to = record.reply_id if record.outcome != "delivered" else 0
    last, overtaken = None, False
    for entry, message in transcript.messages([entry for entry in transcript.entries if entry.id > input_row]):
        if overtaken := message.is_prompt:
            break
        last = message if message.kind == "message" and entry.id > failed_up_to else last
    if last and last.role == "assistant" and not last.calls and not last.label:
        return RunEnded("delivered", repeated, last.text)
    return RunEnded("failed", repeated) if overtaken else None
