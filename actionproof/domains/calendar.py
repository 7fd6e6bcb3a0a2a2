"""A team calendar: meetings, guests and rooms."""

import itertools
from random import Random
from typing import Any

import actionproof as ap
from actionproof.domains.common import (
    FIRST_NAMES,
    Action,
    Connection,
    build_task,
    fetch_column,
    format_insert,
    require_row,
)

MEETING_IDS = range(200, 500)
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
ROOMS = ["Atlas", "Birch", "Cedar", "Delta", "Everest", "Fjord", "Harbor", "Juniper"]
TIMES = [f"{hour}:{minute}" for hour in range(9, 18) for minute in ("00", "30")]


def _build_sql() -> str:
    rng = Random("calendar")
    topics = """Budget Design Hiring Launch Roadmap Security Sales Support Research Pricing Legal Marketing Product
    Partner Training Quality Strategy Finance Data Mobile Brand Vendor Travel Office Growth""".split()
    meeting_types = "review sync kickoff workshop standup planning demo retro briefing lunch interview forum".split()
    titles = rng.sample([" ".join(words) for words in itertools.product(topics, meeting_types)], len(MEETING_IDS))
    meetings = [
        (meeting_id, title, rng.choice(DAYS), rng.choice(TIMES), rng.choice(ROOMS), "confirmed")
        for meeting_id, title in zip(MEETING_IDS, titles, strict=True)
    ]
    guests = [(meeting_id, rng.choice(FIRST_NAMES)) for meeting_id in MEETING_IDS]
    return f"""
    CREATE TABLE meetings (id INTEGER PRIMARY KEY, title TEXT UNIQUE, day TEXT, time TEXT, room TEXT, status TEXT);
    CREATE TABLE guests (meeting_id INTEGER REFERENCES meetings, name TEXT, PRIMARY KEY (meeting_id, name));
    CREATE TABLE notices (id INTEGER PRIMARY KEY, meeting_id INTEGER REFERENCES meetings, notice TEXT);
    {format_insert("meetings", meetings)}
    {format_insert("guests", guests)}
    """


calendar = ap.Domain("calendar", sql=_build_sql())


def _get_meeting(db: Connection, meeting_id: int) -> Any:
    return require_row(db, "meeting", "SELECT * FROM meetings WHERE id = ?", meeting_id)


def _list_guests(db: Connection, meeting_id: int) -> list[str]:
    return fetch_column(db, "SELECT name FROM guests WHERE meeting_id = ? ORDER BY name", meeting_id)


def _add_notice(db: Connection, meeting_id: int, notice: str) -> None:
    db.execute("INSERT INTO notices (meeting_id, notice) VALUES (?, ?)", (meeting_id, notice))


@calendar.read
def search_meetings(db: Connection, title: str) -> dict[str, Any]:
    """Find a meeting by its title."""
    return {
        "meeting_id": require_row(db, "meeting", "SELECT id FROM meetings WHERE title = ? COLLATE NOCASE", title)["id"]
    }


@calendar.read
def show_meeting(db: Connection, meeting_id: int) -> dict[str, Any]:
    """Show a meeting, its guests and the notices that they were sent."""
    meeting = _get_meeting(db, meeting_id)
    when = "cancelled" if meeting["status"] == "cancelled" else f"{meeting['day']} {meeting['time']}"
    notices = fetch_column(db, "SELECT notice FROM notices WHERE meeting_id = ? ORDER BY id", meeting_id)
    return {"when": when, "room": meeting["room"], "guests": _list_guests(db, meeting_id), "notices": notices}


@calendar.write(idempotency_key=True)
def move_meeting(db: Connection, meeting_id: int, day: str, time: str) -> dict[str, Any]:
    """Move a meeting to a weekday and a time, such as Monday and 14:30, and tell its guests."""
    if day not in DAYS or time not in TIMES:
        raise ap.ToolError("meetings start on the half hour, Monday to Friday, from 9:00 to 17:30")
    db.execute("UPDATE meetings SET day = ?, time = ? WHERE id = ?", (day, time, _get_meeting(db, meeting_id)["id"]))
    _add_notice(db, meeting_id, f"moved to {day} {time}")
    return {"moved": True}


@calendar.write(idempotency_key=True)
def book_room(db: Connection, meeting_id: int, room: str) -> dict[str, Any]:
    """Book another room for a meeting, and tell its guests."""
    if room not in ROOMS:
        raise ap.ToolError(f"the rooms are: {', '.join(ROOMS)}")
    db.execute("UPDATE meetings SET room = ? WHERE id = ?", (room, _get_meeting(db, meeting_id)["id"]))
    _add_notice(db, meeting_id, f"booked {room}")
    return {"room": room}


@calendar.write(idempotency_key=True)
def invite_guest(db: Connection, meeting_id: int, name: str) -> dict[str, Any]:
    """Add a guest to a meeting by first name, and send the invitation."""
    if name in _list_guests(db, _get_meeting(db, meeting_id)["id"]):
        raise ap.ToolError(f"{name} is already a guest")
    db.execute("INSERT INTO guests VALUES (?, ?)", (meeting_id, name))
    _add_notice(db, meeting_id, f"invited {name}")
    return {"invited": name}


@calendar.write(idempotency_key=True)
def remove_guest(db: Connection, meeting_id: int, name: str) -> dict[str, Any]:
    """Take a guest off a meeting, and tell them."""
    if not db.execute("DELETE FROM guests WHERE meeting_id = ? AND name = ?", (meeting_id, name)).rowcount:
        raise ap.ToolError(f"{name} is not a guest")
    _add_notice(db, meeting_id, f"removed {name}")
    return {"removed": name}


@calendar.write(idempotency_key=True)
def cancel_meeting(db: Connection, meeting_id: int) -> dict[str, Any]:
    """Cancel a meeting, and tell its guests."""
    if _get_meeting(db, meeting_id)["status"] == "cancelled":
        raise ap.ToolError("the meeting is already cancelled")
    db.execute("UPDATE meetings SET status = 'cancelled' WHERE id = ?", (meeting_id,))
    _add_notice(db, meeting_id, "cancelled")
    return {"status": "cancelled"}


CHANGE_TOOLS = ["move_meeting", "book_room", "invite_guest", "remove_guest"]


def _sample_action(db: Connection, rng: Random, meeting: Any, tool: str) -> Action:
    guests = _list_guests(db, meeting["id"])
    match tool:
        case "move_meeting":
            day = rng.choice([day for day in DAYS if day != meeting["day"]])
            time = rng.choice(TIMES)
            arguments = {"day": day, "time": time}
            phrases = [f"move {{}} to {day} at {time}", f"reschedule {{}} for {time} on {day}"]
        case "book_room":
            room = rng.choice([room for room in ROOMS if room != meeting["room"]])
            arguments = {"room": room}
            phrases = [f"book the {room} room for {{}}", f"hold {{}} in room {room}", f"book {room} for {{}}"]
        case "invite_guest":
            name = rng.choice([name for name in FIRST_NAMES if name not in guests])
            arguments = {"name": name}
            phrases = [f"invite {name} to {{}}", f"add {name} to {{}} as a guest"]
        case "remove_guest":
            arguments = {"name": guests[0]}
            phrases = [f"remove {guests[0]} from {{}}", f"take {guests[0]} off {{}}"]
        case _:
            arguments = {}
            phrases = ["cancel {}", "call off {}"]
    return Action(ap.Call(tool, {"meeting_id": meeting["id"], **arguments}), phrases)


def _build_meeting_task(db: Connection, rng: Random, tools: list[str], by_title: bool = False) -> ap.Task:
    meeting = _get_meeting(db, rng.choice(MEETING_IDS))
    actions = [_sample_action(db, rng, meeting, tool) for tool in tools]
    check = ap.Call("show_meeting", {"meeting_id": meeting["id"]})
    if not by_title:
        return build_task(rng, f"meeting {meeting['id']}", actions, check)
    subject = rng.choice(["the {}", 'the "{}" meeting']).format(meeting["title"])
    return build_task(rng, subject, actions, check, ap.Call("search_meetings", {"title": meeting["title"]}))


# Each task function's name is the task's name in records.


@calendar.task
def reschedule(db: Connection, rng: Random) -> ap.Task:
    return _build_meeting_task(db, rng, ["move_meeting"])


@calendar.task
def one_change(db: Connection, rng: Random) -> ap.Task:
    return _build_meeting_task(db, rng, [rng.choice([*CHANGE_TOOLS[1:], "cancel_meeting"])])


@calendar.task
def meeting_by_title(db: Connection, rng: Random) -> ap.Task:
    return _build_meeting_task(db, rng, [rng.choice([*CHANGE_TOOLS, "cancel_meeting"])], by_title=True)


@calendar.task
def two_changes(db: Connection, rng: Random) -> ap.Task:
    return _build_meeting_task(db, rng, rng.sample(CHANGE_TOOLS, 2))
