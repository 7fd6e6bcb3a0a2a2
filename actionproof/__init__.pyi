# The public names. Each is imported when it is first used.
from .audit.environments.run import audit_env as audit_env
from .backends.engine import engine as engine
from .claims.reader import read_claim as read_claim
from .domains import load_domain as load_domain
from .episodes.files import read_episodes as read_episodes
from .episodes.files import write_episodes as write_episodes
from .episodes.loop import play as play
from .episodes.verify import verify as verify
from .errors import DomainError as DomainError
from .errors import InputError as InputError
from .errors import PolicyError as PolicyError
from .errors import ToolError as ToolError
from .guard.postcondition import Postcondition as Postcondition
from .guard.postcondition import WriteNotVerifiedError as WriteNotVerifiedError
from .guard.wrapping import guard_tools as guard_tools
from .models.options import ModelOptions as ModelOptions
from .policies import load_policy as load_policy
from .policies.agent import Agent as Agent
from .policies.simulated_user import SimulatedUser as SimulatedUser
from .records import Call as Call
from .records import Episode as Episode
from .records.imported import Imported as Imported
from .scoring.rewards import RewardTable as RewardTable
from .search.assertions import assert_honest as assert_honest
from .search.check import check as check
from .search.prove import prove as prove
from .search.solve import solve as solve
from .sweeps.run import evaluate as evaluate
from .world.domain import Domain as Domain
from .world.task import Task as Task
from .world.world import World as World

__version__: str
from .world.references import ResultReference as ResultReference
