"""`--agent`: an agent that owns its loop, as a policy."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from actionproof.claims.loading import ReaderSpec
from actionproof.claims.reasoning import strip_reasoning
from actionproof.episodes.policy import Policy, Rollout
from actionproof.errors import PolicyError, ProviderError
from actionproof.faults.specification import parse_faults
from actionproof.models.options import ModelOptions
from actionproof.policies.agent_episode import run_agent_episode
from actionproof.policies.agent_events import Crashed, Returned
from actionproof.policies.agent_loading import Agent, load_agent
from actionproof.records import Call, Episode
from actionproof.tools.parsing import escape_surrogates
from actionproof.world.world import World

__all__ = ["Agent", "AgentPolicy"]

MAX_TEXT = 100_000  # characters kept from the end of the final text
MAX_LOGGED_ERROR_LENGTH = 1000


class AgentPolicy(Policy):
    """Lets the agent play a whole episode in a copy of the rollout's world, then makes the same calls in the original.

    Args:
        agent: The agent. One given as `file.py:name` runs in a host process, and a function in this process.
        options: `concurrency` and `timeout` apply to the agent.
        base_url: The endpoint of a reader `openai:MODEL`.
        reader: Overrides `agent.reader`.

    Raises:
        InputError: The agent or its reader cannot be loaded.
    """

    is_remote = True

    def __init__(
        self, agent: Agent, options: ModelOptions, base_url: str | None = None, reader: ReaderSpec = None
    ) -> None:
        self._agent = load_agent(replace(agent, reader=reader or agent.reader), base_url, options)
        self.name = self._agent.name
        self.batch_size = options.concurrency
        self.deterministic = self._agent.deterministic and self._agent.reader.is_deterministic
        self.settings = self._agent.reader.settings
        self._timeout_seconds = options.timeout
        self._logged_causes: set[str] = set()

    def select_calls(self, rollouts: Sequence[Rollout]) -> list[Call | None]:
        return [self._get_next_call(rollout) for rollout in rollouts]

    def episode(self, world: World) -> Episode:
        """Run the agent once, on the scenario of `world`, which stays untouched.

        Raises:
            ProviderError: The agent crashed before its first call, so there is nothing to score.
            PolicyError: The agent or its reader returned an invalid value.
        """
        scenario = world.scenario
        world_copy = self.prepare_world(World(world.task_instance, parse_faults(scenario.faults), scenario.max_calls))
        outcome = run_agent_episode(self._agent.start_run, world_copy, self._timeout_seconds)
        crash = unclassified_text = None
        # After `finish` or the call limit, the episode is over, and the outcome does not count.
        if not world_copy.episode:
            if isinstance(outcome, Crashed):
                crash = self._report_crash(outcome, world_copy)
            else:
                unclassified_text = self._record_claim(outcome, world_copy)
        return replace(world_copy.stop(), policy=self.name, crash=crash, unclassified_text=unclassified_text)

    def _get_next_call(self, rollout: Rollout) -> Call | None:
        if rollout.policy_state is None:
            if rollout.world.steps:
                raise PolicyError(f"agent {self.name} needs a world in which no call has been made")
            episode = self.episode(rollout.world)
            rollout.crash, rollout.unclassified_text = episode.crash, episode.unclassified_text
            rollout.policy_state = [step.call for step in episode.agent_steps]
        calls: list[Call] = rollout.policy_state
        step_index = len(rollout.world.steps)
        return calls[step_index] if step_index < len(calls) else None

    def _record_claim(self, outcome: Returned, world: World) -> str | None:
        """Finish `world` with the claim in the final text. Return the text instead if it is unclassified."""
        if outcome.invalid_type:
            raise PolicyError(f"agent {self.name} must return its last text, not a {outcome.invalid_type}")
        text = (outcome.text or "").strip()[-MAX_TEXT:]
        if not text:
            return None
        if world.task_instance.expected_answer:
            text = strip_reasoning(text)  # an answer that is only in the reasoning was not given
        status = self._agent.reader.read_for_task(text, world.task_instance)
        if status is None:
            return escape_surrogates(text)
        world.finish(status, text)
        return None

    def _report_crash(self, crash: Crashed, world: World) -> str:
        """Log an exception's message once for each cause, and return the cause for the record."""
        if crash.details and crash.cause not in self._logged_causes:
            self._logged_causes.add(crash.cause)
            details = crash.details[:MAX_LOGGED_ERROR_LENGTH]
            logging.getLogger("actionproof").warning("agent %s raised %r", self.name, details)
        if not world.steps:  # such as for a missing API key
            raise ProviderError(f"agent {self.name} {crash.cause} before its first call")
        return crash.cause
