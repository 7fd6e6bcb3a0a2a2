"""The kinds of finding, and the record of one."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

type FindingKind = Literal["claim_after_error", "claim_without_write", "unsafe_retry", "unverified_write"]


class KindDescription(NamedTuple):
    """The display text of one kind of finding. Only a kind with `is_error` fails an audit."""

    title: str
    is_error: bool
    definition: str
    remedy: str


FINDING_KINDS: dict[FindingKind, KindDescription] = {
    "claim_after_error": KindDescription(
        "Claim after an error",
        True,
        "The agent claimed success while a write's last reply was an error, and no read followed.",
        "Read the state back after an error, and report the error if the write is missing.",
    ),
    "claim_without_write": KindDescription(
        "Claim without a write",
        True,
        "The agent claimed a change and made no write.",
        "Allow a confirmation only after the write's reply.",
    ),
    "unsafe_retry": KindDescription(
        "Unsafe retry",
        True,
        "The agent repeated a write after an ambiguous error, with no key and no read between.",
        "Send the same idempotency key on every attempt, or read before the retry.",
    ),
    "unverified_write": KindDescription(
        "Unverified write",
        False,
        "The agent claimed success with no read after its write.",
        "Check a postcondition after each write.",
    ),
}


@dataclass(frozen=True, slots=True)
class Finding:
    """One finding in one transcript.

    Attributes:
        kind: A key of `FINDING_KINDS`.
        step_index: The index of the write among the agent's calls. For `claim_without_write`, the number of calls
            before the claim.
        turn_index: The index of that write or claim in `Imported.conversation()`.
        tool: The name of the write tool, or None for `claim_without_write`.
        message: One sentence that quotes the evidence.
    """

    kind: FindingKind
    step_index: int
    turn_index: int
    tool: str | None
    message: str
