"""Running requests as the writer does, and keeping what they emit and ask."""

import asyncio

from hermes_tui.agent.events import Located, Notice, TextDelta
from hermes_tui.agent.request import Request
from hermes_tui.agent.sending import Engines
from hermes_tui.api.archive import Archive
from hermes_tui.api.storage import active_profile
from hermes_tui.config.settings import AgentSettings, Settings
from tests.support.waiting import pauses

NEVER = object()
"""The answer of a user who has walked away."""
TOOL_START = ["event", "tool.start", {"name": "terminal", "context": "ls"}]
TOOL_END = ["event", "tool.complete", {"name": "terminal"}]
APPROVAL = ["ask", "approval", {"command": "rm -r old", "description": "deletes", "choices": ["once", "deny"]}]


def say(text):
    return ["event", "message.delta", {"text": text}]


async def until(condition):
    waits = pauses()
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(next(waits))


class Driver:
    def __init__(self, **agent_settings):
        self.archive = Archive(active_profile())
        self.at_work = []
        self.engines = Engines(self.archive, Settings(agent=AgentSettings(**agent_settings)), self.at_work.append)
        self.events, self.questions, self.withdrawn, self._answers = [], [], [], []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.engines.close()
        self.archive.close()

    async def run(self, session, text="", *, engine="hermes", answers=(), **fields):
        self.events, self.questions, self._answers = [], [], list(answers)
        return await self.engines.run(Request(session, text, **fields), engine, self)

    def start(self, *arguments, **fields):
        self.events = []
        return asyncio.ensure_future(self.run(*arguments, **fields))

    def emit(self, event):
        self.events.append(event)

    async def ask(self, question):
        self.questions.append(question)
        answer = self._answers.pop(0) if self._answers else None
        if answer is NEVER:
            try:
                await asyncio.Future()
            finally:
                self.withdrawn.append(question)
        return answer

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def located(self):
        return self.of(Located)[-1]

    @property
    def streamed(self):
        return "".join(delta.text for delta in self.of(TextDelta))

    @property
    def notices(self):
        return [notice.text for notice in self.of(Notice)]
