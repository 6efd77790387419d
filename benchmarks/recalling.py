"""From a description to ten conversations with their passages, in a process that is already running."""

import random
import re
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.measure import Cost, duration, percentile, print_table, timed
from hermes_tui.api.archive import Archive
from hermes_tui.api.recall import RecallRequest, recall, related
from hermes_tui.api.results import ConversationKey
from hermes_tui.index.recall.by_meaning import scan
from hermes_tui.index.recall.embedder import quantised
from hermes_tui.index.recall.passages import passages
from hermes_tui.index.recall.vector_file import BLOCK_SIZE, Embedded, VectorFile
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
    while len(found) < _SAMPLED:
        ((session, text),) = archive.store.database.query(
            "SELECT session_id, content FROM messages WHERE id >= ? AND role = 'user' LIMIT 1",
            (chance.randrange(archive.store.messages.highest_id() - 100),),
        )
        if len(words := re.findall("[a-z]+|[一-鿿]{2}", (text or "").lower())[:60]) >= 50:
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


def measure_scan(archive: Archive, folder: Path) -> None:
    """With one made-up vector for each of the archive's passages: a scan's time does not depend on their values."""
    chance, count = np.random.default_rng(1), 0
    (vector,) = quantised(chance.random((1, _DIMENSIONS), dtype=np.float32))
    with closing(VectorFile(folder)) as file:
        for chain in archive.catalogue.chains():
            own = passages(documents(archive.transcript(chain.parts)), str)
            count += len(own)
            for number, start in enumerate(range(0, len(own), BLOCK_SIZE)):
                block = [Embedded(tuple(each.places), 0, vector) for each in own[start : start + BLOCK_SIZE]]
                file.write_block(chain.root, chain.conversation, number, block)
        question = chance.random(_DIMENSIONS, dtype=np.float32)
        row = _row(f"{count:,} vectors of {_DIMENSIONS}", [timed(lambda: scan(file, question)) for _ in range(20)])
    print_table("Scan for recall by meaning (target: 200 ms)", _HEADER, [row])


def main(bench: Bench) -> None:
    with bench.archive() as archive:
        archive.update_index()
        measure(archive)
        measure_scan(archive, bench.scratch)
