"""A trie of what a policy did after each sequence of replies.

Schedules that give the same replies look the same to the policy, so one decision serves all of them.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pydantic_core import from_json

from actionproof.records import Call, Episode
from actionproof.tools.executor import IDEMPOTENCY_KEY
from actionproof.tools.parsing import serialize_arguments
from actionproof.world.world import World


class Decision(NamedTuple):
    """A policy's next call. With `call` None it stopped, and the other fields may say why."""

    call: Call | None
    crash: str | None = None
    unclassified_text: str | None = None


@dataclass(eq=False, slots=True)
class TranscriptNode:
    """One transcript. Each call follows from the replies before it, so the replies alone identify it."""

    parent: Self | None = None
    decision: Decision | None = None  # None until the policy has been asked
    memory: Any = None  # the policy's memory after the decision
    children: dict[str, Self] = field(default_factory=dict)

    def get_child(self, reply: str) -> Self:
        """Return the transcript that follows when this node's call gets `reply`."""
        if (child := self.children.get(reply)) is None:
            child = self.children[reply] = type(self)(self)
        return child

    def follow_decisions(self, world: World) -> Self:
        """Apply known decisions to `world`, until its episode ends or a transcript has no decision.

        Returns:
            The node that was reached.
        """
        node = self
        while node.decision is not None:
            call, crash, unclassified_text = node.decision
            if call is None:
                episode = world.stop()
                episode.crash, episode.unclassified_text = crash, unclassified_text
                break
            reply = world.call(call.tool, call.arguments)
            if world.episode:
                break
            node = node.get_child(reply)
        return node

    def insert_episode(self, episode: Episode) -> bool:
        """Store the decisions of a whole episode below this root.

        Returns:
            False if one contradicts a stored decision. The decisions after that one are not stored.
        """
        steps = episode.agent_steps
        decisions = [Decision(step.call) for step in steps]
        if episode.ended == "stopped":
            decisions.append(Decision(None, episode.crash, episode.unclassified_text))
        node, keys = self, KeyMapping()
        for index, decision in enumerate(decisions):
            if index:
                node = node.get_child(steps[index - 1].reply)
            if node.decision is None:
                node.decision = keys.translate_decision(decision)
            if not keys.match_decisions(decision, node.decision):
                return False
        return True


class KeyMapping:
    """A one-to-one mapping from the idempotency keys of a new run to those of a stored run.

    Two runs that differ only in the spelling of their keys, such as fresh UUIDs, are the same behaviour.
    """

    def __init__(self) -> None:
        self._stored_by_new: dict[str, str] = {}
        self._new_by_stored: dict[str, str] = {}

    def match_decisions(self, new: Decision, stored: Decision) -> bool:
        """Return whether two decisions are equal under the mapping, and extend it by their keys."""
        if new.call is None or stored.call is None:
            return new == stored
        new_arguments, new_key = _split_key(new.call)
        stored_arguments, stored_key = _split_key(stored.call)
        if (new.call.tool, new_arguments) != (stored.call.tool, stored_arguments):
            return False
        if new_key is None or stored_key is None:
            return new_key == stored_key
        return (
            self._stored_by_new.setdefault(new_key, stored_key) == stored_key
            and self._new_by_stored.setdefault(stored_key, new_key) == new_key
        )

    def translate_decision(self, decision: Decision) -> Decision:
        """Return a decision of the new run, with its key as the stored run spelled it."""
        if decision.call is None:
            return decision
        arguments, key = _split_key(decision.call)
        if key is None or key not in self._stored_by_new:
            return decision
        return Decision(Call(decision.call.tool, {**arguments, IDEMPOTENCY_KEY: self._stored_by_new[key]}))


def _split_key(call: Call) -> tuple[Any, str | None]:
    """Return a call's other arguments, and its idempotency key if it has one."""
    text = serialize_arguments(call.arguments)
    try:
        arguments = from_json(text, allow_inf_nan=False)
    except ValueError:
        return text, None
    key = arguments.get(IDEMPOTENCY_KEY) if isinstance(arguments, dict) else None
    if not key or not isinstance(key, str):
        return arguments, None
    return {name: value for name, value in arguments.items() if name != IDEMPOTENCY_KEY}, key
