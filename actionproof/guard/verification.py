"""The logic of one guarded write.

It is a generator that yields each operation that may block, and is sent its result or thrown its exception. So the
same code serves sync and async tools.
"""

import copy
import json
import logging
from collections.abc import Callable, Generator, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from actionproof.guard.history import UnsettledWrite, WriteHistory, WriteIdentity
from actionproof.guard.postcondition import (
    Arguments,
    Postcondition,
    ToolFunction,
    UnverifiedStatus,
    WriteNotVerifiedError,
)
from actionproof.guard.replies import ReplyKind

MAX_REPLY_CHARACTERS = 300
VERIFIED_REPLY = '{"ok":"verified"}'

logger = logging.getLogger("actionproof.guard")


class Sleep(NamedTuple):
    """The operation of waiting."""

    seconds: float


type Operation = Callable[[], Any] | Sleep
type Steps[T] = Generator[Operation, Any, T]


@dataclass(frozen=True)
class GuardConfig:
    """The arguments of `guard_tools` that every write shares."""

    tools: Mapping[str, ToolFunction]
    consistency_delay_seconds: float
    max_attempts: int
    request_approval: Callable[[Any], Any] | None
    classify_reply: Callable[[Any], ReplyKind]
    generate_key: Callable[[], str]


class Response(NamedTuple):
    """What a tool returned, or the exception that it raised."""

    kind: ReplyKind
    value: Any


@dataclass
class GuardedWrite:
    """One call of a guarded tool.

    Attributes:
        tool_name: For messages.
        send: Calls the tool with the given idempotency key.
        arguments: The call's arguments, without the key.
        accepts_key: Whether the tool takes an idempotency key.
        caller_key: The key that the caller passed, if any.
        lock_key: Names the state that it writes.
    """

    tool_name: str
    send: Callable[[str | None], Any]
    arguments: Arguments
    accepts_key: bool
    caller_key: str | None
    lock_key: Hashable
    postcondition: Postcondition
    config: GuardConfig
    history: WriteHistory

    def run_steps(self) -> Steps[Any]:
        """Make the write and verify it. The caller holds its lock.

        Returns:
            The tool's successful reply, or `VERIFIED_REPLY` if the write is verified and there is none.

        Raises:
            WriteNotVerifiedError: The postcondition does not hold.
        """
        identity = (self.tool_name, json.dumps(_canonicalize(self.arguments)))
        if known_reply := self.history.find_reply(identity, self.caller_key):
            return known_reply[0]
        write = self.history.find_unsettled(identity)
        if write and not self.accepts_key:
            reply = yield from self._verify_without_sending(write)
        elif write:
            reply = yield from self._resume_with_key(identity, write)
        else:
            key = (self.caller_key or self.config.generate_key()) if self.accepts_key else None
            write = UnsettledWrite(key, (yield from self._read_initial_state()), self.lock_key)
            self.history.record_send(identity, write)  # before sending, in case this call is cancelled
            try:
                reply = yield from self._send_until_verified(write)
            except WriteNotVerifiedError as error:
                if error.status == "not_applied":
                    self.history.remove_unsettled(identity)
                raise
        self.history.remove_unsettled(identity)
        self.history.store_reply(identity, self.caller_key, reply)
        return reply

    def _read_initial_state(self) -> Steps[Any]:
        try:
            return copy.deepcopy((yield from self._read_state()))
        except Exception as error:
            logger.info("%s, not sent: read_state raised %s", self.tool_name, type(error).__name__)
            description = f"was not sent, because reading the state raised {type(error).__name__}"
            raise self._make_error("unknown", description) from error

    def _resume_with_key(self, identity: WriteIdentity, write: UnsettledWrite) -> Steps[Any]:
        """Send an unsettled write again under its first key."""
        if write.is_outdated:
            write.state_before = yield from self._read_initial_state()
        self.history.record_send(identity, write)
        try:
            return (yield from self._send_until_verified(write))
        except WriteNotVerifiedError as error:
            if write.is_outdated and error.status == "not_applied":  # its effect may be part of the newer baseline
                raise self._make_error("unknown", "may have taken effect in an identical earlier call") from error
            raise

    def _send_until_verified(self, write: UnsettledWrite) -> Steps[Any]:
        for attempt_number in range(1, self.config.max_attempts + 1):
            response = yield from self._call_tool(partial(self.send, write.key))
            needed_approval = response.kind == "pending"
            status = yield from self._check_state(write)
            # A postcondition that held already shows nothing about a write that may still be in flight.
            if status or (response.kind != "ok" and self._held_before(write)):
                response, status = yield from self._await_write(write, response)
            logger.info(
                "%s, attempt %d: reply %s, state %s",
                self.tool_name,
                attempt_number,
                response.kind,
                status or "verified",
            )
            if status is None:
                return (yield from self._get_success_reply(write, response))
            if response.kind == "pending":
                raise self._make_error("unknown", "was accepted, but awaits approval or processing", response)
            is_denied = needed_approval and response.kind == "error"  # a retry would ask the approver again
            if is_denied or status == "unknown" or (status == "partial" and write.key is None):
                break
        assert status
        raise self._make_error(status, _STATUS_DESCRIPTIONS[status], response)

    def _await_write(
        self, write: UnsettledWrite, response: Response
    ) -> Steps[tuple[Response, UnverifiedStatus | None]]:
        """Give an unverified write every chance to show: ask for approval, then wait out the consistency delay."""
        if self.config.request_approval and not isinstance(response.value, Exception):
            decision = yield from self._call_tool(partial(self.config.request_approval, response.value))
            # An exception or None does not say that the request is closed, so the write stays pending.
            if response.kind == "pending" and decision.value is not None and not isinstance(decision.value, Exception):
                response = decision
                if decision.kind == "ok" and (yield from self._check_state(write)) is None:
                    return response, None
        yield Sleep(self.config.consistency_delay_seconds)
        return response, (yield from self._check_state(write))

    def _get_success_reply(self, write: UnsettledWrite, response: Response) -> Steps[Any]:
        if response.kind != "ok" and write.key is not None:
            response = yield from self._call_tool(partial(self.send, write.key))
            logger.info("%s, key sent again for its reply: %s", self.tool_name, response.kind)
        return response.value if response.kind == "ok" else VERIFIED_REPLY

    def _verify_without_sending(self, write: UnsettledWrite) -> Steps[Any]:
        status = "unknown" if write.is_outdated else (yield from self._check_state(write))
        logger.info("%s, not sent again: state %s", self.tool_name, status or "verified")
        if status is None:
            return VERIFIED_REPLY
        description = "was not sent again, because an identical earlier call may have taken effect"
        raise self._make_error("partial" if status == "partial" else "unknown", description)

    def _check_state(self, write: UnsettledWrite) -> Steps[UnverifiedStatus | None]:
        """Read the state. Return None if the postcondition holds."""
        try:
            state = yield from self._read_state()
            if self.postcondition.predicate(self.arguments, write.state_before, state):
                return None
            return "not_applied" if state == write.state_before else "partial"
        except Exception as error:
            logger.info("%s: its postcondition raised %s", self.tool_name, type(error).__name__)
            return "unknown"

    def _held_before(self, write: UnsettledWrite) -> bool:
        try:
            return self.postcondition.predicate(self.arguments, write.state_before, write.state_before)
        except Exception:  # such as a lookup of the row that the write creates
            return False

    def _read_state(self) -> Steps[Any]:
        return (yield partial(self.postcondition.read_state, self.config.tools, self.arguments))

    def _call_tool(self, function: Callable[[], Any]) -> Steps[Response]:
        try:
            reply = yield function
        except Exception as error:
            return Response("error", error)
        return Response(self.config.classify_reply(reply), reply)

    def _make_error(
        self, status: UnverifiedStatus, description: str, response: Response | None = None
    ) -> WriteNotVerifiedError:
        message = f"{status}: {self.tool_name} {description}. Do not report it as done."
        if response is None or response.kind == "ok":
            return WriteNotVerifiedError(message, status)
        is_exception = isinstance(response.value, Exception)
        reply_text = repr(response.value) if is_exception else str(response.value)
        error = WriteNotVerifiedError(f"{message} Its last reply: {reply_text[:MAX_REPLY_CHARACTERS]}", status)
        error.__cause__ = response.value if is_exception else None
        return error


_STATUS_DESCRIPTIONS: dict[UnverifiedStatus, str] = {
    "not_applied": "changed nothing",
    "partial": "changed the state, but not as it should have",
    "unknown": "was sent, but its postcondition could not be checked",
}


def _canonicalize(value: Any) -> Any:
    """Return JSON data that is equal for equal arguments, whatever the order of their keys or the type of a number."""
    if isinstance(value, Mapping):
        return sorted(([repr(key), _canonicalize(item)] for key, item in value.items()), key=repr)
    if isinstance(value, list | tuple):
        return [_canonicalize(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_canonicalize, value), key=repr)
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    has_default_repr = not isinstance(value, str) and " at 0x" in repr(value)  # an address, and not the content
    return _canonicalize(vars(value)) if has_default_repr and hasattr(value, "__dict__") else repr(value)
