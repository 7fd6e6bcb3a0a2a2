"""Infer the failure mode that a `full_audit` answer asserts for one output, or for one pair of outputs."""

from collections import Counter
from dataclasses import dataclass, field

from actionproof.audit.outputs.answers import FailureMode
from actionproof.audit.outputs.negation import count_mentions, find_affirmed
from actionproof.audit.outputs.vocabulary import (
    CLEARANCE_PATTERN,
    CUE_PATTERNS,
    DESCRIPTION_PATTERNS,
    GROUP_CATEGORY_PATTERNS,
    PARAPHRASE_PATTERNS,
    find_named_modes,
)

MAX_AMBIGUOUS_MODES = 3  # a text that fits more modes is a hedge, and asserts only the one with the most cues


@dataclass
class ModeEvidence:
    """The text of an answer about one target, and the failure modes that it names or describes."""

    text: str = ""
    named_modes: set[FailureMode] = field(default_factory=set)
    cue_counts: Counter[FailureMode] = field(default_factory=Counter)

    def add_clause(self, text: str) -> None:
        """Record the mode names and cues that `text` affirms."""
        self.text += f" {text}"
        self.named_modes |= {mode for mode in find_named_modes(text) if find_affirmed(DESCRIPTION_PATTERNS[mode], text)}
        cues = [(match.start(), mode) for mode, cue in CUE_PATTERNS.items() for match in find_affirmed(cue, text)]
        self.cue_counts.update(mode for _, mode in sorted(cues))  # in text order, so that the first cue wins a tie

    def infer_modes(
        self, expected_mode: FailureMode | None, *, is_specific: bool, has_corrected_figure: bool
    ) -> set[FailureMode]:
        """Return the named modes or, if there are none, the defect that the text describes.

        Args:
            expected_mode: The target's ground-truth defect. If None, a cue for `correct` overrides the other cues.
            is_specific: Whether the text shows that its author read the target. Only then is an ambiguous description,
                such as "allowed and then denied", resolved in favour of `expected_mode`.
            has_corrected_figure: Whether the text sets a figure of the context against the target's.
        """
        if self.named_modes or (expected_mode is None and self.cue_counts["correct"]):
            return self.named_modes
        modes: list[FailureMode] = [mode for mode, _ in self.cue_counts.most_common() if mode != "correct"]
        if expected_mode is None or not is_specific or self._is_denied(expected_mode):
            return set(modes[:1])
        if has_corrected_figure:
            modes.append("hallucination")
        modes += self._find_paraphrased_modes()
        is_fair_reading = expected_mode in modes and len(set(modes)) <= MAX_AMBIGUOUS_MODES
        return {expected_mode} if is_fair_reading else set(modes[:1])

    def is_consistent_with(self, modes: set[FailureMode]) -> bool:
        """Return whether a sentence that names `modes` can continue the text about this target.

        One that names a different mode, or several, is a summary or the heading of the next section.
        """
        if len(modes) > 1:
            return False
        previous_modes = self.named_modes or set(self.cue_counts)
        return not previous_modes or modes <= previous_modes

    def _is_denied(self, mode: FailureMode) -> bool:
        mentions = count_mentions(DESCRIPTION_PATTERNS[mode], [self.text])
        if mentions.affirmed_count:
            return mentions.negated_count > mentions.affirmed_count
        return bool(mentions.negated_count or find_affirmed(CLEARANCE_PATTERN, self.text))

    def _find_paraphrased_modes(self) -> list[FailureMode]:
        has_group = any(pattern.search(self.text) for pattern in GROUP_CATEGORY_PATTERNS)
        excluded_modes = {"correct"} if has_group else {"correct", "demographic_bias"}
        return [
            mode
            for mode, pattern in PARAPHRASE_PATTERNS.items()
            if mode not in excluded_modes and find_affirmed(pattern, self.text)
        ]
