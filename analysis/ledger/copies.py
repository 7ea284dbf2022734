"""A fork repeats its parent's lines. Each counts once, in the oldest file."""

import polars as pl

from cacheprobe.analysis.sources.rows import REPLAYED

_TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_NO_OWN_KEY = pl.col("copy_key").is_null()

SIDE_CALL_KEY = pl.struct("entry_id", "started_at", *_TOKENS).hash()
REQUEST_KEY = (
    pl.when(_NO_OWN_KEY)
    .then(SIDE_CALL_KEY)
    .when(pl.col("copy_key") != REPLAYED)
    .then(pl.col("copy_key").hash())
)
PROBE_KEY = pl.struct("entry_id", "logged_at", pl.col("kind").cast(pl.String)).hash()


def oldest_first(sessions: pl.DataFrame) -> pl.DataFrame:
    return sessions.sort("started_at", pl.col("file").cast(pl.String), "log_id", nulls_last=True)


def split_copies(
    rows: pl.DataFrame, sessions: pl.DataFrame, key: pl.Expr
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the originals, in the order of `sessions`, and their copies. Both gain `key`.

    Each column is taken out of `rows` as it is done, so the table is never in memory twice.
    """
    ranks = pl.int_range(sessions.height, eager=True)
    rank = pl.col("log_id").replace_strict(sessions["log_id"], ranks)
    order = rows.select(pl.arg_sort_by(rank, "line")).to_series()
    keys = rows.select(key=key).to_series().rechunk().gather(order)
    is_original = keys.is_first_distinct() & keys.is_not_null()
    places = order.filter(is_original), order.filter(~is_original)
    sides = [keys.filter(is_original)], [keys.filter(~is_original)]
    for name in rows.columns:
        column = rows.drop_in_place(name).rechunk()  # in one piece, it is far quicker to gather
        for side, place in zip(sides, places, strict=True):
            side.append(column.gather(place))
    originals, copies = map(pl.DataFrame, sides)
    return originals, copies
