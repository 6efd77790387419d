"""The demo's model, when it is asked a question. It needs no key, and quotes what recall found."""

import json
import re

from hermes_tui.agent.builtin.scripted import ScriptedClient
from hermes_tui.agent.builtin.wire.protocol import Body
from hermes_tui.agent.builtin.wire.reply import ModelReply
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

_QUOTED = 3


class QuotingClient(ScriptedClient):
    async def stream(self, body: Body, reply: ModelReply) -> None:
        conversations = str(body["messages"][-1]["content"]).split("\nConversation ")[1:]
        fitting = (each for each in conversations if not each.partition("\n")[0].endswith("a weak match)"))
        lines = []
        for each in fitting:
            for number, day, text in re.findall(r'(?m)^(\[\d+\]) (\S+) \S+ assistant: (".*")$', each)[-1:]:
                lines.append(f"- {day}: {one_line(json.loads(text), 240)} {number}")
        opening = _("I am a scripted model, so I can only quote what the closest conversations say:")
        reply.has_begun = True
        reply.add_text("\n".join([opening, "", *lines[:_QUOTED]]) if lines else _("Nothing in the archive fits."))
        reply.end("stop")
