"""What a user can choose: which files and requests, and the verdict's thresholds."""

from dataclasses import dataclass
from datetime import datetime

from cacheprobe.analysis.errors import CacheprobeError
from cacheprobe.analysis.sources import SOURCES


@dataclass(frozen=True)
class Selection:
    since: datetime | None = None
    exclude: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    start: datetime | None = None
    end: datetime | None = None
    projects: tuple[str, ...] = ()
    models: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if unknown := set(self.agents) - SOURCES.keys():
            known = ", ".join(sorted(SOURCES))
            raise CacheprobeError(f"unknown agent '{min(unknown)}': choose from {known}")
        if self.start and self.end and self.start >= self.end:
            raise CacheprobeError(
                "--from must come before --to; a date means the start of that day"
            )


@dataclass(frozen=True)
class Thresholds:
    max_gap_s: float = 1800
    min_turns: int = 200
    go: float = 0.5
    no_go: float = 0.3

    def __post_init__(self) -> None:
        if not 0 <= self.no_go < self.go <= 1:
            raise CacheprobeError("--no-go must be below --go, and both between 0% and 100%")
        if self.min_turns < 0:
            raise CacheprobeError("--min-turns cannot be negative")
