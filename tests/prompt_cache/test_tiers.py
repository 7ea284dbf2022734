import pytest
from redis import Redis

from cacheprobe.prompt_cache import PromptCache, RemoteStore, SQLiteStore
from tests.prompt_cache.parts import SHARED_KINDS, chat, seen


@pytest.fixture
def over(connect, clock):
    """Make a cache on stores of some kinds, with a memory tier of its own."""
    return lambda *kinds, **options: PromptCache(
        stores=[connect(kind) for kind in kinds], clock=clock, **options
    )


def test_a_hit_is_promoted_with_its_remaining_lifetime(over, clock):
    over("s3", ttl=100).set(chat("a"), 1)
    clock.now += 90
    reader = over("sqlite", "redis", "s3", ttl=5000)
    assert seen(reader.get(chat("a", "b"))) == (1, 1, 2)
    over("s3").clear()
    for wait, found in [(9, (1, 1, 1)), (1, None)]:
        clock.now += wait
        for cache in (reader, over("sqlite"), over("redis")):
            assert seen(cache.get(chat("a"))) == found


def test_the_longest_prefix_wins_whichever_tier_holds_it(over):
    for kind, length in [("sqlite", 1), ("redis", 3), ("folder", 2)]:
        over(kind).set(chat(*"abcd"[:length]), kind)
    assert seen(over("sqlite", "redis", "folder").get(chat(*"abcd"))) == ("redis", 3, 4)


@pytest.mark.parametrize(
    ("remove", "result", "survivor"),
    [
        (lambda cache: cache.invalidate("docs"), 1, (2, 1, 1)),
        (lambda cache: cache.delete(chat("a")), None, (2, 1, 1)),
        (lambda cache: cache.clear(), 2, None),
    ],
)
def test_removal_reaches_every_tier(over, remove, result, survivor):
    cache = over(*SHARED_KINDS)
    cache.set(chat("a"), 1, tags=["docs"])
    cache.set(chat("b"), 2, tags=["code"])
    assert remove(cache) == result
    for view in (cache, *map(over, SHARED_KINDS)):
        assert (view.get(chat("a")), seen(view.get(chat("b")))) == (None, survivor)


def test_a_promoted_copy_keeps_its_tags(over):
    over("redis").set(chat("a"), 1, tags=["docs"])
    reader = over("sqlite", "redis")
    assert reader.get(chat("a"))
    reader.invalidate("docs")
    assert reader.get(chat("a")) is None


@pytest.mark.parametrize("refresh", [False, True])
def test_another_processs_memory_lags_by_max_lag_at_most(over, clock, refresh):
    other = over("redis", max_lag=30, refresh=refresh)
    other.set(chat("a"), 1, tags=["docs"])
    over("redis").invalidate("docs")
    clock.now += 29
    assert other.get(chat("a"))
    clock.now += 1
    assert other.get(chat("a")) is None
    assert other.stats.expirations == 0


def test_a_hit_in_memory_refreshes_the_other_tiers(over, clock):
    cache = over(*SHARED_KINDS, ttl=10, refresh=True)
    cache.set(chat("a"), 1)
    for _ in range(2):
        clock.now += 9
        cache.get(chat("a"))
    assert [seen(over(kind).get(chat("a"))) for kind in SHARED_KINDS] == [(1, 1, 1)] * 4


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (lambda cache: cache.invalidate("docs"), None),
        (lambda cache: cache.set(chat("a"), "new"), ("new", 1, 1)),
    ],
)
def test_a_promotion_does_not_undo_a_change_that_overtook_it(over, tmp_path, clock, change, found):
    pending = [change]

    class Overtaken(SQLiteStore):
        def find(self, *args):
            entry = super().find(*args)
            while pending:
                pending.pop()(cache)
            return entry

    over("sqlite").set(chat("a"), "old", tags=["docs"])
    cache = PromptCache(stores=[Overtaken(tmp_path / "cache.db")], clock=clock)
    assert cache.get(chat("a")).value == "old"
    assert seen(cache.get(chat("a"))) == found


def count_queries(kind, store, monkeypatch):
    queries = []
    if kind == "sqlite":
        store._db.set_trace_callback(lambda sql: "json_each" in sql and queries.append(sql))
        return queries
    from s3fs import S3FileSystem

    owner, name = (Redis, "execute_command") if kind == "redis" else (S3FileSystem, "_call_s3")
    send = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **kw: (queries.append(a), send(*a, **kw))[1])
    return queries


@pytest.mark.parametrize(("kind", "most"), [("sqlite", 1), ("redis", 1), ("s3", 3)])
@pytest.mark.parametrize(("opening", "matched"), [("a", 20), ("b", None)])
def test_a_long_lookup_takes_no_more_queries(connect, monkeypatch, kind, most, opening, matched):
    store = connect(kind)
    cache = PromptCache(stores=[store], max_entries=0)
    for length in (5, 10, 20):
        cache.set(["a"] * length, length)
    queries = count_queries(kind, store, monkeypatch)
    hit = cache.get([opening] * 500)
    assert (hit and hit.matched) == matched
    assert 1 <= len(queries) <= most


def test_redis_drops_entries_by_itself_and_keeps_other_keys(over, redis, place):
    cache = over("redis", ttl=100)
    cache.set(chat("a"), 1)
    with Redis.from_url(redis.url) as client:
        (name,) = client.keys(f"{place}:v1:*")
        assert 0 < client.pttl(name) <= 100_000
        client.set(f"{place}:v1:theirs", "kept")
        assert cache.clear() == 1
        assert client.get(f"{place}:v1:theirs") == b"kept"


@pytest.mark.parametrize("kind", [SQLiteStore, RemoteStore])
def test_a_relative_path_stays_where_it_was_opened(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cache = PromptCache(max_entries=0, stores=[kind("a #1?/store")])
    cache.set(["a"], 1)
    cache.close()
    monkeypatch.chdir(tmp_path / "a #1?")
    assert seen(cache.get(["a"])) == (1, 1, 1)
