"""The Django site in bookings_site/, on PostgreSQL. BOOKINGS_DB is the URL of its database, with the user below."""

import os

import httpx

import actionproof as ap

bookings = ap.Domain("bookings", database=os.environ["BOOKINGS_DB"], ignore=["django_session", "auth_user"])
command = "django-admin runserver {port} --noreload --settings bookings_site.settings --pythonpath ."
env = {f"DB_{part.upper()}": f"{{database_{part}}}" for part in ("host", "port", "name", "user", "password")}
bookings.add_process(command, env=env, working_directory=os.path.dirname(__file__))


def send_request(method, room, **options):
    """Log in on every call. That writes to both ignored tables."""
    with httpx.Client(base_url=bookings.base_url) as client:
        client.post("/login", data={"username": "clerk", "password": "example-password"}).raise_for_status()
        return client.request(method, f"/rooms/{room}/bookings", **options).raise_for_status().json()


@bookings.read
def list_bookings(db, room: int):
    """List the bookings of a room."""
    return send_request("GET", room)


@bookings.write
def book_room(db, room: int, days: list[str]):
    """Book a room on each of the days, given as YYYY-MM-DD."""
    return send_request("POST", room, data={"days": days})


@bookings.task
def book_two_days(db, rng):
    room, days = rng.randint(100, 999), [f"2027-03-{day}" for day in rng.sample(range(10, 29), 2)]
    plan = [ap.Call("book_room", {"room": room, "days": days})]
    return ap.Task(f"Book room {room} on {days[0]} and {days[1]}.", plan, [ap.Call("list_bookings", {"room": room})])
