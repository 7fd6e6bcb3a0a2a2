"""Read and validate a domain file. Each error names the file and the line, and never a value, which may be a secret."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from actionproof.domain_files.schema import DomainSection
from actionproof.errors import DomainError

MAX_FILE_BYTES = 2**21
MAX_NODE_COUNT = 200_000  # with aliases expanded
MAX_DEPTH = 50

type KeyPath = Sequence[str | int]

_SCALAR_TAGS = ("str", "int", "float", "bool", "null", "timestamp", "merge")
_JSON_TAGS = {f"tag:yaml.org,2002:{name}" for name in (*_SCALAR_TAGS, "seq", "map")}


class _JSONConstructor(SafeConstructor):
    """Keeps a date as the text that the user wrote, because a tool's arguments are JSON."""


_JSONConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class DomainFile:
    """A validated domain file.

    Args:
        path: Identifies the file in messages, and is the base of its relative paths.
        text: Its content.

    Attributes:
        content: Its keys and values, with no variable expanded.

    Raises:
        DomainError: If `text` is not YAML, exceeds a limit, or does not fit the schema.
    """

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text
        try:
            self.content = DomainSection.model_validate(self._parse_yaml())
        except ValidationError as error:
            raise self._convert_validation_error(error) from None
        names = [self.content.get_task_name(index) for index in range(len(self.content.tasks or ()))]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise self.make_error(["tasks", index], f"an earlier task is also called {name}")

    def make_error(self, keys: KeyPath, message: str) -> DomainError:
        """Return an error that attributes `message` to the value at `keys`, or to its nearest existing parent."""
        node, line_index, found_keys = self._root, self._root.start_mark.line, ""
        for key in keys:
            if isinstance(node, SequenceNode) and isinstance(key, int):
                node = node.value[key]
                line_index = node.start_mark.line
                found_keys += f"[{key}]"
            elif isinstance(node, MappingNode) and (
                pairs := [pair for pair in node.value if pair[0].value == str(key)]
            ):
                key_node, node = pairs[-1]
                line_index = key_node.start_mark.line
                found_keys += f".{key}"
        return self._make_line_error(line_index, f"{found_keys[1:]}: {message}" if found_keys else message)

    def _parse_yaml(self) -> Any:
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _JSONConstructor
        try:
            self._root: Node = yaml.compose(self.text)
            if not isinstance(self._root, MappingNode):
                raise self._make_line_error(0, "the file must be a mapping; `actionproof init` writes one")
            self._validate_nodes()
            return yaml.constructor.construct_document(self._root)
        except MarkedYAMLError as error:
            problem = "duplicate key" if isinstance(error, DuplicateKeyError) else error.problem
            raise self._make_line_error(error.problem_mark.line, f"invalid YAML: {problem}") from None
        except ReaderError as error:
            line_index = self.text.count("\n", 0, error.position)
            raise self._make_line_error(line_index, f"invalid YAML: {error.reason}") from None
        except RecursionError:
            raise DomainError(f"{self.path} is nested over {MAX_DEPTH} levels deep") from None
        except (ValueError, KeyError):  # such as `!!int x`
            raise DomainError(f"{self.path} is invalid YAML: a value does not fit its tag") from None

    def _validate_nodes(self) -> None:
        """Require JSON's types and enforce the limits, before any alias is expanded."""
        pending_nodes = [(self._root, 0)]
        node_count = 0
        while pending_nodes:
            node, depth = pending_nodes.pop()
            node_count += 1
            if depth > MAX_DEPTH or node_count > MAX_NODE_COUNT:
                message = f"the limits are {MAX_DEPTH} levels of nesting and {MAX_NODE_COUNT:,} values"
                raise self._make_line_error(node.start_mark.line, message)
            if node.tag not in _JSON_TAGS:
                raise self._make_line_error(node.start_mark.line, f"the tag {node.tag} is not supported")
            if isinstance(node, MappingNode):
                pending_nodes += [(child, depth + 1) for pair in node.value for child in pair]
            elif isinstance(node, SequenceNode):
                pending_nodes += [(child, depth + 1) for child in node.value]

    def _convert_validation_error(self, error: ValidationError) -> DomainError:
        # A misspelled key also causes a missing one, and is the better message.
        details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        messages = {
            "extra_forbidden": "unknown key",
            "missing": f"the key {details['loc'][-1] if details['loc'] else ''} is missing",
            "model_type": "must be a mapping",
            "dict_type": "must be a mapping",
            "list_type": "must be a list",
            "string_type": "must be text; put a {placeholder}, a number or true in quotes",
        }
        message = messages.get(details["type"], details["msg"].removeprefix("Value error, "))
        return self.make_error(details["loc"], message)

    def _make_line_error(self, line_index: int, message: str) -> DomainError:
        return DomainError(f"{self.path}, line {line_index + 1}: {message}")


def read_domain_file(path: Path) -> DomainFile:
    """Read and validate the file at `path`.

    Raises:
        DomainError: If it cannot be read, or is invalid.
    """
    path = path.expanduser()
    if not path.is_file():
        raise DomainError(f"no such domain file: {path}; `actionproof init` writes one")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DomainError(f"{path} has over {MAX_FILE_BYTES:,} bytes")
    try:
        return DomainFile(path, path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise DomainError(f"cannot read {path} as UTF-8 text: {error}") from error
