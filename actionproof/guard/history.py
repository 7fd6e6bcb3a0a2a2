"""What a guard remembers between calls, so that a repeated call never doubles a write."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from actionproof.guard.locks import ALL_STATE

MAX_STORED_REPLIES = 10_000

type WriteIdentity = tuple[str, str]  # a tool's name, and its arguments without the idempotency key


@dataclass(slots=True)
class UnsettledWrite:
    """A write that was sent and may have changed the state, but is not verified.

    Attributes:
        key: Its idempotency key, if the tool takes one.
        state_before: The state that its postcondition compares with.
        lock_key: Names the state that it writes.
        is_outdated: Whether another write to that state has been sent since, whose effect could pass for this one's.
    """

    key: str | None
    state_before: Any
    lock_key: Hashable
    is_outdated: bool = False


class WriteHistory:
    """The unsettled writes of one guard, and the replies of recent verified ones. It is thread-safe."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._unsettled: dict[WriteIdentity, UnsettledWrite] = {}  # never evicted, since that would allow a duplicate
        self._replies: OrderedDict[tuple[WriteIdentity, str], Any] = OrderedDict()

    def find_unsettled(self, identity: WriteIdentity) -> UnsettledWrite | None:
        with self._mutex:
            return self._unsettled.get(identity)

    def record_send(self, identity: WriteIdentity, write: UnsettledWrite) -> None:
        """Remember that `write` is about to be sent, which outdates the other unsettled writes to its state."""
        with self._mutex:
            for other in self._unsettled.values():
                shares_state = other.lock_key == write.lock_key or ALL_STATE in (other.lock_key, write.lock_key)
                if other is not write and shares_state:
                    other.is_outdated = True
            self._unsettled[identity] = write

    def remove_unsettled(self, identity: WriteIdentity) -> None:
        with self._mutex:
            del self._unsettled[identity]

    def find_reply(self, identity: WriteIdentity, caller_key: str | None) -> tuple[Any] | None:
        """Return the reply of the verified write that the caller sent with this key, in a 1-tuple, or None."""
        with self._mutex:
            if caller_key and (identity, caller_key) in self._replies:
                return (self._replies[identity, caller_key],)
            return None

    def store_reply(self, identity: WriteIdentity, caller_key: str | None, reply: Any) -> None:
        """Remember a verified write's reply, if the caller chose its key and so may send it again."""
        with self._mutex:
            if caller_key:
                self._replies[identity, caller_key] = reply
                if len(self._replies) > MAX_STORED_REPLIES:
                    self._replies.popitem(last=False)
