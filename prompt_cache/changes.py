"""Tells slow work that what it is about to store was replaced or invalidated meanwhile."""

import threading
from collections.abc import Iterable
from weakref import WeakSet

Change = tuple[str, str | None]  # ("digest", digest), ("tag", tag), or ("tag", None) for all.


class Watch:
    """The changes that this process has made since the watch began."""

    def __init__(self) -> None:
        self.seen: set[Change] = set()

    def outdates(self, digest: str, tags: Iterable[str]) -> bool:
        fatal = [("digest", digest), ("tag", None), *(("tag", tag) for tag in tags)]
        return not self.seen.isdisjoint(fatal)


class Changes:
    def __init__(self) -> None:
        self._watches: WeakSet[Watch] = WeakSet()
        self._lock = threading.Lock()

    def watch(self) -> Watch:
        watch = Watch()
        with self._lock:
            self._watches.add(watch)
        return watch

    def announce(self, change: Change) -> None:
        with self._lock:
            for watch in self._watches:
                watch.seen.add(change)
