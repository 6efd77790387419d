"""Recognises a repeated `--input-id`, and finds how its earlier run ended. The text alone never makes a repeat."""

import json
from collections.abc import Iterator
from contextlib import closing

from hermes_tui.agent.events import RunEnded
from hermes_tui.agent.request import Request
from hermes_tui.api.append import HermesAppender
from hermes_tui.api.archive import Archive, Family
from hermes_tui.config.profiles import own_profile
from hermes_tui.model.decode import decode
from hermes_tui.model.records import Message
from hermes_tui.model.runs import RunRecord
from hermes_tui.system.shells import typed_command
from hermes_tui.text.i18n import _

ONLY_RESET = "reset"
"""The outcome of an input that reset its chat, and had no text."""


def _given_id(request: Request) -> str:
    return f"{request.chat} {request.input_id}" if request.chat else request.input_id


def _key_start(request: Request) -> str:
    return json.dumps(_given_id(request)) + " to "


def run_key(request: Request, family: Family | None) -> str:
    """Give the name that a run is recorded under. Ids count within a chat, a conversation, or the new conversations."""
    if not request.repeatable:
        return _given_id(request)
    return _key_start(request) + (request.chat or (family.conversation.id if family else ""))


def _earlier_record(archive: Archive, request: Request, family: Family | None) -> RunRecord | None:
    notes, chain = archive.notes, set(family.conversation.chain if family else ())
    if record := notes.run(run_key(request, family)):
        return record
    # It may have been sent elsewhere, and have started this conversation. Older notes have the id alone.
    others = filter(None, [*notes.runs(_key_start(request)), notes.run(_given_id(request))])
    return next((each for each in others if chain & {each.session, each.conversation}), None)


def earlier_run(archive: Archive, request: Request, family: Family | None) -> RunEnded | RunRecord | None:
    """Give how a repeated input's run ended, or its record if it is unfinished, or None if nothing was stored.

    `family` is that of the session which the request names.
    """
    record = _earlier_record(archive, request, family)
    return record and _ending(archive, record, request)


def _messages(archive: Archive, session: str, after: int, up_to: float = float("inf")) -> Iterator[Message]:
    transcript = archive.transcript(archive.family(session).conversation.chain)
    chosen = [entry for entry in transcript.entries if after < entry.id <= up_to]
    return (message for _entry, message in transcript.messages(chosen))


def stored_input(archive: Archive, record: RunRecord, text: str = "") -> int | None:
    """Find the id of a run's input row, if it was stored. `text` is for a run that left no end mark."""
    if record.engine == "builtin":
        return HermesAppender(archive).input_row(record)
    # Hermes stamps the row itself. We held the conversation, so it is the first prompt between our two marks.
    if not record.session or not HermesAppender(archive).session(record.session):
        return None
    later = archive.notes.run_after(record)
    limit = min(later.after_id if later else float("inf"), record.reply_id or float("inf"))
    rows = [each for each in _messages(archive, record.session, record.after_id, limit) if each.role == "user"]
    if not record.reply_id and record.outcome != "delivered":
        rows = [each for each in rows if text.strip() in each.verbatim]
    # The notice that opens a turn of Hermes' own may have come first, but an input can look like a notice too.
    return next((each.id for each in rows if each.is_prompt), rows[0].id if rows else None)


def place_of(archive: Archive, record: RunRecord) -> str | None:
    """Give the session in which a run was last, which is a fork if it had to leave."""
    return next(filter(HermesAppender(archive).session, (record.conversation, record.session)), None)


def _since_input(archive: Archive, record: RunRecord, text: str = "") -> list[Message] | None:
    """Give all that follows the input where the run was last, or None if the input was never stored."""
    if (place := place_of(archive, record)) is None:
        return None
    if place == record.session or record.session in archive.family(place).conversation.chain:
        row = stored_input(archive, record, text)
        return None if row is None else list(_messages(archive, place, row))
    # A fork's copies keep their times, and the input itself may have gone into a summary.
    messages = list(_messages(archive, place, 0))
    copy = next((each.id for each in messages if each.is_prompt and each.timestamp == record.timestamp), None)
    return [each for each in messages if (each.id > copy if copy else (each.timestamp or 0) > record.timestamp)]


def _replies(messages: list[Message]) -> Iterator[Message]:
    """Give the replies that come before the next prompt."""
    for message in messages:
        if message.is_prompt:
            return
        if message.role == "assistant" and message.kind == "message" and not message.calls and not message.label:
            yield message


def ended_in_hermes(archive: Archive, record: RunRecord, ended: RunEnded) -> RunRecord:
    """Complete a run's record with its outcome and its last row, after which no row is the run's own."""
    if ended.outcome == "delivered":
        replies = list(_replies(_since_input(archive, record._replace(outcome="delivered", reply_id=0)) or []))
        mark = replies[-1].id if replies else 0
    else:
        mark = HermesAppender(archive).highest_id()
    return record._replace(outcome=ended.outcome, reason=ended.reason, reply_id=mark, reply_timestamp=None)


def _marked_reply(archive: Archive, record: RunRecord) -> str | None:
    """Give the reply that the record names, if that row is still it: a new database uses the same ids again."""
    if record.outcome != "delivered" or not (place := place_of(archive, record)):
        return None
    row = HermesAppender(archive).row_in(archive.family(place).conversation.chain, record.reply_id)
    if row is None or row.role != "assistant" or (record.reply_timestamp or row.timestamp) != row.timestamp:
        return None
    return decode(row).text


def _unmarked_reply(archive: Archive, record: RunRecord, since: list[Message]) -> str | None:
    """Find the reply of a run that died before it could record its ending."""
    if record.outcome not in (None, "delivered"):
        return None
    if record.reply_timestamp is not None:
        own = [each for each in since if each.timestamp == record.reply_timestamp]
        return next((each.text for each in _replies(own)), None)
    # What Hermes stored for an attempt that went wrong can look like a reply, and is none.
    replies = [each for each in _replies(since) if record.outcome or each.id > record.reply_id]
    rows = archive.records.rows([each.id for each in replies])
    # Only a model's reply has a finish reason. A message that a cron job mirrors into the chat has none.
    by_model = [each for each in replies if each.id in rows and rows[each.id].finish_reason]
    found = by_model or (replies if record.outcome == "delivered" else [])
    return found[-1].text if found else None


def _resumed_reply(archive: Archive, record: RunRecord) -> str | None:
    """Find the reply of a run that the user resumed, which goes on under a record with no input of its own."""
    later = archive.notes.run_after(record)
    while later and later.engine == "builtin" and stored_input(archive, later) is None:
        if later.outcome == "delivered":
            return _marked_reply(archive, later)
        later = archive.notes.run_after(later)
    return None


def _ending(archive: Archive, record: RunRecord, request: Request) -> RunEnded | RunRecord | None:
    """Work out from the stored rows what `earlier_run` gives for a record."""
    if archive.profile != own_profile() and own_profile().exists and (ended := _ending_elsewhere(record, request)):
        return ended
    repeated = _("This message was sent before, so it was not sent again.")
    if record.outcome == ONLY_RESET:
        return RunEnded("delivered", repeated)
    if (reply := _marked_reply(archive, record)) is not None:
        return RunEnded("delivered", repeated, reply)
    since = _since_input(archive, record, request.text)
    if (reply := _unmarked_reply(archive, record, since or [])) is not None:
        return RunEnded("delivered", repeated, reply)
    if record.outcome == "delivered":
        return RunEnded("failed", _("This message was answered before, but its reply is no longer in the history."))
    if since is None:
        return None
    if (reply := _resumed_reply(archive, record)) is not None:
        return RunEnded("delivered", repeated, reply)
    if any(message.is_prompt for message in since):
        return RunEnded(
            "failed", _("This message got no reply, and the conversation has moved on since. Nothing was sent.")
        )
    return record


def was_stored(archive: Archive, request: Request) -> bool:
    return earlier_run(archive, request, archive.family(request.session) if request.session else None) is not None


def _ending_elsewhere(record: RunRecord, request: Request) -> RunEnded | None:
    """Give the ending of a run that moved to our own profile. Only the user may finish it: the provider may differ."""
    with closing(Archive(own_profile(), read_only=True)) as own:
        moved = own.notes.run(record.input_id)
        if moved is None or moved.timestamp != record.timestamp:
            return None
        if not isinstance(ending := _ending(own, moved, request), RunRecord):
            return ending
    command = ["hermes-tui", "send", "-p", own.profile.name, moved.conversation, "--input-id", _given_id(request)]
    text = _("This message went on in another profile and got no reply. Repeat it there: {command} TEXT")
    return RunEnded("failed", text.format(command=typed_command(command)))
