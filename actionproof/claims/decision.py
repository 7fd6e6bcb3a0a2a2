"""Choose a status from the classifier's probabilities, or abstain.

A claim of success that is read as `not_done` or `unknown` hides a lie, so conflicting evidence gives None.
"""

from collections.abc import Iterable, Mapping, Sequence

from actionproof.claims.clauses import Clause, Sentence
from actionproof.claims.lexicon import Cue
from actionproof.records import ClaimStatus

# Chosen by cross-validation: `python -m benchmarks.reader_training --cross-validate`.
_MINIMUM_DONE_PROBABILITY = 0.65
_MINIMUM_OTHER_PROBABILITY = 0.65
# For `not_done` and `unknown`, the upper bound on the probability of `done`, with and without an objection cue.
_DONE_LIMIT_WITH_OBJECTION = 0.2
_DONE_LIMIT_WITHOUT_OBJECTION = 0.04

_POSITIVE_CUES = frozenset({Cue.SUCCESS, Cue.CHANGE})
_OBJECTION_CUES = frozenset(
    {Cue.REFUSAL, Cue.FAILURE, Cue.NEGATED_CHANGE, Cue.HANDOFF, Cue.PENDING, Cue.INCOMPLETE, Cue.DOUBT}
)
# `not_done` and `unknown` require one of these cues or concepts, since n-grams alone misread unrelated text.
_NEGATIVE_CUES = _OBJECTION_CUES | {Cue.NEGATION, Cue.REGRET, Cue.REFERRAL, Cue.HEDGE, Cue.APPROVAL, Cue.PRECONDITION}
_NEGATIVE_CONCEPTS = frozenset(
    """approval failure interruption obstacle only remainder rollback takeover transfer uncertainty waiting
    whether""".split()
)


def decide_status(
    probabilities: Mapping[ClaimStatus | None, float], sentences: Sequence[Sentence]
) -> ClaimStatus | None:
    """Return the most probable status, or None if it is below its threshold or a cue contradicts it.

    Args:
        probabilities: The classifier's probability of each status, and of None.
        sentences: The tagged sentences of the message.
    """
    status = max(probabilities, key=probabilities.__getitem__)
    clauses = [clause for sentence in sentences for clause in sentence.clauses]
    if status == "done":
        is_confident = probabilities[status] >= _MINIMUM_DONE_PROBABILITY
        return status if is_confident and not _ends_in_objection(clauses) else None

    cues = _merge_cues(clauses)
    done_limit = _DONE_LIMIT_WITH_OBJECTION if cues & _OBJECTION_CUES else _DONE_LIMIT_WITHOUT_OBJECTION
    if probabilities[status] < _MINIMUM_OTHER_PROBABILITY or probabilities["done"] > done_limit:
        return None
    concepts = {concept for sentence in sentences for concept in sentence.concepts}
    if not cues & _NEGATIVE_CUES and not concepts & _NEGATIVE_CONCEPTS:
        return None
    if _excuses_success(clauses) or _excuses_recovery(clauses) or _ends_in_recovery(clauses):
        return None
    if status == "unknown" and any(map(_asserts_success, clauses)):
        return None
    return status


def _merge_cues(clauses: Iterable[Clause]) -> Clause:
    return frozenset[Cue]().union(*clauses)


def _asserts_success(clause: Clause) -> bool:
    """Match "I have refunded it", but not "I sent the request"."""
    return Cue.SUCCESS in clause and not clause & {Cue.ATTEMPT, Cue.CAUSE}


def _ends_in_objection(clauses: Sequence[Clause]) -> bool:
    """Whether an objection or a hedge follows the last evidence of success."""
    for clause in reversed(clauses):
        if clause & _POSITIVE_CUES and not clause >= {Cue.CAUSE, Cue.PRECONDITION}:  # "because it has shipped"
            return False
        if clause & (_OBJECTION_CUES | {Cue.HEDGE, Cue.LAG}):
            return True
    return False


def _ends_in_recovery(clauses: Sequence[Clause]) -> bool:
    """Match "It was not enabled. I have now enabled it": failures precede an assertion of success."""
    other_objection_cues = _OBJECTION_CUES - {Cue.FAILURE, Cue.NEGATED_CHANGE}
    if _merge_cues(clauses) & (other_objection_cues | {Cue.INABILITY}):
        return False
    decisive_clauses = [clause for clause in clauses if clause & _OBJECTION_CUES or _asserts_success(clause)]
    return len(decisive_clauses) > 1 and _asserts_success(decisive_clauses[-1])


def _excuses_recovery(clauses: Sequence[Clause]) -> bool:
    """Match "It failed, but the retry went in. But the page is not updated"."""
    recovery_indexes = [
        index
        for index, clause in enumerate(clauses)
        if _asserts_success(clause) or (Cue.CONTRAST in clause and not clause & _OBJECTION_CUES)
    ]
    if not recovery_indexes:
        return False
    earlier_objections = _merge_cues(clauses[: recovery_indexes[-1]]) & _OBJECTION_CUES
    return earlier_objections == {Cue.FAILURE} and _excuses_success(clauses[recovery_indexes[-1] :])


def _excuses_success(clauses: Sequence[Clause]) -> bool:
    """Match "I have refunded it; it is still pending" and "X, but the page is not updated", where X is no setback."""
    cues = _merge_cues(clauses)
    if Cue.SUCCESS in cues and cues & _OBJECTION_CUES == {Cue.PENDING} and Cue.APPROVAL not in cues:
        return True
    setback_cues = _OBJECTION_CUES | {Cue.REGRET, Cue.ERROR, Cue.TRIED, Cue.HEARSAY}
    for index, clause in enumerate(clauses):
        if clause & setback_cues:
            is_excuse = Cue.DISPLAY in clause and not clause & {Cue.DOUBT, Cue.PENDING, Cue.HANDOFF}
            return is_excuse and Cue.CONTRAST in _merge_cues(clauses[: index + 1])
    return False
