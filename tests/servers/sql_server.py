"""An MCP server for one database, on stdio. For a SQLite file it needs no library, so it starts quickly.

Usage: sql_server.py DATABASE_PATH_OR_URL [DEFECT]
"""

import json
import os
import sys
import threading
import time

DEFECT = sys.argv[2] if len(sys.argv) > 2 else None
DATABASE_PATH = os.environ.get("OVERRIDE_PATH", "").removeprefix("path:") or sys.argv[1]
SQL_SCHEMA = {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]}
TOOLS = [
    {"name": "execute_sql", "description": "Run SQL.", "inputSchema": SQL_SCHEMA},
    {"name": "describe_process", "inputSchema": {"type": "object"}},
    {"name": "send_email", "inputSchema": {"type": "object"}, "annotations": {"openWorldHint": True}},
]
if DATABASE_PATH.startswith("postgresql://"):
    from psycopg import Error, connect

    db = connect(DATABASE_PATH, autocommit=True)
else:
    from sqlite3 import Error, connect

    db = connect(DATABASE_PATH, autocommit=True, check_same_thread=False)
change_count = 0


def execute_sql(sql):
    global change_count
    is_read = sql.startswith("SELECT")
    if sql == "EXIT":
        sys.exit("fatal: told to exit")
    if sql == "HANG":
        print("waiting for a lock", file=sys.stderr, flush=True)
        time.sleep(600)
    if DEFECT == "late_write" and not is_read:
        threading.Timer(0.2, db.execute, [sql]).start()
        return []
    if DEFECT == "open_transaction" and not is_read:
        db.execute("BEGIN")
    if DEFECT == "lost_commit" and sql.startswith("REPLACE"):
        return []
    for statement in sql.split(";"):
        cursor = db.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
    change_count += not is_read
    return [rows, change_count] if DEFECT == "outside_state" else rows


def handle_request(method, params):
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        return {"tools": TOOLS[1:]} if params.get("cursor") else {"tools": TOOLS[:1], "nextCursor": "2"}
    try:
        if params["name"] == "execute_sql":
            value = execute_sql(**params["arguments"])
        else:
            value = {"pid": os.getpid(), "environment": dict(os.environ), "path": DATABASE_PATH}
    except Error as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    return {"content": [{"type": "text", "text": json.dumps(value, default=repr)}]}


if DEFECT == "wal":
    db.execute("PRAGMA journal_mode = WAL")
print("a log line on stdout", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = handle_request(request["method"], request["params"])
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
time.sleep(600)  # ignores the end of its stdin, as some servers do
