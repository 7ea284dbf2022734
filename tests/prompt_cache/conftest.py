import secrets

import pytest

from cacheprobe.prompt_cache import RedisStore, RemoteStore, SQLiteStore
from tests import servers
from tests.prompt_cache.parts import Clock


@pytest.fixture(scope="session")
def redis():
    with servers.redis_server() as server:
        yield server


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def place():
    """A name that no other test uses on the shared servers."""
    return secrets.token_hex(6)


@pytest.fixture
def connect(request, tmp_path, place):
    """Open a store of a kind. Two of one kind see the same entries, as two processes would."""

    def open_store(kind):
        if kind == "sqlite":
            return SQLiteStore(tmp_path / "cache.db")
        if kind == "folder":
            return RemoteStore(tmp_path / "registry")
        server = request.getfixturevalue(kind)
        if kind == "redis":
            return RedisStore(server.url, prefix=place, timeout=20)
        return RemoteStore(f"s3://{server.bucket}/{place}", timeout=20, **server.options)

    return open_store
