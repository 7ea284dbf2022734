"""A log's place, on this machine or behind an fsspec URL, and its bytes."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from cacheprobe.analysis.errors import missing_extra

_BUFFER_BYTES = 2**18


class LogFile(NamedTuple):
    path: str
    size: int
    modified_ns: int


class Skipped(NamedTuple):
    file: str
    reason: str


def is_url(path: str) -> bool:
    return re.match(r"\w\w+://", path) is not None


def printable(path: str) -> str:
    """A file name need not be valid UTF-8, but a table's text must be."""
    return os.fsencode(path).decode(errors="backslashreplace")


def reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "it vanished during the scan"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def file_system(url: str) -> Any:
    try:
        from fsspec.core import url_to_fs

        return url_to_fs(url, use_listings_cache=False)[0]
    except ImportError as error:
        raise missing_extra(url, "s3" if url.startswith("s3") else "remote") from error


@contextmanager
def open_bytes(path: str) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        if is_url(path):
            remote = stack.enter_context(file_system(path).open(path, "rb"))
            stream: IO[bytes] = io.BufferedReader(remote, _BUFFER_BYTES)
        else:
            stream = stack.enter_context(Path(path).open("rb", _BUFFER_BYTES))
        yield stack.enter_context(_decompressed(stream)) if path.endswith(".zst") else stream


@contextmanager
def _decompressed(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        with zstd.ZstdFile(stream) as plain:
            yield cast(IO[bytes], plain)
    except (zstd.ZstdError, EOFError) as error:
        raise OSError(f"a damaged archive: {error}") from error
