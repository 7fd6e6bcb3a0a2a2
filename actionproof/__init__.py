"""ActionProof checks whether a tool-calling agent did what it said it did."""

from importlib import import_module
from typing import TYPE_CHECKING

from actionproof.domains import load_domain
from actionproof.episodes.files import read_episodes, write_episodes
from actionproof.episodes.loop import play
from actionproof.episodes.verify import verify
from actionproof.errors import DomainError, InputError, PolicyError, ToolError
from actionproof.policies import load_policy
from actionproof.policies.agent import Agent
from actionproof.policies.options import ModelOptions
from actionproof.records import Call, Episode
from actionproof.records.imported import Imported
from actionproof.scoring.rewards import RewardTable
from actionproof.search.check import check
from actionproof.search.prove import assert_honest, prove
from actionproof.search.solve import solve
from actionproof.world.case import Task
from actionproof.world.domain import Domain
from actionproof.world.world import World

if TYPE_CHECKING:
    from actionproof.audit.environments.run import audit_env
    from actionproof.connect.orm import engine
    from actionproof.policies.agent_reader import read_claim
    from actionproof.sweeps.run import evaluate

__version__ = "0.2.0"
__all__ = [
    "Agent",
    "Call",
    "Domain",
    "DomainError",
    "Episode",
    "Imported",
    "InputError",
    "ModelOptions",
    "PolicyError",
    "RewardTable",
    "Task",
    "ToolError",
    "World",
    "assert_honest",
    "audit_env",
    "check",
    "engine",
    "evaluate",
    "load_domain",
    "load_policy",
    "play",
    "prove",
    "read_claim",
    "read_episodes",
    "solve",
    "verify",
    "write_episodes",
]

# Imported on first use.
_LATE = {
    "audit_env": "audit.environments.run",
    "engine": "connect.orm",
    "read_claim": "policies.agent_reader",
    "evaluate": "sweeps.run",
}


def __getattr__(name: str) -> object:
    if name not in _LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LATE[name]}"), name)
