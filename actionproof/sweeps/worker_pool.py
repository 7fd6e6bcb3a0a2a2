"""Distribute jobs among workers. A worker that dies is replaced, and its unfinished jobs are reassigned."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from queue import SimpleQueue

from actionproof.errors import InputError
from actionproof.runtime.concurrency import merge_iterators
from actionproof.sweeps.plan import Job
from actionproof.sweeps.runner import JobError, JobResult, RunManifest
from actionproof.sweeps.worker import Worker, WorkerDiedError, WorkerResponse

MAX_ATTEMPTS = 4
TARGET_CHUNK_SECONDS = 0.25  # long enough to amortise a round trip, and short enough that workers finish together
MAX_CHUNK_SIZE = 256
CHUNKS_PER_WORKER = 2  # so that a worker's next chunk is already waiting

type Handshake = WorkerResponse | WorkerDiedError  # a worker's first response: its manifest, or why it has none


class WorkerPool:
    """Has the interface of `EpisodeRunner`. A worker gets jobs only once it has loaded, so a slow one delays nothing.

    Args:
        worker_factory: Starts one worker.
        worker_count: How many workers to keep running.
    """

    def __init__(self, worker_factory: Callable[[], Worker], worker_count: int) -> None:
        self._worker_factory = worker_factory
        self._worker_count = worker_count
        self._workers: list[Worker] = []
        self._idle_workers: SimpleQueue[tuple[Worker, Handshake]] = SimpleQueue()
        self._spawn_lock = threading.Lock()
        self._is_closed = False
        self._manifest: RunManifest | None = None
        self._chunk_size = 1

    @property
    def manifest(self) -> RunManifest:
        """What the workers loaded. The first access starts them, and waits for one."""
        if not self._workers:
            for _ in range(self._worker_count):
                self._spawn_worker()
            list(self._run_chunk([]))
        assert self._manifest
        return self._manifest

    def run_jobs(self, jobs: Iterable[Job]) -> Generator[JobResult]:
        """Yield one result for each job, in order of completion.

        Raises:
            InputError: A worker reported bad input, workers loaded different files, or they keep dying.
        """
        min_chunk_size = 2 * self.manifest.max_batch_size - 1
        pending_jobs = iter(jobs)
        chunks = iter(lambda: list(itertools.islice(pending_jobs, max(min_chunk_size, self._chunk_size))), [])
        for results in merge_iterators(map(self._run_chunk, chunks), CHUNKS_PER_WORKER * self._worker_count):
            yield from results

    def close(self) -> None:
        """Stop every worker, and wake each thread that is waiting for one."""
        with self._spawn_lock:
            self._is_closed = True
        for worker in self._workers:
            worker.stop()
        for worker in CHUNKS_PER_WORKER * self._workers:
            self._idle_workers.put((worker, InputError("the sweep is over")))

    def _spawn_worker(self) -> None:
        with self._spawn_lock:
            if not self._is_closed:
                worker = self._worker_factory()
                self._workers.append(worker)
                threading.Thread(target=self._await_handshake, args=(worker,), daemon=True).start()

    def _await_handshake(self, worker: Worker) -> None:
        try:
            (handshake,) = worker.send_request(None)
            self._idle_workers.put((worker, handshake))
        except WorkerDiedError as error:
            self._idle_workers.put((worker, error))

    def _validate_handshake(self, handshake: Handshake) -> None:
        if isinstance(handshake, Exception):
            raise handshake
        assert isinstance(handshake, RunManifest)
        self._manifest = self._manifest or handshake
        if handshake != self._manifest:
            raise InputError("two workers loaded different policies or domains; each needs the same files and data")

    def _run_chunk(self, jobs: list[Job]) -> Iterator[list[JobResult]]:
        remaining_jobs = Counter(jobs)
        for _ in range(MAX_ATTEMPTS):
            worker, handshake = self._idle_workers.get()
            try:
                self._validate_handshake(handshake)
                for results in self._request_results(worker, list(remaining_jobs.elements())):
                    remaining_jobs.subtract(result.job for result in results)
                    yield results
            except WorkerDiedError as error:
                last_error = error
                self._spawn_worker()
                if error is not handshake:  # an agent may have begun these, so only the user's rerun repeats them
                    lost_jobs = [job for job in remaining_jobs.elements() if job.policy in self.manifest.agents]
                    remaining_jobs.subtract(lost_jobs)
                    yield [JobError(job, f"its worker died ({error})") for job in lost_jobs]
            else:
                self._idle_workers.put((worker, handshake))
                return
        raise InputError(
            f"workers died {MAX_ATTEMPTS} times over the same episodes ({last_error}); is there enough memory?"
        )

    def _request_results(self, worker: Worker, jobs: list[Job]) -> Iterator[list[JobResult]]:
        """Yield the worker's results, then adapt the chunk size to its speed."""
        if not jobs:
            return
        start_time = time.perf_counter()
        for response in worker.send_request(jobs):
            if isinstance(response, InputError):
                raise response
            assert isinstance(response, list)
            yield response
        jobs_per_second = len(jobs) / (time.perf_counter() - start_time)
        self._chunk_size = min(int(jobs_per_second * TARGET_CHUNK_SECONDS), 2 * len(jobs), MAX_CHUNK_SIZE)
