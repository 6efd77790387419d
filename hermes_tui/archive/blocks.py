"""Packing values into compressed, checksummed blocks: MessagePack inside zstd."""

import sys
from collections.abc import Sequence
from typing import Any

import msgpack

from hermes_tui.model.cells import BrokenText, lenient_text

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 64_000
"""Larger blocks pack hardly better, and each snippet has to unpack one."""
_BROKEN_TEXT = 1
# Making a compressor takes longer than packing a session's row. One call holds its lock, so threads can share it.
_COMPRESSOR = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})


class BadBlock(ValueError):
    """A block fails its checksum."""


def _odd_value(value: object) -> object:
    if isinstance(value, BrokenText):
        return msgpack.ExtType(_BROKEN_TEXT, value.raw)
    if isinstance(value, tuple):
        return list(value)
    return float(value) if isinstance(value, int) else value


def encode(value: object) -> bytes:
    """Serialise a value, with text that is not valid UTF-8 as its original bytes."""
    encoded: bytes = msgpack.packb(value, strict_types=True, default=_odd_value, unicode_errors="surrogatepass")
    return encoded


def pack(value: object) -> bytes:
    return _COMPRESSOR.compress(encode(value), _COMPRESSOR.FLUSH_FRAME)


def pack_encoded(items: Sequence[bytes]) -> bytes:
    """Pack a list whose items have been through `encode`."""
    encoded = b"".join([msgpack.Packer().pack_array_header(len(items)), *items])
    return _COMPRESSOR.compress(encoded, _COMPRESSOR.FLUSH_FRAME)


def decompress(block: bytes) -> bytes:
    try:
        return zstd.decompress(block)
    except (zstd.ZstdError, TypeError) as error:
        raise BadBlock from error


def unpack(block: bytes) -> Any:
    try:
        return msgpack.unpackb(
            zstd.decompress(block),
            ext_hook=lambda _kind, raw: lenient_text(raw),
            strict_map_key=False,
            unicode_errors="surrogatepass",
        )
    except (zstd.ZstdError, TypeError, ValueError) as error:
        raise BadBlock from error
