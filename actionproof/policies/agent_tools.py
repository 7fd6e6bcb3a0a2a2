"""A domain's tools as the plain, typed, documented functions that agent frameworks take."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from actionproof.faults.specification import FAULT_DISCLOSURE
from actionproof.tools.executor import ToolSpec
from actionproof.tools.parsing import serialize_arguments

type ToolFunction = Callable[..., str]
type AgentFunction = Callable[[str, list[ToolFunction]], Any]


class ToolInterface(NamedTuple):
    """What an agent sees of a tool."""

    name: str
    docstring: str
    signature: inspect.Signature


_interfaces = WeakKeyDictionary[ToolSpec, ToolInterface]()


def get_tool_interface(tool: ToolSpec) -> ToolInterface:
    """Return the interface of `tool`, which is built once."""
    if tool not in _interfaces:
        # An agent has its own system prompt, so the docstring of `wait` is where it learns the service's contract.
        docstring = f"{tool.description} {FAULT_DISCLOSURE}" if tool.name == "wait" else tool.description or tool.name
        _interfaces[tool] = ToolInterface(tool.name, docstring, tool.build_signature())
    return _interfaces[tool]


def make_tool_function(interface: ToolInterface, call_tool: Callable[[str, str], str]) -> ToolFunction:
    """Create a function with a tool's name, docstring and parameters.

    Args:
        interface: The tool's interface.
        call_tool: Takes the tool's name and its arguments as JSON text, validates them, and returns the reply.
    """
    signature = interface.signature

    def function(*args: Any, **kwargs: Any) -> str:
        positional_arguments = signature.bind_partial(*args).arguments if args else {}
        return call_tool(interface.name, serialize_arguments(dict(**positional_arguments, **kwargs)))

    function.__name__ = function.__qualname__ = interface.name
    function.__doc__ = interface.docstring
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    function.__annotations__ = annotations | {"return": str}
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function
