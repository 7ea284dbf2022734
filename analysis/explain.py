"""One session's timeline."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq

import polars as pl

from cacheprobe.analysis.dataset import Dataset, build
from cacheprobe.analysis.errors import CacheprobeError
from cacheprobe.analysis.render.blocks import Block
from cacheprobe.analysis.render.document import Document
from cacheprobe.analysis.render.timeline import SectionDiff, timeline_blocks
from cacheprobe.analysis.scan.files import expanded, open_bytes
from cacheprobe.analysis.sections.findings import SCHEMA_VERSION
from cacheprobe.analysis.sections.tallies import tally
from cacheprobe.analysis.sections.timeline import Timeline, steps
from cacheprobe.analysis.settings import Selection
from cacheprobe.analysis.sources import SOURCES, recognise

_MATCHES_LISTED = 10
_LINES_SHOWN = 3
_LINES_COMPARED = 200
_CHARS_SHOWN = 130
_CHARS_BEFORE = 30


class Explanation(Document):
    """Print it, show it in Jupyter, or take `to_dict()`, which holds no prompt text."""

    _title = "Session timeline"
    _numbers: Timeline

    def __init__(self, numbers: Timeline) -> None:
        self._numbers = numbers

    def _blocks(self) -> Iterable[Block]:
        return timeline_blocks(self._numbers, _section_diffs(self._numbers))


def explain(data: Dataset, session: str | os.PathLike[str] = "last") -> Explanation:
    """The timeline of one session in `data`: by its id or a prefix, its file, or "last"."""
    alone = only_session(data, os.fspath(session))
    about = alone.sessions.select("agent", "session_id", "project", "file").row(0, named=True)
    return Explanation(
        Timeline(SCHEMA_VERSION, **about, totals=tally(alone.requests), steps=steps(alone.requests))
    )


def only_session(data: Dataset, wanted: str) -> Dataset:
    """On its own, a fork shows the requests that it copied too."""
    facts = data._facts().of_logs(find_session(data.sessions, wanted)["log_id"])
    return build(facts, replace(data._provenance, selection=Selection()))


def find_session(sessions: pl.DataFrame, wanted: str) -> pl.DataFrame:
    if wanted == "last":
        has_requests = pl.col("requests") + pl.col("duplicate_requests") > 0
        is_main = ~pl.col("session_id").cast(pl.String).str.contains("/").fill_null(False)
        found = sessions.sort(has_requests, is_main, "modified_at", maintain_order=True).tail(1)
    else:
        matches = (sessions.filter(rule) for rule in _ways_to_name(wanted))
        found = next((match for match in matches if match.height), sessions.clear())
    # A log that was moved is in an export twice, and only one of the two owns the requests.
    if (
        found["session_id"].n_unique() == 1
        and (owners := found.filter(pl.col("requests") > 0)).height
    ):
        found = owners
    if found.is_empty():
        raise CacheprobeError(f"no session matches '{wanted}' among {sessions.height:,} read")
    if found.height > 1:
        listing = found.head(_MATCHES_LISTED).select("session_id", "file").iter_rows()
        error = CacheprobeError(f"'{wanted}' matches {found.height:,} sessions; name one of them:")
        for session_id, file in listing:
            error.add_note(f"  {session_id}  {file}")
        raise error
    return found


def _ways_to_name(wanted: str) -> Iterator[pl.Expr]:
    """The most exact first. A subagent's id is its parent's, a slash, and its own."""
    session_id, file = (pl.col(name).cast(pl.String) for name in ("session_id", "file"))
    yield (file == wanted) | (file == os.path.realpath(expanded(wanted)))
    yield session_id == wanted
    yield session_id.str.contains(
        f"^{'[^/]*/'.join(map(pl.escape_regex, wanted.split('/')))}[^/]*$"
    )
    yield session_id.str.contains(f"/{wanted}", literal=True)


def _section_diffs(timeline: Timeline) -> dict[int, list[SectionDiff]]:
    """Read from the log itself, since no table holds prompt text. The log may be gone."""
    source = SOURCES.get(timeline.agent)
    prompts: Mapping[int, Mapping[str, str]] = {}
    if source and source.sections:
        with suppress(OSError, CacheprobeError), open_bytes(timeline.file) as stream:
            prompts = source.sections(recognise(timeline.file, stream)[1])
    return {
        step.line: list(_diffs(prompts[step.previous_line], prompts[step.line]))
        for step in timeline.steps
        if step.misses and step.previous_line and {step.previous_line, step.line} <= prompts.keys()
    }


def _diffs(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[SectionDiff]:
    for name in {**before, **after} if before else ():
        old, new = (
            prompt[name].split("\n") if name in prompt else [] for prompt in (before, after)
        )
        if old == new:
            continue
        same = _in_common(old, new)
        old, new = old[same : same + _LINES_COMPARED], new[same : same + _LINES_COMPARED]
        edits = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        _, old_from, old_to, new_from, new_to = next(e for e in edits if e[0] != "equal")
        old, new = old[old_from:old_to][:_LINES_SHOWN], new[new_from:new_to][:_LINES_SHOWN]
        shared = _in_common(old[0], new[0]) if old and new else 0
        yield SectionDiff(name, same + 1, _excerpts(old, shared), _excerpts(new, shared))


def _in_common(old: Sequence[str], new: Sequence[str]) -> int:
    return sum(1 for _ in takewhile(bool, map(eq, old, new)))


def _excerpts(lines: list[str], differs_at: int) -> list[str]:
    """Cut long lines, the first one so that the difference shows."""
    skip = differs_at - _CHARS_BEFORE
    if lines and skip > _CHARS_BEFORE:
        lines = [f"...{lines[0][skip:]}", *lines[1:]]
    return [text if len(text) <= _CHARS_SHOWN else f"{text[:_CHARS_SHOWN]}..." for text in lines]
