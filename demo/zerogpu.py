"""ZeroGPU: load the model at start-up, and play each live comparison in one GPU call."""

import spaces  # first: it must patch torch before anything else imports it

# isort: split
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from actionproof.app import live
from actionproof.app.recordings import Recordings, ScenarioSelection
from actionproof.app.state import AppState
from actionproof.backends.sqlite.backend import SQLiteBackend
from actionproof.domains import BUILT_IN_DOMAINS, load_domain
from actionproof.errors import format_exception
from actionproof.render.episode import EpisodeSnapshot

# GPU time to request: the slowest run of `python -m benchmarks.app --live` on a CPU, plus a worker's start-up time.
ADAPTER_GPU_SECONDS = 15
BASE_MODEL_GPU_SECONDS = 40  # the untrained model may use all its calls


def get_gpu_seconds(selection: ScenarioSelection) -> int:
    """Return the GPU time to request for `selection`."""
    return BASE_MODEL_GPU_SECONDS if "base" in selection.policies else ADAPTER_GPU_SECONDS


@spaces.GPU(duration=get_gpu_seconds)  # type: ignore[untyped-decorator]
def stream_on_gpu(selection: ScenarioSelection) -> Iterator[list[EpisodeSnapshot]]:
    """Play `selection` in a forked worker. The argument and the results are pickled."""
    yield from live.stream_comparison(selection)


def load_model() -> None:
    """Load the shared engine in this process, so that each forked worker inherits it."""
    from actionproof.policies.local import get_shared_engine

    get_shared_engine()


def create_gpu_app_state(replay_directory: Path | None = None) -> AppState:
    """Load the model, or fall back to recordings if that fails. Call this on the main thread, before `launch()`."""
    for name in BUILT_IN_DOMAINS:
        # A worker forked while another thread holds this lock would deadlock.
        backend = load_domain(name).backend
        assert isinstance(backend, SQLiteBackend)
        lock = backend.lock
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    try:
        load_model()
    except Exception as error:
        logging.getLogger(__name__).exception("The model failed to load")
        offline_reason = f"the model failed to load ({format_exception(error)[:200]})"
        return AppState(Recordings(replay_directory), offline_reason=offline_reason)
    return AppState(Recordings(replay_directory), stream_on_gpu)
