"""Records a release: `python -m tests.released.record CHECKOUT`. POSIX only.

That checkout's program is used as a person would use it. What it stored goes into `VERSION.zip`, and what it answered
and promised into `VERSION.json`. Neither is edited afterwards.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from tests.released.places import FORGOTTEN, HERE, HERMES_DATABASE, make_hermes_home, move_notes
from tests.support.model_server import ModelServer, Step
from tests.support.terminal import Terminal

OWN = ("-p", "own:default")
ENTER, ESCAPE, UP, DOWN, F6, QUIT = "\r", "\x1b", "\x1b[A", "\x1b[B", "\x1b[17~", "\x11"
PLAIN_SETTINGS = """
provider = {base_url = "SERVER", model = "test-model", context_length = 8000}
prices.test-model = {input = 2, output = 8.5, cache_read = 0.2}
"""
OWN_FILTERS = (
    *("is:pinned", "is:archived", "is:chain", "tag:财务", "-tag:work", "title:ledger", "source:matrix"),
    *("tool:terminal", "model:test", "cwd:/", "after:2026-01-01", "before:2026-01-01", "cost:>0.003", "tokens:>2k"),
)
OWN_SEARCHES = ("发票", "發票", "reconcil*", '"step 2"', "balanced role:tool", "ledger OR hello", "ledger -backwards")
KEPT_QUESTIONS = (
    *(["list", "--all", "--json"], ["show", "trip", "--json"], ["search", "trains", "--json"]),
    *(["recall", "the night trains", "--json"], ["stats", "--by", "day", "--by-call", "--json"]),
)


class Release:
    def __init__(self, checkout, root, server):
        self.root, self.server = root, server
        self.data, self.mirror = root / "data" / "hermes-tui", root / "mirror"
        self.settings = root / "config" / "hermes-tui" / "settings.toml"
        self.settings.parent.mkdir(parents=True)
        folders = {f"XDG_{kind.upper()}_HOME": root / kind for kind in ("data", "config", "cache")}
        folders |= {"HOME": root, "HERMES_HOME": root / "hermes", "PYTHONPATH": checkout}
        self.variables = {name: str(folder) for name, folder in folders.items()}
        self.variables |= {"PATH": os.defpath, "TZ": "UTC", "LANG": "C.UTF-8", "LAB_KEY": "none"}

    def configure(self, text):
        self.settings.write_text(text.replace("SERVER", self.server.url), encoding="utf-8")

    def python(self, *arguments):
        # Conversations remember their working folder, and every machine has this one.
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=self.variables, cwd="/", capture_output=True, text=True, input="")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, *arguments):
        return self.python("-m", "hermes_tui", *arguments)

    def send(self, *arguments, replies):
        """Returns the conversation's id."""
        self.server.script = replies
        self.run(*OWN, "send", *arguments)
        return json.loads(self.run(*OWN, "list", "--json"))[0]["id"]

    def browse(self, arguments, *steps):
        """Each step is what to wait for on the screen, and then the keys to press."""
        command = [sys.executable, "-m", "hermes_tui", *arguments]
        with Terminal(command, environment=self.variables, folder="/", size=(120, 24)) as terminal:
            for awaited, keys in (*steps, ("", QUIT)):
                terminal.wait_for(awaited, 20)
                terminal.settle(0.7)
                terminal.send(keys)
            assert terminal.wait_for_exit(20) == 0


def talk(release):
    """Returns the ids of the conversations."""
    send = release.send
    long_reply = "\n\n".join(f"Row {number} of the table is moved." for number in range(60))
    ledger = send("--new", "Plan the ledger migration", replies=[Step(long_reply, reasoning="Tables first.")])
    for number in (1, 2, 3):
        send(ledger, f"Do step {number}", replies=[Step(f"Step {number} is done. " + "All rows agree. " * 130)])
    send(ledger, "--compress", replies=[Step("The ledger was planned and moved.")])
    send(ledger, "--input-id", "last", "Reconcile it", replies=[Step("Reconciled.")])
    invoices = send("--new", "帮我核对三月的发票", replies=[Step("三月共有 12 张发票。🧾")])
    fork = send(invoices, "--fork", "Now do it backwards", replies=[Step("从最后一张开始。")])
    chat = send("--chat", "matrix:room", "hello", replies=[Step("Hello, room.")])
    return {"ledger": ledger, "invoices": invoices, "fork": fork, "chat": chat}


def use_the_app(release, ids):
    release.server.script = [Step(calls=[("terminal", {"command": "echo balanced"})]), Step("账目已平。")]
    release.browse(
        [*OWN, ids["invoices"]],
        *(("12 张", "c"), ("", "算一下" + ENTER), ("Allow once", UP + ENTER), ("账目已平", "还没写完")),
    )
    release.browse([*OWN, ids["invoices"]], ("账目已平", "p"), ("", "#"), ("", "work 财务" + ENTER))
    release.browse(
        [*OWN, ids["ledger"]], ("Reconciled", "r"), ("", "Ledger" + ENTER), ("", "g"), ("Row 0", "\x1b[6~"), ("", "")
    )
    release.browse([*OWN, ids["fork"]], ("backwards", "a"), ("", ""))
    release.browse(["old"], ("An old question", "a"), ("", ""))
    release.browse(
        ["trip"],
        *(("night train", "p"), ("", "#"), ("", "travel" + ENTER), ("", "c"), ("", "And back?"), ("", F6)),
        *(("Endpoint", ENTER), ("", "-b" + ENTER), ("", ENTER)),
    )
    release.browse(
        [],
        *(("Trip", "e"), ("Mask secrets", DOWN * 3 + ENTER), ("", "\x15~/exports" + ENTER), ("", ENTER)),
        *(("Exported", "/"), ("", "train" + ENTER), ("", ESCAPE), ("", ESCAPE), ("", ESCAPE)),
        *(("", "\x14"), ("", "gruvbox" + ENTER), ("", "o"), ("Sort by", DOWN * 2 + ENTER), ("", "z")),
    )


def questions(ids):
    yield from ([*OWN, "show", key, "--json"] for key in ids.values())
    yield from ([*OWN, "list", "--all", "--sort", order, "--json"] for order in ("activity", "cost"))
    yield from ([*OWN, "search", query, "--sort", "newest", "--json"] for query in OWN_SEARCHES)
    yield from ([*OWN, "stats", "--by", by, "--json"] for by in ("day", "model", "source", "tool", "session"))
    yield from ([*OWN, "stats", ids["ledger"], "--json"], [*OWN, "stats", "--by", "month", "--csv"])
    yield from (["list", "--all", "--json"], ["show", "trip", "--json"], ["stats", "--by", "job", "--json"])
    yield from (["stats", "--estimate", "--json"], ["stats", "--estimate", "--csv"])


def filters(ids):
    yield from ([*OWN, "list", each] for each in (*OWN_FILTERS, f"id:{ids['chat']}"))
    yield from (["list", each] for each in ("", "is:archived", "is:automated", "job:a1b2c3d4e5f6", "on:2026-03-02"))


def answers_of(release, ids):
    for arguments in questions(ids):
        printed = release.run(*arguments)
        yield {"arguments": arguments, **({"csv": printed} if "--csv" in arguments else {"json": json.loads(printed)})}
    for arguments in filters(ids):
        yield {"arguments": arguments, "ids": [each["id"] for each in json.loads(release.run(*arguments, "--json"))]}


def keep(release, hermes_database):
    """Leaves the archive and a backup in the root folder. Returns what the archive answers alone."""
    release.run("keep")
    release.run("keep", "forget", FORGOTTEN, "--yes")
    os.remove(hermes_database)
    answers = [{"arguments": each, "json": json.loads(release.run(*each))} for each in KEPT_QUESTIONS]
    release.run("keep", "backup", release.root / "history.backup")
    with closing(sqlite3.connect(release.data / "archive.db", isolation_level=None)) as archive:
        archive.execute("UPDATE profiles SET notes_key = ? WHERE kind = 'hermes'", (HERMES_DATABASE,))
        root = str(release.root)
        for name in ("path", "archive_path"):
            archive.execute(f"UPDATE profiles SET {name} = CAST(replace({name}, ?, '/old') AS BLOB)", (root,))
        archive.execute("UPDATE profiles SET problem = NULL")
        archive.execute("VACUUM")
    (release.data / "archive.db").rename(release.root / "archive.db")
    return answers


def pack(release, target):
    files = [release.settings, release.data / "notes.db", *release.data.glob("*/*/*.db"), *release.mirror.iterdir()]
    files += [release.root / "archive.db", release.root / "history.backup"]
    assert not any(log.stat().st_size for log in release.data.rglob("*-wal"))
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as packed:
        for file in files:
            assert os.fsencode(release.root) not in file.read_bytes(), file
            packed.write(file, file.relative_to(release.root))


def record(checkout):
    with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
        release = Release(checkout, Path(folder).resolve(), server)
        facts = json.loads(release.python(HERE / "interface.py"))
        if (HERE / f"{facts['version']}.zip").exists():
            sys.exit(f"{facts['version']} is recorded already.")
        hermes_database = make_hermes_home(release.root / "hermes")
        release.configure(PLAIN_SETTINGS)
        ids = talk(release)
        use_the_app(release, ids)
        release.configure((HERE / "settings.toml").read_text(encoding="utf-8"))
        release.browse([], ("Trip", ""))  # The release itself takes these settings.
        release.run(*OWN, "export", "--query", "", "-o", release.mirror)
        facts |= {"ids": ids, "server": server.url}
        facts["profiles"] = [each | {"path": ""} for each in json.loads(release.run("profiles", "--json"))]
        lines = ",\n".join(json.dumps(each, ensure_ascii=False) for each in answers_of(release, ids))
        facts["archive"] = keep(release, hermes_database)
        with closing(sqlite3.connect(release.data / "notes.db", isolation_level=None)) as notes:
            sql = "UPDATE memory SET key = replace(key, ?1, '/old'), value = replace(value, ?1, '/old')"
            notes.execute(sql, (str(release.root),))
        move_notes(release.data / "notes.db", hermes_database, HERMES_DATABASE)
        pack(release, HERE / f"{facts['version']}.zip")
    text = json.dumps(facts, indent=0).removesuffix("\n}") + f',\n"answers": [\n{lines}\n]\n}}\n'
    (HERE / f"{facts['version']}.json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
