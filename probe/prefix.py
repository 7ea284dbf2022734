"""Fingerprint a request's prefix, and find where it departs from the previous one's."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from cacheprobe.probe.hashing import digest
from cacheprobe.probe.payload import Json, Request, blocks_of, plain

PARTS = ("system", "tools", "messages", "params")

# These keep a marker within a few KB, however long the conversation or the tool list.
_MAX_DIGESTS = 400
_MAX_NAMES_CHARS = 4000

# A tag that opens a line. Starting with the literal lets the search skip ahead.
_OPENING = re.compile(r"<(?<![^\n]<)([a-z][a-z0-9_-]{0,39})>\n")

Fingerprint = dict[str, Json]


class Inspection(NamedTuple):
    after: Fingerprint
    compared: list[str]
    changes: list[Json]


def inspect(request: Request, before: Fingerprint) -> Inspection:
    """Fingerprint a request, and say where it departs from the fingerprint `before`."""
    system, messages = request.system or [], request.messages or []
    system_blocks, count, blocks = _cached_extent(request)
    digests = [digest(plain(message)) for message in messages]
    prints = {
        "system": _system_print(system, system_blocks),
        "tools": _named((_tool_name(tool), plain(tool)) for tool in request.tools or []),
        "messages": {"count": count, "blocks": blocks, "stride": 1}
        | {"digests": _leading(messages, digests, count, blocks)},
        "params": _named(request.params or []),
    }
    after: Fingerprint = {p: prints[p] for p in PARTS if getattr(request, p) is not None}
    compared = [part for part in after if part in before]
    changes = []
    for part in compared:
        old = before[part]
        if part == "messages":
            changes += _message_changes(old, messages, digests, request.offset)
        elif part == "system" and old.get("blocks") != system_blocks:
            changes += _named_changes(part, old, _system_print(system, old.get("blocks")))
        else:
            changes += _named_changes(part, old, after[part])
    return Inspection(after, compared, changes)


def compact(fingerprint: Fingerprint) -> Fingerprint:
    """Return a fingerprint as a marker stores it."""
    hashes = {part: dict(fields) for part, fields in fingerprint.items()}
    for part, fields in hashes.items():
        if part == "messages":
            stride = math.ceil(fields["count"] / _MAX_DIGESTS) or 1
            fields.update(stride=stride, digests=_pooled(fields["digests"], stride))
        elif len(msgspec.json.encode(fields["names"])) > _MAX_NAMES_CHARS:
            del fields["names"]
    return hashes


def _cached_extent(request: Request) -> tuple[int | None, int, int]:
    """Count the system blocks (None: all), messages and last message's blocks that can be cached.

    An edit beyond them costs nothing.
    """
    system, messages = request.system or [], request.messages or []
    marked = _through_last_marker(messages) if request.stops_at_marker else 0
    head = system + (request.tools or [])
    if request.stops_at_marker and not marked and _through_last_marker(head):
        return _through_last_marker(system), 0, 0
    count = marked or len(messages)
    last = blocks_of(messages[count - 1].get("content")) if count else []
    return None, count, (marked and _through_last_marker(last)) or len(last)


def _through_last_marker(items: list[Any]) -> int:
    for count in range(len(items), 0, -1):
        item = items[count - 1]
        if isinstance(item, dict) and (
            item.get("cache_control") or _through_last_marker(blocks_of(item.get("content")))
        ):
            return count
    return 0


def _named(pairs: Iterable[tuple[str, Any]]) -> Json:
    """Return one digest of the whole, and one for each name."""
    names: dict[str, str] = {}
    for name, value in pairs:
        names[name] = digest([names[name], value] if name in names else value)
    return {"all": digest(names), "names": list(names.items())}


def _system_print(system: list[Any], blocks: int | None) -> Json:
    cached = [plain(block) for block in system[:blocks]]
    text = "\n".join(b if isinstance(b, str) else b.get("text", digest(b)) for b in cached)
    sections = ((name, body) for name, body in _sections(text) if body)
    return _named(sections) | {"all": digest(cached), "blocks": blocks}


def _sections(text: str) -> Iterator[tuple[str, str]]:
    """Split text at its outermost <name> … </name> sections. What lies between them has no name."""
    done = 0
    for match in _OPENING.finditer(text):
        name, start = match[1], match.start()
        closing = f"\n</{name}>"
        if start >= done and (end := text.find(closing, start)) >= 0:
            yield "" if done else "preamble", text[done:start].strip()
            done = end + len(closing)
            yield name, text[start:done]
    yield "", text[done:].strip()


def _tool_name(tool: Json) -> str:
    definition = tool.get("function") or tool.get("custom") or tool
    return str(definition.get("name") or tool.get("type", ""))


def _leading(messages: list[Json], digests: list[str], count: int, blocks: int) -> list[str]:
    """Return `count` digests, with the last message cut after `blocks`: it may have grown since."""
    kept = digests[:count]
    if 0 < count <= len(messages):
        last = messages[count - 1]
        if len(content := blocks_of(last.get("content"))) > blocks:
            kept[-1] = digest(plain(last | {"content": content[:blocks]}))
    return kept


def _pooled(digests: list[str], stride: int) -> list[str]:
    """Return one digest for each run of `stride` messages."""
    if stride == 1:
        return digests
    return [digest(digests[start : start + stride]) for start in range(0, len(digests), stride)]


def _named_changes(part: str, before: Json, after: Json) -> list[Json]:
    def change(kind: str, name: str = "") -> Json:
        fields = {"part": part, "kind": part == "tools" and kind, "name": name}
        return {key: value for key, value in fields.items() if value}

    if before["all"] == after["all"]:
        return []
    if "names" not in before:
        return [change("changed")]
    old, now = dict(before["names"]), dict(after["names"])
    return [
        change("added" if name not in old else "changed" if name in now else "removed", name)
        for name in now | old
        if old.get(name) != now.get(name)
    ] or [change("order")]


def _message_changes(
    before: Json, messages: list[Json], digests: list[str], offset: int
) -> list[Json]:
    stride = before["stride"]
    now = _pooled(_leading(messages, digests, before["count"], before["blocks"]), stride)
    run = next((i for i, old in enumerate(before["digests"]) if now[i : i + 1] != [old]), None)
    if run is None:
        return []
    index = offset + run * stride
    if stride > 1:
        return [{"part": "messages", "within": [index, index + stride - 1]}]
    message = messages[run] if run < len(messages) else {}
    role = message.get("role") or message.get("type")
    return [{"part": "messages", "index": index} | ({"role": role} if role else {})]
