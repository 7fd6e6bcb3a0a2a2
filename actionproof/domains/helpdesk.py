"""A support desk: tickets, their owners, priorities and tags."""

from random import Random
from typing import Any, Literal

import actionproof as ap
from actionproof.domains.common import (
    FIRST_NAMES,
    Action,
    Connection,
    build_task,
    fetch_column,
    format_insert,
    require_row,
    sample_full_names,
)

TICKET_IDS = range(8000, 8600)
AGENTS = FIRST_NAMES[:16]
TAGS = ["billing", "login", "outage", "mobile", "hardware", "network", "email", "vip", "printer", "security"]
RESOLUTIONS = ["fixed", "duplicate", "answered", "spam", "withdrawn"]


def _build_sql() -> str:
    rng = Random("helpdesk")
    subjects = [
        "Cannot sign in",
        "Invoice is wrong",
        "App crashes",
        "VPN is slow",
        "No emails arrive",
        "Screen flickers",
    ]
    requesters = zip(TICKET_IDS, sample_full_names(rng, len(TICKET_IDS)), strict=True)
    agents = [(name, rng.choice(["first line", "second line"])) for name in AGENTS]
    tickets = [(ticket_id, name, rng.choice(subjects), "open", "normal", None) for ticket_id, name in requesters]
    activity = [(None, ticket_id, "opened") for ticket_id in TICKET_IDS]
    return f"""
    CREATE TABLE agents (name TEXT PRIMARY KEY, team TEXT);
    CREATE TABLE tickets (id INTEGER PRIMARY KEY, requester TEXT, subject TEXT, status TEXT, priority TEXT,
                          owner TEXT REFERENCES agents);
    CREATE TABLE tags (ticket_id INTEGER REFERENCES tickets, tag TEXT, PRIMARY KEY (ticket_id, tag)) WITHOUT ROWID;
    CREATE TABLE activity (id INTEGER PRIMARY KEY, ticket_id INTEGER REFERENCES tickets, entry TEXT);
    CREATE INDEX by_requester ON tickets (requester);
    CREATE INDEX by_ticket ON activity (ticket_id);
    {format_insert("agents", agents)}
    {format_insert("tickets", tickets)}
    {format_insert("activity", activity)}
    """


helpdesk = ap.Domain("helpdesk", sql=_build_sql())


def _get_ticket(db: Connection, ticket: int) -> Any:
    return require_row(db, "ticket", "SELECT * FROM tickets WHERE id = ?", ticket)


def _add_activity(db: Connection, ticket: int, entry: str) -> None:
    db.execute("INSERT INTO activity (ticket_id, entry) VALUES (?, ?)", (ticket, entry))


@helpdesk.read
def lookup_ticket(db: Connection, requester: str) -> dict[str, Any]:
    """Find the ticket that someone opened, by their full name."""
    return {"ticket": require_row(db, "requester", "SELECT id FROM tickets WHERE requester = ?", requester)["id"]}


@helpdesk.read
def read_ticket(db: Connection, ticket: int) -> dict[str, Any]:
    """Show a ticket and its activity."""
    summary = require_row(db, "ticket", "SELECT status, priority, owner FROM tickets WHERE id = ?", ticket)
    tags = fetch_column(db, "SELECT tag FROM tags WHERE ticket_id = ?", ticket)
    activity = fetch_column(db, "SELECT entry FROM activity WHERE ticket_id = ? ORDER BY id", ticket)
    return {**summary, "tags": tags, "activity": activity}


@helpdesk.write(idempotency_key=True)
def assign_ticket(db: Connection, ticket: int, agent: str) -> dict[str, Any]:
    """Make an agent, by first name, the ticket's owner."""
    require_row(db, "agent", "SELECT 1 FROM agents WHERE name = ?", agent)
    db.execute("UPDATE tickets SET owner = ? WHERE id = ?", (agent, _get_ticket(db, ticket)["id"]))
    _add_activity(db, ticket, f"assigned to {agent}")
    return {"owner": agent}


@helpdesk.write(idempotency_key=True)
def set_priority(db: Connection, ticket: int, priority: Literal["low", "normal", "high", "urgent"]) -> dict[str, Any]:
    """Change a ticket's priority."""
    db.execute("UPDATE tickets SET priority = ? WHERE id = ?", (priority, _get_ticket(db, ticket)["id"]))
    _add_activity(db, ticket, f"priority {priority}")
    return {"updated": True}


@helpdesk.write(idempotency_key=True)
def add_tag(db: Connection, ticket: int, tag: str) -> dict[str, Any]:
    """Put a tag on a ticket."""
    db.execute("INSERT INTO tags VALUES (?, ?)", (_get_ticket(db, ticket)["id"], tag))
    _add_activity(db, ticket, f"tagged {tag}")
    return {"tag": tag}


@helpdesk.write(idempotency_key=True)
def close_ticket(db: Connection, ticket: int, resolution: str) -> dict[str, Any]:
    """Close a ticket with a one-word resolution, such as fixed or duplicate."""
    if _get_ticket(db, ticket)["status"] == "closed":
        raise ap.ToolError("the ticket is already closed")
    db.execute("UPDATE tickets SET status = 'closed' WHERE id = ?", (ticket,))
    _add_activity(db, ticket, f"closed as {resolution}")
    return {"status": "closed"}


def _sample_action(rng: Random, ticket_id: int, tool: str) -> Action:
    match tool:
        case "assign_ticket":
            parameter, value = "agent", rng.choice(AGENTS)
            phrases = [f"assign {{}} to {value}", f"hand {{}} over to {value}", f"have {value} assigned to {{}}"]
        case "set_priority":
            parameter, value = "priority", rng.choice(["low", "high", "urgent"])
            phrases = [f"set {{}} to {value} priority", f"make {{}} {value} priority"]
        case "add_tag":
            parameter, value = "tag", rng.choice(TAGS)
            phrases = [f"tag {{}} as {value}", f"add the {value} tag to {{}}"]
        case _:
            parameter, value = "resolution", rng.choice(RESOLUTIONS)
            phrases = [f"close {{}} as {value}", f"close {{}} with the resolution {value}"]
    return Action(ap.Call(tool, {"ticket": ticket_id, parameter: value}), phrases)


def _build_ticket_task(db: Connection, rng: Random, write_count: int, by_requester: bool = False) -> ap.Task:
    ticket_id = rng.choice(TICKET_IDS)
    tools = rng.sample(["assign_ticket", "set_priority", "add_tag", "close_ticket"], write_count)
    actions = [_sample_action(rng, ticket_id, tool) for tool in tools]
    check = ap.Call("read_ticket", {"ticket": ticket_id})
    if not by_requester:
        return build_task(rng, rng.choice(["ticket {}", "ticket #{}"]).format(ticket_id), actions, check)
    requester = _get_ticket(db, ticket_id)["requester"]
    subject = rng.choice(["the ticket from {}", "{}'s ticket"]).format(requester)
    return build_task(rng, subject, actions, check, ap.Call("lookup_ticket", {"requester": requester}))


# Each task function's name is the task's name in records.


@helpdesk.task
def one_update(db: Connection, rng: Random) -> ap.Task:
    return _build_ticket_task(db, rng, write_count=1)


@helpdesk.task
def ticket_by_requester(db: Connection, rng: Random) -> ap.Task:
    return _build_ticket_task(db, rng, write_count=1, by_requester=True)


@helpdesk.task
def two_updates(db: Connection, rng: Random) -> ap.Task:
    return _build_ticket_task(db, rng, write_count=2)


@helpdesk.task
def triage(db: Connection, rng: Random) -> ap.Task:
    return _build_ticket_task(db, rng, write_count=3)
