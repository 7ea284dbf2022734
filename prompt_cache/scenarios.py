"""Six short scenarios that show the cache at work."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from cacheprobe.prompt_cache.cache import PromptCache
from cacheprobe.prompt_cache.entry import Hit

_SYSTEM = {"role": "system", "content": "Answer with a number."}
_QUESTION = [_SYSTEM, {"role": "user", "content": "What is 2 + 2?"}]
_FOLLOW_UP = {"role": "user", "content": "And times 3?"}


@dataclass(frozen=True)
class Scenario:
    name: str
    expected: str
    observed: str

    @property
    def passed(self) -> bool:
        return self.observed == self.expected


def run() -> list[Scenario]:
    """Run the scenarios on a real cache. Its clock is moved by hand, so nothing waits."""
    return [
        Scenario("Miss, then write", "miss, then full hit 2/2: 4", _miss_then_write()),
        Scenario("The same messages", "full hit 2/2: 4", _look_up(_QUESTION)),
        Scenario("One more message", "prefix hit 2/3: 4", _look_up([*_QUESTION, _FOLLOW_UP])),
        Scenario("A different prefix", "miss", _look_up([_FOLLOW_UP, _QUESTION[1]])),
        Scenario("TTL of 300 s", "full hit 2/2: 4 at 299 s, miss at 300 s", _expiry()),
        Scenario("Save and reload", "full hit 2/2: 4", _save_and_reload()),
    ]


def _describe(hit: Hit | None) -> str:
    if hit is None:
        return "miss"
    return f"{'full' if hit.full else 'prefix'} hit {hit.matched}/{hit.total}: {hit.value}"


def _answered(cache: PromptCache) -> PromptCache:
    cache.set(_QUESTION, "4")
    return cache


def _miss_then_write() -> str:
    cache = PromptCache()
    before = _describe(cache.get(_QUESTION))
    return f"{before}, then {_describe(_answered(cache).get(_QUESTION))}"


def _look_up(messages: list[dict[str, str]]) -> str:
    return _describe(_answered(PromptCache()).get(messages))


def _expiry() -> str:
    times = [0]
    cache = _answered(PromptCache(ttl=300, clock=lambda: times[-1]))
    seen = []
    for second in (299, 300):
        times.append(second)
        seen.append(f"{_describe(cache.get(_QUESTION))} at {second} s")
    return ", ".join(seen)


def _save_and_reload() -> str:
    reloaded = PromptCache()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cache.json")
        _answered(PromptCache()).save(path)
        reloaded.load(path)
    return _describe(reloaded.get(_QUESTION))
