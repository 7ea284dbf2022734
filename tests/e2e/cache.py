"""A prefix cache that shares no code with the probe, and knows why each request missed."""

import hashlib
import json
from dataclasses import dataclass
from itertools import accumulate

LIFETIMES_S = {"5m": 300, "1h": 3600}
USD_PER_MTOK = {"input": 3, "output": 15, "cacheRead": 0.3, "cacheWrite": 3.75}
LONG_WRITE_USD_PER_MTOK = 6
SMALLEST_MISS = 1024


@dataclass
class Block:
    cause: str  # What a miss that starts at this block is put down to.
    text: str
    ttl: str | None = None  # Set where the cache is written.


@dataclass
class Bill:
    input: int
    read: int
    write: int
    long_write: int
    cause: str
    rebilled: int
    output: int = 20

    @property
    def prompt(self):
        return self.input + self.read + self.write

    @property
    def usd(self):
        return (
            self.input * USD_PER_MTOK["input"]
            + self.output * USD_PER_MTOK["output"]
            + self.read * USD_PER_MTOK["cacheRead"]
            + (self.write - self.long_write) * USD_PER_MTOK["cacheWrite"]
            + self.long_write * LONG_WRITE_USD_PER_MTOK
        ) / 1e6


def messages_blocks(body):
    """Anthropic's order is tools, system, messages, and only marked positions are stored."""

    def blocks(cause, content, label=""):
        for item in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            fields = dict(item)
            marker = fields.pop("cache_control", None)
            yield Block(cause, label + json.dumps(fields), marker and marker.get("ttl", "5m"))

    return [
        Block("model_switch", body["model"]),
        *blocks("prefix_change", body.get("tools", [])),
        *blocks("prefix_change", body.get("system", [])),
        Block("prefix_change", json.dumps(body.get("tool_choice"))),
        Block("thinking_change", json.dumps([body.get("thinking"), body.get("output_config")])),
        *(b for m in body["messages"] for b in blocks("history_edit", m["content"], m["role"])),
    ]


def openai_blocks(body):
    """OpenAI stores every position by itself."""
    items = body.get("messages") or body["input"]
    return [
        Block("model_switch", body["model"], "5m"),
        Block("prefix_change", json.dumps([body.get("tools"), body.get("instructions")]), "5m"),
        *(
            Block("prefix_change" if is_prompt else "history_edit", json.dumps(item), "5m")
            for item in items
            for is_prompt in [item.get("role") in ("system", "developer")]
        ),
    ]


class PrefixCache:
    def __init__(self, clock):
        self._clock = clock
        self._stored = {}  # A prefix's hash: when it was last used, and its lifetime.
        self._previous = None

    def evict(self):
        self._stored.clear()

    def bill(self, blocks):
        now = self._clock.now()
        keys = list(accumulate((block.text for block in blocks), _chain, initial=""))
        tokens = list(accumulate((len(block.text) // 4 for block in blocks), initial=0))
        marks = {end: block.ttl for end, block in enumerate(blocks, 1) if block.ttl}
        cached = max(marks, default=0)
        self._stored = {k: v for k, v in self._stored.items() if now - v[0] <= v[1]}
        hit = max((end for end in range(cached + 1) if keys[end] in self._stored), default=0)

        for key in self._stored.keys() & keys[: hit + 1]:
            self._stored[key] = (now, self._stored[key][1])
        for end, ttl in marks.items():
            self._stored.setdefault(keys[end], (now, LIFETIMES_S[ttl]))

        read, write = tokens[hit], tokens[cached] - tokens[hit]
        long_end = max((end for end, ttl in marks.items() if ttl == "1h"), default=0)
        cause, rebilled = self._truth(blocks, tokens[-1], read, now)
        self._previous = (blocks, tokens[-1], now + LIFETIMES_S[marks.get(cached, "5m")])
        long_write = max(tokens[long_end] - read, 0)
        return Bill(tokens[-1] - read - write, read, write, long_write, cause, rebilled)

    def _truth(self, blocks, prompt, read, now):
        if self._previous is None:
            return "first_request", 0
        old_blocks, old_prompt, expiry = self._previous
        rebilled = min(prompt, old_prompt) - read
        if rebilled <= SMALLEST_MISS:
            return "none", 0
        if now > expiry:
            return "ttl_expired", rebilled
        for old, new in zip(old_blocks, blocks, strict=False):
            if old.text != new.text:
                return ("prefix_change" if old.cause != new.cause else new.cause), rebilled
        return "eviction", rebilled


def _chain(key, text):
    return hashlib.sha256((key + text).encode()).hexdigest()
