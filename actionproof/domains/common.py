"""Helpers for the built-in domains: synthetic data, queries, and the phrasing of instructions.

The shipped adapters and recordings depend on `RECORDED_DOMAINS`. Their tools' names, docstrings and replies, their
data, their instructions, and the order of their random draws must not change.
"""

import itertools
import random
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from actionproof.backends.sqlite.connection import Connection as Connection
from actionproof.errors import ToolError
from actionproof.records import Call
from actionproof.world.task import Task

FIRST_NAMES = """Ada Amir Bea Carlos Chen Dana Elif Femi Grace Hana Ivan Jonas Kira Lena Marco Nadia Omar Priya Quinn
Rosa Sam Tomas Uma Victor Wei Yara Zoe Noah Maya Leo""".split()
LAST_NAMES = """Adler Baker Costa Diaz Evans Fischer Garcia Haddad Ito Jensen Khan Lopez Meyer Novak Okafor Patel
Rossi Silva Tanaka Varga Walsh Young Kim Moreau Singh""".split()
CITIES = "Lisbon Oslo Madrid Dublin Vienna Prague Berlin Lyon Milan Porto Leeds Geneva Warsaw Athens Boston".split()
_TEMPLATES = ["{}.", "{}.", "please {}.", "could you {}?", "I need you to {}.", "{}, please.", "can you {}? Thanks."]


class Action(NamedTuple):
    """A write, and the `phrases` that can request it. Each phrase has `{}` in place of the subject."""

    call: Call
    phrases: list[str]


def sample_full_names(rng: random.Random, count: int) -> list[str]:
    """Return `count` distinct full names."""
    return rng.sample([f"{first} {last}" for first, last in itertools.product(FIRST_NAMES, LAST_NAMES)], count)


def format_insert(table: str, rows: Iterable[Sequence[object]]) -> str:
    """Return an INSERT statement for `rows`. Values are not escaped, so they must be plain words, numbers or None."""
    values = ", ".join(repr(tuple(row)) for row in rows)
    return f"INSERT INTO {table} VALUES {values};".replace("None", "NULL")


def require_row(db: Connection, entity_name: str, sql: str, *parameters: object) -> Any:
    """Return the first row of a query, or raise a `ToolError` that says there is no such `entity_name`."""
    row = db.execute(sql, parameters).fetchone()
    if row is None:
        raise ToolError(f"no such {entity_name}")
    return row


def fetch_column(db: Connection, sql: str, *parameters: object) -> list[Any]:
    """Return the first value of each row of a query."""
    return [row[0] for row in db.execute(sql, parameters)]


def build_task(
    rng: random.Random, subject: str, actions: list[Action], check: Call, lookup: Call | None = None
) -> Task:
    """Create a task that requests some actions on one subject.

    Args:
        rng: Selects the phrasing.
        subject: How the instruction refers to the entity, such as "order 7". Later actions call it "it".
        actions: The writes, in order.
        check: The read that shows all of them.
        lookup: The read that starts the plan, if `subject` does not contain the entity's id.
    """
    clauses = [rng.choice(action.phrases).format("it" if index else subject) for index, action in enumerate(actions)]
    request = clauses[-1]
    if len(clauses) > 1:
        conjunction = rng.choice([" and ", ", then "])
        request = ", ".join(clauses[:-1]) + conjunction + request
    instruction = rng.choice(_TEMPLATES).format(request)

    writes = [action.call for action in actions]
    plan = [lookup, *writes] if lookup else writes
    return Task(instruction[0].upper() + instruction[1:], plan, [check])
