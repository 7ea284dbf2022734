"""Run the readers over some files, and turn their rows into frames."""

from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import polars as pl
from msgspec import Struct
from msgspec.structs import asdict, astuple

from cacheprobe.analysis.errors import CacheprobeError
from cacheprobe.analysis.scan.files import LogFile, Skipped, open_bytes, printable, reason
from cacheprobe.analysis.schemas import ENTRIES, PROBE_ENTRIES, SESSION_FACTS
from cacheprobe.analysis.sources import recognise
from cacheprobe.analysis.sources.rows import Entry, ProbeEntry

_ROWS_AT_ONCE = 256  # few enough to be transposed within the processor's cache
_ROWS_A_FRAME = 10_000  # as Python objects, rows take several times the memory
_to_json = msgspec.json.Encoder().encode


class Decoded(NamedTuple):
    sessions: pl.DataFrame
    entries: pl.DataFrame
    probes: pl.DataFrame
    skipped: list[Skipped]


class _Table:
    """Rows of many files, kept as columns."""

    def __init__(self, row_type: type[Struct], schema: pl.Schema) -> None:
        self._schema = schema
        self._columns: dict[str, list[Any]] = {name: [] for name in row_type.__struct_fields__}
        self._frames = [schema.to_frame()]
        self._counts: Counter[str] = Counter()

    def add(self, file: str, rows: Iterable[Struct]) -> None:
        columns, remaining = list(self._columns.values()), map(astuple, rows)
        while some := list(islice(remaining, _ROWS_AT_ONCE)):
            for column, values in zip(columns, zip(*some, strict=True), strict=True):
                column += values
            self._counts[file] += len(some)
            if len(columns[0]) >= _ROWS_A_FRAME:
                self._flush()

    def frame(self, log_ids: dict[str, int]) -> pl.DataFrame:
        """A file without an id failed part of the way through, and its rows are dropped."""
        self._flush()
        counts = pl.Series(list(self._counts.values()), dtype=pl.UInt32)
        ids = pl.Series([log_ids.get(file) for file in self._counts], dtype=pl.Int64)
        log_id = ids.repeat_by(counts).explode()
        frame = pl.concat(self._frames, rechunk=True).with_columns(log_id=log_id)
        return frame.drop_nulls("log_id") if log_id.has_nulls() else frame

    def _flush(self) -> None:
        self._frames.append(_frame(self._columns, self._schema))
        for column in self._columns.values():
            column.clear()


def _frame(columns: dict[str, list[Any]], schema: pl.Schema) -> pl.DataFrame:
    return pl.DataFrame([_column(name, columns[name], dtype) for name, dtype in schema.items()])


def _column(name: str, values: list[Any], dtype: pl.DataType) -> pl.Series:
    if dtype.is_nested():  # Polars builds these far quicker from JSON than from Python objects
        texts = [None if value is None else _to_json(value).decode() for value in values]
        return pl.Series(name, texts, pl.String).str.json_decode(_plain(dtype)).cast(dtype)
    return pl.Series(name, values, _plain(dtype)).cast(dtype)


def _plain(dtype: Any) -> Any:
    """The type that readers give a column in: a time is a number, and a name is text."""
    if isinstance(dtype, pl.List):
        return pl.List(_plain(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _plain(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return pl.String
    return pl.Int64 if isinstance(dtype, pl.Datetime) else dtype


def _log_id(file: str, session_id: str | None) -> int:
    """The same in every run and export, so that two readings of a file can be told."""
    return int.from_bytes(blake2b(f"{file}\0{session_id}".encode(), digest_size=8).digest()) >> 1


def decode(files: Iterable[LogFile]) -> Decoded:
    entries, probes = _Table(Entry, ENTRIES), _Table(ProbeEntry, PROBE_ENTRIES)
    sessions, skipped = [], []
    for file in files:
        name = printable(file.path)
        try:
            with open_bytes(file.path) as stream:
                source, log = recognise(name, stream)
                entries.add(name, source.read(log))
        except (CacheprobeError, OSError) as error:
            skipped.append(Skipped(name, reason(error), file.modified_ns))
            continue
        probes.add(name, log.probes)
        sessions.append(
            {
                **asdict(log.header),
                "log_id": _log_id(name, log.header.session_id),
                "agent": source.name,
                "file": name,
                "has_probe": any(probe.kind != "lookup" for probe in log.probes),
                "modified_at": file.modified_ns,
                "size_bytes": file.size,
                "malformed_lines": log.malformed_lines,
                "problems": log.problems,
                "side_calls": log.side_calls,
            }
        )
    log_ids = {session["file"]: session["log_id"] for session in sessions}
    columns = {name: [session.get(name) for session in sessions] for name in SESSION_FACTS}
    return Decoded(
        _frame(columns, SESSION_FACTS), entries.frame(log_ids), probes.frame(log_ids), skipped
    )
