"""Enforce time and memory limits on a user's function: a tool, a task or a reward.

Unlike `timeouts.run_with_timeout`, the function runs on the caller's thread, so a call within its limits costs almost
nothing. One background thread counts ticks instead of reading the clock, so suspending the process causes no timeout.
"""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass

from actionproof.errors import format_location
from actionproof.runtime.timeouts import ThreadInterrupt, raise_in_thread

TICK_SECONDS = 0.1
MAX_OBJECTS = 20_000_000  # about 1 GB; an unbounded query exhausts memory long before its timeout
_STOP_RETRY_TICKS = 10
_INTERRUPT_DELAY_TICKS = 2  # between cancelling a query and interrupting the thread
_WAKEUP_SIGNAL = getattr(signal, "SIGURG", None)  # ignored by default, so a no-op handler changes nothing else


class LimitExceededError(Exception):
    """A function was stopped. The message names the limit, and the line that was running."""


@dataclass(eq=False)
class _ActiveCall:
    name: str
    thread_id: int
    timeout_seconds: float
    cancel_query: Callable[[], None] | None
    # Only the monitor thread sets these. As class-level defaults, they add no cost to a call that ends in time.
    tick_count = 0
    initial_object_count = 0
    violation = ""  # describes the exceeded limit
    overdue_tick_count = 0


class Watchdog:
    """Monitors all calls of `run_with_limits` in the process."""

    def __init__(self) -> None:
        self._reset_state()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_state)

    def run_with_limits[T](
        self,
        name: str,
        function: Callable[[], T],
        timeout_seconds: float,
        cancel_query: Callable[[], None] | None = None,
    ) -> T:
        """Call `function` on this thread, and stop it if it exceeds a limit.

        Args:
            name: Identifies the function in messages.
            function: The function to call.
            timeout_seconds: The time limit.
            cancel_query: Cancels the function's running query, from another thread. If it is given, the function
                is also limited to `MAX_OBJECTS` new objects.

        Returns:
            The result of `function`.

        Raises:
            LimitExceededError: `function` exceeded a limit, even if it caught the interrupt.
        """
        if not self._is_started:
            self._start_monitor()
        call = _ActiveCall(name, threading.get_ident(), timeout_seconds, cancel_query)
        try:
            try:
                self._calls.add(call)
                result = function()
            finally:
                self._calls.discard(call)
                if call.violation:
                    with self._lock:
                        raise_in_thread(call.thread_id, None)  # cancel an interrupt that is still pending
        except BaseException as error:
            self._calls.discard(call)  # the interrupt may have arrived inside the `finally` block
            if not call.violation or isinstance(error, KeyboardInterrupt):
                raise
            raise LimitExceededError(call.violation + format_location(error)) from error
        if call.violation:
            raise LimitExceededError(call.violation)
        return result

    def find_unstoppable_call(self, cancel_query: Callable[[], None]) -> str | None:
        """Return a description of a call with this `cancel_query` that has ignored its interrupt, or None."""
        for call in self._calls.copy():
            if call.cancel_query == cancel_query and call.overdue_tick_count > _STOP_RETRY_TICKS:
                return f"{call.name} {call.violation}, and cannot be stopped"
        return None

    def _reset_state(self) -> None:
        self._calls: set[_ActiveCall] = set()
        self._lock = threading.Lock()
        self._is_started = False

    def _start_monitor(self) -> None:
        self._is_started = True
        is_main_thread = threading.current_thread() is threading.main_thread()
        if _WAKEUP_SIGNAL and is_main_thread and not signal.getsignal(_WAKEUP_SIGNAL):
            signal.signal(_WAKEUP_SIGNAL, lambda *_: None)
        threading.Thread(target=self._run_monitor, name="actionproof watchdog", daemon=True).start()

    def _run_monitor(self) -> None:
        held_lock = threading.Lock()  # used to sleep, because test suites patch `time.sleep`
        held_lock.acquire()
        while not held_lock.acquire(timeout=TICK_SECONDS):
            self._check_calls()

    def _check_calls(self) -> None:
        """Process one tick. It is a separate method, so that no local keeps a finished call's database alive."""
        for call in self._calls.copy():
            call.tick_count += 1
            call.violation = call.violation or _find_violation(call)
            if call.violation:
                self._stop_call(call)

    def _stop_call(self, call: _ActiveCall) -> None:
        retry_phase = call.overdue_tick_count % _STOP_RETRY_TICKS
        with self._lock:
            # Cancel the query first. A simultaneous interrupt would abort the cleanup after the query's error.
            if call in self._calls and retry_phase == 0 and call.cancel_query:
                call.cancel_query()
            elif call in self._calls and retry_phase == _INTERRUPT_DELAY_TICKS:
                raise_in_thread(call.thread_id, ThreadInterrupt)
                if _WAKEUP_SIGNAL and call.thread_id == threading.main_thread().ident:
                    signal.pthread_kill(call.thread_id, _WAKEUP_SIGNAL)  # ends a wait in sleep, a lock or a socket
        call.overdue_tick_count += 1
        if call.overdue_tick_count == 3 * _STOP_RETRY_TICKS:
            logging.getLogger("actionproof").error("%s %s, and cannot be stopped", call.name, call.violation)


def _find_violation(call: _ActiveCall) -> str:
    """Return a description of the limit that `call` exceeds, or an empty string."""
    if (call.tick_count - 1) * TICK_SECONDS >= call.timeout_seconds:
        return f"ran for over {call.timeout_seconds:g} s"
    if call.cancel_query and call.tick_count > 1:  # counting objects is slow, and few calls last for two ticks
        object_count = sys.getallocatedblocks()
        call.initial_object_count = call.initial_object_count or object_count
        if object_count - call.initial_object_count > MAX_OBJECTS:
            return f"made over {MAX_OBJECTS:,} objects"
    return ""


WATCHDOG = Watchdog()
