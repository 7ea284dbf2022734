"""Read the model and the token counts out of a reply, streamed or not."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from cacheprobe.probe.payload import Json


class Reply(NamedTuple):
    model: str | None
    usage: dict[str, int] | None
    """In pi's terms, where `input` leaves out what was read from the cache or written to it."""


def read_reply(body: bytes) -> Reply:
    model = None
    counts: Json = {}
    for document in _documents(body):
        # Messages and Responses streams wrap the reply in an event; a later count replaces one.
        reply = document.get("message") or document.get("response") or document
        if isinstance(reply, dict) and isinstance(usage := reply.get("usage"), dict):
            model = reply.get("model") or model
            counts |= {key: value for key, value in usage.items() if value is not None}
    return Reply(model, _pi_usage(counts))


def _documents(body: bytes) -> Iterator[Json]:
    if body.lstrip().startswith(b"{"):
        texts = [body]
    else:
        texts = [line.removeprefix(b"data:") for line in body.splitlines() if b'"usage"' in line]
    for text in texts:
        with suppress(ValueError, msgspec.DecodeError):  # A stream can be closed in mid-line.
            yield msgspec.json.decode(text, type=Json)


def _pi_usage(counts: Json) -> dict[str, int] | None:
    prompt = counts.get("prompt_tokens", counts.get("input_tokens"))
    if prompt is None:
        return None
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details")
    if details or "prompt_tokens" in counts:  # OpenAI's total includes the cached tokens.
        details = details or {}
        read = details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens", 0)
        write = details.get("cache_write_tokens") or 0
        prompt -= read + write
    else:
        read = counts.get("cache_read_input_tokens", 0)
        write = counts.get("cache_creation_input_tokens", 0)
    output = counts.get("completion_tokens", counts.get("output_tokens", 0))
    usage = {"input": prompt, "output": output, "cacheRead": read, "cacheWrite": write}
    usage["totalTokens"] = sum(usage.values())
    if (
        long_write := counts.get("cache_creation", {}).get("ephemeral_1h_input_tokens")
    ) is not None:
        usage["cacheWrite1h"] = long_write
    return usage
