"""Join logs and exports that may hold the same file."""

import polars as pl

from cacheprobe.analysis.scan.batch import Scanned
from cacheprobe.analysis.schemas import Facts


def merge_readings(readings: list[Scanned]) -> Scanned:
    """A file counts once, as its newest reading has it; the last in the list wins a tie.

    A row that only an older reading holds is kept, so exports of different periods add up.
    """
    parts = [facts for facts, _ in readings if facts.sessions.height]
    facts = _merge(parts) if len(parts) > 1 else Facts.concat(parts)
    read = set(facts.sessions["file"])
    skipped = {s.file: s for _, skips in readings for s in skips if s.file not in read}
    return Scanned(facts, sorted(skipped.values()))


def _merge(readings: list[Facts]) -> Facts:
    number = pl.col("reading")
    sessions, requests, probes = (
        pl.concat(frame.with_columns(reading=n) for n, frame in enumerate(frames))
        for frames in zip(*readings, strict=True)
    )
    sessions = sessions.sort("modified_at", "size_bytes", number).with_row_index("age")
    ages = sessions.select("log_id", number, "age")

    def newest(rows: pl.DataFrame, time: str) -> pl.DataFrame:
        rows = rows.join(ages, on=["log_id", "reading"], maintain_order="left")
        is_newest = pl.col("age") == pl.col("age").max().over("log_id", time)
        return rows.filter(is_newest).drop("age", "reading").sort("log_id", "line")

    side_calls = pl.col("side_calls").explode().drop_nulls().unique(maintain_order=True)
    return Facts(
        sessions.group_by("log_id")
        .agg(
            pl.exclude("label", "side_calls").last(),
            pl.col("label").drop_nulls().last(),
            side_calls,
        )
        .select(readings[0].sessions.columns),
        newest(requests, "started_at"),
        newest(probes, "logged_at"),
    )
