"""Play a selection live, one step of each policy at a time."""

import importlib.util
import threading
from collections.abc import Iterator
from contextlib import nullcontext

from actionproof.app.recordings import ScenarioSelection
from actionproof.domains import load_domain
from actionproof.episodes.loop import step_rollouts
from actionproof.episodes.policy import Rollout
from actionproof.errors import make_missing_extra_error
from actionproof.policies import load_policy
from actionproof.render.episode import EpisodeSnapshot, PartialEpisode
from actionproof.world.world import World

_MODEL_LOCK = threading.Lock()  # held for one step at a time, so that concurrent runs interleave


def stream_comparison(selection: ScenarioSelection) -> Iterator[list[EpisodeSnapshot]]:
    """Play `selection`. The argument and the results are picklable, so this can run in a GPU worker.

    Yields:
        A snapshot for each policy: once before the first step, and then after each step.
    """
    lock = _MODEL_LOCK if selection.needs_model else nullcontext()
    domain = load_domain(selection.domain)
    worlds = {policy: domain.open(selection.seed, selection.faults) for policy in selection.policies}
    yield [_take_snapshot(policy, worlds[policy]) for policy in selection.policies]
    with lock:
        rollouts = [Rollout(load_policy(policy), world) for policy, world in worlds.items()]
    while not all(world.episode for world in worlds.values()):
        with lock:
            step_rollouts(rollouts)
        yield [_take_snapshot(policy, worlds[policy]) for policy in selection.policies]


def get_offline_reason() -> str:
    """Return a message that names a missing dependency of the model, or an empty string. Nothing is imported."""
    for name in ("torch", "transformers", "peft", "llguidance"):
        if not importlib.util.find_spec(name):
            return str(make_missing_extra_error("a live run", "model", ImportError(name=name)))
    return ""


def _take_snapshot(policy: str, world: World) -> EpisodeSnapshot:
    system_prompt = world.task_instance.domain.system_prompt
    return world.episode or PartialEpisode(
        policy, world.scenario, world.task.instruction, world.recorded_steps.copy(), system_prompt
    )
