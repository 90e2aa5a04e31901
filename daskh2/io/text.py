"""The content of text files, whatever their compression and line ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xopen import xopen

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.runtime import format_size, require_memory

_MEMORY_PER_BYTE = 4
_USUAL_PACKING = 4
_UNCHECKED_BYTES = 16 << 20


def read_lines(path: StrPath) -> list[str]:
    """The lines of a list of names or files, without blanks and ``#`` comments."""
    lines = (line.strip() for line in decode(str(path), read_bytes(path)).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def read_bytes(path: StrPath) -> bytes:
    """The file's content, uncompressed, with every line ended by a line feed.

    A file too large to parse is refused: at once, or as soon as that much of it is unpacked.
    """
    with unpacking(path):
        size, pieces = Path(path).stat().st_size, []
    _require_room(path, size)
    for piece in read_pieces(path, max(size, _UNCHECKED_BYTES)):
        pieces.append(piece)
        _require_room(path, sum(map(len, pieces)))
    return b"".join(pieces) or b"\n"


def read_pieces(path: StrPath, size: int) -> Iterator[bytes]:
    """As `read_bytes`, about ``size`` bytes of whole lines at a time."""
    with unpacking(path), xopen(path, "rb", threads=0) as file:
        while piece := file.read(size):
            while not piece.endswith(b"\n") and (rest := file.readline(len(piece))):
                _require_room(path, len(piece := piece + rest))
            if b"\xef" in piece:  # files joined by `cat` have a byte order mark each
                piece = piece.replace(b"\xef\xbb\xbf", b"")
            if piece.startswith(b"PK\x03\x04"):
                raise InputError(
                    f"{path} is a zip archive or a workbook: unzip it, or save it as text."
                )
            if b"\r" in piece:
                piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield piece if piece.endswith(b"\n") else piece + b"\n"


@contextmanager
def unpacking(path: StrPath) -> Iterator[None]:
    """Name the file if it cannot be read or unpacked."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has error classes of its own
        cause = getattr(error, "strerror", None) or f"it is truncated or damaged ({error})"
        raise InputError(f"{path} cannot be read: {cause}.") from error


def parsing_memory(path: StrPath) -> int:
    """About how many bytes it takes to read a table, told without opening it."""
    packing = _USUAL_PACKING if Path(path).suffix in (".gz", ".bgz", ".bz2", ".xz", ".zst") else 1
    return _MEMORY_PER_BYTE * packing * max(Path(path).is_file() and Path(path).stat().st_size, 1)


def _require_room(path: StrPath, text_bytes: int) -> None:
    if text_bytes >= _UNCHECKED_BYTES:
        job = f"Reading {path}, which has at least {format_size(text_bytes)} of text,"
        require_memory(_MEMORY_PER_BYTE * text_bytes, job, "cut it to the rows or columns needed")


def decode(name: str, data: bytes, first_line: int = 1) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + first_line
        raise InputError(f"{name}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
