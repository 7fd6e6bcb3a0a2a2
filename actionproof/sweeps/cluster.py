"""Workers as actors on a Ray cluster that is already running."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import ray
import ray.util.client

from actionproof.errors import InputError, format_exception
from actionproof.policies import LOCAL_POLICIES
from actionproof.policies.options import get_policy_kind
from actionproof.sweeps.runner import RunnerConfig
from actionproof.sweeps.worker import WorkerDiedError, WorkerRequest, WorkerResponse, WorkerServer
from actionproof.sweeps.worker_pool import WorkerPool


class RayWorker:
    """A `Worker` that runs as a Ray actor, with one CPU and `gpu_count` GPUs."""

    def __init__(self, config: RunnerConfig, gpu_count: int) -> None:
        self._actor = ray.remote(num_cpus=1, num_gpus=gpu_count)(WorkerServer).remote(config, os.getcwd())
        self._request_lock = threading.Lock()
        self._is_stopped = False

    def send_request(self, request: WorkerRequest) -> Iterator[WorkerResponse]:
        with self._request_lock:
            if self._is_stopped:
                raise WorkerDiedError("stopped")
            try:
                yield from map(ray.get, self._actor.handle_request.remote(request))  # type: ignore[attr-defined]
            except ray.exceptions.RayError as error:
                ray.kill(self._actor)  # type: ignore[arg-type]  # frees its CPU for the replacement
                raise WorkerDiedError(format_exception(error)[-300:]) from None

    def stop(self) -> None:
        """After this no thread calls Ray, which would answer a call after `shutdown` by starting a cluster."""
        self._is_stopped = True
        ray.kill(self._actor)  # type: ignore[arg-type]
        with self._request_lock:
            pass


@contextmanager
def open_cluster_pool(config: RunnerConfig, address: str, worker_count: int | None) -> Iterator[WorkerPool]:
    """Connect to a cluster, and yield a pool of actors on it.

    Args:
        config: What each actor loads.
        address: `HOST:PORT` of the head node, or `auto`.
        worker_count: The default is one for each CPU, or for each GPU if there are some and a policy is a local model.

    Raises:
        InputError: The cluster cannot be reached.
    """
    owns_connection = not ray.is_initialized()
    effective_address = os.environ.get("RAY_ADDRESS", "") if address == "auto" else address
    is_client_connected = ray.util.client.ray.is_connected()  # type: ignore[no-untyped-call]
    if is_client_connected or effective_address.strip().lower().startswith("ray://"):
        raise InputError(
            "Ray Client (ray://) is not supported, since it cannot call streaming actor methods. Run this command on "
            "a node of the cluster or through `ray job submit`, with --ray auto or the head node's HOST:PORT"
        )
    if owns_connection:
        _connect_to_cluster(address)
    try:
        has_local_model = any(get_policy_kind(spec) in (*LOCAL_POLICIES, "hf") for spec in config.policies)
        resources = ray.cluster_resources()
        gpu_count = int(has_local_model and resources.get("GPU", 0) >= 1)
        # The endpoint is this process's choice. Its key is not sent: Ray writes task environments to its logs.
        config = replace(config, base_url=config.base_url or os.environ.get("OPENAI_BASE_URL"))
        worker_count = worker_count or max(1, int(resources.get("GPU" if gpu_count else "CPU", 0)))
        with closing(WorkerPool(lambda: RayWorker(config, gpu_count), worker_count)) as pool:
            yield pool
    finally:
        if owns_connection:
            ray.shutdown()


def _connect_to_cluster(address: str) -> None:
    try:
        if address != "auto":
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not parts.hostname or not parts.port:
                raise InputError("--ray needs HOST:PORT or auto. `ray start --head` starts a cluster")
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()  # Ray would try for minutes
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise InputError(f"cannot reach the Ray cluster: {format_exception(error)[:300]}") from error
