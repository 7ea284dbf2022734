"""Replay an unbranched pi session through the prompt cache, at the times that it logged.

python benchmarks/cache_replay.py SESSION.jsonl
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from cacheprobe.prompt_cache import PromptCache

SENT_FIELDS = ("role", "content", "toolCallId", "isError")


@dataclass(frozen=True)
class Call:
    seconds: float
    messages: list
    request: dict
    prompt_tokens: int
    cache_read_tokens: int
    completed: bool


def read_calls(path):
    """Yield each billed request. The log has no system prompt or tools: they count as constant."""
    history, thinking = [], None
    for line in path.read_bytes().splitlines():
        entry = json.loads(line)
        thinking = entry.get("thinkingLevel", thinking)
        if entry["type"] != "message":
            continue
        message = entry["message"]
        usage = message.get("usage", {})
        if prompt := sum(usage.get(kind, 0) for kind in ("input", "cacheRead", "cacheWrite")):
            yield Call(
                seconds=message["timestamp"] / 1000,
                messages=history.copy(),
                request={"model": message["model"], "thinking": thinking},
                prompt_tokens=prompt,
                cache_read_tokens=usage["cacheRead"],
                completed=message["stopReason"] not in ("aborted", "error"),
            )
        history.append({name: message[name] for name in SENT_FIELDS if name in message})


def replay(calls, ttl):
    """Return the cache's stats, and the prompt tokens that its prefix hits covered."""
    now, covered = 0, 0
    cache = PromptCache(ttl=ttl, clock=lambda: now)
    for call in calls:
        now = call.seconds
        hit = cache.get(call.messages, call.request)
        if hit and not hit.full:
            covered += hit.value
        if call.completed:
            cache.set(call.messages, call.prompt_tokens, call.request)
    return cache.stats, covered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("session", type=Path)
    calls = list(read_calls(parser.parse_args().session))
    if not calls:
        parser.error("the session has no billed request")
    prompt = sum(call.prompt_tokens for call in calls)
    read = sum(call.cache_read_tokens for call in calls)
    print(f"{len(calls)} requests, {prompt:,} prompt tokens")
    print(f"The provider's own cache served {read / prompt:.1%} of them.")
    for ttl in (300, 3600, None):
        stats, covered = replay(calls, ttl)
        print(
            f"ttl={ttl}: {stats.full_hits} full hits ({stats.full_hit_rate:.1%}), "
            f"{stats.prefix_hits} prefix hits ({stats.prefix_hit_rate:.1%}) covering "
            f"{covered / prompt:.1%} of prompt tokens, {stats.misses} misses"
        )


if __name__ == "__main__":
    main()
