"""Reading JSON lines in bounded memory, from a file that may be compressed or still being written."""

import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any, Protocol, cast

from hermes_tui.system.log import handled, suppress_and_log

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Line = dict[str, Any]
LONGEST_LINE = 64_000_000
ODD_SHAPES = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What a line raises whose fields are not of the usual types. It costs only that line."""
_BUFFER = 1 << 16
_DEEPEST = 200
"""MessagePack refuses values that are nested much deeper."""
_DECODER = json.JSONDecoder(strict=False, parse_constant=str)


class Source(Protocol):
    """Lines in order, each at a position."""

    name: str
    identity: object
    """Changes when it is replaced."""
    size: int
    modified: float

    def lines(self, start: int) -> Iterator[tuple[int, bytes]]:
        """Give the whole lines from this position on."""

    def opened(self) -> AbstractContextManager[Callable[[int], bytes]]:
        """Give a way to read single lines by their positions."""


class LinesFile:
    def __init__(self, path: str, status: os.stat_result | None, load: Callable[[], bytes] | None = None) -> None:
        """`load` gives the bytes of a file that lies in a database, and never changes."""
        self.name = path
        self.identity: object = status.st_ino if status else path
        self.size = status.st_size if status else 0
        self.modified = status.st_mtime if status else 0
        self._load = load

    def _open(self) -> IO[bytes]:
        if self.name.endswith(".zst"):
            return cast(IO[bytes], zstd.open(io.BytesIO(self._load()) if self._load else self.name))
        return io.BytesIO(self._load()) if self._load else open(self.name, "rb", _BUFFER)

    def lines(self, start: int) -> Iterator[tuple[int, bytes]]:
        with suppress_and_log(zstd.ZstdError, EOFError), self._open() as file:
            file.seek(start)
            is_rest = False
            while line := file.readline(LONGEST_LINE):
                # A last line without its end is left for next time, unless it is whole all the same.
                is_ended = line.endswith(b"\n")
                if not is_rest and (is_ended or (len(line) < LONGEST_LINE and parsed(line))):
                    yield start, line.rstrip(b"\r\n")
                start, is_rest = start + len(line), not is_ended

    @contextmanager
    def opened(self) -> Iterator[Callable[[int], bytes]]:
        with self._seekable() as file:

            def line_at(position: int) -> bytes:
                file.seek(position)
                return file.readline(LONGEST_LINE).rstrip(b"\r\n")

            yield line_at

    def _seekable(self) -> IO[bytes]:
        if not self.name.endswith(".zst"):
            return self._open()
        import tempfile  # Each step back in a compressed file would unpack it from its start.

        copy = tempfile.SpooledTemporaryFile(LONGEST_LINE // 4)  # noqa: SIM115
        with suppress_and_log(zstd.ZstdError, EOFError), self._open() as file:
            copy.writelines(iter(lambda: file.readline(_BUFFER), b""))
        return copy

    def first_line(self) -> Line:
        with suppress_and_log(OSError):
            return next(filter(None, (parsed(line) for _position, line in self.lines(0))), {})
        return {}


def unpacked(data: bytes) -> bytes:
    with suppress_and_log(zstd.ZstdError):
        return zstd.ZstdDecompressor().decompress(data, LONGEST_LINE)
    return b""


def parsed(line: bytes) -> Line:
    """Give the object in a line, or an empty one."""
    try:
        value = _DECODER.raw_decode(line.decode(errors="replace").lstrip("\0\ufeff \t\r\n"))[0]
    except (ValueError, RecursionError) as error:
        handled(error)
        return {}
    return value if type(value) is dict else {}


def json_file(path: Path | str) -> Line:
    """Give the object in a small file, or an empty one."""
    with suppress_and_log(OSError):
        return parsed(Path(path).read_bytes())
    return {}


def storable(line: bytes) -> Line:
    """Parse a line, and cut off what is nested too deep to be stored."""

    def cut(value: Any, depth: int) -> Any:
        if isinstance(value, dict):
            return {key: cut(item, depth - 1) for key, item in value.items()} if depth else None
        if isinstance(value, list):
            return [cut(item, depth - 1) for item in value] if depth else None
        return value

    value = parsed(line)
    return cut(value, _DEEPEST) if line.count(b"{") + line.count(b"[") > _DEEPEST else value


def table(value: object) -> Line:
    return value if type(value) is dict else {}


def tables(value: object) -> list[Line]:
    return [each for each in value if type(each) is dict] if type(value) is list else []


def string(value: object) -> str:
    return value if type(value) is str else ""
