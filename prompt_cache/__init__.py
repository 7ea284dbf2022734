"""A prefix-matching cache for LLM calls."""

from cacheprobe.prompt_cache.cache import PromptCache
from cacheprobe.prompt_cache.entry import Hit
from cacheprobe.prompt_cache.errors import FormatError, StoreError
from cacheprobe.prompt_cache.keys import cache_key
from cacheprobe.prompt_cache.metrics import Stats
from cacheprobe.prompt_cache.redis import RedisStore
from cacheprobe.prompt_cache.remote import RemoteStore
from cacheprobe.prompt_cache.sqlite import SQLiteStore

__all__ = [
    "FormatError",
    "Hit",
    "PromptCache",
    "RedisStore",
    "RemoteStore",
    "SQLiteStore",
    "Stats",
    "StoreError",
    "cache_key",
]
