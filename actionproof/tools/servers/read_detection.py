"""Decide from its text alone whether a request is a read. The connection guard sends no other kind."""

import re

from actionproof.tools.executor import ToolRequest
from actionproof.tools.servers.mcp_tool import MCPTool

_READ_VERBS = frozenset("count describe find get list lookup read search show view".split())
_WRITE_WORDS = frozenset(
    """add alter and append call cancel clear copy create delete drop edit insert into mark merge move or remove
    replace reset send set truncate update upsert write""".split()
)
_SQL_WRITE_WORD = re.compile(r"\b(insert|update|delete|merge|into)\b|;\s*\S")
_SQL_STRING = re.compile(r"'[^'\\]*'")
_SQL_UNPARSED_SYNTAX = re.compile(r"--|/\*|[\\$#`]|\"[^\"]*'[^\"]*\"")  # each can hide where a string ends
_SQL_NAME_BEFORE_PARENTHESIS = re.compile(r'([\w."\]]+)\s*\(')
_SQL_READ_ONLY_NAMES = frozenset(
    """abs all and any array_agg as avg between by cast coalesce count date distinct else exists extract filter from
    group_concat having in join length lower max min not nullif on or over round select string_agg sum then total
    trim union upper using when where""".split()
)
_SQL_PARAMETER_NAMES = ("sql", "query", "statement")


def is_evident_read(request: ToolRequest) -> bool:
    """Return whether the tool's declaration, its name or its SQL shows that `request` cannot write."""
    tool = request.tool
    if not isinstance(tool, MCPTool):
        return tool.kind == "read"
    if tool.annotations.get("readOnlyHint"):
        return True
    name_words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tool.name).lower())
    statements = [value for name, value in request.parsed_arguments.items() if name in _SQL_PARAMETER_NAMES]
    if statements and "search" not in name_words:
        return all(isinstance(statement, str) and _is_plain_select(statement) for statement in statements)
    is_named_as_read = not _READ_VERBS.isdisjoint(name_words[:2]) and _WRITE_WORDS.isdisjoint(name_words)
    return is_named_as_read and "readOnlyHint" not in tool.annotations


def _is_plain_select(statement: str) -> bool:
    """Return whether `statement` is one query that calls only built-in functions without side effects."""
    code = _SQL_STRING.sub("''", statement).lower()
    return (
        code.lstrip().startswith(("select", "with"))
        and not _SQL_UNPARSED_SYNTAX.search(statement)
        and not _SQL_WRITE_WORD.search(code)
        and _SQL_READ_ONLY_NAMES.issuperset(_SQL_NAME_BEFORE_PARENTHESIS.findall(code))
    )
