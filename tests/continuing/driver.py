"""The built-in engine, driven as the pane drives it."""

import asyncio
import json
import sqlite3
from contextlib import closing

from hermes_tui.agent.events import Located, Notice
from hermes_tui.agent.request import Request
from hermes_tui.agent.sending import Engines
from hermes_tui.api.archive import Archive
from hermes_tui.config.settings import AgentSettings, Settings
from tests.support.model_server import Step
from tests.support.provider_rules import without_markers
from tests.support.waiting import pauses


class Driver:
    """Also the run's host: it records events and questions, and gives the answers that a test has queued."""

    def __init__(self, profile, server):
        self.archive = Archive(profile)
        self.server = server
        self.settings = Settings()
        self.events, self.questions, self.answers = [], [], []
        self._engines = {}

    def emit(self, event):
        self.events.append(event)

    async def ask(self, question):
        self.questions.append(question)
        answer = self.answers.pop(0) if self.answers else None
        return answer() if callable(answer) else answer

    def set(self, **agent):
        self.settings = self.settings._replace(agent=AgentSettings(**agent))

    @property
    def engines(self):
        if (key := repr(self.settings)) not in self._engines:
            self._engines[key] = Engines(self.archive, self.settings)
        return self._engines[key]

    async def send(self, text="go on", session="a", **request):
        return await self.engines.run(Request(session, text, **request), "builtin", self)

    def start(self, *arguments, **request):
        return asyncio.ensure_future(self.send(*arguments, **request))

    async def call(self, name, arguments, *answers, **request):
        """Have the model call one tool, and return the result that it is then sent."""
        self.server.script, self.answers, self.questions = [Step(calls=[(name, arguments)])], list(answers), []
        assert (await self.send(**request)).outcome == "delivered"
        last = (self.server.requests[-1].get("messages") or self.server.requests[-1]["input"])[-1]
        content = last.get("output") or last["content"]
        return json.loads(content if isinstance(content, str) else content[0]["content"])

    def inspect(self, text, session="a", **request):
        return self.engines.inspect(Request(session, text, **request))

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def notices(self):
        return "\n".join(notice.text for notice in self.seen(Notice))

    @property
    def place(self):
        return self.seen(Located)[-1]

    def transcript(self, session="a"):
        transcript = self.archive.transcript(self.archive.family(session).conversation.chain)
        return [message for _entry, message in transcript.messages(transcript.entries)]

    async def close(self):
        for engines in self._engines.values():
            await engines.close()
        self.archive.close()


async def until(condition):
    waits = pauses()
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(next(waits))


def query(path, sql, *values):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as connection:
        return connection.execute(sql, values).fetchall()


def system_prompt(body):
    return body.get("instructions") or (
        body["system"][0]["text"] if "system" in body else body["messages"][0]["content"]
    )


def texts(body):
    """What a request's user and assistant messages say, in any protocol."""
    found = []
    for message in body.get("messages") or body["input"]:
        content = message["content"] if message.get("role") in ("user", "assistant") else None
        found += [content] if isinstance(content, str) else [part["text"] for part in content or () if "text" in part]
    return found


def extends(later, earlier):
    later, earlier, history = (
        without_markers(later),
        without_markers(earlier),
        "input" if "input" in later else "messages",
    )
    return {**later, history: later[history][: len(earlier[history])]} == earlier
