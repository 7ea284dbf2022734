import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheprobe.prompt_cache import PromptCache
from cacheprobe.prompt_cache.singleflight import Singleflight
from tests.prompt_cache.parts import Engine, chat

CALLERS = 100


@pytest.fixture
def crowd(monkeypatch):
    """Call from many threads, and hold the first engine call until all have joined it."""
    joined = threading.Semaphore(0)
    join = Singleflight._join
    monkeypatch.setattr(Singleflight, "_join", lambda *args: (join(*args), joined.release())[0])

    def run(cache, engine):
        calls = []

        def call(hit):
            calls.append(hit)
            if len(calls) == 1:
                assert all(joined.acquire(timeout=30) for _ in range(CALLERS))
            return engine(len(calls))

        with ThreadPoolExecutor(CALLERS) as pool:
            futures = [pool.submit(cache.get_or_call, chat("a"), call) for _ in range(CALLERS)]
        return len(calls), [future.exception() or future.result() for future in futures]

    return run


def test_threads_make_one_call_and_each_get_a_copy(crowd):
    cache = PromptCache(max_entries=0)  # With nothing stored, only the flight can share it.
    calls, replies = crowd(cache, lambda _: ["reply"])
    assert (calls, replies) == (1, [["reply"]] * CALLERS)
    assert len(set(map(id, replies))) == CALLERS
    assert (cache.stats.lookups, cache.stats.calls_saved) == (CALLERS, CALLERS - 1)


def test_an_error_reaches_every_thread(crowd):
    cache, error = PromptCache(), ConnectionError()

    def fail(_):
        raise error

    assert crowd(cache, fail) == (1, [error] * CALLERS)
    assert cache.get_or_call(chat("a"), Engine()) == "reply 1"


def test_an_interrupt_stops_only_its_own_thread(crowd):
    def interrupted_once(call):
        if call == 1:
            raise KeyboardInterrupt
        return "reply"

    calls, replies = crowd(PromptCache(), interrupted_once)
    assert (calls, replies.count("reply")) == (2, CALLERS - 1)


def test_a_reply_that_cannot_be_copied_is_not_shared(crowd):
    _, replies = crowd(PromptCache(), lambda _: iter("xyz"))
    assert [list(reply) for reply in replies] == [list("xyz")] * CALLERS


def test_different_requests_run_side_by_side():
    cache, both = PromptCache(), threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as pool:
        places = pool.map(lambda text: cache.get_or_call([text], lambda hit: both.wait()), "ab")
    assert sorted(places) == [0, 1]


def test_a_call_may_ask_for_itself():
    cache = PromptCache()

    async def inner(hit):
        return cache.get_or_call(["a"], lambda hit: cache.get_or_call(["a"], Engine()))

    outer = cache.aget_or_call(["a"], lambda hit: cache.aget_or_call(["a"], inner))
    assert asyncio.run(outer) == "reply 1"


class Gate:
    """An async engine that answers once it is opened."""

    def __init__(self, cache, error=None):
        self.cache, self.error, self.calls = cache, error, 0
        self.entered, self.opened, self.cancelled = (asyncio.Event() for _ in range(3))

    async def __call__(self, hit):
        self.calls += 1
        number = self.calls
        self.entered.set()
        try:
            await self.opened.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        if self.error:
            raise self.error
        return number

    async def start(self, count):
        self.entered.clear()
        asks = [self.cache.aget_or_call(["a"], self, tags="docs") for _ in range(count)]
        tasks = [asyncio.create_task(ask) for ask in asks]
        await asyncio.wait_for(self.entered.wait(), 30)
        return tasks

    async def finish(self, tasks):
        self.opened.set()
        return await asyncio.gather(*tasks, return_exceptions=True)


@pytest.mark.parametrize("error", [None, ConnectionError()])
@pytest.mark.parametrize("kinds", [[], ["sqlite"]])
def test_tasks_share_one_call_and_its_outcome(connect, kinds, error):
    gate = Gate(PromptCache(max_entries=0, stores=map(connect, kinds)), error)

    async def main():
        return await gate.finish(await gate.start(CALLERS))

    assert asyncio.run(main()) == [error or 1] * CALLERS
    assert gate.calls == 1


@pytest.mark.parametrize("cancelled", [0, 1], ids=["the first", "a later one"])
def test_a_cancelled_waiter_leaves_the_rest(cancelled):
    gate = Gate(PromptCache())

    async def main():
        tasks = await gate.start(3)
        victim = tasks.pop(cancelled)
        victim.cancel()
        await asyncio.wait([victim])
        return victim.cancelled(), await gate.finish(tasks)

    assert asyncio.run(main()) == (True, [1, 1])


def test_the_call_is_cancelled_with_its_last_waiter():
    gate = Gate(PromptCache(failure_ttl=60))

    async def main():
        for task in await gate.start(2):
            task.cancel()
        await asyncio.wait_for(gate.cancelled.wait(), 30)
        return await gate.finish(await gate.start(1))

    assert asyncio.run(main()) == [2]


def test_no_one_joins_a_call_that_began_before_an_invalidation():
    gate = Gate(PromptCache())

    async def main():
        before = await gate.start(2)
        gate.cache.invalidate("docs")
        return await gate.finish(before + await gate.start(2))

    assert asyncio.run(main()) == [1, 1, 2, 2]
    assert gate.cache.get(["a"]).value == 2
