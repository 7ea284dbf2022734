"""Time the prompt cache's lookups against two peers: python benchmarks/cache_lookup.py"""

import hashlib
import json
import random
import tempfile
import timeit
from functools import partial
from pathlib import Path

import diskcache

from cacheprobe.prompt_cache import PromptCache, SQLiteStore, cache_key

REQUEST = {"model": "claude-sonnet-4-5", "max_tokens": 1024, "temperature": 0}
OTHER_ENTRIES = 2000
ROUNDS = 15
ROUND_SECONDS = 0.02


def text(rng, characters):
    return "".join(rng.choices("etaoinshrdlu   \n", k=characters))


def conversation(length, seed=0):
    rng = random.Random(seed)
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": text(rng, 500)} for n in range(length)]
    for reply in messages[1::2]:
        reply["content"] = [{"type": "text", "text": reply["content"]}]
    return messages


def plain_key(messages):
    """The usual key: one hash over the whole request."""
    serialised = json.dumps([REQUEST, messages], sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(serialised.encode()).hexdigest()[:16]


PEER_KEYS = (plain_key, partial(cache_key, request=REQUEST))


def best_seconds(*contenders):
    """Take turns, so that other load on the machine slows all of them alike."""
    repeats = [max(1, int(ROUND_SECONDS / timeit.timeit(run, number=1))) for run in contenders]
    rounds = [
        [timeit.timeit(run, number=n) / n for run, n in zip(contenders, repeats, strict=True)]
        for _ in range(ROUNDS)
    ]
    return [min(times) for times in zip(*rounds, strict=True)]


def prefix_lookups(length):
    """Only the first message is cached, so that each side has to try every prefix."""
    messages = conversation(length)
    cache = PromptCache(ttl=None)
    cache.set(messages[:1], "reply", REQUEST)
    table = {plain_key(messages[:1]): "reply"}

    def rehash():
        return next(n for n in range(length, 0, -1) if plain_key(messages[:n]) in table)

    assert cache.get(messages, REQUEST).matched == rehash() == 1
    return lambda: cache.get(messages, REQUEST), rehash


def exact_hits(length, ours, theirs):
    """Alternate two entries: diskcache and we both have to record a change of LRU order."""
    pair = conversation(length, seed=1), conversation(length, seed=2)
    reply = text(random.Random(0), 1000)
    for messages in pair:
        ours.set(messages, reply, REQUEST)
        for key in PEER_KEYS:
            theirs.set(key(messages), reply, expire=3600)

    def with_ours():
        return [ours.get(messages, REQUEST).value for messages in pair]

    def with_theirs(key):
        return [theirs.get(key(messages)) for messages in pair]

    contenders = [with_ours, *(partial(with_theirs, key) for key in PEER_KEYS)]
    assert all(run() == [reply, reply] for run in contenders)
    return [seconds / len(pair) for seconds in best_seconds(*contenders)]


def main():
    lengths = (100, 300, 1000)
    times = best_seconds(*(run for length in lengths for run in prefix_lookups(length)))
    print("Longest prefix, in memory")
    print("messages  cacheprobe  per message  each prefix anew  speed-up")
    for length, ours, anew in zip(lengths, times[::2], times[1::2], strict=True):
        print(
            f"{length:8}  {ours * 1e3:7.2f} ms  {ours / length * 1e6:8.2f} µs"
            f"  {anew * 1e3:13.1f} ms  {anew / ours:7.0f}x"
        )

    print(f"\nExact hit on disk, among {OTHER_ENTRIES} other entries")
    print("messages  cacheprobe  diskcache LRU with json.dumps  with cache_key")
    with (
        tempfile.TemporaryDirectory() as folder,
        PromptCache(ttl=3600, max_entries=0, stores=[SQLiteStore(Path(folder, "db"))]) as ours,
        diskcache.Cache(folder, eviction_policy="least-recently-used") as theirs,
    ):
        for seed in range(OTHER_ENTRIES):
            messages = conversation(1, seed=-seed - 10)
            ours.set(messages, messages[0]["content"], REQUEST)
            theirs.set(plain_key(messages), messages[0]["content"], expire=3600)
        for length in (2, 10, 100, 1000):
            own, *peers = exact_hits(length, ours, theirs)
            columns = [f"{peer * 1e6:7.0f} µs, ratio {own / peer:.2f}" for peer in peers]
            print(f"{length:8}  {own * 1e6:7.0f} µs", *columns, sep="  ")


if __name__ == "__main__":
    main()
