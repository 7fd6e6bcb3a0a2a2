"""The contract between a store and the rest of the simulator: restore a state, run a function, capture its edits."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from actionproof.backends.schema import Table
from actionproof.backends.state import RowEdit, StateDiff
from actionproof.errors import DomainError

DEFAULT_NOW = "2027-01-04 09:00:00"


class ConstraintViolationError(Exception):
    """The store rejected a value or a write. The message is the store's own, and the agent receives it."""


class ForbiddenStatementError(DomainError):
    """A function attempted a change that the backend cannot capture or restore, such as a schema change."""


class LateWriteError(DomainError):
    """Another process wrote to the store between two calls, so no call can be credited with the write."""


class OpenTransactionError(DomainError):
    """Another process has a transaction open between two calls, so the store cannot be restored."""


class Transition[T](NamedTuple):
    """What a function returned, the row edits that it made in order, and the state after them."""

    result: T
    edits: tuple[RowEdit, ...]
    next_diff: StateDiff


class Backend(Protocol):
    """A private copy of a store, shared by all episodes of one domain.

    A backend never writes to its source. It has no current state that callers can observe: each call names the
    state to start from. Its methods are thread-safe.

    Two members are optional. `is_lazy = True` says that the copy is made on first use, so `Domain` does not read the
    schema when it is constructed. A method `read_loaded_state` replaces this module's function of that name.
    """

    @property
    def is_deterministic(self) -> bool:
        """Whether the store's clock is fixed and all its random values are counted by `random_call_count`.

        If not, every write runs a second time, to find its volatile values.
        """

    @property
    def random_call_count(self) -> int:
        """How many seeded random values the store has generated so far.

        If it increases during a call, the call is rerun with other seeds to find its volatile values.
        A backend that cannot seed its store's randomness keeps it at 0.
        """

    def get_schema(self) -> Sequence[Table]:
        """Return the tables whose rows are captured: the same objects on every call, ordered by `position`."""

    def execute_function[T](
        self,
        diff: StateDiff,
        function: Callable[[Any], T],
        seed: str = "",
        name: str = "",
        timeout_seconds: float = math.inf,
    ) -> Transition[T]:
        """Restore the state `diff`, call `function`, and capture the rows that it changed.

        Restore: the function sees the loaded store with exactly `diff` applied, whatever ran or failed before.
        Restoring fires no triggers or cascades. The next generated id depends on `diff` alone.

        Capture: the edits include those of triggers and cascades, and exclude writes that were rolled back or
        that changed no value. A change of key is a delete and an insert. `next_diff` equals
        `apply_edits(diff, edits)`. If the function raises, none of its writes is part of any state.

        Key origins: an insert is `GENERATED` if the store assigned its key, and `EXPLICIT` if the function did.
        Updates and deletes are `EXISTING`.

        Args:
            diff: The state to start from. It is not modified.
            function: Receives the store's native handle, such as a connection, valid until it returns. A commit
                or a rollback on the handle has no effect outside this call.
            seed: Seeds the store's randomness, together with `diff`, where the backend can control it.
            name: Identifies the function in error messages.
            timeout_seconds: The time limit for the function, including its queries.

        Returns:
            The function's result, its edits, and the resulting state.

        Raises:
            ConstraintViolationError: A constraint or data error escaped the function, a deferred constraint
                failed at its end, or `diff` itself violates a constraint. Inside the function, such errors have
                the driver's own types.
            ForbiddenStatementError: The function attempted a change that cannot be captured.
            DomainError: The function accessed an external database, even if it caught the error.
            LimitExceededError: The function exceeded `timeout_seconds` or the memory limit.
            BaseException: Anything else that the function raised, unchanged.
        """

    def can_restore(self, diff: StateDiff) -> bool:
        """Return whether `diff`, which fault injection built and no function produced, keeps unique values unique."""

    def get_fingerprint(self) -> str:
        """Return a hash of everything loaded that can affect a result. It is stable across calls and processes."""

    def close(self) -> None:
        """Release the copy, with its connections, processes and files. Idempotent; no other method may follow."""


class SharedBackend(Backend, Protocol):
    """A backend whose copy other processes open. `execute_function` also captures what they commit while it runs.

    It raises `LateWriteError` if they wrote since the previous call, and `OpenTransactionError` if they block it.
    """

    def get_placeholders(self) -> Mapping[str, str]:
        """Return the copy's location for a server's command: `database_url`, `database_path` or `directory`."""

    def hide_contents(self) -> AbstractContextManager[None]:
        """Make other processes' reads of the copy fail or find nothing, also on their open connections, in the block.

        A server whose replies stay the same does not use the copy. No other method is called in the block.
        """


def read_loaded_state[T](
    backend: Backend, function: Callable[[Any], T], seed: str, name: str, timeout_seconds: float
) -> Transition[T]:
    """Run a function that only reads, such as a task, so that its result depends on `seed` alone.

    This is `execute_function` on the loaded state. A backend whose restores change the order of unordered reads
    provides a method of this name instead.
    """
    read_function: Callable[..., Transition[T]] | None = getattr(backend, "read_loaded_state", None)
    if read_function:
        return read_function(function, seed, name, timeout_seconds)
    return backend.execute_function({}, function, seed, name, timeout_seconds)
