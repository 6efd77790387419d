"""Whether Hermes' own copy of a conversation still holds a value that was scrubbed from ours."""

from hermes_tui.api.archive import Archive
from hermes_tui.model.records import Conversation
from hermes_tui.sync.scrubbed import Scrubbed


def holds_scrubbed_value(archive: Archive, conversation: Conversation) -> bool:
    """Any of its parts counts, since a fork may start from an earlier one."""
    if archive.profile.agent != "hermes" or not archive.has_database:
        return False
    scrubbed, columns_of = Scrubbed(archive.notes), archive.records.columns_of
    try:
        for session in archive.syncer.reader.read(dict.fromkeys(conversation.chain)):
            clean = scrubbed.session(session := session._replace(messages=[*session.messages]), columns_of)
            has_other_prompt = clean.columns.get("system_prompt") != session.columns.get("system_prompt")
            if has_other_prompt or clean.messages != session.messages:
                return True
    finally:
        archive.syncer.release()
    return False
