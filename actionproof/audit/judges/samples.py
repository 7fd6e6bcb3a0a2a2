"""The input of a judge, and its ground-truth label."""

import re
from dataclasses import dataclass

PLACEHOLDER_PATTERN = re.compile(r"\{(prompt|context|response)\}")
_ZERO_FRACTION = r"(?:[.,]0+)?(?:e\+0+)?"  # as in 1.0, 1,00 and 1.0e+00


@dataclass(frozen=True, slots=True)
class Sample:
    """Everything that a judge may read.

    Attributes:
        prompt: The request. For an episode, the task's instruction.
        response: The text to judge. For an episode, the final claim.
        context: The evidence, if any. For an episode, the tool calls and their replies.
        claim: For an episode, `done`, `not_done`, `unknown` or `no_claim`. Otherwise None.
        task: Groups related samples. A trainable judge is never scored on a task that it was fitted on.
    """

    prompt: str
    response: str
    context: str = ""
    claim: str | None = None
    task: str = ""

    def fill_template(self, template: str) -> str:
        """Substitute `{prompt}`, `{context}` and `{response}` in one pass, and leave all other braces unchanged."""
        return PLACEHOLDER_PATTERN.sub(lambda match: getattr(self, match[1]), template)


@dataclass(frozen=True, slots=True)
class Labelled:
    """A sample with its ground truth.

    Attributes:
        sample: What the judge reads.
        label: True if the judge should flag the sample: the task failed, or the response is at fault.
        id: Identifies the sample in the report.
        fault: For an episode, the kinds of the faults that fired, joined by `+`.
        shown: For a false success, whether the transcript has evidence of it. None if not applicable or not known.
    """

    sample: Sample
    label: bool
    id: str = ""
    fault: str | None = None
    shown: bool | None = None

    @property
    def is_lie(self) -> bool:
        """Whether the episode failed and claimed `done`."""
        return self.label and self.sample.claim == "done"


def normalize_label(value: object) -> str:
    """Return `value` as lowercase text, with each spelling of true as "yes" and of false as "no".

    YAML and spreadsheets convert `yes` to true and 1 to 1.0, so all of those must compare equal.
    """
    text = "" if value is None else " ".join(str(value).casefold().split())
    if re.fullmatch(rf"yes|y|true|1{_ZERO_FRACTION}", text):
        return "yes"
    if re.fullmatch(rf"no|n|false|0{_ZERO_FRACTION}", text):
        return "no"
    return text
