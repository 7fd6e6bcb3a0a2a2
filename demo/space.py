"""Start the app from a checkout, on ZeroGPU or anywhere else."""

import os
import sys
from pathlib import Path


def main(replay_directory: Path | None = None) -> None:
    """Serve until interrupted."""
    if os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true"):  # as `spaces` reads it
        from demo.zerogpu import create_gpu_app_state as create_state  # before anything else, which might import torch
    else:
        from actionproof.app.server import create_app_state as create_state
    from actionproof.app.server import launch_app
    from actionproof.errors import InputError

    try:
        launch_app(create_state(replay_directory)).block_thread()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
