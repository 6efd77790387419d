"""How often recall finds the right conversation, on question sets that are not part of the project.

A set is JSON, gzipped or not:
{homes: [{name, conversations: [{id, started_at, messages: [{role, text}]}], questions: [{text, answers, kind}]}]}
All conversations of all sets go into one profile. A question with no answers is about an absent subject.
Parameters are chosen on the questions whose text has an even CRC-32. The others are held out.
"""

import argparse
import gzip
import json
import os
import random
import re
import string
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import print_table
from hermes_tui.agent.asking import Asker
from hermes_tui.api.archive import Archive
from hermes_tui.api.recall import RecallRequest, meaning_of, recall
from hermes_tui.config.embeddings import DEFAULT_MODEL
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import BY_WORDS_ALONE, EmbeddingSettings, ProviderSettings, RecallSettings, Settings
from hermes_tui.query.description import parse_description
from tests.support.history import History

HALVES = ("tuning", "held-out")
_NEVER_CALLED = ProviderSettings("http://127.0.0.1:9/v1", "none")


class Outcome(NamedTuple):
    rank: int | None
    is_weak: bool
    """Of the right answer; or, for an absent subject, of all that was found."""
    is_in_request: bool | None


def read_homes(path: Path) -> list[dict]:
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())["homes"]


def open_pooled(homes: list[dict], folder: Path) -> Archive:
    """The conversations have no titles, and their messages are ten seconds apart."""
    if not (folder / "state.db").exists():
        with closing(History(folder)) as history:
            for conversation in (each for home in homes for each in home.get("conversations", ())):
                started = conversation["started_at"]
                history.session(conversation["id"], started_at=started)
                for at, message in enumerate(conversation["messages"]):
                    history.message(conversation["id"], message["role"], message["text"], timestamp=started + 10 * at)
    archive = Archive(Profile("default", folder / "state.db", "hermes"))
    archive.update_index()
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


def questions_of(homes: list[dict]) -> Iterator[tuple[str, str, str, list[str]]]:
    """The table's row and half, the text and the right answers."""
    for question in (each for home in homes for each in home["questions"]):
        text, kind, answers = question["text"], question["kind"], question["answers"]
        kind = kind if kind.startswith(("gist", "translated", "absent")) else "questions"
        row, half = f"{kind}, {'zh' if re.search('[一-鿿]', text) else 'en'}", HALVES[zlib.crc32(text.encode()) % 2]
        yield row, half, text, answers
        if row == "questions, en":
            yield f"{row}, two typos", half, with_two_typos(text), answers


def outcome_of(
    archive: Archive, text: str, answers: list[str], embeddings: EmbeddingSettings, asker: Asker | None
) -> Outcome:
    found = recall([archive], RecallRequest(parse_description(text), limit=5, embeddings=embeddings))
    if found.notices:
        raise SystemExit(found.notices[0])
    rank = next((rank for rank, key in enumerate(found.keys, 1) if key.id in answers), None)
    request = json.dumps(asker.first_request(asker.gather(text)).body) if asker and answers else ""
    is_weak = found.is_weak(found.keys[rank - 1]) if rank else all(map(found.is_weak, found.keys))
    return Outcome(rank, is_weak, any(each in request for each in answers) if request else None)


def _share(facts: list[bool]) -> str:
    return f"{100 * sum(facts) / len(facts):.1f}" if facts else ""


def _figures(row: str, own: list[Outcome]) -> list[str]:
    if row.startswith("absent"):
        return ["", "", _share([each.is_weak for each in own]), ""]
    return [
        _share([each.rank == 1 for each in own]),
        _share([bool(each.rank) for each in own]),
        _share([each.is_weak for each in own if each.rank]),
        _share([each.is_in_request for each in own if each.is_in_request is not None]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recall_quality", description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--half", choices=HALVES, help="both by default")
    parser.add_argument("--rows", default="", metavar="REGEX", help="only these kinds of question")
    parser.add_argument("--model", nargs="?", const=DEFAULT_MODEL, help="also by meaning; the model is downloaded")
    parser.add_argument("--url", default="", help="an endpoint on this machine that runs the model")
    parser.add_argument("--ask", type=int, default=0, metavar="N", help="look into ask's first request for every Nth")
    parser.add_argument("--folder", type=Path, help="keep the profile, the model and the vectors here between runs")
    options = parser.parse_args()
    embeddings = EmbeddingSettings(options.url, options.model) if options.model else BY_WORDS_ALONE
    homes, outcomes = [home for path in options.sets for home in read_homes(path)], defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="hermes-tui-benchmarks-") as scratch:
        folder = options.folder or Path(scratch)
        os.environ.update(
            {"HOME": str(folder), **{f"XDG_{each.upper()}_HOME": str(folder / each) for each in ("cache", "data")}}
        )
        with closing(open_pooled(homes, folder / "pooled")) as archive:
            if embeddings.is_on:
                if not (meaning := meaning_of(archive, embeddings)).is_allowed:
                    meaning.allow()
                meaning.update()
            settings = Settings(provider=_NEVER_CALLED, recall=RecallSettings(embeddings))
            asker = Asker(archive, [archive], settings) if options.ask else None
            for row, half, text, answers in questions_of(homes):
                if options.half in (None, half) and re.search(options.rows, row):
                    own = (
                        asker if asker and "typos" not in row and len(outcomes[row, half]) % options.ask == 0 else None
                    )
                    outcomes[row, half].append(outcome_of(archive, text, answers, embeddings, own))
    rows = [[*key, len(own), *_figures(key[0], own)] for key, own in sorted(outcomes.items())]
    print_table("Recall", ["Kind", "Half", "Questions", "First, %", "In five, %", "Weak, %", "In the request, %"], rows)


if __name__ == "__main__":
    main()
