"""A finished shard's documents as arrays, which group a common word's hits in under half the time that SQL takes.

A map only repeats what the tables say. Triggers drop it when they change, and SQL answers until it is drawn again.
"""

import json
import sqlite3
import zlib
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, repeat

from hermes_tui.index.cache_file import AMONG
from hermes_tui.index.text.text_index import SHARD_BITS
from hermes_tui.query.matches import Hit

_UNRANKED = 0xFFFF
"""For a document that is hidden or forgotten. No shard is this large."""


def draw_map(connection: sqlite3.Connection, shard: int, size: int) -> None:
    """The documents are ranked by chain, the weightiest first, so that a chain's best hit is its first."""
    first = shard << SHARD_BITS
    rows = connection.execute(
        "SELECT id - ?1, chain, weight, piece, message_id FROM docs WHERE id >= ?1 AND id < ?1 + ?2 AND shown"
        " ORDER BY chain, weight DESC, id",
        (first, size),
    ).fetchall()
    places, chains, weights, pieces, message_ids = zip(*rows, strict=True) if rows else [()] * 5
    ranks = array("H", [_UNRANKED]) * size
    for rank, place in enumerate(places):
        ranks[place] = rank
    sizes = Counter(chains)
    sql = f"SELECT number, conversation, root FROM chains WHERE number {AMONG}"
    owners = {number: names for number, *names in connection.execute(sql, (json.dumps([*sizes]),))}
    columns = [[owners[chain][column] for chain in sizes] for column in (0, 1)]
    parts = (
        json.dumps([*columns, [*accumulate(sizes.values())]]).encode(),
        *(ranks.tobytes(), bytes(weights), bytes(pieces), array("q", message_ids).tobytes()),
    )
    connection.execute("REPLACE INTO shard_maps VALUES (?, ?, ?, ?, ?, ?, ?)", (shard, _checksum(parts), *parts))


def _checksum(parts: Sequence[bytes]) -> int:
    return sum(map(zlib.crc32, parts))


def best_hits(connection: sqlite3.Connection, shard: int, places: Sequence[int]) -> list[Hit]:
    """For each chain, the best of the documents at these places in the shard, and their number."""
    sql = "SELECT checksum, chains, ranks, weights, pieces, message_ids FROM shard_maps WHERE shard = ?"
    checksum, *parts = connection.execute(sql, (shard,)).fetchone()
    if not all(isinstance(part, bytes) for part in parts) or _checksum(parts) != checksum:
        raise sqlite3.DatabaseError("unreadable shard map")
    chains, ranks, weights, pieces, packed_ids = parts
    (conversations, roots, ends), message_ids = json.loads(chains), memoryview(packed_ids).cast("q")
    found = sorted(map(array("H", ranks).__getitem__, places))
    cuts = [0, *map(bisect_left, repeat(found), ends)]
    return [
        Hit(conversation, root, message_ids[best := found[start]], pieces[best], weights[best], 1.0, stop - start)
        for conversation, root, start, stop in zip(conversations, roots, cuts, cuts[1:], strict=False)
        if stop > start
    ]
