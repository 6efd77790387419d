"""The demo's one picture: a bar chart with a spike."""

import base64
import struct
import zlib

_BARS = (38, 34, 30, 31, 28, 29, 212, 96, 33, 30, 32, 36, 41, 47, 52, 55)
_BAR_WIDTH, _GAP, _HEIGHT = 30, 6, 240
_PALETTE = bytes.fromhex("fafafc 5b8def e5534b dcdce2")
_PAPER, _BAR, _SPIKE, _RULE = range(4)


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def _line(height: int) -> bytes:
    paper = _PAPER if height % 50 else _RULE
    inks = (paper if bar < height else _SPIKE if bar > 90 else _BAR for bar in _BARS)
    return b"\0" + b"".join(bytes([paper] * _GAP + [ink] * (_BAR_WIDTH - _GAP)) for ink in inks)


def chart_url() -> str:
    header = struct.pack(">IIBBBBB", len(_BARS) * _BAR_WIDTH, _HEIGHT, 8, 3, 0, 0, 0)
    pixels = zlib.compress(b"".join(map(_line, range(_HEIGHT, 0, -1))))
    chunks = map(_chunk, (b"IHDR", b"PLTE", b"IDAT", b"IEND"), (header, _PALETTE, pixels, b""))
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(chunks)).decode()
