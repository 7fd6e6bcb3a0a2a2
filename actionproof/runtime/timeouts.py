"""Stop waiting for a user's function that does not return, and interrupt its thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context


class ThreadInterrupt(BaseException):
    """Raised inside a function that exceeded its limit. The function's `except Exception` does not catch it."""


def raise_in_thread(thread_id: int, exception_type: type[BaseException] | None) -> None:
    """Raise an exception in another thread, when it next executes Python bytecode.

    Args:
        thread_id: The `ident` of the thread.
        exception_type: The exception to raise, or None to cancel one that is still pending.
    """
    import ctypes  # deferred, to keep start-up fast

    exception = exception_type and ctypes.py_object(exception_type)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), exception)


class BackgroundCall[T]:
    """One call on a daemon thread, in a copy of the caller's context.

    Attributes:
        future: The call's result, or whatever it raised.
    """

    def __init__(self, function: Callable[[], T]) -> None:
        self.future: Future[T] = Future()
        self._thread = threading.Thread(target=copy_context().run, args=(self._run, function), daemon=True)
        self._thread.start()

    def interrupt(self) -> None:
        """Raise `ThreadInterrupt` in the call if it is still running, since a busy loop slows all other threads."""
        if self._thread.ident and not self.future.done():
            raise_in_thread(self._thread.ident, ThreadInterrupt)

    def _run(self, function: Callable[[], T]) -> None:
        try:
            self.future.set_result(function())
        except BaseException as error:
            if not self.future.done():
                self.future.set_exception(error)


def run_with_timeout[T](timeout_seconds: float, function: Callable[[], T]) -> Future[T]:
    """Call `function` on a daemon thread, and wait for it.

    Args:
        timeout_seconds: How long to wait.
        function: The function to call.

    Returns:
        A completed future. It keeps a `TimeoutError` that `function` raised distinct from this function's.

    Raises:
        TimeoutError: `function` did not end within `timeout_seconds`. It has been interrupted.
    """
    call = BackgroundCall(function)
    try:
        call.future.exception(timeout_seconds)
    except BaseException:
        call.interrupt()
        raise
    return call.future
