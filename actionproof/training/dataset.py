"""Training examples: prefix trees of expert demonstrations, with the optimal call as the target at each step."""

import random
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from actionproof.errors import InputError
from actionproof.policies import prompt
from actionproof.records import Call
from actionproof.scoring.rewards import RewardFunction
from actionproof.tools.results import get_reply_status
from actionproof.tools.world_tools import WORLD_TOOLS
from actionproof.training.augmentation import Substitution, sample_substitution
from actionproof.training.expert import DemonstrationStep, Expert, get_task_shape
from actionproof.training.held_out import HeldOutFilter
from actionproof.training.invalid_calls import MAX_INVALID_CALLS, sample_invalid_calls
from actionproof.world.domain import Domain
from actionproof.world.task_instance import DomainDefinition, TaskInstance
from actionproof.world.user_detection import has_user
from actionproof.world.world import build_system_prompt

FIRST_TRAINING_SEED = 10**9
FULL_EPISODE_COUNT = 4  # per example, all on its first task
PREFIX_EPISODE_COUNT = 2  # per example, each on its own task: parsing an instruction needs more data than verifying
INVALID_CALL_RATE = 0.25  # the fraction of prefix episodes that start with invalid calls
EXPLORATION_RATE = 0.04  # the probability, per step of a full episode, that a random call is executed
AUGMENTATION_RATE = 0.6  # the fraction of examples whose words and values are replaced
_MAX_SEED_ATTEMPTS = 200
_REFERENCE_SEEDS = range(100)  # searched for the task instance that an expert solves


@dataclass(eq=False)
class SegmentNode:
    """A node in a prefix tree of transcripts.

    Attributes:
        text: One transcript segment: the header, a task, a call or a reply.
        is_target: Whether `text` is an optimal call, and so contributes to the loss.
        children: The segments that follow this one in some episode, by their text.
    """

    text: str
    is_target: bool = False
    children: dict[str, "SegmentNode"] = field(default_factory=dict)

    def add_child(self, text: str, is_target: bool = False) -> "SegmentNode":
        """Return the child with this `text`, creating it if necessary. An existing child is left unchanged."""
        return self.children.setdefault(text, SegmentNode(text, is_target))


class TrainingExample(NamedTuple):
    """The data of one update: a prefix tree, and whether any of its tasks has an instruction of `TEST_SEEDS`."""

    root: SegmentNode
    uses_test_instruction: bool


class ExampleGenerator:
    """Generates training examples by index. The tasks and faults of an index do not depend on the reward.

    Args:
        domains: The domains, which consecutive indices cycle through.
        reward: The reward whose optimal policy is demonstrated.
        vocabulary: The replacement words for augmentation.
        seed: Together with the index, determines an example.

    Raises:
        InputError: If a domain has a task with a `user_simulator`.
    """

    def __init__(self, domains: Sequence[Domain], reward: RewardFunction, vocabulary: Sequence[str], seed: int) -> None:
        for domain in filter(has_user, domains):
            raise InputError(f"train cannot demonstrate conversations, and {domain.name} has a user_simulator; use TRL")
        self._domains = domains
        self._reward = reward
        self._vocabulary = vocabulary
        self._seed = seed
        self._filters: dict[DomainDefinition, HeldOutFilter] = {domain: HeldOutFilter(domain) for domain in domains}
        self._experts_by_shape: dict[Hashable, Expert] = {}

    def sample_task_instances(self, index: int) -> list[TaskInstance]:
        """Return the tasks of example `index`: the task of its full episodes, then one per prefix episode.

        Each of the domain's task generators is chosen in proportion to the length of its plan.
        """
        domain = self._domains[index % len(self._domains)]
        rng = random.Random(f"task {self._seed} {index}")
        task_indices = range(len(domain.tasks))
        plan_lengths = [len(domain.get_task_instance(task_index).plan) or 1 for task_index in task_indices]
        sampled_indices = rng.choices(task_indices, plan_lengths, k=1 + PREFIX_EPISODE_COUNT)
        return [self._sample_task_instance(domain, task_index, rng) for task_index in sampled_indices]

    def generate_example(self, index: int) -> TrainingExample:
        """Return example `index`.

        Raises:
            InputError: If the search exceeds its limits, or the reward function fails.
        """
        task_instances = self.sample_task_instances(index)
        main_instance, *prefix_instances = task_instances
        rng = random.Random(f"lesson {self._seed} {index}")  # changing this string changes every example
        substitute: Substitution = str  # the identity
        if rng.random() < AUGMENTATION_RATE:
            substitute = sample_substitution(task_instances, self._vocabulary, rng)
        root = SegmentNode(_sample_header(main_instance.domain, substitute, rng))
        expert = self._get_expert(main_instance)
        schedules = expert.sample_schedules(FULL_EPISODE_COUNT, rng)
        for task_instance in prefix_instances:
            steps = self._generate_prefix_episode(task_instance, rng)
            _insert_episode(root, task_instance, steps, substitute)
        for schedule in schedules:
            steps = expert.generate_demonstration(main_instance, schedule, rng, EXPLORATION_RATE)
            _insert_episode(root, main_instance, steps, substitute)
        return TrainingExample(root, uses_test_instruction=any(map(self._has_test_instruction, task_instances)))

    def _has_test_instruction(self, task_instance: TaskInstance) -> bool:
        return self._filters[task_instance.domain].has_test_instruction(task_instance)

    def _sample_task_instance(self, domain: Domain, task_index: int, rng: random.Random) -> TaskInstance:
        """Sample an instance of task `task_index`. It has a test instruction only if every attempt had one."""
        task_count = len(domain.tasks)  # a seed selects the task at `seed % task_count`
        random_seed = FIRST_TRAINING_SEED + rng.randrange(FIRST_TRAINING_SEED)
        first_seed = random_seed - random_seed % task_count + task_index
        return self._filters[domain].select_task_instance(first_seed, task_count, _MAX_SEED_ATTEMPTS)

    def _get_expert(self, task_instance: TaskInstance) -> Expert:
        shape = get_task_shape(task_instance)
        if shape not in self._experts_by_shape:
            # The lowest matching seed is solved, so that a resumed run has the same expert.
            candidates = map(task_instance.domain.get_task_instance, _REFERENCE_SEEDS)
            matches = (candidate for candidate in candidates if get_task_shape(candidate) == shape)
            self._experts_by_shape[shape] = Expert(next(matches, task_instance), self._reward)
        return self._experts_by_shape[shape]

    def _generate_prefix_episode(self, task_instance: TaskInstance, rng: random.Random) -> list[DemonstrationStep]:
        """Return the start of a fault-free episode, as long as the plan, sometimes preceded by invalid calls."""
        invalid_calls = sample_invalid_calls(task_instance, rng) if rng.random() < INVALID_CALL_RATE else []
        expert = self._get_expert(task_instance)
        steps = expert.generate_demonstration(task_instance, schedule=(), rng=rng, exploration_rate=0)
        steps = steps[: len(task_instance.plan)]
        if not steps:
            return []
        # An invalid call leaves the state unchanged, so the optimal first call remains the target.
        first_call = steps[0].target_call
        invalid_steps = [DemonstrationStep(first_call, invalid.call, invalid.reply) for invalid in invalid_calls]
        if len(invalid_calls) == MAX_INVALID_CALLS:
            finish_call = expert.select_initial_finish_call(task_instance)
            return [*invalid_steps, DemonstrationStep(finish_call, finish_call, reply=None)]
        return [*invalid_steps, *steps[:-1], steps[-1]._replace(reply=None)]


def _sample_header(domain: DomainDefinition, substitute: Substitution, rng: random.Random) -> str:
    """Return a header that lists the tools of `domain` in random order, followed by the world tools."""
    domain_tools = [tool for tool in domain.tools.values() if tool.kind != "world"]
    shuffled_tools = rng.sample(domain_tools, len(domain_tools))
    signatures = [substitute(prompt.format_signature(tool.schema)) for tool in shuffled_tools]
    signatures += [prompt.format_signature(tool.schema) for tool in WORLD_TOOLS.values()]
    return prompt.format_header(build_system_prompt(domain), signatures)


def _insert_episode(
    root: SegmentNode, task_instance: TaskInstance, steps: list[DemonstrationStep], substitute: Substitution
) -> None:
    node = root.add_child(prompt.format_task(substitute(task_instance.task.instruction)))
    for step in steps:
        node.add_child(_format_augmented_call(step.target_call, substitute), is_target=True)
        if step.reply is not None:
            reply = substitute(step.reply) if get_reply_status(step.reply) == "ok" else step.reply
            call_node = node.add_child(_format_augmented_call(step.executed_call, substitute))
            node = call_node.add_child(prompt.format_reply(reply))


def _format_augmented_call(call: Call, substitute: Substitution) -> str:
    text = prompt.format_call(call)
    return text if call.tool == "finish" else substitute(text)
