"""Hurting a state.db, and looking at it through every command."""

import json
import sqlite3
from contextlib import closing

from tests.support.commands import cli


def loosen(history):
    """Drop the NOT NULL constraints, which files that old releases upgraded can lack."""
    history.sql("PRAGMA writable_schema = ON")
    history.sql("UPDATE sqlite_master SET sql = replace(sql, ' NOT NULL DEFAULT', ' DEFAULT') WHERE type = 'table'")
    history.sql("UPDATE sqlite_master SET sql = replace(sql, ' NOT NULL', '') WHERE type = 'table'")
    history.sql("PRAGMA writable_schema = RESET")


def leaf_pages(path, name):
    """The numbers of the leaf pages of a table or index, in key order. The database must be closed."""
    with closing(sqlite3.connect(path)) as connection:
        ((root,),) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (name,))
    data = path.read_bytes()
    size = int.from_bytes(data[16:18])

    def below(number):
        page = data[(number - 1) * size : number * size]
        if page[0] in (10, 13):
            return [number]
        offsets = [int.from_bytes(page[12 + 2 * at : 14 + 2 * at]) for at in range(int.from_bytes(page[3:5]))]
        return [leaf for offset in (*offsets, 8) for leaf in below(int.from_bytes(page[offset : offset + 4]))]

    return below(root)


def zero_page(path, number):
    with open(path, "r+b") as file:
        size = int.from_bytes(file.read(18)[16:])
        file.seek((number - 1) * size)
        file.write(bytes(size))


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text.encode(), parse_constant=refuse)


def listed():
    return {each["id"]: each for each in cli("list", "--all", "--limit", 0, "--json").json}


def texts(session):
    return [message["text"] for message in cli("show", "--json", "--", session).json["messages"]]


def found(query):
    return [each["id"] for each in cli("search", "--json", "--limit", 0, "--", query).json]


def run_everything(word="the"):
    """Run each reading command over the whole profile, require success, and return all that they print."""
    commands = [("list", "--all"), ("list", "--json", "--sort", "cost"), ("search", word), ("search", word, "--json")]
    commands += [("stats", "--by", by, form) for by in ("day", "model", "tool") for form in ("--json", "--csv")]
    commands += [("stats", "--by", "session"), ("export", "--query", "", "--redact", "--system-prompt", "-o", "-")]
    commands += [("export", "--query", "", "--format", form, "-o", "-") for form in ("html", "jsonl")]
    commands += [("show", *flag, "--", key) for key in list(listed())[:12] for flag in ((), ("--json",))]
    commands += [("stats", "--by-call"), *(("stats", "--by", "turn", "--", key) for key in list(listed())[:2])]
    printed = []
    for command in commands:
        done = cli(*command)
        assert done.status == 0, (command, done.err)
        for document in [done.out] if "--json" in command else done.out.split("\n")[:-1] if "jsonl" in command else ():
            strict_json(document)
        printed += [done.out, done.err]
    return "".join(printed)
