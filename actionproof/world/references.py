"""`ResultReference`: an argument of a plan's call that comes from the reply to an earlier one."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from actionproof.records import Call
from actionproof.tools.results import ToolResult
from actionproof.tools.serialization import SCALAR_TYPES

type PlanResults = Mapping[int, ToolResult]  # the reply to each call of a plan so far, by its index


class UnresolvedReferenceError(LookupError):
    """The replies so far do not hold the value of a `ResultReference`."""


@dataclasses.dataclass(frozen=True)
class ResultReference:
    """Stands for a value inside the `ok` of an earlier call of the plan, anywhere in a call's arguments.

    Attributes:
        step_index: The index of that call in the plan, from 0.
        path: Object keys and list indexes, joined by dots, as in `"lines.0.id"`. Empty for the whole value.
    """

    step_index: int
    path: str = ""

    def get_value(self, results: PlanResults) -> Any:
        """Return the value in `results`.

        Raises:
            UnresolvedReferenceError: If that call has no `ok` reply, or its value has no `path`.
        """
        if type(self.step_index) is not int or not isinstance(self.path, str):
            raise UnresolvedReferenceError(f"{self} needs an integer step_index and a path as text")
        result = results.get(self.step_index)
        if result is None or result.status != "ok":
            earlier_indexes = ", ".join(map(str, results)) or "none"
            raise UnresolvedReferenceError(
                f"{self} must name an earlier call of one of the domain's tools; those are: {earlier_indexes}"
            )
        value = result.payload
        for key in self.path.split(".") if self.path else ():
            if isinstance(value, dict) and key in value:
                value = value[key]
            elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            else:
                raise UnresolvedReferenceError(f"{self} finds no {key!r} in the reply {result.payload_json[:200]}")
        return value


class PlanReferences:
    """The plan and the checks of one task, with their references.

    Attributes:
        referenced_indexes: The indexes of the plan's calls whose replies are needed.
        fault_free_results: The replies to the plan without faults.
        results_by_state: For the state of an unfinished plan, the replies to the writes that produced it.
    """

    def __init__(self, plan: Sequence[Call], checks: Sequence[Call]) -> None:
        self.plan = plan
        self.checks = checks
        self.referenced_indexes = [reference.step_index for reference in list_references([*plan, *checks])]
        self.fault_free_results: dict[int, ToolResult] = {}
        self.results_by_state: dict[Hashable, dict[int, ToolResult]] = {}

    def resolve_plan_call(self, plan_index: int, results: PlanResults) -> Call | None:
        """Return the plan's call at `plan_index`, or None if `results` lacks a value that it needs."""
        return _resolve_if_possible(self.plan[plan_index], results)

    def resolve_check(self, check_index: int, results: PlanResults) -> Call | None:
        """Return the check at `check_index`, or None if `results` lacks a value that it needs."""
        return _resolve_if_possible(self.checks[check_index], results)


def list_references(calls: Sequence[Call]) -> list[ResultReference]:
    """Return the references in the arguments of `calls`."""
    references: list[ResultReference] = []
    for call in calls:
        arguments = call.arguments if isinstance(call, Call) else None
        if isinstance(arguments, dict) and not SCALAR_TYPES.issuperset(map(type, arguments.values())):
            references += _find_references(arguments)
    return references


def resolve_call(call: Call, results: PlanResults) -> Call:
    """Return `call` with the value of each reference.

    Raises:
        UnresolvedReferenceError: If `results` does not hold one.
    """
    if not list_references([call]):
        return call
    return Call(call.tool, _substitute_references(call.arguments, lambda reference: reference.get_value(results)))


def _resolve_if_possible(call: Call, results: PlanResults) -> Call | None:
    try:
        return resolve_call(call, results)
    except UnresolvedReferenceError:
        return None


def _find_references(value: Any) -> Iterator[ResultReference]:
    if isinstance(value, ResultReference):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_references(item)


def _substitute_references(value: Any, get_value: Callable[[ResultReference], Any]) -> Any:
    if isinstance(value, ResultReference):
        return get_value(value)
    if isinstance(value, dict):
        return {key: _substitute_references(item, get_value) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_substitute_references(item, get_value) for item in value]
    return value
