"""For each request, a sentence that says what in the log shows its cause."""

import polars as pl

from cacheprobe.analysis.ledger.causes import (
    HOW,
    IS_MISS,
    LAYER,
    MISS_RULES,
    PART,
    PREFIX_LAYERS,
    WITNESS,
)
from cacheprobe.analysis.schemas import collect
from cacheprobe.analysis.sources import SOURCES, without_probe

_PARTS_NAMED = 6
_CAUSE = pl.col("cause")
_WITNESSES = {"log": "the log shows", "probe": "the probe saw", "api": "the API reported"}
_NOUNS = {"system": "section ", "tools": "tool ", "params": "parameter "}


def _span(seconds: pl.Expr) -> pl.Expr:
    """A duration, exact enough to tell it from a lifetime that it just passed."""
    whole = seconds.ceil().cast(pl.Int64)
    hours, minutes, rest = whole // 3600, whole % 3600 // 60, whole % 60
    return pl.concat_str(
        pl.when(hours > 0).then(pl.format("{} h", hours)),
        pl.when(minutes > 0).then(pl.format("{} min", minutes)),
        pl.when((rest > 0) & (whole < 3660) | (whole == 0)).then(pl.format("{} s", rest)),
        separator=" ",
        ignore_nulls=True,
    )


def _seen(*layers: str) -> pl.Expr:
    """For example: the probe saw: tool grep added, section rules changed."""
    changes = pl.col("changes").list.filter(LAYER.is_in(layers))
    noun = pl.when((PART != LAYER) & (WITNESS != "api")).then(
        LAYER.replace_strict(_NOUNS, default="")
    )
    part = pl.concat_str(noun, PART, pl.lit(" "), HOW, ignore_nulls=True).str.strip_chars_end()
    parts = changes.list.eval(part).list.unique(maintain_order=True)
    witnesses = changes.list.eval(WITNESS.replace(_WITNESSES)).list.unique(maintain_order=True)
    more = parts.list.len().cast(pl.Int64) - _PARTS_NAMED
    return pl.when(parts.list.len() > 0).then(
        pl.format(
            "{}: {}{}",
            witnesses.list.join(" and "),
            parts.list.head(_PARTS_NAMED).list.join(", "),
            pl.when(more > 0).then(pl.format(" and {} more", more)).otherwise(pl.lit("")),
        )
    )


def _went(what: str, column: str) -> pl.Expr:
    old, new = pl.col(f"previous_{column}"), pl.col(column)
    return pl.when(old != new).then(pl.format(f"the {what} went from {{}} to {{}}", old, new))


def _by(column: str, texts: dict[str, str]) -> pl.Expr:
    return pl.col(column).replace_strict(texts, default=None, return_dtype=pl.String)


_BEYOND_ANY_PROBE = {
    agent: f"the log shows no change. {SOURCES[agent].unexplained}" for agent in without_probe()
}
_UNSEEN = {
    "none": "the log shows no change; a probe that covers this request would settle it",
    "blind": "the probe could not see the system prompt; cacheprobe's own would settle it",
    "partial": (
        "the probe saw no change, but had only part of the last request to compare with (as after "
        "a fork or a crash), or is not loaded last (see 'cacheprobe install --check')"
    ),
}

_EVIDENCE = {
    "not_cached": pl.format(
        "only {} of the previous request's {} prompt tokens were marked for caching",
        "previous_cached_tokens",
        "previous_prompt_tokens",
    ),
    "ttl_expired": pl.format(
        "idle for {}, past the cache's lifetime of {}",
        _span(pl.col("idle_s")),
        _span(pl.col("lifetime_s")),
    ),
    "model_switch": pl.coalesce(
        _went("model", "model"),
        _seen("model"),
        pl.lit("the provider changed, or one of the two requests names no model"),
    ),
    "prefix_change": _seen(*PREFIX_LAYERS),
    "thinking_change": pl.coalesce(_went("thinking level", "thinking"), _seen("thinking")),
    "history_edit": _seen("messages"),
    "branch": pl.format("it continues from line {}, not from the latest request", "previous_line"),
    "eviction": _by(
        "probe_view",
        {
            "v2": "no change seen: eviction, or outside the probe's view",
            "full": "the probe saw no change in tools, system prompt, history or parameters",
        },
    ),
    "unexplained": pl.coalesce(_by("agent", _BEYOND_ANY_PROBE), _by("probe_view", _UNSEEN)),
}
_NO_MISS = {
    "first_request": "no earlier request in this conversation",
    "compaction": "a compaction since the previous request replaced the history",
    "none": "nothing re-billed",
}


def with_evidence(requests: pl.DataFrame) -> pl.DataFrame:
    """Add `evidence` and `changed_parts`. Misses are few, so only they get text of their own."""
    main = pl.coalesce(pl.when(_CAUSE == name).then(text) for name, text in _EVIDENCE.items())
    others = (
        pl.when(fits & (_CAUSE != name)).then(
            pl.format(f"also fits {name} ({{}})", _EVIDENCE[name])
        )
        for name, fits in MISS_RULES.items()
    )
    misses = collect(
        requests.lazy()
        .with_row_index("row")
        .filter(IS_MISS)
        .select("row", evidence=pl.concat_str(main, *others, separator="; ", ignore_nulls=True))
    )
    plain = requests["cause"].replace_strict(_NO_MISS, default=None, return_dtype=pl.String)
    names = pl.col("changes").list.eval(PART).list.unique(maintain_order=True)
    return requests.with_columns(
        evidence=plain.scatter(misses["row"], misses["evidence"]),
        changed_parts=names.fill_null([]),
    )
