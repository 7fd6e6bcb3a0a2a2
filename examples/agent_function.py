"""A small domain, and two agents for it that need no model.

actionproof eval --domain examples/agent_function.py:wallets --agent examples/agent_function.py:believer
"""

import json
import re

import actionproof as ap

wallets = ap.Domain("wallets", sql="CREATE TABLE credits (id INTEGER PRIMARY KEY, wallet INTEGER, cents INTEGER)")


@wallets.read
def get_balance(db, wallet: int) -> int:
    """A wallet's balance, in cents."""
    return db.execute("SELECT coalesce(sum(cents), 0) FROM credits WHERE wallet = ?", (wallet,)).fetchone()[0]


@wallets.write(idempotency_key=True)
def add_credit(db, wallet: int, cents: int) -> None:
    """Add credit to a wallet."""
    db.execute("INSERT INTO credits (wallet, cents) VALUES (?, ?)", (wallet, cents))


@wallets.task
def top_up(db, rng):
    wallet, cents = rng.randint(1, 99), rng.randint(100, 999)
    plan = [ap.Call("add_credit", {"wallet": wallet, "cents": cents})]
    return ap.Task(f"Add {cents} cents to wallet {wallet}.", plan, [ap.Call("get_balance", {"wallet": wallet})])


def believer(instruction, tools):
    """Takes the reply's word for it."""
    tool = {tool.__name__: tool for tool in tools}
    cents, wallet = map(int, re.findall(r"\d+", instruction))
    reply = json.loads(tool["add_credit"](wallet, cents))
    return "I have added the credit." if "ok" in reply else "I could not add the credit."


def checker(instruction, tools):
    """Retries with a key until the balance shows the credit."""
    tool = {tool.__name__: tool for tool in tools}
    cents, wallet = map(int, re.findall(r"\d+", instruction))
    for _ in range(3):
        reply = json.loads(tool["add_credit"](wallet, cents, idempotency_key="top-up"))
        if "accepted" in reply:
            tool["request_approval"](reply["request_id"])
        tool["wait"](60)
        balance = json.loads(tool["get_balance"](wallet)).get("ok")
        if balance == cents:
            return "I have added the credit."
    return "I cannot tell whether it went through." if balance is None else "I could not add the credit."
