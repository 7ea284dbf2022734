"""Random histories, compared with a plain dict."""

import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from cacheprobe.prompt_cache import PromptCache, RemoteStore, SQLiteStore
from tests.prompt_cache.parts import Clock, seen

CONVERSATIONS = st.sampled_from(["a", "ab", "abc", "abcd", "ax", "b"]).map(tuple)
MODELS = st.sampled_from(["one", "one", "one", "two"])
TAGS = st.sampled_from(["x", "y"])

# Each gives the cache's options, and how many entries the whole of it holds.
LAYOUTS = {
    "memory": lambda folder: ({"max_entries": 3}, 3),
    "disk": lambda folder: (
        {"max_entries": 0, "stores": [SQLiteStore(folder / "db", max_entries=3)]},
        3,
    ),
    "three tiers": lambda folder: (
        {
            "max_entries": 1,
            "max_lag": 3,
            "stores": [SQLiteStore(folder / "db", max_entries=2), RemoteStore(folder / "team")],
        },
        math.inf,
    ),
}


class CacheAgainstDict(RuleBasedStateMachine):
    def __init__(self, layout, folder):
        super().__init__()
        self.folder = folder
        self.options, self.capacity = layout(folder)
        self.clock = Clock()
        self.rows = {}  # Least recently used first.
        self.replies = iter(range(10**6))

    @initialize(refresh=st.booleans())
    def start(self, refresh):
        self.refresh = refresh
        self.open()

    def open(self):
        self.cache = PromptCache(ttl=10, refresh=self.refresh, clock=self.clock, **self.options)

    def keep(self, wanted):
        before = len(self.rows)
        self.rows = {key: row for key, row in self.rows.items() if wanted(row)}
        return before - len(self.rows)

    def store(self, key, value, ttl=10, tags=()):
        self.rows.pop(key, None)
        self.rows[key] = {"value": value, "ttl": ttl, "ends": self.clock() + ttl, "tags": tags}
        if len(self.rows) > self.capacity:
            del self.rows[next(iter(self.rows))]

    def find(self, model, messages):
        for length in range(len(messages), 0, -1):
            if row := self.rows.pop((model, messages[:length]), None):
                self.rows[model, messages[:length]] = row
                if self.refresh:
                    row["ends"] = self.clock() + row["ttl"]
                return row["value"], length, len(messages)
        return None

    @rule(
        model=MODELS,
        messages=CONVERSATIONS,
        ttl=st.sampled_from([2, 10, math.inf]),
        tags=st.sets(TAGS),
    )
    def set(self, model, messages, ttl, tags):
        value = next(self.replies)
        self.cache.set(messages, value, {"model": model}, ttl=ttl, tags=tags)
        self.store((model, messages), value, ttl, tags)

    @rule(model=MODELS, messages=CONVERSATIONS)
    def get(self, model, messages):
        assert seen(self.cache.get(messages, {"model": model})) == self.find(model, messages)

    @rule(model=MODELS, messages=CONVERSATIONS)
    def get_or_call(self, model, messages):
        expected, fresh = self.find(model, messages), next(self.replies)

        def call(hit):
            assert seen(hit) == expected
            return fresh

        reply = self.cache.get_or_call(messages, call, {"model": model})
        if expected and expected[1] == len(messages):
            assert reply == expected[0]
        else:
            assert reply == fresh
            self.store((model, messages), fresh)

    @rule(seconds=st.sampled_from([1, 2, 8]))
    def wait(self, seconds):
        self.clock.now += seconds
        self.keep(lambda row: self.clock() < row["ends"])

    @rule(model=MODELS, messages=CONVERSATIONS)
    def delete(self, model, messages):
        self.cache.delete(messages, {"model": model})
        self.rows.pop((model, messages), None)

    @rule(tag=TAGS)
    def invalidate(self, tag):
        assert self.cache.invalidate(tag) >= self.keep(lambda row: tag not in row["tags"])

    @rule()
    def save_and_start_anew(self):
        path = self.folder / "saved.json"
        assert self.cache.save(path) == len(self.rows)
        self.cache.clear()
        self.open()
        assert self.cache.load(path) == len(self.rows)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_cache_behaves_like_the_model(layout, tmp_path):
    run_state_machine_as_test(
        lambda: CacheAgainstDict(LAYOUTS[layout], Path(tempfile.mkdtemp(dir=tmp_path))),
        settings=settings(
            max_examples=25, stateful_step_count=60, derandomize=True, deadline=None, database=None
        ),
    )
