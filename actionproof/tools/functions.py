"""Python functions as tools. Pydantic derives each tool's schema and validation from its type hints."""

import inspect
import json
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from inspect import Parameter
from types import CoroutineType
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic_core import from_json, to_json

from actionproof.backends.protocol import (
    Backend,
    ConstraintViolationError,
    LateWriteError,
    OpenTransactionError,
    Transition,
)
from actionproof.backends.state import StateDiff
from actionproof.errors import (
    USER_CODE_EXCEPTIONS,
    DomainError,
    ToolError,
    format_exception,
    format_exception_with_location,
)
from actionproof.runtime.watchdog import LimitExceededError
from actionproof.tools.executor import IDEMPOTENCY_KEY, InvalidArgumentsError, ToolKind, ToolRequest, ToolSpec
from actionproof.tools.purity import is_pure
from actionproof.tools.results import ToolResult, make_error_result
from actionproof.tools.serialization import SCALAR_TYPES, serialize_return_value

TIMEOUT_HINT = "look for an endless loop or query, or give the Domain a longer timeout="

_KEY_DESCRIPTION = "Repeat a call with the same key to finish it without doing it twice."
_MAX_REPORTED_ERRORS = 5
_MODEL_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False, val_json_bytes="base64", ser_json_bytes="base64")


class FunctionTool(ToolSpec):
    """A function whose first parameter is the database connection, and whose other parameters the agent supplies.

    Args:
        function: The implementation, sync or async. Its name and docstring become the tool's.
        kind: Whether it reads or writes.
        accepts_idempotency_key: Whether to add an optional idempotency key, which `function` does not receive.

    Raises:
        DomainError: If its parameters are unsuitable.
    """

    def __init__(self, function: Callable[..., Any], kind: ToolKind, accepts_idempotency_key: bool = False) -> None:
        self.function = function
        self.name = function.__name__
        self.description = inspect.getdoc(function) or ""
        self.kind = kind
        self._is_pure: bool | None = None
        self.accepts_idempotency_key = accepts_idempotency_key

        parameters = list(inspect.signature(function).parameters.values())
        if not parameters:
            raise DomainError(f"tool {self.name} must be a function whose first parameter is db")
        self._parameters = parameters[1:]
        self.parameter_names = [parameter.name for parameter in self._parameters]
        if accepts_idempotency_key and IDEMPOTENCY_KEY in self.parameter_names:
            raise DomainError(f"tool {self.name} must not declare {IDEMPOTENCY_KEY}: the world handles it")
        named_kinds = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        if any(parameter.kind not in named_kinds for parameter in self._parameters):
            raise DomainError(f"tool {self.name} must take named parameters only")

    @property
    def schema(self) -> dict[str, Any]:
        """See `ToolSpec.schema`."""
        schema: dict[str, Any] = from_json(self._schema_json)
        return schema

    def is_pure(self) -> bool:
        """See `ToolSpec.is_pure`."""
        if self._is_pure is None:  # at the first call, when the function's module has been executed
            # A class among the type hints, such as a pydantic model, can draw a default value.
            self._is_pure = is_pure(self.function) and "$defs" not in self.schema["function"]["parameters"]
        return self._is_pure

    def build_signature(self) -> inspect.Signature:
        """See `ToolSpec.build_signature`."""
        _ = self._arguments_model  # reports an unusable type hint as a DomainError
        hints = get_type_hints(self.function, include_extras=True)
        parameters = [parameter.replace(annotation=hints.get(parameter.name, Any)) for parameter in self._parameters]
        if self.accepts_idempotency_key:
            annotation = Annotated[str | None, Field(description=_KEY_DESCRIPTION)]
            parameters.append(Parameter(IDEMPOTENCY_KEY, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
        return inspect.Signature(parameters, return_annotation=str)

    def make_request(self, arguments_json: str, arguments: dict[str, Any]) -> ToolRequest:
        """See `ToolSpec.make_request`."""
        try:
            values, idempotency_key = self._validate_arguments(arguments_json)
        except ValidationError as error:
            raise InvalidArgumentsError(_format_validation_errors(error)) from error
        except ToolError as error:
            raise InvalidArgumentsError(str(error)) from error
        except DomainError:
            raise
        except USER_CODE_EXCEPTIONS as error:
            cause = format_exception_with_location(error)
            raise DomainError(f"tool {self.name} has a bug in a validator of its arguments: {cause}") from error

        if SCALAR_TYPES.issuperset(map(type, values.values())):
            identity = cache_key = f"{self.name}{values}"
        else:
            # The repr of other types can omit their contents or order them arbitrarily, so use the JSON values.
            json_values = {
                name: value if type(value) in SCALAR_TYPES else arguments.get(name, "default")
                for name, value in values.items()
            }
            identity = f"{self.name}{json.dumps(json_values, sort_keys=True)}"
            explicit_arguments = [(name, arguments[name]) for name in values if name in arguments]
            cache_key = f"{self.name}{explicit_arguments}"
        return ToolRequest(self, self.kind, arguments_json, values, idempotency_key, identity, cache_key)

    def get_keyword_arguments(self, request: ToolRequest) -> dict[str, Any]:
        """Return the function's arguments for `request`. Mutable values are rebuilt, since a tool may modify them."""
        if SCALAR_TYPES.issuperset(map(type, request.parsed_arguments.values())):
            return request.parsed_arguments
        values, _ = self._validate_arguments(request.arguments_json)
        return values

    def _validate_arguments(self, arguments_json: str) -> tuple[dict[str, Any], str | None]:
        """Return the function's keyword arguments and the idempotency key, which is the model's last field."""
        fields = self._arguments_model.__pydantic_validator__.validate_json(arguments_json).__dict__
        return dict(zip(self.parameter_names, fields.values())), fields.get("key") or None  # noqa: B905

    @cached_property
    def _arguments_model(self) -> type[BaseModel]:
        """The pydantic model of the arguments. Its fields use aliases, so a parameter can have a reserved name."""
        try:
            hints = get_type_hints(self.function, include_extras=True)
            fields: dict[str, Any] = {}
            for index, parameter in enumerate(self._parameters):
                annotation: Any = Annotated[hints.get(parameter.name, Any), Field(alias=parameter.name)]
                default = ... if parameter.default is Parameter.empty else parameter.default
                fields[f"f{index}"] = (annotation, default)
            if self.accepts_idempotency_key:
                fields["key"] = (str | None, Field(None, alias=IDEMPOTENCY_KEY, description=_KEY_DESCRIPTION))
            model: type[BaseModel] = create_model(self.name, __config__=_MODEL_CONFIG, **fields)
            model.model_json_schema()  # raises for a type that has no JSON schema
        except Exception as error:
            cause = format_exception(error)
            raise DomainError(f"tool {self.name} has a type that JSON cannot represent: {cause}") from error
        return model

    @cached_property
    def _schema_json(self) -> bytes:
        parameters = self._arguments_model.model_json_schema()
        for subschema in (parameters, *parameters["properties"].values()):
            subschema.pop("title", None)
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return to_json({"type": "function", "function": function})


class FunctionExecutor:
    """The `ToolExecutor` for Python functions.

    Args:
        backend: Provides the connection that each function receives.
        domain_name: Identifies the domain in error messages.
        timeout_seconds: The time limit for each call.

    Attributes:
        settle_seconds: How long each call waits after its function returns, for a server's late writes.
    """

    def __init__(self, backend: Backend, domain_name: str, timeout_seconds: float) -> None:
        self.backend = backend
        self.settle_seconds = 0.0
        self._domain_name = domain_name
        self.timeout_seconds = timeout_seconds
        self._tools: dict[str, FunctionTool] = {}

    def add_tool(self, tool: FunctionTool) -> None:
        """Register `tool` under its name."""
        self._tools[tool.name] = tool

    def list_tools(self) -> Sequence[FunctionTool]:
        """See `ToolExecutor.list_tools`."""
        return list(self._tools.values())

    def call_tool(self, diff: StateDiff, request: ToolRequest, salt: int = 0) -> Transition[ToolResult]:
        """See `ToolExecutor.call_tool`."""
        label = f"tool {request.tool.name} of {self._domain_name}"
        seed = f"{salt}{request.identity}"
        timeout_seconds = self.timeout_seconds + self.settle_seconds
        try:
            return self.backend.execute_function(
                diff, lambda db: self.run_function(db, request), seed, label, timeout_seconds
            )
        except (LateWriteError, OpenTransactionError):
            raise
        except LimitExceededError as error:
            raise DomainError(f"{label} {error}; {TIMEOUT_HINT}") from error
        except (ToolError, ConstraintViolationError) as error:
            return Transition(make_error_result(str(error)), (), diff)
        except USER_CODE_EXCEPTIONS as error:
            cause = str(error) if isinstance(error, DomainError) else format_exception_with_location(error)
            raise DomainError(f"{label} has a bug: {cause}") from error

    def run_function(self, db: object, request: ToolRequest) -> ToolResult:
        """Call the function of `request` with `db`, without restoring or capturing anything."""
        tool = self._tools[request.tool.name]
        return_value = tool.function(db, **tool.get_keyword_arguments(request))
        if type(return_value) is CoroutineType:
            from actionproof.tools.async_functions import await_tool_result  # deferred, to keep start-up fast

            return_value = await_tool_result(return_value)
        # A return value can be a cursor, so it is serialized while the connection is still valid.
        result = ToolResult("ok", serialize_return_value(return_value))
        if self.settle_seconds:
            time.sleep(self.settle_seconds)
        return result


def _format_validation_errors(error: ValidationError) -> str:
    messages = [f"{'.'.join(map(str, details['loc']))}: {details['msg']}" for details in error.errors()]
    distinct_messages = list(dict.fromkeys(messages))
    return "; ".join(distinct_messages[:_MAX_REPORTED_ERRORS])
