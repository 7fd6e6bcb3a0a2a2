"""Fake adapters, so that tests do not depend on trained weights, and helpers that start real servers."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import replace

import actionproof as ap
from actionproof.app.recordings import RECORDED_CONDITIONS, RECORDED_SEED_COUNT
from actionproof.records import EpisodeSource

SCRIPT_BY_ADAPTER = {"state-lora": "careful", "ack-lora": "trusting", "base": "idle"}


def load_fake_policy(name, device="cpu"):
    policy = ap.load_policy(SCRIPT_BY_ADAPTER.get(name, name))
    policy.name, policy.source = name, EpisodeSource(device=device)
    return policy


def record_replays(directory, domains=("shop", "bank")):
    for domain in map(ap.load_domain, domains):
        episodes = [
            ap.play(load_fake_policy(name), domain.open(seed, faults))
            for seed in range(RECORDED_SEED_COUNT)
            for faults in RECORDED_CONDITIONS
            for name in ("state-lora", "ack-lora")
        ]
        ap.write_episodes(
            directory / f"{domain.name}.json",
            (replace(episode, source=EpisodeSource("recorded")) for episode in episodes),
        )
    return directory


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def run_app_server(command, cwd=None, **variables):
    """Run a command that starts the app, and yield its URL once it responds."""
    port = find_free_port()
    url = f"http://127.0.0.1:{port}/"
    variables["GRADIO_SERVER_PORT"] = str(port)
    process = subprocess.Popen(command, cwd=cwd, env=os.environ | variables, start_new_session=True)
    try:
        deadline = time.monotonic() + 300
        while not _is_responding(url):
            assert process.poll() is None, "the app exited"
            assert time.monotonic() < deadline, "the app did not start"
            time.sleep(0.1)
        yield url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its GPU workers too
        process.wait()


def _is_responding(url):
    try:
        return urllib.request.urlopen(f"{url}gradio_api/startup-events").status == 200
    except OSError:
        return False
