import socket
import sqlite3
import stat
from contextlib import closing

import fsspec
import pytest
from redis import Redis

from cacheprobe.prompt_cache import (
    FormatError,
    PromptCache,
    RedisStore,
    RemoteStore,
    SQLiteStore,
    StoreError,
    cache_key,
)
from tests import servers
from tests.prompt_cache.parts import Engine, chat, seen


def sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, parameters).fetchall()


@pytest.fixture
def rewrite(request, tmp_path, place):
    """Change the bytes that a store holds for a key, behind its back."""

    def change(kind, key, damage):
        if kind == "sqlite":
            path = tmp_path / "cache.db"
            [(data,)] = sql(path, "SELECT data FROM entries WHERE key = ?", key)
            sql(path, "UPDATE entries SET data = ? WHERE key = ?", damage(data), key)
        elif kind == "redis":
            with Redis.from_url(request.getfixturevalue(kind).url) as client:
                name = f"{place}:v1:{key}"
                client.hset(name, "data", damage(client.hget(name, "data")))
        else:
            server = request.getfixturevalue(kind)
            fs = fsspec.filesystem("s3", **server.options)
            (path,) = [path for path in fs.find(f"{server.bucket}/{place}") if f"{key}_" in path]
            fs.pipe_file(path, damage(fs.cat_file(path)))

    return change


@pytest.mark.parametrize("kind", ["sqlite", "redis", "s3"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: data.replace(b"long", b"lung"), lambda data: data[:-1], lambda data: b""],
    ids=["one letter", "cut short", "empty"],
)
def test_a_corrupt_entry_is_a_counted_miss(connect, rewrite, kind, damage):
    cache = PromptCache(max_entries=0, stores=[connect(kind)])
    cache.set(chat("a"), "short")
    cache.set(chat("a", "b"), "long")
    rewrite(kind, cache_key(chat("a", "b")), damage)
    assert cache.get_or_call(chat("a", "b"), lambda hit: f"after {hit.value}") == "after short"
    assert seen(cache.get(chat("a", "b"))) == ("after short", 2, 2)
    assert (cache.stats.corrupt_entries, cache.stats.store_errors) == (1, 0)


def test_a_redis_key_of_another_type_is_a_counted_miss(connect, redis, place):
    cache = PromptCache(stores=[connect("redis")])
    with Redis.from_url(redis.url) as client:
        client.set(f"{place}:v1:{cache_key(['a'])}", "text")
    assert (cache.get(["a"]), cache.stats.corrupt_entries) == (None, 1)


def newer_database(path):
    SQLiteStore(path).close()
    sql(path, "PRAGMA user_version = 2")


def cut_database(path):
    SQLiteStore(path).close()
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda path: path.write_text("my notes\n" * 100), "not a database"),
        (lambda path: path.write_text("x"), "not a database"),
        (lambda path: sql(path, "CREATE TABLE orders (id)"), "not a prompt cache"),
        (cut_database, "malformed"),
        (newer_database, "format 2.*Upgrade"),
    ],
)
def test_a_bad_database_is_refused_and_left_alone(tmp_path, make, problem):
    path = tmp_path / "cache.db"
    make(path)
    before = path.read_bytes()
    with pytest.raises(FormatError, match=rf"cache\.db.*{problem}"):
        SQLiteStore(path)
    assert path.read_bytes() == before


def test_a_folder_is_no_database(tmp_path):
    with pytest.raises(StoreError, match="cannot open"):
        SQLiteStore(tmp_path)


@pytest.mark.parametrize("kind", ["sqlite", "redis", "folder"])
def test_a_store_of_a_newer_release_is_not_written(connect, redis, place, tmp_path, kind, caplog):
    PromptCache(stores=[connect(kind)]).set(["a"], "theirs")
    cache = PromptCache(stores=[connect(kind)])

    def set_version(version):
        if kind == "sqlite":
            sql(tmp_path / "cache.db", f"PRAGMA user_version = {version}")
        elif kind == "redis":
            Redis.from_url(redis.url).set(f"{place}:format", version)
        else:
            (tmp_path / "registry/cacheprobe-format").write_text(str(version))

    set_version(2)
    cache.set(["a"], "ours")
    with pytest.raises(StoreError, match="format 2"):
        cache.clear()
    assert "Upgrade cacheprobe" in caplog.text
    set_version(1)
    assert PromptCache(stores=[connect(kind)]).get(["a"]).value == "theirs"


@pytest.fixture(params=["refuses", "hangs"])
def dead_port(request):
    with socket.socket() as listener:
        listener.bind((servers.LOOPBACK, 0))
        if request.param == "hangs":
            listener.listen()
        yield listener.getsockname()[1]


@pytest.mark.parametrize("kind", ["redis", "s3"])
def test_a_tier_that_is_down_costs_one_warning(dead_port, connect, kind, caplog, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    address = f"{servers.LOOPBACK}:{dead_port}"
    if kind == "redis":
        dead = RedisStore(f"redis://{address}", timeout=0.1)
    else:
        options = servers.S3(f"http://{address}", "key", "secret", pid=0).options
        dead = RemoteStore("s3://bucket/cache", timeout=0.1, **options)
    cache, engine = PromptCache(stores=[dead, connect("sqlite")]), Engine()
    assert [cache.get_or_call(["a"], engine, tags="docs") for _ in "12"] == ["reply 1"] * 2
    assert (cache.stats.store_errors, len(caplog.records)) == (1, 1)

    with pytest.raises(StoreError, match="could not remove"):
        cache.invalidate("docs")
    assert cache.get(["a"]) is None


def test_a_tier_is_used_again_once_it_is_back(clock):
    (port,) = servers.free_ports(1)
    with servers.redis_server(port) as server:
        cache = PromptCache(max_entries=0, stores=[RedisStore(server.url)], clock=clock)
        cache.set(["a"], 1)
    assert cache.get(["a"]) is None
    with servers.redis_server(port) as back, Redis.from_url(back.url) as client:
        client.config_set("requirepass", server.url.partition("//:")[2].partition("@")[0])
        for wait, found in [(29, None), (1, (2, 1, 1))]:
            clock.now += wait
            cache.set(["a"], 2)
            assert seen(cache.get(["a"])) == found


def test_a_locked_database_costs_a_warning(tmp_path, caplog):
    cache = PromptCache(stores=[SQLiteStore(tmp_path / "db", timeout=0.05)])
    with closing(sqlite3.connect(tmp_path / "db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert cache.get_or_call(["a"], Engine()) == "reply 1"
    assert "database is locked" in caplog.text


def test_a_deletion_that_the_registry_ignores_is_an_error(connect, monkeypatch):
    cache = PromptCache(stores=[connect("folder")])
    cache.set(["a"], 1, tags="docs")
    monkeypatch.setattr(fsspec.get_filesystem_class("file"), "rm", lambda *_: None)
    with pytest.raises(StoreError, match="1 of 1 objects were not deleted"):
        cache.invalidate("docs")


def test_files_are_private(tmp_path):
    folder = tmp_path / "new"
    cache = PromptCache(stores=[SQLiteStore(folder / "db"), RemoteStore(folder / "registry")])
    cache.set(["a"], 1)
    cache.save(folder / "saved.json")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    assert modes == {"new": 0o700, "registry": 0o700} | dict.fromkeys(
        ["db", "db-wal", "db-shm", "saved.json"], 0o600
    )
