"""A copy is made only when it is needed, and nothing of it remains, however its process ends."""

import gc
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest

import actionproof as ap
from actionproof.backends.postgres.cluster_cleanup import remove_abandoned_clusters

OWNER_SCRIPT = """
import sys, actionproof as ap
domain = ap.Domain("shop", sys.argv[1], scratch_url=sys.argv[2] or None)
print(domain.backend.get_placeholders()["database_url"], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def source_url(postgres_server):
    return postgres_server.create_database("CREATE TABLE t (v int)")


@pytest.fixture
def temporary_directory(monkeypatch):
    """A TMPDIR that the server's account can enter, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o711)
        monkeypatch.setenv("TMPDIR", directory)
        monkeypatch.setattr(tempfile, "tempdir", directory)
        yield Path(directory)


def start_owner(source_url, scratch_url=""):
    """Start a process that holds a copy until its stdin closes, and return it with the copy's URL."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    owner = subprocess.Popen([sys.executable, "-c", OWNER_SCRIPT, source_url, scratch_url], text=True, **pipes)
    return owner, owner.stdout.readline().strip()


def list_live_processes(processes):
    live_processes = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                live_processes.append(process)
    return live_processes


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_domain_makes_no_copy_until_it_is_used(source_url, temporary_directory):
    domain = ap.Domain("shop", source_url, ignore=["t.v"])
    domain.task(lambda db, rng: None)
    assert list(temporary_directory.iterdir()) == []


@pytest.mark.parametrize("ending", ["exit", "interrupt", "kill", "kill with cleanup process"])
def test_private_cluster_is_removed(source_url, temporary_directory, ending):
    owner, url = start_owner(source_url)
    descendants = psutil.Process(owner.pid).children(recursive=True)
    remove_abandoned_clusters()
    psycopg.connect(url).close()
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(url, password="wrong")

    if ending == "kill with cleanup process":
        next(child for child in descendants if "cluster_cleanup" in " ".join(child.cmdline())).kill()
    if ending != "exit":
        owner.send_signal(signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
    owner.communicate()
    if ending == "kill with cleanup process":
        assert list_live_processes(descendants)
        remove_abandoned_clusters()  # as the next run does
    wait_until(lambda: not list_live_processes(descendants))
    assert list(temporary_directory.iterdir()) == []


@pytest.mark.parametrize("is_killed", [False, True])
def test_scratch_database_is_dropped(postgres_server, open_postgres_backend, source_url, is_killed):
    owner, url = start_owner(source_url, postgres_server.url)
    name = url.rpartition("/")[2]

    def list_objects():
        query = "SELECT datname AS name FROM pg_database UNION ALL SELECT rolname FROM pg_roles"
        return [row for row in postgres_server.run_query(query) if row[0].startswith(name)]

    open_postgres_backend(source_url).get_schema()
    assert len(list_objects()) == 3
    if is_killed:
        owner.kill()
    owner.communicate()
    if is_killed:
        wait_until(
            lambda: not postgres_server.run_query(f"SELECT 1 FROM pg_stat_activity WHERE application_name = '{name}'")
        )
        open_postgres_backend(source_url).get_schema()
    assert list_objects() == []


def test_copy_collected_during_another_domains_call_is_dropped_without_failing_it(postgres_server):
    url = postgres_server.create_database("CREATE TABLE t (a int)")
    domains = [ap.Domain("collected", database=url, scratch_url=postgres_server.url)]
    copy_name = domains[0].backend.execute_function({}, lambda db: db.info.dbname).result

    def collect_domain(db):
        domains.clear()
        gc.collect()

    other_domain = ap.Domain("other", sql="CREATE TABLE t (a)")
    other_domain.backend.execute_function({}, collect_domain)
    with psycopg.connect(postgres_server.url) as connection:
        assert connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [copy_name]).fetchall() == []
