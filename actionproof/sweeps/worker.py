"""One worker of a sweep, as a subprocess or as a Ray actor. Both handle requests with `WorkerServer`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Protocol

from actionproof.errors import InputError
from actionproof.runtime.subprocesses import ChildProcess, connect_to_parent, decode_object, encode_object
from actionproof.sweeps.plan import Job
from actionproof.sweeps.runner import EpisodeRunner, JobResult, JobSuccess, RunManifest, RunnerConfig

MAX_BUFFERED_SECONDS = 0.05  # the most finished work that a worker buffers, to send fewer messages

type WorkerRequest = list[Job] | None  # jobs to play, or None to ask for the loaded policies and domains
type WorkerResponse = list[JobResult] | RunManifest | InputError


class WorkerDiedError(Exception):
    """A worker's process ended before it completed a request."""


class Worker(Protocol):
    """The client of one worker."""

    def send_request(self, request: WorkerRequest) -> Iterator[WorkerResponse]:
        """Yield the responses to `request` as they arrive.

        Raises:
            WorkerDiedError: The worker's process ended first.
        """

    def stop(self) -> None:
        """End the worker's process."""


class WorkerServer:
    """Handles requests inside a worker.

    Args:
        config: The policies and domains, which are loaded at the first request.
        working_directory: The caller's directory. The worker changes to it, if its machine has it.
    """

    def __init__(self, config: RunnerConfig, working_directory: str) -> None:
        self._recipe = config
        self._working_directory = working_directory

    def handle_request(self, request: WorkerRequest) -> Iterator[WorkerResponse]:
        """Yield the responses to `request`. An `InputError` is yielded as the last response, and not raised."""
        try:
            if request is None:
                yield self._runner.manifest
            else:
                yield from self._play_jobs(request)
        except InputError as error:
            yield error

    @cached_property
    def _runner(self) -> EpisodeRunner:
        with suppress(OSError):
            os.chdir(self._working_directory)
        return EpisodeRunner(self._recipe)

    def _play_jobs(self, jobs: list[Job]) -> Iterator[list[JobResult]]:
        """Yield a model's or an agent's results one by one, and a script's in batches."""
        buffer: list[JobResult] = []
        buffered_seconds = 0.0
        try:
            for result in self._runner.run_jobs(jobs):
                buffer.append(result)
                buffered_seconds += result.elapsed_seconds if isinstance(result, JobSuccess) else 0
                if buffered_seconds >= MAX_BUFFERED_SECONDS or self._runner.manifest.max_batch_size > 1:
                    yield buffer
                    buffer, buffered_seconds = [], 0.0
        except InputError:
            yield buffer
            raise
        yield buffer


class SubprocessWorker:
    """A `Worker` on this machine. It has its own pipes, so its death cannot block or corrupt another's responses.

    Args:
        config: The policies and domains to load.
        thread_count: The default for `OMP_NUM_THREADS` in the worker.
    """

    def __init__(self, config: RunnerConfig, thread_count: int) -> None:
        self._process = ChildProcess(__name__, "serve_worker", {"OMP_NUM_THREADS": str(thread_count)})
        self._process.send(encode_object(WorkerServer(config, os.getcwd())))

    def send_request(self, request: WorkerRequest) -> Iterator[WorkerResponse]:
        """See `Worker.send_request`."""
        self._process.send(encode_object(request))
        try:
            while (message := self._process.receive()) is not None:
                yield decode_object(message)
        except EOFError:
            raise WorkerDiedError(f"exit code {self._process.stop()}") from None

    def stop(self) -> None:
        """See `Worker.stop`."""
        self._process.stop()


def serve_worker() -> None:
    """Run a `SubprocessWorker`'s process. A null message ends the responses to each request."""
    channel = connect_to_parent()
    with suppress(EOFError):
        server: WorkerServer = decode_object(channel.receive())
        while True:
            for response in server.handle_request(decode_object(channel.receive())):
                channel.send(encode_object(response))
            channel.send(None)
