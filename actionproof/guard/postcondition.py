"""What a user declares about a write, and the error that says that it could not be verified."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

type ToolFunction = Callable[..., Any]
type Arguments = Mapping[str, Any]
type UnverifiedStatus = Literal["not_applied", "partial", "unknown"]


@dataclass(frozen=True)
class Postcondition:
    """How to tell from the state whether one write tool did its work.

    Attributes:
        read_state: A function of the unguarded tools, by name, and the write's arguments. It returns everything that
            the write changes, and raises if that cannot be read. For an async tool it may be async.
        predicate: A function of the arguments, and of that state before and after the write.
        lock_key: A function of the arguments that names the state, such as an account's id. Writes with different
            lock keys run concurrently. By default each guarded write waits for all others, since one could
            otherwise be mistaken for another's effect.
        key_parameter: The name of the tool's idempotency key, if it has one.
    """

    read_state: Callable[[Mapping[str, ToolFunction], Arguments], Any]
    predicate: Callable[[Arguments, Any, Any], bool]
    lock_key: Callable[[Arguments], Hashable] | None = None
    key_parameter: str = "idempotency_key"


class WriteNotVerifiedError(Exception):
    """A guarded write's postcondition does not hold. The message is written for the agent to read.

    Attributes:
        status: `not_applied` if the state is unchanged, `partial` if it changed in another way than the
            postcondition requires, and `unknown` if it could not be read or the write may still happen.
    """

    def __init__(self, message: str, status: UnverifiedStatus) -> None:
        super().__init__(message, status)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])
