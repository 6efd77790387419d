"""Whatever Hermes does between syncs, each turn that either file has is shown once and in order, or is in the trash."""

import copy
import itertools
import os
import random
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from hermes_tui.api import trash
from hermes_tui.api.archive import Archive
from hermes_tui.api.keeping import sync_now
from hermes_tui.api.storage import active_profile
from hermes_tui.index.catalogue import Condition
from tests.keeping.hermes import DAY, archive_path, merge_file, prune, replace, rewrite, snapshot
from tests.support.damage import found, zero_page

SEEDS = range(int(os.environ.get("KEEPING_SEEDS", "6")))


def last_id_given(database):
    return database.execute("SELECT ifnull(max(seq), 0) FROM sqlite_sequence").fetchall()[0][0]


class World:
    """Hermes, and a plain account of what each file holds: by session, each text and whether it stands."""

    def __init__(self, history, chance, folder, monkeypatch):
        self.history, self.chance, self.folder, self.monkeypatch = history, chance, folder, monkeypatch
        self.archive = Archive(active_profile())
        self.is_recent = chance.random() < 0.5
        """Whether a session that leaves a sound file was deleted by a person."""
        history.clock = time.time() - (10 if self.is_recent else 100) * DAY
        self.trash = set()
        self.numbers, self.links = itertools.count(1000), itertools.count()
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
        self.history.session(key, parent_session_id=parent, title=f"about {key}")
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
            if self.is_recent:
                self.copy()
            prune(self.history, key := self.chance.choice(sorted(self.hermes)))
            del self.hermes[key]
            if self.is_recent:
                self.trash.add(key)
                self.copy()

    def undelete(self):
        if self.trash:
            root = self.roots[self.chance.choice(sorted(self.trash))]
            self.copy()
            trash.undelete(self.archive, [root])
            self.trash = {key for key in self.trash if self.roots[key] != root}

    def recover(self):
        """As `hermes sessions recover`: a new file, in which one session has lost its row and its last messages."""
        if self.hermes:
            self.copy()
            key = self.chance.choice(sorted(self.hermes))
            self.history.sql("UPDATE sessions SET source = 'recovered', title = '[recovered] ' || id WHERE id = ?", key)
            if len(rows := sorted(self.live(key))) >= 4:
                self.history.sql("DELETE FROM messages WHERE session_id = ? AND id >= ?", key, rows[-2][0])
                self.hermes[key] = {text: stands for text, stands in self.hermes[key].items() if text < rows[-2][2]}
            replace(self.history, snapshot(self.history, self.folder / f"{next(self.numbers)}.db"))

    def move(self):
        self.copy()
        if self.hermes:
            history, home = self.history, self.folder / f"home{next(self.numbers)}"
            history.close(), self.archive.close()
            self.chance.choice([shutil.copytree, shutil.move])(history.home, home)
            self.monkeypatch.setenv("HERMES_HOME", str(home))
            history.home, history.path = home, home / "state.db"
            history.db = sqlite3.connect(history.path, isolation_level=None)
            self.archive = Archive(active_profile())

    def damage_the_archive(self):
        """Zero its first page, which holds no message."""
        self.archive.close()
        zero_page(archive_path(), 1)
        self.archive = Archive(active_profile())

    def start_again(self):
        replace(self.history)
        self.upgrade()
        self.hermes = {}

    def back_up(self):
        self.copy()
        self.backup = snapshot(self.history, self.folder / f"{next(self.numbers)}.db"), copy.deepcopy(self.hermes)

    def put_back(self):
        if self.backup:
            with closing(sqlite3.connect(self.backup[0])) as backup:
                if last_id_given(backup) >= last_id_given(self.history.db):
                    # Under the old inode as well, nothing would tell it from a file in which chats were deleted.
                    os.link(self.history.path, self.folder / f"inode{next(self.links)}")
            replace(self.history, self.backup[0])
            self.hermes = copy.deepcopy(self.backup[1])

    def import_backup(self):
        if self.backup:
            self.copy()
            assert set(merge_file(self.history, self.backup[0]).values()) <= {"known"}

    def restore(self):
        if gone := sorted(self.kept.keys() - self.hermes.keys()):
            self.copy()
            assert trash.restore(self.archive, self.chance.choice(gone))
            self.hermes = {}
            sql = "SELECT session_id, content, active OR compacted FROM messages WHERE content LIKE 'w%'"
            for key, text, stands in self.history.sql(sql):
                self.hermes.setdefault(key, {})[text] = stands
            self.note_sync()

    def both(self):
        return {key: self.kept.get(key, {}) | self.hermes.get(key, {}) for key in sorted({*self.kept, *self.hermes})}

    def copy(self):
        assert sync_now(self.archive, thorough=self.chance.random() < 0.2).problem is None
        self.note_sync()

    def note_sync(self):
        self.kept = self.both()
        self.trash -= self.hermes.keys()

    def expected(self):
        turns = {}
        for key, texts in self.both().items():
            turns.setdefault(self.roots[key], []).extend(sorted(text for text, stands in texts.items() if stands))
        return turns

    def check(self):
        archive, shown, ids = self.archive, {}, []
        archive.refresh()
        self.note_sync()
        assert set(trash.trash_ids(archive)) == {self.roots[key] for key in self.trash}
        for each in archive.conversations(archive.catalogue.ids(Condition()), with_trash=True):
            assert each.title.startswith(f"about {each.tip}") and each.source == "cli"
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
    World.undelete: 1,
    World.recover: 1,
    World.move: 1,
    World.damage_the_archive: 0.5,
}


@pytest.mark.quick_cases("0")
@pytest.mark.parametrize("seed", SEEDS)
def test_each_turn_is_shown_once_and_found(history, tmp_path, monkeypatch, seed):
    world = World(history, chance := random.Random(seed), tmp_path, monkeypatch)
    for number, step in enumerate(chance.choices([*STEPS], [*STEPS.values()], k=50), 1):
        print(step.__name__, end=" ")
        step(world)
        if number % 25 == 0 or chance.random() < 0.6:
            world.check()
        for root, texts in world.expected().items() if number % 25 == 0 else ():
            is_hidden = any(world.roots[key] == root for key in world.trash)
            assert found(chance.choice(texts)) == [root] * (not is_hidden)
    world.archive.close()
