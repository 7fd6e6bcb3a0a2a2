"""Locks that threads and the tasks of any event loop can share."""

import threading
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

ALL_STATE = object()  # the lock key that excludes every other


class LockQueue:
    """Grants each lock key to one holder at a time, in order of arrival."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._requests: dict[Future[None], Hashable] = {}  # holders and waiters, in order

    @contextmanager
    def request_lock(self, key: Hashable) -> Iterator[Future[None]]:
        """Yield a future that completes when `key` is granted. Leaving the block releases or withdraws it."""
        grant: Future[None] = Future()
        grant.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it
        with self._mutex:
            self._requests[grant] = key
            self._grant_free_keys()
        try:
            yield grant
        finally:
            with self._mutex:
                del self._requests[grant]
                self._grant_free_keys()

    def _grant_free_keys(self) -> None:
        earlier_keys: set[Hashable] = set()
        for grant, key in self._requests.items():
            is_blocked = bool(earlier_keys) if key is ALL_STATE else key in earlier_keys
            if not is_blocked and not grant.done():
                grant.set_result(None)
            if key is ALL_STATE:
                return
            earlier_keys.add(key)
