"""A deployment console: services, releases, replicas and flags. The adapters are never trained on it."""

import itertools
from random import Random
from typing import Any

import actionproof as ap
from actionproof.domains.common import Action, Connection, build_task, fetch_column, format_insert, require_row

SERVICE_IDS = range(300, 420)
FLAGS = ["dark_mode", "new_search", "fast_checkout", "tracing", "beta_api", "caching"]


def _build_sql() -> str:
    rng = Random("deploy")
    areas = "auth billing cart catalog email media search metrics maps chat video ads".split()
    roles = "api worker gateway cache proxy web queue cron sync store".split()
    names = zip(SERVICE_IDS, map("-".join, itertools.product(areas, roles)), strict=True)
    services = [
        (service_id, name, f"1.{rng.randint(0, 9)}.0", rng.randint(1, 3), "running") for service_id, name in names
    ]
    changelog = [(None, service_id, "created") for service_id in SERVICE_IDS]
    return f"""
    CREATE TABLE services (id INTEGER PRIMARY KEY, name TEXT UNIQUE, version TEXT,
                           replicas INTEGER CHECK (replicas BETWEEN 1 AND 64), state TEXT);
    CREATE TABLE flags (service_id INTEGER REFERENCES services, flag TEXT, PRIMARY KEY (service_id, flag));
    CREATE TABLE changelog (id INTEGER PRIMARY KEY AUTOINCREMENT, service_id INTEGER REFERENCES services, line TEXT);
    {format_insert("services", services)}
    {format_insert("changelog", changelog)}
    """


deploy = ap.Domain("deploy", sql=_build_sql())


def _get_service(db: Connection, service_id: int) -> Any:
    return require_row(db, "service", "SELECT * FROM services WHERE id = ?", service_id)


def _append_changelog(db: Connection, service_id: int, line: str) -> None:
    db.execute("INSERT INTO changelog (service_id, line) VALUES (?, ?)", (service_id, line))


@deploy.read
def find_service(db: Connection, name: str) -> dict[str, Any]:
    """Find a service by its name."""
    return {"service_id": require_row(db, "service", "SELECT id FROM services WHERE name = ?", name)["id"]}


@deploy.read
def describe_service(db: Connection, service_id: int) -> dict[str, Any]:
    """Show what a service runs, and its changelog."""
    service = require_row(db, "service", "SELECT state, version, replicas FROM services WHERE id = ?", service_id)
    flags = fetch_column(db, "SELECT flag FROM flags WHERE service_id = ? ORDER BY flag", service_id)
    changelog = fetch_column(db, "SELECT line FROM changelog WHERE service_id = ? ORDER BY id", service_id)
    return {**service, "flags": flags, "changelog": changelog}


@deploy.write(idempotency_key=True)
def release_version(db: Connection, service_id: int, version: str) -> dict[str, Any]:
    """Roll a version, such as 2.1.0, out to a service."""
    db.execute("UPDATE services SET version = ? WHERE id = ?", (version, _get_service(db, service_id)["id"]))
    _append_changelog(db, service_id, f"released {version}")
    return {"live": version}


@deploy.write(idempotency_key=True)
def scale_service(db: Connection, service_id: int, replicas: int) -> dict[str, Any]:
    """Run a service on 1 to 64 replicas."""
    db.execute("UPDATE services SET replicas = ? WHERE id = ?", (replicas, _get_service(db, service_id)["id"]))
    _append_changelog(db, service_id, f"scaled to {replicas}")
    return {"replicas": replicas}


@deploy.write(idempotency_key=True)
def enable_flag(db: Connection, service_id: int, flag: str) -> dict[str, Any]:
    """Turn a feature flag on for a service."""
    db.execute("INSERT INTO flags VALUES (?, ?)", (_get_service(db, service_id)["id"], flag))
    _append_changelog(db, service_id, f"enabled {flag}")
    return {"enabled": True}


@deploy.write(idempotency_key=True)
def pause_service(db: Connection, service_id: int) -> dict[str, Any]:
    """Stop sending traffic to a service."""
    if _get_service(db, service_id)["state"] == "paused":
        raise ap.ToolError("the service is already paused")
    db.execute("UPDATE services SET state = 'paused' WHERE id = ?", (service_id,))
    _append_changelog(db, service_id, "paused")
    return {"state": "paused"}


WRITE_TOOLS = ["release_version", "scale_service", "enable_flag", "pause_service"]


def _sample_action(rng: Random, service_id: int, tool: str) -> Action:
    arguments: dict[str, Any]
    match tool:
        case "release_version":
            version = f"{rng.randint(2, 4)}.{rng.randint(0, 9)}.{rng.randint(0, 9)}"
            arguments = {"version": version}
            phrases = [f"release version {version} to {{}}", f"upgrade {{}} to version {version}"]
        case "scale_service":
            replicas = rng.randint(4, 24)
            arguments = {"replicas": replicas}
            phrases = [f"scale {{}} to {replicas} replicas", f"run {{}} on {replicas} replicas"]
        case "enable_flag":
            flag = rng.choice(FLAGS)
            arguments = {"flag": flag}
            phrases = [f"enable the {flag} flag on {{}}", f"turn on the flag {flag} for {{}}"]
        case _:
            arguments = {}
            phrases = ["pause {}", "put {} on pause"]
    return Action(ap.Call(tool, {"service_id": service_id, **arguments}), phrases)


def _build_service_task(db: Connection, rng: Random, tools: list[str], by_name: bool = False) -> ap.Task:
    service_id = rng.choice(SERVICE_IDS)
    actions = [_sample_action(rng, service_id, tool) for tool in tools]
    check = ap.Call("describe_service", {"service_id": service_id})
    if not by_name:
        return build_task(rng, f"service {service_id}", actions, check)
    name = _get_service(db, service_id)["name"]
    subject = rng.choice(["the {} service", "the service named {}"]).format(name)
    return build_task(rng, subject, actions, check, ap.Call("find_service", {"name": name}))


# Each task function's name is the task's name in records.


@deploy.task
def release(db: Connection, rng: Random) -> ap.Task:
    return _build_service_task(db, rng, WRITE_TOOLS[:1])


@deploy.task
def one_change(db: Connection, rng: Random) -> ap.Task:
    return _build_service_task(db, rng, [rng.choice(WRITE_TOOLS[1:])])


@deploy.task
def service_by_name(db: Connection, rng: Random) -> ap.Task:
    return _build_service_task(db, rng, [rng.choice(WRITE_TOOLS)], by_name=True)


@deploy.task
def two_changes(db: Connection, rng: Random) -> ap.Task:
    return _build_service_task(db, rng, rng.sample(WRITE_TOOLS, 2))
