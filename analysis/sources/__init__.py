"""One reader for each agent. A reader knows a format, and never decides what a miss is."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

import msgspec

from cacheprobe.analysis.errors import CacheprobeError
from cacheprobe.analysis.sources.claude_code import CLAUDE_CODE
from cacheprobe.analysis.sources.codex import CODEX
from cacheprobe.analysis.sources.log import MAX_LINE_BYTES, Line, Log, read_lines
from cacheprobe.analysis.sources.oh_my_pi import OH_MY_PI
from cacheprobe.analysis.sources.openclaw import OPENCLAW
from cacheprobe.analysis.sources.pi import PI
from cacheprobe.analysis.sources.recorder import RECORDER
from cacheprobe.analysis.sources.source import Source

# The first to recognise a file reads it, so dialects come before pi.
_IN_ORDER = (
    RECORDER,
    OH_MY_PI,
    OPENCLAW,
    PI,
    CLAUDE_CODE,
    CODEX,
)
SOURCES = {source.name: source for source in _IN_ORDER}

_OPENING_LINES = 1000
_OBJECTS_AT_ONCE = 6  # a dialect shares its header, and shows only in the entries below it
_OBJECT = msgspec.json.Decoder(dict[str, Any])


def without_probe(agents: Iterable[str] = SOURCES) -> list[str]:
    """The agents among these for which no probe exists."""
    return [name for name in agents if not (name in SOURCES and SOURCES[name].probe)]


def recognise(path: str, stream: IO[bytes]) -> tuple[Source, Log]:
    """Tell from its opening lines who wrote a file."""
    lines = read_lines(stream)
    seen: list[Line] = []

    def opening_lines() -> Iterator[Line]:
        size = 0
        for line in islice(lines, _OPENING_LINES):
            seen.append(line)
            yield line
            if (size := size + len(line or b"")) > MAX_LINE_BYTES:
                return

    opening: list[dict[str, Any]] = []
    objects = Log(path, opening_lines()).decode(_OBJECT)
    while more := [value for _, value in islice(objects, _OBJECTS_AT_ONCE)]:
        opening += more
        for source in SOURCES.values():
            if source.recognises(opening, path):
                return source, Log(path, chain(seen, lines))
    raise CacheprobeError(_why_unknown(seen))


def _why_unknown(lines: list[Line]) -> str:
    if not lines:
        return "it is empty"
    first = lines[0] or b""
    if first.startswith((BOM_UTF16_LE, BOM_UTF16_BE, b"{\0", b"\0{")):
        return "it is UTF-16, and logs must be UTF-8"
    return "not a session log of a known agent"
