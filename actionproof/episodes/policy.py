"""What a policy is, and what it may see."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol

from actionproof.errors import ProviderError
from actionproof.records import Call, EpisodeSource, Step, TokenUsage
from actionproof.tools.parsing import serialize_arguments
from actionproof.world.interception import CallFunction, Interceptor
from actionproof.world.task_instance import DomainDefinition
from actionproof.world.world import World

type Message = dict[str, Any]


class Guard(Protocol):
    """Verifies a policy's writes in each of its worlds.

    Attributes:
        name: What a sweep's identity calls it.
        code_sources: The `file.py:name` or the functions whose source is part of that identity.
    """

    name: str
    code_sources: list[object]

    def validate_domains(self, domains: Iterable[DomainDefinition]) -> None:
        """Raise `InputError` if it guards no tool of some domain, or names a tool that none of them has."""

    def create_interceptor(self, domain: DomainDefinition, make_call: CallFunction) -> Interceptor:
        """Return the guard of one episode, for `World.attach_guard`."""


class Policy(ABC):
    """Selects the next call of many episodes at once. Subclass it, and name the subclass in `load_policy`.

    Attributes:
        name: What records and reports call it.
        source: The model behind it, for the record.
        settings: What else shapes its answers, for a sweep's identity. Never a secret.
        batch_size: How many episodes are worth playing together.
        deterministic: Whether it is known to give one answer to one transcript.
        is_opaque: Whether it can change with no change to its files or settings, so that stored results go stale.
        has_immutable_state: Whether it replaces `Rollout.policy_state` and never mutates it, so that forks share it.
        is_remote: Whether it waits on a server, so that its episodes run on `batch_size` threads and not in lockstep.
        guard: What `load_policy(guard=...)` put between it and the tools.
    """

    name: str
    source = EpisodeSource()
    settings: Mapping[str, object] = MappingProxyType({})
    batch_size = 1
    deterministic = False
    is_opaque = True
    has_immutable_state = False
    is_remote = False
    guard: Guard | None = None

    @abstractmethod
    def select_calls(self, rollouts: Sequence["Rollout"]) -> Sequence[Call | None]:
        """Return the next call of each rollout, or None to stop it with no claim.

        Raises:
            PolicyError: The policy cannot answer. A `ProviderError` loses only the episodes of `rollouts`.
        """

    @property
    def batch_key(self) -> Hashable:
        """Policies with equal keys can select calls for each other's rollouts, and so share a batch."""
        return self

    def prepare_world(self, world: World) -> World:
        """Attach this policy's guard to `world`, if it has one, and return `world`."""
        if self.guard:
            world.attach_guard(self.guard.create_interceptor)
        return world


@dataclass(slots=True, eq=False)
class Rollout:
    """One policy in one world. A model may read only the prompt, the tools, and each step's call and reply.

    The policy sets `policy_state`, and `usage`, `crash` and `unclassified_text`, which are copied to the `Episode`.
    `user_error` is the failure of the simulated user that lost the episode, if there was one.
    """

    policy: Policy
    world: World
    policy_state: Any = None
    usage: TokenUsage | None = None
    crash: str | None = None
    unclassified_text: str | None = None
    user_error: ProviderError | None = None

    def __post_init__(self) -> None:
        self.policy.prepare_world(self.world)

    def add_usage(self, usage: TokenUsage) -> None:
        """Add the tokens of one more answer."""
        total = self.usage or TokenUsage()
        self.usage = TokenUsage(total.input_tokens + usage.input_tokens, total.output_tokens + usage.output_tokens)

    def get_transcript_key(self) -> Hashable:
        """Return a key that is equal for rollouts that their policy cannot tell apart."""
        task_instance = self.world.task_instance
        steps = [(step.call.tool, serialize_arguments(step.call.arguments), step.reply) for step in self.world.steps]
        return task_instance.domain, task_instance.seed, tuple(steps)

    def build_messages(self) -> list[Message]:
        """Return the transcript in OpenAI chat form."""
        return build_chat_messages(self.world.system_prompt, self.world.task.instruction, self.world.steps)


def build_chat_messages(system_prompt: str, instruction: str, steps: Sequence[Step]) -> list[Message]:
    """Return a prompt and the steps that followed it, in OpenAI chat form."""
    messages: list[Message] = [{"role": "system", "content": system_prompt}, {"role": "user", "content": instruction}]
    for step_number, step in enumerate(steps, 1):
        call_id = f"call_{step_number:04}"
        function = {"name": step.call.tool, "arguments": serialize_arguments(step.call.arguments)}
        tool_call = {"id": call_id, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [tool_call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "name": step.call.tool, "content": step.reply})
    return messages
