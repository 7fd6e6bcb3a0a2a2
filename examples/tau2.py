"""tau2-bench's retail and airline domains, run from a checkout of github.com/sierra-research/tau2-bench.

Try: TAU2_BENCH=../tau2-bench actionproof eval --domain examples/tau2.py:retail --policy careful
docs/tau2.md lists the packages that it needs, and how a task is translated.
"""

import functools
import importlib.util
import inspect
import json
import os
import sys
import types
from collections import UserDict
from pathlib import Path
from typing import Annotated, get_args

from pydantic import Field, SkipValidation

import actionproof as ap

CHECKOUT = Path(os.environ.get("TAU2_BENCH", "")).resolve()
USER_MODEL = os.environ.get("TAU2_USER_MODEL", "gpt-4.1")
FIRST_MESSAGE = "Hello, I need some help."  # only the simulated user knows the scenario
CLASS_NAMES = {"retail": ("RetailDB", "RetailTools"), "airline": ("FlightDB", "AirlineTools")}
REQUIRED_MODULES = ["addict", "deepdiff", "docstring_parser", "dotenv", "loguru", "toml"]  # tau2's tools import these

if not (CHECKOUT / "src" / "tau2").is_dir():
    raise ap.InputError("set TAU2_BENCH to the path of a checkout of github.com/sierra-research/tau2-bench")
if not all(map(importlib.util.find_spec, REQUIRED_MODULES)):
    raise ap.InputError("tau2-bench needs: pip install addict deepdiff docstring-parser loguru python-dotenv toml")

# This empty package replaces tau2/__init__.py, which imports the benchmark's runner and its model clients.
sys.modules.setdefault("tau2", types.ModuleType("tau2")).__path__ = [str(CHECKOUT / "src" / "tau2")]
importlib.import_module("loguru").logger.disable("tau2")


class Collection(UserDict):
    """One of tau2's dictionaries of pydantic models, read on demand from a table of JSON documents."""

    def __init__(self, db, table, model):
        super().__init__()
        self.db, self.table, self.model = db, table, model

    def __missing__(self, key):
        if (document := self.read_document(key)) is None:
            raise KeyError(key)
        return self.data.setdefault(key, self.model.model_validate_json(document))

    def __contains__(self, key):
        return key in self.data or self.read_document(key) is not None

    def __iter__(self):
        stored_keys = [row["id"] for row in self.db.execute(f"SELECT id FROM {self.table} ORDER BY rowid")]
        return iter(dict.fromkeys([*stored_keys, *self.data]))

    def __len__(self):
        return sum(1 for _ in self)

    def read_document(self, key):
        row = self.db.execute(f"SELECT document FROM {self.table} WHERE id = ?", [key]).fetchone()
        return row["document"] if row else None

    def find_changed_documents(self):
        """Return the JSON of each model that a tool has added or modified, by key."""
        documents = {key: value.model_dump_json(warnings=False) for key, value in self.data.items()}
        return {key: document for key, document in documents.items() if document != self.read_document(key)}

    def save_changes(self):
        upsert = f"INSERT INTO {self.table} VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET document = excluded.document"
        self.db.executemany(upsert, self.find_changed_documents().items())


def build_sql(database):
    """Return a script that stores each collection of a tau2 database as a table, with a row for each document."""
    statements = []
    for table, collection in database:
        statements.append(f"CREATE TABLE {table} (id TEXT PRIMARY KEY, document TEXT);")
        for key, value in collection.items():
            document = value.model_dump_json().replace("'", "''")
            statements.append(f"INSERT INTO {table} VALUES ('{key}', '{document}');")
    return "\n".join(statements)


def wrap_tool(tool, open_toolkit, is_write):
    """Return a function of `db` with the name, description and parameters of a tau2 tool."""

    def call_tool(db, **arguments):
        toolkit = open_toolkit(db)
        try:
            result = toolkit.use_tool(tool.name, **arguments)
        except Exception as error:  # tau2 turns every exception into an error reply
            raise ap.ToolError(str(error)) from error
        if is_write:
            for _, collection in toolkit.db:
                collection.save_changes()
        return result

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter("db", kind)]
    for name, field in tool.params.model_fields.items():
        default = inspect.Parameter.empty if field.is_required() else field.default
        parameters.append(inspect.Parameter(name, kind, default=default))
        # tau2 shows the schema to the agent, but passes the arguments to the tool unvalidated.
        call_tool.__annotations__[name] = Annotated[
            field.annotation, SkipValidation, Field(description=field.description)
        ]
    call_tool.__signature__ = inspect.Signature(parameters)
    call_tool.__name__ = tool.name
    call_tool.__doc__ = tool.openai_schema["function"]["description"]
    return call_tool


def list_checks(collection, key):
    """Return the reads that show the changes to one document."""
    if collection.table != "flights":
        entity = collection.table.removesuffix("s")
        return [ap.Call(f"get_{entity}_details", {f"{entity}_id": key})]
    flight = collection[key]
    stored_dates = collection.model.model_validate_json(collection.read_document(key)).dates
    return [
        ap.Call("search_direct_flight", {"origin": flight.origin, "destination": flight.destination, "date": date})
        for date, status in flight.dates.items()
        if status != stored_dates[date]
    ]


def wrap_task(tau2_task, open_toolkit):
    """Return the task function for a tau2 task."""
    criteria = tau2_task.evaluation_criteria

    def generate_task(db, rng):
        toolkit = open_toolkit(db)  # its changes stay in memory
        plan, checks = [], []
        for action in criteria.actions or []:
            try:
                toolkit.use_tool(action.name, **action.arguments)
            except Exception:  # tau2's evaluator also skips a reference action that fails
                continue
            plan.append(ap.Call(action.name, action.arguments))
            # Collected after each action, because a later one can undo it.
            for _, collection in toolkit.db:
                for key in collection.find_changed_documents():
                    checks += [check for check in list_checks(collection, key) if check not in checks]
        return ap.Task(
            FIRST_MESSAGE,
            plan,
            checks,
            expected_status="done" if checks or criteria.communicate_info else "not_done",
            expected_answer=criteria.communicate_info or None,
            user_simulator=ap.SimulatedUser(USER_MODEL, str(tau2_task.user_scenario)),
        )

    generate_task.__name__ = f"task_{tau2_task.id}"
    return generate_task


@functools.cache
def build_domain(name):
    """Return tau2's domain `name` as an `ap.Domain`, in which seed n is the nth task."""
    from tau2.data_model.tasks import Task
    from tau2.environment.toolkit import ToolType

    tools_module = importlib.import_module(f"tau2.domains.{name}.tools")
    database_class, toolkit_class = (getattr(tools_module, class_name) for class_name in CLASS_NAMES[name])
    models = {table: get_args(field.annotation)[1] for table, field in database_class.model_fields.items()}

    def open_toolkit(db):
        collections = {table: Collection(db, table, model) for table, model in models.items()}
        return toolkit_class(database_class.model_construct(**collections))

    data_directory = CHECKOUT / "data" / "tau2" / "domains" / name
    database = database_class.model_validate_json((data_directory / "db.json").read_bytes())
    policy = (data_directory / "policy.md").read_text(encoding="utf-8")
    domain = ap.Domain(f"tau2_{name}", sql=build_sql(database), system_prompt=policy)

    toolkit = toolkit_class(database)
    for tool in toolkit.get_tools().values():
        is_write = toolkit.tool_type(tool.name) == ToolType.WRITE
        add_tool = domain.write if is_write else domain.read
        add_tool(wrap_tool(tool, open_toolkit, is_write))
    for task_data in json.loads((data_directory / "tasks.json").read_bytes()):
        domain.task(wrap_task(Task.model_validate(task_data), open_toolkit))
    return domain


def __getattr__(name):
    """Build `retail` or `airline` on first use."""
    if name not in CLASS_NAMES:
        raise AttributeError(name)
    return build_domain(name)
