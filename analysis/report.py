"""The five-part report."""

from collections.abc import Iterable
from typing import get_args

from cacheprobe.analysis.dataset import Dataset
from cacheprobe.analysis.errors import CacheprobeError
from cacheprobe.analysis.render.blocks import Block
from cacheprobe.analysis.render.document import Document
from cacheprobe.analysis.render.report import report_blocks
from cacheprobe.analysis.sections.breakdown import By
from cacheprobe.analysis.sections.findings import Findings, findings
from cacheprobe.analysis.settings import Thresholds
from cacheprobe.analysis.when import Duration, parse_duration


class Report(Document):
    """Print it, show it in Jupyter, or take `to_dict()` or `render(format)`."""

    _title = "Prompt cache report"
    _numbers: Findings

    def __init__(self, numbers: Findings) -> None:
        self._numbers = numbers

    def _blocks(self) -> Iterable[Block]:
        return report_blocks(self._numbers)


def report(
    data: Dataset,
    *,
    by: By | None = None,
    max_gap: Duration = Thresholds.max_gap_s,
    min_turns: int = Thresholds.min_turns,
    go: float = Thresholds.go,
    no_go: float = Thresholds.no_go,
) -> Report:
    """Compute the report. `go` and `no_go` are shares from 0 to 1; `by` adds a breakdown."""
    if by is not None and by not in get_args(By):
        raise CacheprobeError(f"cannot break down by '{by}': choose from {', '.join(get_args(By))}")
    limits = Thresholds(parse_duration(max_gap), min_turns, go, no_go)
    return Report(findings(data, limits, by))
