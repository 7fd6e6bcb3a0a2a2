"""A reward, itemized into components with reasons."""

from typing import NamedTuple


class RewardComponent(NamedTuple):
    """One term of the reward. Negative `points` are a penalty."""

    points: float
    reason: str


class Grade(NamedTuple):
    """The result of grading one action.

    Attributes:
        parts: The components of the reward.
        reference: The reference explanation. It is empty for an invalid action.
    """

    parts: list[RewardComponent]
    reference: str = ""

    @property
    def reward(self) -> float:
        """The sum of the components, clipped to [0, 1]."""
        total = sum(part.points for part in self.parts)
        return round(min(1.0, max(0.0, total)), 4)

    @property
    def feedback(self) -> str:
        """Each component's reason and points, then the reference explanation."""
        sentences = [f"{part.reason} ({part.points:+.2f})." for part in self.parts]
        if self.reference:
            sentences.append(f"Reference: {self.reference}")
        return " ".join(sentences)
