"""Convert a tool's JSON schema to a typed Python signature, from which agent frameworks derive a schema again."""

import inspect
import keyword
import operator
import re
from collections.abc import Iterable
from functools import reduce
from inspect import Parameter
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import Field

type Schema = dict[str, Any] | bool

_SCALAR_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}
_FIELD_OPTIONS = {
    "description": "description",
    "minimum": "ge",
    "maximum": "le",
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_length",
    "maxItems": "max_length",
}


def map_parameter_names(names: Iterable[str]) -> dict[str, str]:
    """Return `names` by their Python identifiers: `from` becomes `from_`, and `file-path` becomes `file_path`."""
    names = list(names)
    names_by_identifier: dict[str, str] = {}
    for name in names:
        identifier = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")  # pydantic rejects a leading underscore
        identifier = identifier if identifier.isidentifier() else f"p_{identifier}"
        while keyword.iskeyword(identifier) or identifier in names_by_identifier or identifier in {*names} - {name}:
            identifier += "_"
        names_by_identifier[identifier] = name
    return names_by_identifier


def build_signature(input_schema: dict[str, Any]) -> inspect.Signature:
    """Return a signature with the required parameters first. An optional one without a default defaults to None."""
    properties = input_schema.get("properties") or {}
    required_parameters: list[Parameter] = []
    optional_parameters: list[Parameter] = []
    for identifier, name in map_parameter_names(properties).items():
        schema = properties[name]
        is_required = name in (input_schema.get("required") or ())
        default = Parameter.empty if is_required else schema.get("default") if isinstance(schema, dict) else None
        annotation = _convert_schema(schema, input_schema, identifier, (), is_nullable=default is None)
        parameter = Parameter(identifier, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation)
        (required_parameters if is_required else optional_parameters).append(parameter)
    return inspect.Signature([*required_parameters, *optional_parameters], return_annotation=str)


def accepts_null(schema: Schema) -> bool:
    """Return whether `schema` names the type null, or has no constraint on the type."""
    if not isinstance(schema, dict):
        return schema
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(accepts_null, alternatives))
    if "enum" in schema:
        return None in schema["enum"]
    return "$ref" not in schema and "null" in schema.get("type", "null")


def _convert_schema(
    schema: Schema, root: dict[str, Any], name: str, open_references: tuple[str, ...], is_nullable: bool = False
) -> Any:
    """Return the annotation for `schema`. A recursive reference, which is in `open_references`, becomes `Any`."""
    if not isinstance(schema, dict):
        return Any
    annotation = _convert_type(schema, root, name, open_references)
    if is_nullable and annotation is not Any:
        annotation |= None
    options = {option: schema[name] for name, option in _FIELD_OPTIONS.items() if name in schema}
    return Annotated[annotation, Field(**options)] if options else annotation


def _convert_type(schema: dict[str, Any], root: dict[str, Any], name: str, open_references: tuple[str, ...]) -> Any:
    if reference := schema.get("$ref"):
        if reference in open_references or not reference.startswith("#/"):
            return Any
        target: Any = root
        for segment in reference.split("/")[1:]:
            target = target.get(segment, {}) if isinstance(target, dict) else {}
        return _convert_schema(target, root, name, (*open_references, reference))
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if values and all(isinstance(value, str | int | None) for value in values):
        return Literal[tuple(values)]

    alternatives = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(schema.get("type"), list):
        structure = {key: value for key, value in schema.items() if key not in _FIELD_OPTIONS}
        alternatives = [{**structure, "type": type_name} for type_name in schema["type"]]
    if alternatives:
        return reduce(operator.or_, (_convert_schema(option, root, name, open_references) for option in alternatives))

    if schema.get("type") == "array":
        item_type = _convert_schema(schema.get("items", True), root, name, open_references)
        return list[item_type]  # type: ignore[valid-type]
    if schema.get("type") == "object":
        return _convert_object(schema, root, name, open_references)
    return _SCALAR_TYPES.get(schema.get("type", ""), Any)


def _convert_object(schema: dict[str, Any], root: dict[str, Any], name: str, open_references: tuple[str, ...]) -> Any:
    if not schema.get("properties"):
        value_type = _convert_schema(schema.get("additionalProperties", True), root, name, open_references)
        return dict[str, value_type]  # type: ignore[valid-type]
    fields = {}
    for field_name, field_schema in schema["properties"].items():
        annotation = _convert_schema(field_schema, root, field_name, open_references)
        fields[field_name] = annotation if field_name in schema.get("required", ()) else NotRequired[annotation]
    return TypedDict(re.sub(r"\W|_", "", name.title()), fields)  # type: ignore[operator]
