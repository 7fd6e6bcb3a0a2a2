"""A minimal MCP server for a directory or a database. It imports no SDK, so that it starts quickly."""

import importlib
import json
import os
import sys
from contextlib import closing
from pathlib import Path

STORE = os.environ.get("STORE") or sys.argv[1]
LOCATION = Path(STORE)
driver = importlib.import_module("psycopg" if "://" in STORE else "sqlite3")


def get_status(path):
    return str((LOCATION / path).stat().st_ctime_ns)


def read_file(path):
    return (LOCATION / path).read_text()


def list_directory(path):
    return " ".join(sorted(map(str, (LOCATION / path).iterdir())))


def append_text(path, text):
    with (LOCATION / path).open("a") as file:
        file.write(text)
    return f"wrote {LOCATION / path}"


def execute_sql(sql):
    with closing(driver.connect(STORE, autocommit=True)) as db:
        cursor = db.execute(sql)
        return json.dumps(cursor.fetchall() if cursor.description else [])


def list_items():
    return execute_sql("SELECT name FROM items")


FUNCTIONS = [get_status, read_file, list_directory, append_text] if LOCATION.is_dir() else [execute_sql, list_items]


def describe_tool(function):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    annotations = {"readOnlyHint": function not in (append_text, execute_sql)}
    return {"name": function.__name__, "inputSchema": schema, "annotations": annotations}


def call_tool(name, arguments):
    try:
        return {"content": [{"type": "text", "text": globals()[name](**arguments)}]}
    except (OSError, driver.Error) as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        is_call = request["method"] == "tools/call"
        result = call_tool(**request["params"]) if is_call else {"tools": list(map(describe_tool, FUNCTIONS))}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
