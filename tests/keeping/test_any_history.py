"""Whatever Hermes does between copies, the archive shows each turn that either file has, once and in order."""

import copy
import itertools
import os
import random

import pytest

from hermes_tui.api.keeping import copy_new, restore, turn_on
from hermes_tui.config.settings import KeepSettings
from hermes_tui.index.conditions import Condition
from tests.keeping.hermes import merge_file, prune, replace, rewrite, snapshot
from tests.support.damage import found

SEEDS = range(int(os.environ.get("KEEPING_SEEDS", "6")))


class World:
    """Hermes, and a plain account of what each file holds: by session, each text and whether it stands."""

    def __init__(self, history, archive, chance, folder):
        self.history, self.archive, self.chance, self.folder = history, archive, chance, folder
        self.numbers = itertools.count(1000)
        self.hermes, self.kept, self.roots, self.backup = {}, {}, {}, None
        self.has_uids = chance.random() < 0.5
        self.upgrade()

    def upgrade(self):
        if self.has_uids:
            self.history.sql("ALTER TABLE messages ADD COLUMN message_uid TEXT")

    def tip(self):
        tips = [key for (key,) in self.history.sql("SELECT id FROM sessions WHERE end_reason IS NULL")]
        continued = {self.roots[key]: key for key in sorted(self.roots)}.values()
        tips = [key for key in tips if key in continued]
        return self.chance.choice(tips) if tips else self.start()

    def live(self, key):
        return self.history.sql("SELECT id, role, content FROM messages WHERE session_id = ? AND active", key)

    def say(self, key, role, text):
        self.history.message(key, role, text, **({"message_uid": text} if self.has_uids else {}))

    def start(self, parent=None):
        key = f"s{next(self.numbers)}"
        self.history.session(key, parent_session_id=parent)
        self.hermes[key], self.roots[key] = {}, self.roots.get(parent, key)
        if parent:
            self.say(key, "user", f"[CONTEXT SUMMARY]: before {key}")
        self.append(key)
        return key

    def append(self, key=None):
        key = key or self.tip()
        for role in ("user", "assistant"):
            self.say(key, role, text := f"w{next(self.numbers)}")
            self.hermes[key][text] = True

    def undo(self):
        rows = sorted(self.live(key := self.tip()))
        if len(rows) >= 5:
            self.history.sql("UPDATE messages SET active = 0 WHERE session_id = ? AND id >= ?", key, rows[-2][0])
            self.hermes[key] |= {text: False for _id, _role, text in rows[-2:]}

    def undo_by_rewriting(self):
        rows = sorted(self.live(key := self.tip()))
        if len(rows) >= 4 and len(rows) == len(self.history.rows(key)) and not self.has_uids:
            self.copy()
            rewrite(self.history, key, [(role, text) for _id, role, text in rows[:-2]])
            for _id, _role, text in rows[-2:]:
                self.kept[key][text] = False
                del self.hermes[key][text]
            self.check()
            self.copy()

    def compress(self):
        key = self.tip()
        self.history.sql("UPDATE sessions SET end_reason = 'compression' WHERE id = ?", key)
        self.start(key)
        self.copy()  # Or the link could be pruned before it was seen.

    def compress_in_place(self):
        key = self.tip()
        self.history.sql("UPDATE messages SET active = 0, compacted = 1 WHERE session_id = ? AND active", key)
        self.say(key, "user", f"[CONTEXT SUMMARY]: number {next(self.numbers)}")
        self.append(key)

    def prune(self):
        if self.hermes:
            prune(self.history, key := self.chance.choice(sorted(self.hermes)))
            del self.hermes[key]

    def start_again(self):
        replace(self.history)
        self.upgrade()
        self.hermes = {}

    def back_up(self):
        self.copy()
        self.backup = snapshot(self.history, self.folder / f"{next(self.numbers)}.db"), copy.deepcopy(self.hermes)

    def put_back(self):
        if self.backup:
            replace(self.history, self.backup[0])
            self.hermes = copy.deepcopy(self.backup[1])

    def import_backup(self):
        if self.backup:
            self.copy()
            assert set(merge_file(self.history, self.backup[0]).values()) <= {"known"}

    def restore(self):
        if gone := sorted(self.kept.keys() - self.hermes.keys()):
            self.copy()
            assert restore(self.archive, self.chance.choice(gone))
            self.hermes = {}
            sql = "SELECT session_id, content, active OR compacted FROM messages WHERE content LIKE 'w%'"
            for key, text, stands in self.history.sql(sql):
                self.hermes.setdefault(key, {})[text] = stands

    def both(self):
        return {key: self.kept.get(key, {}) | self.hermes.get(key, {}) for key in sorted({*self.kept, *self.hermes})}

    def copy(self):
        copy_new(self.archive.profile, KeepSettings())
        self.kept = self.both()

    def expected(self):
        turns = {}
        for key, texts in self.both().items():
            turns.setdefault(self.roots[key], []).extend(sorted(text for text, stands in texts.items() if stands))
        return turns

    def check(self):
        archive, shown, ids = self.archive, {}, []
        archive.refresh()
        for each in archive.conversations(archive.catalogue.ids(Condition())):
            messages = [message for _entry, message in archive.messages(archive.transcript(each.chain))]
            shown[each.id] = [message.text for message in messages if message.kind == "message"]
            ids += [(message.id, message.text) for message in messages if message.kind == "message"]
        assert shown == self.expected()
        assert len(dict(ids)) == len(ids)
        own = {text: key for key, text in self.history.sql("SELECT id, content FROM messages")}
        assert all(own.get(text, key) == key for key, text in ids)


STEPS = {
    World.append: 8,
    World.copy: 5,
    World.start: 1,
    World.undo: 2,
    World.undo_by_rewriting: 2,
    World.compress: 1,
    World.compress_in_place: 1,
    World.prune: 2,
    World.start_again: 1,
    World.back_up: 1,
    World.put_back: 1,
    World.import_backup: 1,
    World.restore: 1,
}


@pytest.mark.quick_cases("0")
@pytest.mark.parametrize("seed", SEEDS)
def test_each_turn_is_shown_once_and_found(history, tmp_path, seed):
    chance = random.Random(seed)
    with history.archive() as archive:
        turn_on(archive.profile)
        world = World(history, archive, chance, tmp_path)
        for number, step in enumerate(chance.choices([*STEPS], [*STEPS.values()], k=50)):
            print(step.__name__, end=" ")
            step(world)
            world.check()
            for root, texts in world.expected().items() if number % 25 == 24 else ():
                assert found(chance.choice(texts)) == [root]
