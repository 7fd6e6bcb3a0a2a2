"""Send tool interfaces to a host process with their real annotations: pydantic models, enums and dataclasses."""

import base64
import dataclasses
import io
import pickle
import sys
from functools import cache
from pathlib import Path
from typing import Any, NewType, TypeAliasType

import cloudpickle

from actionproof.errors import DomainError, format_exception
from actionproof.loading import USER_MODULE_PREFIX, load_module
from actionproof.policies.agent_tools import ToolInterface


class _InterfacePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles importable types by name, and those of `__main__` or of a function by value."""

    def reducer_override(self, value: object) -> Any:
        if value is dataclasses.MISSING:  # a copy of this sentinel would read as a field's default
            return getattr, (dataclasses, "MISSING")
        # cloudpickle refers to these two by name even where the host cannot import them.
        if isinstance(value, TypeAliasType) and not _is_importable(value):
            return _create_type_alias, (value.__name__, value.__value__)
        if isinstance(value, NewType) and not _is_importable(value):
            return NewType, (value.__name__, value.__supertype__)
        return super().reducer_override(value)


class _InterfaceUnpickler(pickle.Unpickler):
    """Loads a user's file when a type refers to it, since such a file has no importable name."""

    def __init__(self, stream: io.BytesIO, user_files: dict[str, str]) -> None:
        super().__init__(stream)
        self._user_files = user_files

    def find_class(self, module_name: str, name: str) -> Any:
        if module_name in self._user_files:
            load_module(Path(self._user_files[module_name]))
        return super().find_class(module_name, name)


def encode_interface(interface: ToolInterface) -> str:
    """Serialize a tool's interface, with the import path and the user files that its types may need.

    Raises:
        DomainError: A type or a default value of the tool cannot be pickled.
    """
    user_files = {
        name: module.__file__ for name, module in sys.modules.copy().items() if name.startswith(USER_MODULE_PREFIX)
    }
    stream = io.BytesIO()
    pickle.dump((sys.path, user_files), stream)
    try:
        _InterfacePickler(stream).dump(interface)
    except Exception as error:
        raise DomainError(
            f"the parameters of tool {interface.name} cannot be sent to the agent's process: "
            f"{format_exception(error)}; define their types in a module that can be imported"
        ) from error
    return base64.b64encode(stream.getvalue()).decode()


@cache
def decode_interface(text: str) -> ToolInterface:
    """Restore the result of `encode_interface`, in the host."""
    stream = io.BytesIO(base64.b64decode(text))
    import_path, user_files = pickle.load(stream)
    sys.path += [directory for directory in import_path if directory not in sys.path]
    interface: ToolInterface = _InterfaceUnpickler(stream, user_files).load()
    return interface


def _is_importable(value: Any) -> bool:
    module = sys.modules.get(value.__module__)
    return value.__module__ != "__main__" and getattr(module, value.__name__, None) is value


def _create_type_alias(name: str, value: Any) -> Any:
    return TypeAliasType(name, value)
