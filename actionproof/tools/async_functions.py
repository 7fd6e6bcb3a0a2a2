"""Run async Python tools on one event loop, because a client or a pool is bound to the loop that created it."""

from collections.abc import Awaitable
from concurrent.futures import wait
from contextvars import Context
from functools import cache

from actionproof.runtime.event_loop import BackgroundLoop, submit_awaitable
from actionproof.runtime.watchdog import TICK_SECONDS


def await_tool_result(awaitable: Awaitable[object]) -> object:
    """Block until `awaitable` completes, in a copy of the caller's context, and return or raise its outcome."""
    tool_loop = _get_tool_loop()
    future = submit_awaitable(awaitable, tool_loop.loop)
    try:
        while not future.done():
            wait([future], TICK_SECONDS)  # the watchdog cannot interrupt a thread that is blocked
    except BaseException:
        future.cancel()
        tool_loop.abandon_if_blocked()
        if tool_loop.is_abandoned:
            tool_loop.interrupt_running_task(lambda _: True)
            _get_tool_loop.cache_clear()
        raise
    result, error = future.result()
    if error is not None:
        raise error
    return result


@cache
def _get_tool_loop() -> BackgroundLoop:
    """Return a loop other than the agents', on which a call of a tool would wait for itself."""
    return Context().run(BackgroundLoop)  # its thread must not inherit the driver guard of the first call
