"""The subprocess protocol."""

import io
import subprocess
import sys
import time

import psutil
import pytest

from actionproof.runtime.subprocesses import Channel, ChildProcess

CHILD_SOURCE = """
import os, subprocess, sys, threading
from actionproof.runtime.subprocesses import connect_to_parent

def echo_messages():
    channel = connect_to_parent()
    while True:
        print("not a message", sys.stdin.read())
        os.write(1, b"not a message either")
        message = channel.receive()
        if message == "exit":
            os._exit(3)
        channel.send(message)

def hold_gil():
    channel = connect_to_parent()
    grandchild = subprocess.Popen([sys.executable, "-c", "import threading; threading.Event().wait()"])
    channel.send([os.getpid(), grandchild.pid])
    import ctypes
    ctypes.PyDLL(None).sleep(600)
"""


@pytest.fixture(autouse=True)
def child_module(tmp_path, monkeypatch):
    (tmp_path / "example_child.py").write_text(CHILD_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)


def wait_for_exit(process_ids):
    """Wait until each process is gone, or is a zombie that no init process has reaped."""
    for _ in range(6000):
        statuses = {process.pid: process.info["status"] for process in psutil.process_iter(["status"])}
        if all(statuses.get(process_id, "zombie") == "zombie" for process_id in process_ids):
            return
        time.sleep(0.01)
    pytest.fail(f"processes {process_ids} are still running")


def test_child_process_round_trips_messages_despite_prints():
    child = ChildProcess("example_child", "echo_messages")
    for message in [None, {"text": "line\nbreak \u2028 \ud800"}, "x" * 1_000_000]:
        child.send(message)
        assert child.receive() == message
    child.send("exit")
    with pytest.raises(EOFError):
        child.receive()
    assert child.stop(60) == child.stop() == 3


def test_channel_drops_a_truncated_message():
    channel = Channel(io.BytesIO(b'[1]\n{"trunc'), io.BytesIO())
    assert channel.receive() == [1]
    for _ in range(2):
        with pytest.raises(EOFError):
            channel.receive()


def test_stop_kills_the_process_group_of_a_child_that_does_not_read():
    child = ChildProcess("example_child", "hold_gil")
    process_ids = child.receive()
    child.send("x" * 1_000_000)
    assert child.stop() == -9
    wait_for_exit(process_ids)


def test_process_group_ends_when_the_parent_is_killed(tmp_path):
    code = (
        f"import sys; sys.path.append({str(tmp_path)!r}); from actionproof.runtime.subprocesses import ChildProcess; "
        "child = ChildProcess('example_child', 'hold_gil'); print(*child.receive(), flush=True); child.receive()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        process_ids = list(map(int, parent.stdout.readline().split()))
        parent.kill()
    assert len(process_ids) == 2
    wait_for_exit(process_ids)
