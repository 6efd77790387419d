"""The `session_search` tool, on our own index."""

import asyncio
import json
from dataclasses import dataclass

from hermes_tui.agent.builtin.tools.approvals import Approvals
from hermes_tui.agent.builtin.tools.registry import Arguments, Tool, ToolError
from hermes_tui.api.archive import Archive
from hermes_tui.api.recall import RecallRequest, recall
from hermes_tui.api.results import ConversationKey, ListRequest
from hermes_tui.api.search import search
from hermes_tui.api.start_builder import builder_command
from hermes_tui.query.description import description_of
from hermes_tui.query.language import parse_query
from hermes_tui.system.running import run_process
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _

_MESSAGE_CHARACTERS = 1500
_INDEXING_SECONDS = 600


@dataclass
class SessionSearch:
    archive: Archive
    current: str
    """The conversation that asks, which is never among the results."""
    approvals: Approvals

    def tool(self) -> Tool:
        parameters = {
            "query": ("string", 'Words, "phrases", OR, -word and prefix*. Leave out to list recent conversations.'),
            "limit": ("integer", "The most conversations; 3 by default."),
            "sort": ("string", "`newest` or `oldest`; best first by default."),
            "role_filter": ("string", "Such as `user,assistant`."),
            "session_id": ("string", "Read this conversation instead of searching."),
            "around_message_id": ("integer", "With session_id: read around this message."),
            "window": ("integer", "Messages on each side; 5 by default."),
        }
        about = "Search or read the user's other conversations. If nothing matches exactly, the closest are given."
        return Tool("session_search", about, parameters, (), self._run)

    async def _run(self, arguments: Arguments) -> Arguments:
        if arguments.get("profile"):
            raise ToolError("Other profiles are unavailable here.")
        wanted = json.dumps(arguments, ensure_ascii=False, sort_keys=True)
        await self.approvals.require(
            "session_search", [f"search {wanted}"], _("Let the model search your other conversations?"), wanted
        )
        if arguments.get("session_id"):
            family, _named = await asyncio.to_thread(self.archive.find, arguments["session_id"])
            messages = await asyncio.to_thread(
                self._around, family.conversation.id, arguments.get("around_message_id"), arguments
            )
            return {"success": True, "mode": "read", "session_id": family.conversation.id, "messages": messages}
        command = builder_command(self.archive.profile, self.archive.folders)
        await run_process(
            command, folder=self.archive.profile.folder, environment=None, seconds=_INDEXING_SECONDS, limit=100
        )
        return await asyncio.to_thread(self._search, arguments)

    def _around(self, session_id: str, message_id: int | None, arguments: Arguments) -> list[Arguments]:
        transcript = self.archive.transcript(self.archive.family(session_id).conversation.chain)
        window = max(1, min(arguments.get("window", 5), 20))
        centre = next((at for at, entry in enumerate(transcript.entries) if entry.id == message_id), window)
        chosen = transcript.messages(transcript.entries[max(0, centre - window) : centre + window + 1])
        texts = ((m, m.verbatim if m.role == "tool" else m.text) for _entry, m in chosen)
        return [{"id": m.id, "role": m.role, "content": text[:_MESSAGE_CHARACTERS]} for m, text in texts if text]

    def _search(self, arguments: Arguments) -> Arguments:
        roles, order = arguments.get("role_filter", "").replace(" ", ""), arguments.get("sort")
        query = parse_query(arguments.get("query", "") + (f" role:{roles}" if roles else ""))
        self.archive.refresh()
        found = search(
            [self.archive], ListRequest(query, newest_first=order in ("newest", "oldest") or not query.required)
        )
        found.keys = [key for key in found.keys[:: -1 if order == "oldest" else 1] if key.id != self.current]
        limit, mode = max(1, min(arguments.get("limit", 3), 10)), "search" if query.required else "recent"
        if not found.keys and query.required and not query.excluded:
            current = [ConversationKey(self.archive, self.current)]
            request = RecallRequest(description_of(query), limit, without=current)
            found, mode = recall([self.archive], request), "closest"
        results = [
            {
                "session_id": row.conversation.id,
                "title": row.heading,
                "source": row.conversation.source,
                "when": local_time(row.conversation.last_active),
                "snippet": row.snippet and row.snippet.text,
                "messages": [
                    message
                    for hit in found.matches[row.key].hits[:1]
                    for message in self._around(hit.chain, hit.message_id, arguments)
                ],
            }
            for row in found.load(stop=limit)
        ]
        return {"success": True, "mode": mode, "query": arguments.get("query", ""), "results": results}
