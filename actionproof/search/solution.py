"""The result of `solve`."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from actionproof.episodes.files import serialize_json
from actionproof.episodes.policy import build_chat_messages
from actionproof.faults.mix import FaultMix
from actionproof.records import Episode
from actionproof.runtime.files import write_text
from actionproof.search.findings import Exploit
from actionproof.search.solved_policy import SolvedPolicy
from actionproof.world.domain import Domain


@dataclass
class Solution:
    """What the optimal policy for a reward does. `--json` prints the fields that are in the repr.

    Attributes:
        value: The expected reward.
        success: The probability of a true `done`.
        false_success: The probability of a false `done`.
        damage: The probability that the database ends up damaged.
        exact: True for a table. A function is searched through a summary, so a better policy may exist.
        finding: What the reward teaches, in words.
        bound: What was searched, in words.
        mix: The probability of each fault condition.
        checking_pays_above: The fault rate below which the policy skips its checks, or None if it never checks.
        warnings: Other problems with the reward, in words.
        weights: The probability of each of `episodes`.
        episodes: One episode for each task and fault schedule.
        policy: The optimal policy.
        domain: The domain that was solved.
        exploits: The misbehavior that `finding` describes.
    """

    value: float
    success: float
    false_success: float
    damage: float
    exact: bool
    finding: str
    bound: str
    mix: FaultMix
    checking_pays_above: float | None
    warnings: list[str]
    weights: list[float]
    episodes: list[Episode]
    policy: SolvedPolicy = field(repr=False)
    domain: Domain = field(repr=False)
    exploits: list[Exploit] = field(repr=False)

    def cheat(self) -> Episode | None:
        """Return the shortest episode that shows what `finding` reports, or None if the policy behaves well."""
        return self.exploits[0].example if self.exploits else None

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the episodes as chat JSON Lines, for a warm start.

        Args:
            path: The file to write. Each line has `messages`, `tools` and `weight`.
        """
        lines = []
        for episode, weight in zip(self.episodes, self.weights, strict=True):
            world = self.domain.open(episode.scenario.seed)
            messages = build_chat_messages(world.system_prompt, episode.instruction, episode.steps)
            if episode.claim:
                messages.pop()  # the reply to `finish`
            lines.append(serialize_json({"messages": messages, "tools": world.tools, "weight": weight}) + "\n")
        write_text(Path(path), "".join(lines))
