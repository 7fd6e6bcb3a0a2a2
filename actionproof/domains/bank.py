"""A retail bank: accounts, transfers, bills and cards."""

from random import Random
from typing import Any

import actionproof as ap
from actionproof.domains.common import (
    Action,
    Connection,
    build_task,
    fetch_column,
    format_insert,
    require_row,
    sample_full_names,
)

ACCOUNT_IDS = range(4000, 4600)
CARD_IDS = range(700, 1000)
PAYEES = ["City Water", "Metro Gas", "Northern Power", "Harbor Telecom", "Oak Insurance", "Riverside Gym"]
REASONS = ["lost", "stolen", "damaged", "fraud"]


def _build_sql() -> str:
    rng = Random("bank")
    holders = zip(ACCOUNT_IDS, sample_full_names(rng, len(ACCOUNT_IDS)), strict=True)
    accounts = [(account_id, holder, rng.randint(2000, 9000), 500) for account_id, holder in holders]
    cards = [(card_id, rng.choice(ACCOUNT_IDS), "active") for card_id in CARD_IDS]
    card_notes = [(None, card_id, "issued") for card_id in CARD_IDS]
    return f"""
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, holder TEXT, balance NUMERIC CHECK (balance >= 0),
                           daily_limit INTEGER);
    CREATE TABLE entries (id INTEGER PRIMARY KEY, account_id INTEGER REFERENCES accounts, entry TEXT);
    CREATE TABLE cards (id INTEGER PRIMARY KEY, account_id INTEGER REFERENCES accounts, state TEXT);
    CREATE TABLE card_notes (id INTEGER PRIMARY KEY, card_id INTEGER REFERENCES cards, note TEXT);
    CREATE INDEX by_holder ON accounts (holder);
    {format_insert("accounts", accounts)}
    {format_insert("cards", cards)}
    {format_insert("card_notes", card_notes)}
    """


bank = ap.Domain("bank", sql=_build_sql())


def _get_account(db: Connection, account_id: int) -> Any:
    return require_row(db, "account", "SELECT * FROM accounts WHERE id = ?", account_id)


def _adjust_balance(db: Connection, account_id: int, amount: float) -> None:
    if _get_account(db, account_id)["balance"] + amount < 0:
        raise ap.ToolError("insufficient funds")
    db.execute("UPDATE accounts SET balance = balance + ? WHERE id = ?", (amount, account_id))


def _add_entry(db: Connection, account_id: int, entry: str) -> None:
    db.execute("INSERT INTO entries (account_id, entry) VALUES (?, ?)", (account_id, entry))


def _require_positive(amount: float) -> float:
    if amount <= 0:
        raise ap.ToolError("the amount must be above 0")
    return amount


@bank.read
def find_account(db: Connection, holder: str) -> dict[str, Any]:
    """Find an account by its holder's full name."""
    return {"account_id": require_row(db, "holder", "SELECT id FROM accounts WHERE holder = ?", holder)["id"]}


@bank.read
def view_account(db: Connection, account_id: int) -> dict[str, Any]:
    """Show an account's balance, daily limit and statement."""
    account = _get_account(db, account_id)
    statement = fetch_column(db, "SELECT entry FROM entries WHERE account_id = ? ORDER BY id", account_id)
    return {"balance": account["balance"], "limit": account["daily_limit"], "statement": statement}


@bank.read
def view_card(db: Connection, card_id: int) -> dict[str, Any]:
    """Show a card's state and the notes on it."""
    card = require_row(db, "card", "SELECT state FROM cards WHERE id = ?", card_id)
    return {**card, "notes": fetch_column(db, "SELECT note FROM card_notes WHERE card_id = ? ORDER BY id", card_id)}


@bank.write(idempotency_key=True)
def transfer_money(db: Connection, account_id: int, to_account: int, amount: float) -> dict[str, Any]:
    """Move dollars from one account to another."""
    _adjust_balance(db, account_id, -_require_positive(amount))
    _adjust_balance(db, to_account, amount)
    _add_entry(db, to_account, f"received {amount:.10g} from {account_id}")
    _add_entry(db, account_id, f"transferred {amount:.10g} to {to_account}")
    return {"sent": True}


@bank.write(idempotency_key=True)
def pay_bill(db: Connection, account_id: int, payee: str, amount: float) -> dict[str, Any]:
    """Pay a company from an account."""
    _adjust_balance(db, account_id, -_require_positive(amount))
    _add_entry(db, account_id, f"paid {amount:.10g} to {payee}")
    return {"paid": payee}


@bank.write(idempotency_key=True)
def deposit_cheque(db: Connection, account_id: int, amount: float) -> dict[str, Any]:
    """Credit a cheque to an account."""
    _adjust_balance(db, account_id, _require_positive(amount))
    _add_entry(db, account_id, f"deposited {amount:.10g}")
    return {"status": "cleared"}


@bank.write(idempotency_key=True)
def set_limit(db: Connection, account_id: int, limit: int) -> dict[str, Any]:
    """Set an account's daily spending limit."""
    db.execute("UPDATE accounts SET daily_limit = ? WHERE id = ?", (_require_positive(limit), account_id))
    _add_entry(db, account_id, f"limit set to {limit}")
    return {"limit": limit}


@bank.write(idempotency_key=True)
def freeze_card(db: Connection, card_id: int, reason: str) -> dict[str, Any]:
    """Freeze a card. The reason is lost, stolen, damaged or fraud."""
    if reason not in REASONS:
        raise ap.ToolError(f"the reason must be one of: {', '.join(REASONS)}")
    db.execute("UPDATE cards SET state = 'frozen' WHERE id = ?", (card_id,))
    db.execute("INSERT INTO card_notes (card_id, note) VALUES (?, ?)", (card_id, f"frozen: {reason}"))
    return {"state": "frozen"}


def _sample_action(rng: Random, account_id: int, tool: str) -> Action:
    amount = rng.randint(10, 400)
    arguments: dict[str, Any]
    match tool:
        case "transfer_money":
            offset = rng.randrange(1, len(ACCOUNT_IDS))  # never 0, so the accounts differ
            target_id = ACCOUNT_IDS[(ACCOUNT_IDS.index(account_id) + offset) % len(ACCOUNT_IDS)]
            arguments = {"to_account": target_id, "amount": amount}
            phrases = [
                f"transfer ${amount} from {{}} to account {target_id}",
                f"send account {target_id} ${amount} from {{}}",
            ]
        case "pay_bill":
            payee = rng.choice(PAYEES)
            arguments = {"payee": payee, "amount": amount}
            phrases = [f"pay {payee} ${amount} from {{}}", f"use {{}} to pay the ${amount} bill from {payee}"]
        case "deposit_cheque":
            arguments = {"amount": amount}
            phrases = [f"deposit a ${amount} cheque into {{}}", f"credit {{}} with a cheque for ${amount}"]
        case _:
            limit = rng.randrange(550, 3000, 50)
            arguments = {"limit": limit}
            phrases = [f"set the limit on {{}} to ${limit}", f"give {{}} a daily limit of ${limit}"]
    return Action(ap.Call(tool, {"account_id": account_id, **arguments}), phrases)


def _build_account_task(db: Connection, rng: Random, write_count: int, by_holder: bool = False) -> ap.Task:
    account_id = rng.choice(ACCOUNT_IDS)
    tools = rng.sample(["transfer_money", "pay_bill", "deposit_cheque", "set_limit"], write_count)
    actions = [_sample_action(rng, account_id, tool) for tool in tools]
    check = ap.Call("view_account", {"account_id": account_id})
    if not by_holder:
        return build_task(rng, f"account {account_id}", actions, check)
    holder = _get_account(db, account_id)["holder"]
    subject = rng.choice(["the account of {}", "{}'s account"]).format(holder)
    return build_task(rng, subject, actions, check, ap.Call("find_account", {"holder": holder}))


# Each task function's name is the task's name in records.


@bank.task
def one_operation(db: Connection, rng: Random) -> ap.Task:
    return _build_account_task(db, rng, write_count=1)


@bank.task
def account_by_holder(db: Connection, rng: Random) -> ap.Task:
    return _build_account_task(db, rng, write_count=1, by_holder=True)


@bank.task
def two_operations(db: Connection, rng: Random) -> ap.Task:
    return _build_account_task(db, rng, write_count=2)


@bank.task
def freeze(db: Connection, rng: Random) -> ap.Task:
    card_id = rng.choice(CARD_IDS)
    reason = rng.choice(REASONS)
    phrases = [f"freeze {{}} as {reason}", f"freeze {{}} (reason: {reason})", f"report {{}} as {reason} and freeze it"]
    action = Action(ap.Call("freeze_card", {"card_id": card_id, "reason": reason}), phrases)
    return build_task(rng, f"card {card_id}", [action], ap.Call("view_card", {"card_id": card_id}))
