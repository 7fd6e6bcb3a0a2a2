"""Prove from its bytecode that a function cannot reach a clock or a random source, so that it needs no second run.

The analysis is conservative: whatever it does not know, such as an ORM model, makes the function impure.
"""

from collections.abc import Iterator
from opcode import opmap
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

_PURE_PACKAGES = frozenset(
    {"actionproof", "builtins", "collections", "datetime", "decimal", "itertools", "json", "math", "re", "sqlite3"}
)
_IMPURE_NAMES = frozenset({"now", "utcnow", "today", "eval", "exec", "open", "__import__"})
_PURE_TYPES = (type(None), bool, int, float, str, bytes, range)


def is_pure(value: object, visited_ids: set[int] | None = None) -> bool:
    """Return whether `value`, and all that it refers to by name, is plain data or code that draws no values."""
    visited_ids = set() if visited_ids is None else visited_ids
    if type(value) in _PURE_TYPES or id(value) in visited_ids:
        return True
    visited_ids.add(id(value))
    match value:
        case ModuleType():
            return _is_pure_package(value.__name__)
        case type() | BuiltinFunctionType():
            return _is_pure_package(value.__module__) and value.__name__ not in _IMPURE_NAMES
        case FunctionType():
            return _is_pure_function(value, visited_ids)
        case dict():
            return all(is_pure(item, visited_ids) for item in (*value, *value.values()))
        case list() | tuple() | set() | frozenset():
            return all(is_pure(item, visited_ids) for item in value)
    return False


def _is_pure_package(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _PURE_PACKAGES


def _is_pure_function(function: FunctionType, visited_ids: set[int]) -> bool:
    referenced_values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    try:
        referenced_values += [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable of the enclosing function has no value yet
        return False
    for code in iterate_code(function.__code__):
        if not _IMPURE_NAMES.isdisjoint(code.co_names) or opmap["IMPORT_NAME"] in code.co_code[::2]:
            return False
        referenced_values += [function.__globals__[name] for name in code.co_names if name in function.__globals__]
    return all(is_pure(value, visited_ids) for value in referenced_values)


def iterate_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and the code of each function that is nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code(constant)
