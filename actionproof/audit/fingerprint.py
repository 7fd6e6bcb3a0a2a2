"""Identify a user's function, so that cached answers are reused only for the same one."""

import inspect
from functools import partial

from actionproof.loading import load_object
from actionproof.sweeps.identity import compute_code_hash


def compute_function_fingerprint(function: object) -> object:
    """Return JSON data that changes when the function's code changes, or a scalar that it reads.

    Args:
        function: A callable, or `file.py:name`.

    Returns:
        The fingerprint, or None if the function cannot be identified, so that its answers must not be cached.
    """
    if isinstance(function, partial) or not (source_hash := compute_code_hash(function)):
        return None
    if isinstance(function, str):
        return [source_hash, _get_referenced_scalars(load_object(function))]
    scalars = _get_referenced_scalars(function)
    if scalars is None:
        return None
    defaults = [getattr(function, name, None) for name in ("__defaults__", "__kwdefaults__")]
    return [source_hash, scalars, repr(defaults)]


def _get_referenced_scalars(function: object) -> dict[str, object] | None:
    """Return the strings and numbers among its attributes, globals and closure, such as a prompt read from a file."""
    owner = getattr(function, "__self__", function)
    variables = dict(getattr(owner, "__dict__", {}))
    if inspect.isfunction(function):
        try:
            closure = inspect.getclosurevars(function)
        except ValueError:  # a variable of the closure is not assigned yet
            return None
        variables |= {**closure.globals, **closure.nonlocals}
    return {
        name: value
        for name, value in variables.items()
        if isinstance(value, str | int | float) and not name.startswith("__")
    }
