"""The real `spaces` package against a mock scheduler: its fork, its pickling and its errors."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from gradio_client import Client

from actionproof.policies import BASE_MODEL
from tests.app.support import run_app_server

pytest.importorskip("spaces", reason="spaces has no release for this Python")

GRANT = 200, {"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "GPU-0", "allowToken": "token"}
VISITOR = "e30.e30.visitor"  # the Hub marks each request so, and the quota is that visitor's
SCRIPTED = [sys.executable, "-m", "tests.space.scheduled_app"]


class MockScheduler:
    def __init__(self):
        self.schedule, self.requests = GRANT, []

    def __call__(self, path, query, body):
        self.requests.append((path, query))
        return self.schedule if path == "/schedule" else (200, {})

    def get_requests(self, path):
        return [query for request_path, query in self.requests if request_path == path]


@pytest.fixture(scope="module")
def start_space(json_server, tmp_path_factory):
    @contextmanager
    def start_space(command, home=None):
        scheduler, home = MockScheduler(), home or tmp_path_factory.mktemp("home")  # packing deletes from the cache
        directories = {"HOME": str(home), "HF_HOME": str(home / "hf"), "HF_HUB_CACHE": str(home / "hub")}
        with (
            json_server(scheduler) as scheduler_url,
            run_app_server(
                command, SPACES_ZERO_GPU="true", SPACES_ZERO_DEVICE_API_URL=scheduler_url, **directories
            ) as url,
        ):
            client = Client(url, verbose=False, analytics_enabled=False, headers={"X-IP-Token": VISITOR})
            yield scheduler, lambda **options: client.submit(api_name="/compare", **options).result(timeout=120)

    return start_space


@pytest.fixture(scope="module")
def running_space(start_space, replays):
    with start_space([*SCRIPTED, replays]) as running_space:
        assert running_space[0].get_requests("/startup-report")
        yield running_space


@pytest.fixture
def space(running_space):
    running_space[0].schedule, running_space[0].requests = GRANT, []
    return running_space


def list_sources(result):
    return [
        (episode["policy"], episode["scenario"]["seed"], episode["source"]["mode"], episode["source"]["device"])
        for episode in result["episodes"]
    ]


def test_live_run_uses_one_gpu_call_in_forked_worker(space):
    scheduler, compare = space
    for seed in (0, 7):  # the second finds the worker warm
        result = compare(seed=seed, live=True)
        assert list_sources(result) == [
            ("state-lora", seed, "live", "a worker"),
            ("ack-lora", seed, "live", "a worker"),
        ]
    first, second = (int(query["durationSeconds"]) for query in scheduler.get_requests("/schedule"))
    assert first == second <= 30  # a quarter of an anonymous visitor's day
    assert len(scheduler.get_requests("/release")) == 2
    assert {query["token"] for query in scheduler.get_requests("/schedule")} == {VISITOR}


def test_recordings_and_scripts_request_no_gpu(space):
    scheduler, compare = space
    assert compare()["episodes"] and compare(left="careful", right="idle", live=True)["episodes"]
    assert not scheduler.requests


def test_workers_fork_while_backend_is_busy(space):
    scheduler, compare = space
    scheduler.schedule = 200, GRANT[1] | {"idle": False}  # so that each call forks
    with ThreadPoolExecutor(4) as visitors:
        results = list(visitors.map(lambda seed: compare(domain="bank", seed=seed, live=True), range(10, 14)))
    assert [list_sources(result)[0][1:3] for result in results] == [(seed, "live") for seed in range(10, 14)]


@pytest.mark.parametrize(
    ("schedule", "seed", "reason"),
    [
        ((429, {"left": 3, "wait": 600}), 0, "QuotaExceeded"),
        ((503, {}), 0, "No GPU was available"),
        ((500, {}), 0, "/schedule error"),
        (GRANT, 1, "MemoryError"),
        (GRANT, 2, "GPU task aborted"),
    ],
)
def test_gpu_failure_falls_back_to_recording(space, schedule, seed, reason):
    scheduler, compare = space
    scheduler.schedule = schedule
    result = compare(fault="partial", seed=seed, live=True)
    assert reason in result["notice"] and "recording of the same scenario" in result["notice"]
    assert list_sources(result) == [("state-lora", seed, "recorded", None), ("ack-lora", seed, "recorded", None)]
    assert all(episode["scenario"]["faults"] == ["partial"] for episode in result["episodes"])


def test_gpu_failure_without_recording_returns_nearest(space):
    scheduler, compare = space
    scheduler.schedule = 503, {}
    result = compare(seed=50, live=True)
    assert "No GPU" in result["notice"] and "no recording" in result["notice"]
    assert (result["episodes"], result["nearest"]["seed"]) == ([], "2")


def test_space_starts_when_model_fails_to_load(start_space, replays):
    with start_space([*SCRIPTED, replays, "broken"]) as (scheduler, compare):
        result = compare(live=True)
    assert scheduler.get_requests("/startup-report") and not scheduler.get_requests("/schedule")
    assert "the model failed to load" in result["notice"] and len(result["episodes"]) == 2


REAL = """
import pathlib, sys, torch
if not torch.version.cuda:  # what `spaces` needs of a CPU build
    torch.version.cuda, torch._C._cuda_init, torch.cuda._is_in_bad_fork = "12.8", lambda: None, bool
from demo.space import main
main(pathlib.Path(sys.argv[1]))
"""


def test_space_loads_and_packs_real_model(start_space, replays, tmp_path):
    from huggingface_hub import hf_hub_download

    cached = Path(hf_hub_download(BASE_MODEL, "model.safetensors")).parents[2]
    shutil.copytree(cached, tmp_path / "hub" / cached.name, symlinks=True)
    with start_space([sys.executable, "-c", REAL, replays], home=tmp_path) as (scheduler, compare):
        scheduler.schedule = 503, {}
        assert "No GPU was available" in compare(live=True)["notice"]  # it asked, so the model had loaded
        assert scheduler.get_requests("/startup-report")
