"""Compare two replies to a read, whose rows a restore may have reordered.

A server can format rows in any way, so they are found by structure: an item in brackets, a line, or a paragraph.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field

_CLOSER_BY_OPENER = {"[": "]", "{": "}", "(": ")"}
_TOKEN = re.compile(
    r"""(?<!\w)"(?:[^"\\\n]|\\.)*+"    # a JSON string
    | (?<!\w)'(?:[^'\\\n]|\\.)*+'      # a Python string
    | \n\s*\n | \n | [\w.+-]+ | \S""",
    re.VERBOSE,
)


@dataclass
class _Group:
    """The contents of one pair of brackets. Each item is a list of the hashes of its tokens and nested groups."""

    opener: str
    items: list[list[int]] = field(default_factory=lambda: [[]])
    has_nested_array_or_object: bool = False


def are_equal_unordered(first_reply: str, second_reply: str) -> bool:
    """Return whether two replies have the same rows, in any order. The order of values within a row counts."""
    return first_reply == second_reply or _hash_text(first_reply) == _hash_text(second_reply)


def _hash_text(text: str) -> int:
    """Return a hash that ignores the order of paragraphs, of lines, and of the comma-separated items of one line."""
    separator = "\n" if "\n" in text.strip() else ","
    groups = [root := _Group("")]
    paragraph_hashes = []
    for token in _TOKEN.findall(text.strip()):
        group = groups[-1]
        if token in _CLOSER_BY_OPENER:
            group.has_nested_array_or_object |= token != "("
            groups.append(_Group(token))
        elif token == _CLOSER_BY_OPENER.get(group.opener):
            groups.pop()
            groups[-1].items[-1].append(_hash_group(group, groups[-1]))
        elif token == (separator if group is root else ","):
            group.items.append([])
        elif not token.isspace():
            group.items[-1].append(_hash_token(token))
        elif group is root:
            paragraph_hashes.append(_hash_group(root, root))
            root.items = [[]]
    if len(groups) > 1:  # an unclosed bracket is data, as in ":("
        return hash(tuple(sorted(text.splitlines())))
    return hash(tuple(sorted([*paragraph_hashes, _hash_group(root, root)])))


def _hash_group(group: _Group, parent: _Group) -> int:
    """Return a hash that ignores the order of items, unless the group is a tuple or a flat array in an array."""
    is_row = group.opener == "(" or (group.opener == parent.opener == "[" and not group.has_nested_array_or_object)
    item_hashes = [hash(tuple(item)) for item in group.items]
    return hash((group.opener, *(item_hashes if is_row else sorted(item_hashes))))


def _hash_token(token: str) -> int:
    if token.startswith('"'):  # a server's text is a string in the reply
        with suppress(ValueError):
            return _hash_text(json.loads(token))
    return hash(token)
