"""Call the user's judge or auditor, which may raise, hang or be async."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from actionproof.errors import USER_CODE_EXCEPTIONS, InputError, format_exception_with_location
from actionproof.runtime.event_loop import resolve_awaitable
from actionproof.runtime.timeouts import run_with_timeout
from actionproof.runtime.watchdog import WATCHDOG, LimitExceededError

# Where async functions run. Their clients are bound to one loop: the caller's, if it awaits the audit.
LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)


def call_user_function(name: str, function: Callable[[Any], Any], argument: object, seconds: float) -> Any:
    """What the function gives. An exception is a bug in it, and never passes for an answer."""

    def answer() -> object:
        return resolve_awaitable(function(argument), LOOP.get())

    try:
        if threading.current_thread() is threading.main_thread():  # the user's connections may be bound to it
            return WATCHDOG.run_with_limits(name, answer, seconds)
        return _on_a_thread(answer, seconds)
    except LimitExceededError as error:
        cause = f"ran for over {seconds:g} s" if inspect.iscoroutinefunction(function) else error  # with its line
        raise InputError(f"{name} {cause}; mend it, or raise --timeout") from None
    except InputError:
        raise
    except (*USER_CODE_EXCEPTIONS, asyncio.CancelledError) as error:
        raise InputError(f"{name} raised {format_exception_with_location(error)}") from error


def _on_a_thread(answer: Callable[[], object], seconds: float) -> object:
    """Only the main thread can be woken from a wait. Any other gives the call a thread that can be left behind."""
    try:
        future = run_with_timeout(seconds, answer)
    except TimeoutError:
        raise LimitExceededError(f"ran for over {seconds:g} s") from None
    if error := future.exception():
        raise error
    return future.result()
