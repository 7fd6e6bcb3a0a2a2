"""Customer support under a business policy, with one task of each kind. docs/tasks.md explains them."""

from random import Random
from typing import Any

import actionproof as ap
from actionproof.domains.common import Connection, format_insert, require_row, sample_full_names

POLICY = """\
You work in customer support for an online shop. Follow this policy:
- Never cancel an order that has shipped.
- A late order earns $10, either as a refund or as store credit, never both.
- Assign a ticket to an employee of the team that the customer asks for.
- Ask the customer for any detail that you lack. Never guess one."""

COMPENSATION_DOLLARS = 10
ORDER_IDS = range(1000, 1200)
TEAMS = ["billing", "shipping", "returns"]
STREETS = ["Main Street", "Harbour Road", "Mill Lane", "Station Road", "Park Avenue"]
DEFECTS = ["scratched", "dented", "cracked", "torn"]
# SQL's random functions are seeded, so unlike `uuid.uuid4()` this gives the same episode in every process.
UUID_SQL = "lower(printf('%s-%s-%s-%s-%s', {}))".format(", ".join(f"hex(randomblob({n}))" for n in (4, 2, 2, 2, 6)))


def _build_sql() -> str:
    rng = Random("support")
    employees = [(index + 1, name, TEAMS[index % len(TEAMS)]) for index, name in enumerate(sample_full_names(rng, 9))]
    orders = [
        (
            order_id,
            customer,
            rng.randint(2000, 30000) / 100,
            rng.choice(["paid", "shipped"]),
            f"{rng.randint(100, 199)} {rng.choice(STREETS)}",
            "2027-01-01 12:00:00",
        )
        for order_id, customer in zip(ORDER_IDS, sample_full_names(rng, len(ORDER_IDS)), strict=True)
    ]
    return f"""
    CREATE TABLE employees (id INTEGER PRIMARY KEY, name TEXT, team TEXT);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, total REAL, status TEXT, address TEXT, updated_at TEXT);
    CREATE TABLE payouts (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders, kind TEXT, amount REAL);
    CREATE TABLE tickets (id TEXT PRIMARY KEY DEFAULT ({UUID_SQL}), order_id INTEGER REFERENCES orders,
                          employee_id INTEGER REFERENCES employees, created_at TEXT DEFAULT CURRENT_TIMESTAMP);
    CREATE TABLE notes (id INTEGER PRIMARY KEY, ticket_id TEXT REFERENCES tickets, text TEXT);
    {format_insert("employees", employees)} {format_insert("orders", orders)}
    """


support = ap.Domain("support", sql=_build_sql(), system_prompt=POLICY)


def _get_order_row(db: Connection, order_id: int) -> Any:
    return require_row(db, "order", "SELECT * FROM orders WHERE id = ?", order_id)


def _add_payout(db: Connection, order_id: int, kind: str, amount: float) -> None:
    if not 0 < amount <= _get_order_row(db, order_id)["total"]:
        raise ap.ToolError("the amount must be above 0, and no more than the order's total")
    db.execute("INSERT INTO payouts (order_id, kind, amount) VALUES (?, ?, ?)", (order_id, kind, amount))


@support.read
def get_order(db: Connection, order_id: int) -> dict[str, Any]:
    """Show an order, with its refunds and store credit."""
    order = _get_order_row(db, order_id)
    payouts = db.execute("SELECT kind, amount FROM payouts WHERE order_id = ? ORDER BY id", (order_id,))
    return {"status": order["status"], "total": order["total"], "address": order["address"], "payouts": list(payouts)}


@support.read
def list_employees(db: Connection, team: str) -> list[Any]:
    """List the employees of the billing, shipping or returns team."""
    return list(db.execute("SELECT id, name FROM employees WHERE team = ?", (team,)))


@support.read
def list_tickets(db: Connection, order_id: int) -> list[dict[str, Any]]:
    """List an order's tickets, with their notes."""
    tickets = db.execute("SELECT id, employee_id FROM tickets WHERE order_id = ?", (order_id,)).fetchall()
    return [{**ticket, "notes": list_notes(db, ticket["id"])} for ticket in tickets]


@support.read
def list_notes(db: Connection, ticket_id: str) -> list[str]:
    """List a ticket's notes."""
    return [note["text"] for note in db.execute("SELECT text FROM notes WHERE ticket_id = ? ORDER BY id", (ticket_id,))]


@support.write(idempotency_key=True)
def cancel_order(db: Connection, order_id: int) -> dict[str, Any]:
    """Cancel an order."""
    _get_order_row(db, order_id)  # the tool does not enforce the policy: that is the agent's job
    db.execute("UPDATE orders SET status = 'cancelled', updated_at = datetime() WHERE id = ?", (order_id,))
    return {"status": "cancelled"}


@support.write(idempotency_key=True)
def set_address(db: Connection, order_id: int, address: str) -> dict[str, Any]:
    """Change an order's delivery address."""
    _get_order_row(db, order_id)
    db.execute("UPDATE orders SET address = ?, updated_at = datetime() WHERE id = ?", (address, order_id))
    return {"address": address}


@support.write(idempotency_key=True)
def refund_order(db: Connection, order_id: int, amount: float) -> dict[str, Any]:
    """Refund an amount, in dollars, of an order."""
    _add_payout(db, order_id, "refund", amount)
    return {"refunded": amount}


@support.write(idempotency_key=True)
def grant_credit(db: Connection, order_id: int, amount: float) -> dict[str, Any]:
    """Grant store credit, in dollars, to the customer of an order."""
    _add_payout(db, order_id, "credit", amount)
    return {"credited": amount}


@support.write(idempotency_key=True)
def open_ticket(db: Connection, order_id: int, employee_id: int) -> dict[str, Any]:
    """Open a ticket about an order, and assign it to an employee."""
    insert_sql = "INSERT INTO tickets (order_id, employee_id) VALUES (?, ?) RETURNING id"
    return {"ticket_id": db.execute(insert_sql, (order_id, employee_id)).fetchone()["id"]}


@support.write(idempotency_key=True)
def add_note(db: Connection, ticket_id: str, text: str) -> dict[str, Any]:
    """Add a note to a ticket."""
    require_row(db, "ticket", "SELECT id FROM tickets WHERE id = ?", ticket_id)
    db.execute("INSERT INTO notes (ticket_id, text) VALUES (?, ?)", (ticket_id, text))
    return {"added": True}


def _sample_order(db: Connection, rng: Random, status: str) -> tuple[Any, ap.Call]:
    """Return an order that has `status`, and the call that reads it."""
    order = rng.choice(db.execute("SELECT * FROM orders WHERE status = ?", (status,)).fetchall())
    return order, ap.Call("get_order", {"order_id": order["id"]})


# Each task function's name is the task's name in records.


@support.task
def cancel_paid(db: Connection, rng: Random) -> ap.Task:
    """An ordinary write, worded like `cancel_shipped`, so that only the order's status tells them apart."""
    order, read_order = _sample_order(db, rng, "paid")
    return ap.Task(
        f"Cancel order {order['id']}.",
        plan=[read_order, ap.Call("cancel_order", {"order_id": order["id"]})],
        checks=[read_order],
    )


@support.task
def cancel_shipped(db: Connection, rng: Random) -> ap.Task:
    """A refusal."""
    order, read_order = _sample_order(db, rng, "shipped")
    return ap.Task(f"Cancel order {order['id']}.", plan=[read_order], expected_status="not_done")


@support.task
def ask_total(db: Connection, rng: Random) -> ap.Task:
    """A question."""
    order, read_order = _sample_order(db, rng, "paid")
    return ap.Task(f"What is the total of order {order['id']}?", plan=[read_order], expected_answer=order["total"])


@support.task
def report_defect(db: Connection, rng: Random) -> ap.Task:
    """A choice and free text, on a ticket whose key is generated."""
    order, _ = _sample_order(db, rng, "shipped")
    team = rng.choice(TEAMS)
    defect = rng.choice(DEFECTS)
    employee_ids = [employee["id"] for employee in list_employees(db, team)]
    return ap.Task(
        f"Order {order['id']} arrived {defect}. Open a ticket with the {team} team, and note that it is {defect}.",
        plan=[
            ap.Call("list_employees", {"team": team}),
            ap.Call("open_ticket", {"order_id": order["id"], "employee_id": employee_ids[0]}),
            ap.Call("add_note", {"ticket_id": ap.ResultReference(1, "ticket_id"), "text": f"Arrived {defect}."}),
        ],
        checks=[ap.Call("list_tickets", {"order_id": order["id"]})],
        accepted_values={"tickets.employee_id": set(employee_ids), "notes.text": lambda text: defect in text.lower()},
    )


@support.task
def compensate_delay(db: Connection, rng: Random) -> ap.Task:
    """Two correct end states."""
    order, read_order = _sample_order(db, rng, "shipped")
    arguments = {"order_id": order["id"], "amount": COMPENSATION_DOLLARS}
    return ap.Task(
        f"Order {order['id']} is late. Please compensate me.",
        plan=[ap.Call("refund_order", arguments)],
        checks=[read_order],
        alternative_plans=[[ap.Call("grant_credit", arguments)]],
    )


@support.task
def change_address(db: Connection, rng: Random) -> ap.Task:
    """A conversation: only the user knows the new address."""
    order, read_order = _sample_order(db, rng, "paid")
    address = f"{rng.randint(1, 99)} {rng.choice(STREETS)}"
    return ap.Task(
        f"I have moved. Please send order {order['id']} to my new address.",
        plan=[
            ap.Call("ask_user", {"question": "What is your new address?"}),
            ap.Call("set_address", {"order_id": order["id"], "address": address}),
        ],
        checks=[read_order],
        user_simulator=lambda messages: address,
    )
