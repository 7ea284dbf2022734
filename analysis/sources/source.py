"""What the pipeline needs to know about an agent."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from cacheprobe.analysis.sources.log import Log
from cacheprobe.analysis.sources.rows import Entry

Fix = Literal["freeze_prefix", "long_lifetime", "keep_warm", "no_switching"]


@dataclass(frozen=True)
class Source:
    name: str
    recognises: Callable[[Sequence[Mapping[str, Any]], str], bool]
    """Given a file's opening JSON objects and its path. Asked again with more, if none fits."""
    read: Callable[[Log], Iterable[Entry]]
    folders: Callable[[], Iterable[Path]] = tuple
    """The folders or files in which the agent keeps its logs. They need not exist."""
    actions: Mapping[Fix, str] = field(default_factory=dict)
    """How to make each fix in this agent. One that is left out has no setting."""
    remedies: Mapping[str, str] = field(default_factory=dict)
    """How to keep a part of the prefix still, by the part's name or else its layer."""
    probe: str | None = None
    """How to get the probe, where there is one. Without one, reports give no leads to follow."""
    unexplained: str = "Its logs do not say more, and there is no probe for it."
    """What would settle a miss that the logs leave unexplained, or why nothing would."""
    sections: Callable[[Log], Mapping[int, Mapping[str, str]]] | None = None
    """Where logs hold the system prompt: its sections' text, by the line of each request."""
    unread: Mapping[str, str | None] = field(default_factory=dict)
    """Globs of file names to pass over, each with the warning to give, if any."""
