"""From a description to ten conversations with their passages, in a process that is already running."""

import random
import re
import sqlite3
import time
from contextlib import closing

import numpy as np

from benchmarks.app import _latency, _probed, _stall
from benchmarks.bench import Bench
from benchmarks.measure import Cost, duration, percentile, print_table, timed
from hermes_tui.api.archive import Archive
from hermes_tui.api.recall import RecallRequest, meaning_of, recall, related
from hermes_tui.api.results import ConversationKey
from hermes_tui.config.embeddings import DEFAULT_MODEL
from hermes_tui.config.settings import EmbeddingSettings
from hermes_tui.index.recall.by_meaning import quantised
from hermes_tui.index.recall.vector_file import BLOCK_SIZE, Embedded, VectorFile, passages
from hermes_tui.index.text.documents import documents
from hermes_tui.query.description import parse_description

WRITTEN = (
    "that time the payment tests kept failing",
    "the docker build error we had last March",
    "how did I move the ledger to the new server",
    "what was the config change that broke the deploy two weeks ago",
    "kuberentes ingres certificat renewal",
    "server error",
    "python cache source:telegram",
    "上个月的发票对账",
    "我们部署服务的时候日志里有什么错误",
    "redis 缓存的问题",
)
_SAMPLED = 40
_DIMENSIONS = 384
_HEADER = ("", "Runs", "Median", "p95", "CPU median", "CPU p95")


def remembered(archive: Archive) -> list[tuple[str, str]]:
    """Some of the words of prompts from all over the archive, each with its session."""
    chance, found = random.Random(1), []
    with closing(sqlite3.connect(f"{archive.profile.database.as_uri()}?mode=ro", uri=True)) as database:
        ((highest,),) = database.execute("SELECT max(id) FROM messages")
        while len(found) < _SAMPLED:
            sql = "SELECT session_id, content FROM messages WHERE id >= ? AND role = 'user' LIMIT 1"
            ((session, text),) = database.execute(sql, (chance.randrange(highest - 100),))
            if len(words := re.findall("[a-z]+|[一-鿿]{2}", (text or "").lower())[:60]) >= 16:
                found.append((" ".join(words[at] for at in sorted(chance.sample(range(len(words)), 8))), session))
    return found


def _row(label: str, costs: list[Cost]) -> list[object]:
    walls, cpus = [cost.wall for cost in costs], [cost.cpu for cost in costs]
    return [label, len(costs), *(duration(percentile(own, share)) for own in (walls, cpus) for share in (0.5, 0.95))]


def measure(archive: Archive) -> None:
    found = {}

    def ask(text: str) -> Cost:
        return timed(lambda: found.update({text: recall([archive], RecallRequest(parse_description(text))).keys}))

    ask("warming up")
    sampled = [
        (text, ConversationKey(archive, archive.family(session).root_id)) for text, session in remembered(archive)
    ]
    rows = [
        _row("Written descriptions", [ask(text) for text in WRITTEN * 2]),
        _row("Eight words of a prompt", [ask(text) for text, _key in sampled]),
        _row("Related", [timed(lambda key=key: related(key)) for _text, key in sampled[:10]]),
    ]
    print_table("Recall (target: 300 ms at p95)", _HEADER, rows)
    first = sum(found[text][:1] == [key] for text, key in sampled)
    print(f"\nThe prompt's own conversation came first {first} times of {len(sampled)}.")


def measure_stalls(environment: dict[str, str]) -> None:
    """Move through the app's list while it loads the model and embeds an archive that has no vectors yet."""
    notes: dict[str, list] = {}
    with _probed(environment, notes) as terminal:
        start = time.monotonic()
        while time.monotonic() - start < 15:
            _latency(terminal, "j")
        end = time.monotonic()
    print_table("The app (target: 50 ms)", ["", "Measured", "Beside"], [_stall("embedding", notes, start, end)])


def measure_meaning(archive: Archive) -> None:
    """With the default model for the question, and made-up vectors: a scan's time does not depend on their values."""
    settings, chance, count = EmbeddingSettings(model=DEFAULT_MODEL), np.random.default_rng(1), 0
    with closing(VectorFile(archive.vectors_path)) as file:
        for chain in file.unfinished(archive.catalogue):
            own = passages(documents(archive.transcript(chain.parts)), str)
            count += len(own)
            for number, start in enumerate(starts := range(0, len(own), BLOCK_SIZE)):
                part = own[start : start + BLOCK_SIZE]
                vectors = quantised(chance.standard_normal((len(part), _DIMENSIONS), dtype=np.float32))
                block = [Embedded(each.places, 0, vector) for each, vector in zip(part, vectors, strict=True)]
                file.write_block(chain.root, chain.conversation, number, block)
            file.finish(chain, len(starts))

    def ask(text: str) -> Cost:
        return timed(lambda: recall([archive], RecallRequest(parse_description(text), embeddings=settings)))

    ask("warming up")
    rows = [
        _row("Written descriptions", [ask(text) for text in WRITTEN * 2]),
        _row("Eight words of a prompt", [ask(text) for text, _session in remembered(archive)]),
    ]
    print_table(f"Recall by words and meaning, {count:,} vectors (target: 300 ms at p95)", _HEADER, rows)


def main(bench: Bench) -> None:
    with bench.archive() as archive:
        archive.update_index()
        measure(archive)
        if not (meaning := meaning_of(archive, EmbeddingSettings(model=DEFAULT_MODEL))).is_allowed:
            meaning.allow()
        measure_stalls(bench.environment)
        measure_meaning(archive)
