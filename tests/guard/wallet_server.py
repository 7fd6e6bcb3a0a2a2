"""An MCP server on stdio for wallets in PostgreSQL. Its write takes no idempotency key.

Usage: wallet_server.py DATABASE_URL
"""

import json
import sys

import psycopg

db = psycopg.connect(sys.argv[1], autocommit=True)


def get_wallet(wallet):
    credit_total = "SELECT coalesce(sum(cents), 0) FROM credits WHERE wallet = wallets.id"
    return db.execute(f"SELECT cents, ({credit_total}) FROM wallets WHERE id = %s", [wallet]).fetchone()


def add_credit(wallet, cents):
    with db.transaction():
        db.execute("UPDATE wallets SET cents = cents + %s WHERE id = %s", [cents, wallet])
        db.execute("INSERT INTO credits (wallet, cents) VALUES (%s, %s)", [wallet, cents])
    return "credited"


def describe_tool(name, *parameters):
    properties = {parameter: {"type": "integer"} for parameter in parameters}
    return {"name": name, "inputSchema": {"type": "object", "properties": properties, "required": parameters}}


def handle_request(method, params):
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        return {"tools": [describe_tool("get_wallet", "wallet"), describe_tool("add_credit", "wallet", "cents")]}
    tool = {"get_wallet": get_wallet, "add_credit": add_credit}[params["name"]]
    return {"content": [{"type": "text", "text": json.dumps(tool(**params["arguments"]))}]}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = handle_request(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
