"""The public JSON. Keys may be added here, and never renamed or dropped."""

from hermes_tui.archive.archive import Archive
from hermes_tui.config.profiles import Profile
from hermes_tui.history.records import Conversation
from hermes_tui.history.usage import Usage

Json = dict[str, object]


def usage_json(usage: Usage) -> Json:
    return {
        **usage.counters,
        "cost_usd": None if usage.cost is None else round(usage.cost, 12),
        "unpriced_sessions": usage.unpriced,
    }


def profile_json(profile: Profile, size: int, *, active: bool) -> Json:
    return {
        "name": profile.name,
        "path": str(profile.database),
        "kind": profile.kind,
        "active": active,
        "exists": profile.exists,
        "size": size,
    }


def conversation_json(archive: Archive, conversation: Conversation, tags: list[str]) -> Json:
    return {
        "id": conversation.id,
        "tip": conversation.tip,
        "chain": conversation.chain,
        "subagents": conversation.subagents,
        "title": conversation.title,
        "preview": archive.preview(conversation),
        "source": conversation.source,
        "model": conversation.model,
        "started_at": conversation.started_at,
        "last_active": conversation.last_active,
        "archived": conversation.archived,
        "hidden": conversation.hidden,
        "pinned": conversation.pinned,
        "tags": tags,
        "cwd": conversation.cwd,
        "stored_messages": conversation.size,
        "usage": usage_json(conversation.usage),
        "usage_total": usage_json(conversation.usage_total),
    }
