"""A random archive, and a plain matcher over what was put into it. It shares no code with the index."""

import json
import unicodedata
from dataclasses import dataclass, field

from hermes_tui.model.wrappers import summary_content
from tests.search.asking import compact, delete_session, undo
from tests.support.history import call

_WORDS = """
    redis Redis ＲＥＤＩＳ rediscover red docker dock café cafe cafe\u0301 CAFÉ Straße strasse naïve x 80 80% c c++ c#
    don't don src/app.py src app.py app_py me@box a-b (a) v1.2 Привет привет ΟΔΟΣ οδος 发票 發票 发 票 数据 数，据
    缓存 存 今天 𠮷野 영수증 영수 \u110b\u1167\u11bc ひらがな カタカナ ｶﾀｶﾅ ガス ｶﾞｽ カス ภาษาไทย ไทย हिन्दी
    🙂 ( % + ， · _ AND
"""
WORDS = _WORDS.split()
_GLUE = (" ", " ", " ", " ", "", "", "\n", ", ", "。", "  ")
_SPACELESS = ("CJK", "HANGUL", "HIRAGANA", "KATAKANA", "THAI")
SOURCES = ("cli", "telegram", "cron")
TOOLS = ("terminal", "lookup")


def _plain(text):
    letters = unicodedata.normalize("NFKD", text).casefold().replace("發", "发")
    unaccented = "".join(char for char in letters if not "\u0300" <= char <= "\u036f")
    return " ".join(unicodedata.normalize("NFC", unaccented).split())


def _in_word(char):
    return (char.isalnum() or "\u0900" <= char <= "\u0963") and not unicodedata.name(char).startswith(_SPACELESS)


def _occurs(wanted, prefix, text):
    start = text.find(wanted)
    while start >= 0:
        end = start + len(wanted)
        cuts_start = _in_word(wanted[0]) and _in_word(text[:start][-1:])
        cuts_end = _in_word(wanted[-1]) and _in_word(text[end : end + 1]) and not prefix
        if not cuts_start and not cuts_end:
            return True
        start = text.find(wanted, start + 1)
    return False


@dataclass
class Said:
    role: str
    fields: list
    tool: str = ""


@dataclass
class Chat:
    source: str
    title: str
    sessions: list
    tip: str
    said: dict = field(default_factory=dict)
    live: list = field(default_factory=list)
    """The tip's messages since its last compaction."""


@dataclass
class Question:
    groups: list
    excluded: list
    source: str = ""
    not_source: str = ""
    role: str = ""
    tool: str = ""

    def __str__(self):
        def written(term):
            return f'"{term[0]}"' + "*" * term[1]

        words = [" OR ".join(map(written, group)) for group in self.groups]
        words += ["-" + written(term) for term in self.excluded]
        filters = {"source": self.source, "-source": self.not_source, "role": self.role, "tool": self.tool}
        return " ".join(words + [f"{key}:{value}" for key, value in filters.items() if value])


class World:
    def __init__(self, history, random):
        self.history = history
        self.random = random
        self.chats = {}
        self._serial = 0

    def _name(self, letter):
        self._serial += 1
        return f"{letter}{self._serial}"

    def _text(self):
        """Ends in a word of its own, so that no message is taken for a copy of another."""
        pick = self.random.choice
        return "".join(pick(WORDS) + pick(_GLUE) for _ in range(self.random.randint(1, 4))) + " " + self._name("n")

    def _say(self, chat, session_id, role, content, fields, tool="", **columns):
        message_id = self.history.message(session_id, role, content, **columns)
        chat.said[message_id] = Said(role, list(map(_plain, fields)), tool)
        if session_id == chat.tip:
            chat.live.append(message_id)

    def _turn(self, chat, session_id):
        prompt, argument, result, reply, thought = (self._text() for _ in range(5))
        self._say(chat, session_id, "user", prompt, [prompt])
        if self.random.random() < 0.5:
            tool, call_id = self.random.choice(TOOLS), self._name("call")
            calls = [call(tool, call_id, redis=argument)]
            self._say(chat, session_id, "assistant", None, [tool, argument], tool, calls=calls)
            stored = json.dumps({"docker": result})
            self._say(chat, session_id, "tool", stored, [tool, result], tool, tool_call_id=call_id, tool_name=tool)
        self._say(chat, session_id, "assistant", reply, [reply, thought], reasoning=thought)

    def start(self):
        name = self._name("s")
        chat = self.chats[name] = Chat(self.random.choice(SOURCES), self._text(), [name], name)
        self.history.session(name, source=chat.source, title=chat.title)
        self._turn(chat, name)

    def change(self):
        name = self.random.choice(sorted(self.chats))
        chat, history = self.chats[name], self.history
        action = self.random.choice(
            ("start", "turn", "turn", "undo", "compact", "split", "delegate", "rename", "delete")
        )
        if action == "start":
            self.start()
        elif action == "turn":
            self._turn(chat, chat.tip)
        elif action == "undo" and len(chat.live) > 1:
            undo(history, chat.live[-1])
            del chat.said[chat.live.pop()]
        elif action == "compact" and len(chat.live) > 2:
            summary = self._text()
            chat.said[compact(history, chat.tip, summary, keep=2)] = Said("summary", [_plain(summary)])
            chat.live = []
        elif action == "split":
            history.sql("UPDATE sessions SET end_reason = 'compression' WHERE id = ?", chat.tip)
            parent, chat.tip, chat.live = chat.tip, self._name("s"), []
            history.session(chat.tip, source=chat.source, parent_session_id=parent)
            chat.sessions.append(chat.tip)
            summary = self._text()
            chat.said[history.message(chat.tip, "user", summary_content(summary))] = Said("summary", [_plain(summary)])
            self._turn(chat, chat.tip)
        elif action == "delegate":
            helper, marker = self._name("s"), json.dumps({"_delegate_from": chat.tip})
            history.session(helper, source="tool", parent_session_id=chat.tip, model_config=marker)
            chat.sessions.append(helper)
            self._turn(chat, helper)
        elif action == "rename":
            chat.title = self._text()
            history.sql("UPDATE sessions SET title = ? WHERE id = ?", chat.title, name)
        elif action == "delete" and len(self.chats) > 3:
            for session_id in self.chats.pop(name).sessions:
                delete_session(history, session_id)

    def _term(self):
        pick, text = self.random.choice, self.random.choice(WORDS)
        if self.random.random() < 0.4:
            whole = pick(pick(list(pick(list(self.chats.values())).said.values())).fields)
            start = self.random.randrange(len(whole))
            text = whole[start : start + self.random.randint(1, 9)].strip() or text
        return text, self.random.random() < 0.25

    def question(self):
        def sometimes(choices):
            return self.random.choice(choices) if self.random.random() < 0.15 else ""

        pick = self.random.choice
        groups = [[self._term() for _ in range(pick((1, 1, 1, 2)))] for _ in range(pick((1, 1, 1, 2, 2, 3)))]
        excluded = [self._term() for _ in range(pick((0, 0, 0, 1)))]
        roles = ("user", "assistant", "tool", "summary")
        return Question(groups, excluded, sometimes(SOURCES), sometimes(SOURCES), sometimes(roles), sometimes(TOOLS))

    def answer(self, question):
        """The ids of the matching messages, for each conversation that matches."""

        def holds(fields, term):
            return any(_occurs(_plain(term[0]), term[1], text) for text in fields)

        answer = {}
        for name, chat in self.chats.items():
            if question.source not in ("", chat.source) or question.not_source == chat.source:
                continue
            everything = [_plain(chat.title), *(text for said in chat.said.values() for text in said.fields)]
            scope = {
                message_id: said.fields
                for message_id, said in chat.said.items()
                if question.role in ("", said.role) and question.tool in ("", said.tool)
            }
            searched = [text for fields in scope.values() for text in fields]
            searched += [] if question.role or question.tool else [_plain(chat.title)]
            if any(holds(everything, term) for term in question.excluded):
                continue
            if all(any(holds(searched, term) for term in group) for group in question.groups):
                terms = [term for group in question.groups for term in group]
                answer[name] = {key for key, fields in scope.items() if any(holds(fields, term) for term in terms)}
        return answer
