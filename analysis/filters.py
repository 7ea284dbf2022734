"""Apply a selection: to files before they are read, and to requests after classification."""

from fnmatch import fnmatchcase

import polars as pl

from cacheprobe.analysis.schemas import Facts
from cacheprobe.analysis.settings import Selection


def keeps_file(selection: Selection, path: str, modified_ns: int | None = None) -> bool:
    """A glob matches the whole path, its end, or a folder on it."""
    since = selection.since
    if since and modified_ns is not None and modified_ns < since.timestamp() * 1e9:
        return False
    globs = (glob.rstrip("/") for glob in selection.exclude)
    patterns = (start + glob + end for glob in globs for start in ("", "*/") for end in ("", "/*"))
    return not any(fnmatchcase(path, pattern) for pattern in patterns)


def chosen_logs(selection: Selection, facts: Facts) -> Facts:
    """The rules for files, applied once the agent is known and exports are in."""
    sessions = facts.sessions
    files = sessions.select("file", pl.col("modified_at").cast(pl.Int64)).iter_rows()
    kept = sessions.filter(pl.Series([keeps_file(selection, *f) for f in files], dtype=pl.Boolean))
    if selection.agents:
        kept = kept.filter(pl.col("agent").is_in(selection.agents))
    return facts if kept.height == sessions.height else facts.of_logs(kept["log_id"])


def in_period(selection: Selection, column: str) -> list[pl.Expr]:
    time, start, end = pl.col(column), selection.start, selection.end
    return ([time >= start] if start else []) + ([time < end] if end else [])


def request_rules(
    selection: Selection, sessions: pl.DataFrame, requests: pl.DataFrame
) -> list[pl.Expr]:
    """What a request must meet to be kept. Empty if all are."""
    rules = in_period(selection, "started_at")
    if selection.projects:
        projects = _matches(sessions["project"], selection.projects)
        logs = sessions.filter(pl.col("project").is_in(projects))["log_id"]
        rules.append(pl.col("log_id").is_in(logs.implode()))
    if selection.models:
        rules.append(pl.col("model").is_in(_matches(requests["model"], selection.models)))
    return rules


def _matches(names: pl.Series, patterns: tuple[str, ...]) -> list[str]:
    """The names that a glob matches, whole or after a slash; failing that, anywhere within."""
    distinct = names.drop_nulls().unique().to_list()

    def matching(*globs: str) -> list[str]:
        return [n for n in distinct if any(fnmatchcase(n.lower(), g.lower()) for g in globs)]

    trimmed = (pattern.rstrip("/") or pattern for pattern in patterns)
    return [name for p in trimmed for name in matching(p, f"*/{p}") or matching(f"*{p}*")]
