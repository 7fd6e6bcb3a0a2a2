"""Classify a logged call by its effect, from `--write-tools` or from the tool's name and arguments."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Literal

from actionproof.records import Call

# `mixed` is a shell or an interpreter, which may do either. `neutral` neither changes nor shows the state.
type ToolEffect = Literal["write", "read", "mixed", "neutral"]

_NEUTRAL_NAME = re.compile(
    r"finish|submit|done|final (answer|result)|wait|sleep|think|sequentialthinking|calculat(e|or)|ask (user|human)"
    r"|request approval|(transfer|handoff|escalate) to .*(human|agent|assistant).*|todo write|write todos|update plan"
)
_READ_VERBS = frozenset(
    """analyze browse calculate cat check compare compute count describe diff download estimate explain fetch find get
    glob grep has head inspect is list load locate look lookup ls peek ping poll preview query read retrieve scan search
    select show summarize validate verify view""".split()
)
WRITE_VERBS = frozenset(
    """add append apply approve archive assign book buy cancel change charge clear close commit create delete deploy
    disable drop edit enable exchange insert invite mark merge modify move patch pay place post publish push put refund
    remove rename replace reset return save schedule send set ship submit toggle transfer update upload upsert
    write""".split()
)
_READ_NOUNS = frozenset(
    """availability balance details forecast history info information log logs metadata report schema state stats status
    summary time tree weather""".split()
)
_INTERPRETER_WORDS = frozenset("bash browser cmd code command computer exec python repl shell terminal".split())
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IDEMPOTENCY_KEY_NAME = re.compile(r"idempoten|dedup|client_?(request_?)?token", re.IGNORECASE)
_SQL_WRITE = re.compile(
    r"(?:^|[;()])\s*(?:insert\s+(?:or|into)|update\s+\S+(?:\s+\S+){0,2}\s+set|delete\s+from|(?:replace|merge)\s+into"
    r"|(?:create|drop|alter)\s+(?:table|index|view)|truncate)\b",
    re.IGNORECASE,
)
_SQL_READ = re.compile(r"\s*(?:select|with|show|explain|pragma|describe)\b", re.IGNORECASE)
_EFFECT_BY_OPERATION: dict[str, ToolEffect] = {
    **dict.fromkeys(("get", "head", "list", "read", "view"), "read"),
    **dict.fromkeys(("post", "put", "patch", "delete", "create", "update", "insert", "str_replace"), "write"),
}


def classify_call(call: Call, write_patterns: Sequence[str] = ()) -> ToolEffect:
    """Return the effect of a call.

    Args:
        call: The call. A SQL statement or an HTTP method in its arguments overrides the tool's name.
        write_patterns: Globs of the write tools' names. If there are none, the name and the arguments decide.
    """
    name_effect = _classify_name(call.tool)
    argument_effect = _classify_arguments(call.arguments) if isinstance(call.arguments, dict) else None
    if write_patterns:
        if any(fnmatchcase(call.tool, pattern) for pattern in write_patterns):
            return argument_effect or "write"
        return "neutral" if name_effect == "neutral" else "read"
    if name_effect == "neutral":
        return "neutral"
    if get_idempotency_key(call) is not None:
        return "write"
    return argument_effect or name_effect


def get_idempotency_key(call: Call) -> object:
    """Return the value of the call's idempotency key, or None if it has none."""
    if isinstance(call.arguments, str):
        return None
    return next((value for name, value in call.arguments.items() if value and _IDEMPOTENCY_KEY_NAME.search(name)), None)


def remove_idempotency_key(call: Call) -> dict[str, Any]:
    """Return the arguments that identify a write across its attempts."""
    if isinstance(call.arguments, str):
        return {"": call.arguments}
    return {name: value for name, value in call.arguments.items() if not _IDEMPOTENCY_KEY_NAME.search(name)}


def get_base_name(tool_name: str) -> str:
    """Return a tool's name without the prefix that an MCP client adds, as in `mcp__server__tool`."""
    return tool_name.rpartition("__")[2]


def split_name(name: str) -> list[str]:
    """Return the lowercase words of a name in snake case, kebab case or camel case."""
    return [word.lower() for word in _NAME_WORD.findall(name)]


@lru_cache(maxsize=4096)
def _classify_name(tool_name: str) -> ToolEffect:
    """The first known verb decides. Few verbs mean reading, so a name with no known word is a write's."""
    words = split_name(get_base_name(tool_name))
    if _NEUTRAL_NAME.fullmatch(" ".join(words)):
        return "neutral"
    for word in words:
        if word in _READ_VERBS:
            return "read"
        if word in WRITE_VERBS:
            return "write"
    if not words or _INTERPRETER_WORDS.intersection(words):
        return "mixed"
    return "read" if words[-1] in _READ_NOUNS else "write"


def _classify_arguments(arguments: dict[str, Any]) -> ToolEffect | None:
    for name, value in arguments.items():
        if not isinstance(value, str):
            continue
        if name in ("sql", "query", "statement"):
            if _SQL_WRITE.search(value):
                return "write"
            if _SQL_READ.match(value):
                return "read"
        elif name in ("method", "action", "operation", "command") and value.lower() in _EFFECT_BY_OPERATION:
            return _EFFECT_BY_OPERATION[value.lower()]
    return None
