"""Run the readers over some files, and turn their rows into frames."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import polars as pl

from cacheprobe.analysis.errors import CacheprobeError
from cacheprobe.analysis.scan.files import LogFile, Skipped, open_bytes, printable, reason
from cacheprobe.analysis.schemas import ENTRIES, PROBE_ENTRIES, SESSION_FACTS, TOKENS
from cacheprobe.analysis.sources import recognise

_ROWS_AT_ONCE = 20_000
_encode_lines = msgspec.json.Encoder().encode_lines


class Decoded(NamedTuple):
    sessions: pl.DataFrame
    entries: pl.DataFrame
    probes: pl.DataFrame
    skipped: list[Skipped]


class _Rows:
    """Rows kept as JSON of our own making, which is the quickest way into Polars."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.log_ids: list[int] = []
        self.counts: list[int] = []

    def add(self, log_id: int, chunks: list[bytes], count: int) -> None:
        self.chunks += chunks
        self.log_ids.append(log_id)
        self.counts.append(count)

    def frame(self, schema: pl.Schema) -> pl.DataFrame:
        ids = pl.Series(self.log_ids, dtype=pl.Int64)
        log_id = ids.repeat_by(pl.Series(self.counts, dtype=pl.UInt32)).explode()
        text, self.chunks = b"".join(self.chunks), []
        return _frame(text, schema).with_columns(log_id=log_id)


def _frame(text: bytes, schema: pl.Schema) -> pl.DataFrame:
    if not text:
        return schema.to_frame()
    as_json = {name: _as_json(dtype) for name, dtype in schema.items()}
    return pl.read_ndjson(text, schema=as_json).cast(schema)


def _as_json(dtype: Any) -> Any:
    """The type that a column has in JSON, where a time is a number."""
    if isinstance(dtype, pl.List):
        return pl.List(_as_json(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _as_json(field.dtype) for field in dtype.fields})
    return pl.Int64 if dtype == pl.Datetime else dtype


def _encode(rows: Iterable[Any]) -> tuple[list[bytes], int]:
    chunks, count, remaining = [], 0, iter(rows)
    while some := list(islice(remaining, _ROWS_AT_ONCE)):
        chunks.append(_encode_lines(some))
        count += len(some)
    return chunks, count


def _log_id(file: str, session_id: str | None) -> int:
    """The same in every run and export, so that two readings of a file can be told."""
    return int.from_bytes(blake2b(f"{file}\0{session_id}".encode(), digest_size=8).digest()) >> 1


def decode(files: Iterable[LogFile]) -> Decoded:
    sessions, entries, probes, skipped = [], _Rows(), _Rows(), []
    for file in files:
        name = printable(file.path)
        try:
            with open_bytes(file.path) as stream:
                source, log = recognise(name, stream)
                encoded = _encode(source.read(log))
        except (CacheprobeError, OSError) as error:
            skipped.append(Skipped(name, reason(error), file.modified_ns))
            continue
        log_id = _log_id(name, log.header.session_id)
        entries.add(log_id, *encoded)
        probes.add(log_id, *_encode(log.probes))
        sessions.append(
            {
                "log_id": log_id,
                "agent": source.name,
                "file": name,
                "modified_at": file.modified_ns,
                "size_bytes": file.size,
                "malformed_lines": log.malformed_lines,
                "problems": log.problems,
                "side_calls": log.side_calls,
                **msgspec.structs.asdict(log.header),
            }
        )
    return Decoded(
        _frame(_encode_lines(sessions), SESSION_FACTS),
        entries.frame(ENTRIES).with_columns(pl.col(TOKENS).fill_null(0)),
        probes.frame(PROBE_ENTRIES),
        skipped,
    )
