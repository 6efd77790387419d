"""How often recall finds the right conversation, on question sets that are not part of the project.

A set is JSON, gzipped or not:
{homes: [{name, conversations: [{id, started_at, messages: [{role, text}]}], questions: [{text, answers, kind}]}]}
Parameters are chosen on the first, third, fifth... home. The others are held out.
"""

import argparse
import gzip
import json
import os
import random
import re
import string
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.measure import print_table
from hermes_tui.api.archive import Archive
from hermes_tui.api.recall import RecallRequest, meaning_of, recall
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import EmbeddingSettings
from hermes_tui.query.description import parse_description
from tests.support.history import History

HALVES = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2)}
_OWN_ROW = ("gist", "probing", "translated")


def read_homes(path: Path) -> list[dict]:
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())["homes"]


def open_home(home: dict, folder: Path) -> Archive:
    """The conversations have no titles, and their messages are ten seconds apart."""
    with closing(History(folder)) as history:
        for conversation in home["conversations"]:
            started = conversation["started_at"]
            history.session(conversation["id"], started_at=started)
            for at, message in enumerate(conversation["messages"]):
                history.message(conversation["id"], message["role"], message["text"], timestamp=started + 10 * at)
    archive = Archive(Profile("default", history.path, "hermes"))
    update_index(archive)
    return archive


def with_two_typos(text: str) -> str:
    """One slip in each of the two longest words, anywhere in them, and the same on every run."""
    chance = random.Random(text)
    for word in sorted(dict.fromkeys(re.findall("[A-Za-z]{2,}", text)), key=len, reverse=True)[:2]:
        at, letter = chance.randrange(len(word) - 1), chance.choice(string.ascii_lowercase)
        before, this, following, rest = word[:at], word[at], word[at + 1], word[at + 2 :]
        slips = [following, following + this, letter + following, this + letter, this + letter + following]
        text = text.replace(word, before + chance.choice([s for s in slips if s != this + following]) + rest, 1)
    return text


def questions_of(home: dict) -> Iterator[tuple[str, str, list[str]]]:
    """The table's row, the text and the right answers."""
    for question in home["questions"]:
        row = question["kind"] if question["kind"] in _OWN_ROW else "questions"
        yield row, question["text"], question["answers"]
        if row == "questions":
            yield "questions, two typos", with_two_typos(question["text"]), question["answers"]


def rank_of(archive: Archive, text: str, answers: list[str], embeddings: EmbeddingSettings) -> int | None:
    found = recall([archive], RecallRequest(parse_description(text), limit=5, embeddings=embeddings))
    if found.notices:
        raise SystemExit(found.notices[0])
    return next((rank for rank, key in enumerate(found.keys, 1) if key.id in answers), None)


def _shares(ranks: list[int | None]) -> list[str]:
    return [f"{100 * count / len(ranks):.1f}" for count in (ranks.count(1), len(ranks) - ranks.count(None))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recall_quality", description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--half", choices=HALVES, help="both by default")
    parser.add_argument(
        "--embeddings", nargs=2, default=(), metavar=("URL", "MODEL"), help="an endpoint on this machine"
    )
    options = parser.parse_args()
    embeddings = EmbeddingSettings(*options.embeddings)
    with tempfile.TemporaryDirectory(prefix="hermes-tui-benchmarks-") as scratch:
        os.environ.update(dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"), scratch))
        for number, path in enumerate(options.sets):
            homes, ranks = read_homes(path), defaultdict(list)
            for half in [options.half] if options.half else HALVES:
                for position, home in enumerate(homes[HALVES[half]]):
                    with closing(open_home(home, Path(scratch, f"{number}-{half}-{position}"))) as archive:
                        if embeddings.is_on:
                            meaning_of(archive, embeddings).update()
                        for row, text, answers in questions_of(home):
                            ranks[row, half].append(rank_of(archive, text, answers, embeddings))
            rows = [[row, half, len(own), *_shares(own)] for (row, half), own in sorted(ranks.items())]
            print_table(path.name, ["Kind", "Homes", "Questions", "Rank 1, %", "Top 5, %"], rows)


if __name__ == "__main__":
    main()
