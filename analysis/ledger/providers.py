"""How long each family of models keeps a cache, and what it charges for it.

Prices are multiples of the uncached input price. They only fill gaps: a price in the log, the
user's file or genai-prices comes first. Sources, as of August 2026:

    https://platform.claude.com/docs/en/build-with-claude/prompt-caching
    https://developers.openai.com/api/docs/guides/prompt-caching
    https://ai.google.dev/gemini-api/docs/caching (states no lifetime)
    https://api-docs.deepseek.com/guides/kv_cache ("hours to days", best effort)
    pi 1.10's model catalogue, for the multiples of all but Claude
"""

import re
from typing import NamedTuple

import polars as pl

LONG_LIFETIME_S = 3600
LONG_WRITE = 2.0


class Family(NamedTuple):
    pattern: str
    lifetime_s: int
    write: float
    read: float | None


CLAUDE = Family("claude", 300, 1.25, 0.1)
FAMILIES = (
    CLAUDE,
    Family(r"gpt-(5\.([6-9]|\d\d)|5-[6-9]\b|[6-9]|[12]\d\b)", 1800, 1.25, 0.1),  # from GPT-5.6 on
    Family("gpt-5", 300, 1.0, 0.1),
    Family("gemini", 300, 1.0, 0.1),
    Family("deepseek", 3600, 1.0, 0.03),
    Family("", 300, 1.0, None),
)


def family_of(model: str | None) -> Family:
    return next(f for f in FAMILIES if re.search(f.pattern, model or "", re.IGNORECASE))


def is_claude(model: pl.Expr) -> pl.Expr:
    return _is_of(CLAUDE, model)


def lifetime_s(model: pl.Expr) -> pl.Expr:
    *named, rest = FAMILIES
    lifetimes = (pl.when(_is_of(family, model)).then(family.lifetime_s) for family in named)
    return pl.coalesce(*lifetimes, rest.lifetime_s).cast(pl.Float64)


def _is_of(family: Family, model: pl.Expr) -> pl.Expr:
    """Matches the pattern once for each distinct model, not once for each request."""
    distinct = model.unique(maintain_order=True)
    members = distinct.filter(distinct.cast(pl.String).str.contains(f"(?i){family.pattern}"))
    return model.is_in(members.implode()).fill_null(False)
