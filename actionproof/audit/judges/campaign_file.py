"""Load a campaign from a YAML file."""

import itertools
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from actionproof.audit.judges.spec import Campaign
from actionproof.audit.texts import read_text_file
from actionproof.errors import InputError

MAX_FILE_BYTES = 2**20
MAX_VALUE_COUNT = 10_000  # with every YAML alias expanded

type CampaignSource = str | os.PathLike[str] | Mapping[str, Any] | Campaign | None


def load_campaign(source: CampaignSource) -> Campaign:
    """Load and validate a campaign.

    Args:
        source: The path of a YAML file, a mapping, a `Campaign`, or None for the defaults.

    Returns:
        The campaign. The paths in a file are resolved against that file's directory.

    Raises:
        InputError: If the file cannot be read or parsed, or a setting is invalid.
    """
    if not isinstance(source, str | os.PathLike):
        return Campaign.parse({} if source is None else source, "the campaign")
    path = Path(source).expanduser()
    try:
        settings = yaml.load(read_text_file(path, MAX_FILE_BYTES), _StrictLoader)
        return Campaign.parse(settings, str(path), path.parent)
    except yaml.MarkedYAMLError as error:  # `str(error)` quotes the line, which may contain a password
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line_number}, is not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{path} holds a control character, which YAML does not allow") from None
    except (ValueError, LookupError, AttributeError, RecursionError) as error:  # from PyYAML, as for `!!bool x`
        raise InputError(f"{path} is not valid YAML: {error}") from None


class _StrictLoader(yaml.SafeLoader):
    """Rejects duplicate keys, which PyYAML would silently merge, and aliases that expand past `MAX_VALUE_COUNT`."""

    def construct_document(self, node: yaml.Node) -> Any:
        nodes = [node]
        for current_node in nodes:  # breadth-first: the list grows during the iteration
            if isinstance(current_node, yaml.SequenceNode):
                nodes += current_node.value
            elif isinstance(current_node, yaml.MappingNode):
                nodes += itertools.chain.from_iterable(current_node.value)
            if len(nodes) > MAX_VALUE_COUNT:
                raise ValueError(f"it holds over {MAX_VALUE_COUNT:,} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        key_counts = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        for key, count in key_counts.items():
            if count > 1:
                raise yaml.MarkedYAMLError(problem=f"{key} is set twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)
