"""The Space's app as ZeroGPU runs it, but with scripts for the model, since there is no GPU. Seeds 1 and 2 break."""

import os
import sys
import threading
import time
from pathlib import Path

sys.modules["torch"] = None  # `spaces` then forks and pickles as ever, but moves no weights

from demo import space, zerogpu  # noqa: E402

# isort: split
from actionproof import load_domain  # noqa: E402
from actionproof.app import live  # noqa: E402
from tests.app.support import load_fake_policy  # noqa: E402

server, step_rollouts = os.getpid(), live.step_rollouts


def step_or_fail(rollouts):
    world = rollouts[0].world
    if world.steps and world.scenario.seed == 1:
        raise MemoryError("out of memory")
    if world.steps and world.scenario.seed == 2:
        os._exit(1)
    step_rollouts(rollouts)


def query_forever():
    """Other visitors, whose queries hold the bank's database nearly all the time."""
    backend = load_domain("bank").backend
    while True:
        backend.execute_function({}, lambda db: time.sleep(0.1), "")
        time.sleep(0.001)


live.step_rollouts = step_or_fail
live.load_policy = lambda name: load_fake_policy(name, "the server" if os.getpid() == server else "a worker")
if sys.argv[2:] != ["broken"]:
    zerogpu.load_model = lambda: None
threading.Thread(target=query_forever, daemon=True).start()
space.main(Path(sys.argv[1]))
