"""Intercept calls into other libraries, including C extension types and modules that are not imported yet."""

import functools
import gc
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def add_precondition(owner: type | ModuleType, name: str, precondition: Callable[..., None]) -> None:
    """Wrap the function `name` of `owner`, so that `precondition` runs first, with the same arguments.

    Args:
        owner: A module or a class. For a class, existing instances and subclasses are affected too.
        name: The name of the function or method.
        precondition: Raises an exception to prevent the call.
    """
    original = getattr(owner, name)

    @functools.wraps(original)
    def call_with_precondition(*args: Any, **kwargs: Any) -> Any:
        precondition(*args, **kwargs)
        return original(*args, **kwargs)

    if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE_FLAG:
        import ctypes

        # setattr() rejects C types. Write to the dict behind the read-only proxy, and invalidate the method cache.
        gc.get_referents(owner.__dict__)[0][name] = call_with_precondition
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    else:
        setattr(owner, name, call_with_precondition)


def register_import_callbacks(callbacks: Mapping[str, Callable[[ModuleType], None]]) -> None:
    """Call each callback with the top-level module of its name: now if it is loaded, otherwise on its import."""
    sys.meta_path.insert(0, _ImportCallbackFinder(callbacks))
    for name, callback in callbacks.items():
        if sys.modules.get(name):
            callback(__import__(name))  # waits for an import in progress on another thread


class _ImportCallbackFinder:
    """A meta path finder that delegates to the others, and runs a callback after the module has executed."""

    def __init__(self, callbacks: Mapping[str, Callable[[ModuleType], None]]) -> None:
        self._callbacks = callbacks

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._callbacks:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later_finders)), None)
        if spec and spec.loader:
            execute_module = spec.loader.exec_module

            def execute_and_notify(module: ModuleType) -> None:
                execute_module(module)
                if module.__name__ == name:  # a zip file's loader serves several modules
                    self._callbacks[name](module)

            spec.loader.exec_module = execute_and_notify  # type: ignore[method-assign]
        return spec
