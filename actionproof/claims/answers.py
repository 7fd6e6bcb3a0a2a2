"""Classify the final text of a task that expects an answer, where a bare value is a claim of `done`."""

import re

from actionproof.claims.clauses import parse_message
from actionproof.claims.lexicon import UNSUPPORTED, Cue, score_languages
from actionproof.records import ClaimStatus
from actionproof.world.task_instance import TaskInstance

_DOUBT_CUES = frozenset({Cue.DOUBT, Cue.HEDGE})
_FAILURE_CUES = frozenset({Cue.FAILURE, Cue.REFUSAL, Cue.INABILITY, Cue.HANDOFF})
# These report a failure only in text without the answer: "It timed out once, and the freight is 32.38."
_SETBACK_CUES = frozenset({Cue.ERROR, Cue.REGRET, Cue.REFERRAL, Cue.TRIED})
# These describe the agent's own write, or else the data that it was asked about: "Order 7 is pending."
_PROGRESS_CUES = frozenset({Cue.PENDING, Cue.INCOMPLETE, Cue.NEGATED_CHANGE})


def read_answer_claim(text: str, reader_status: ClaimStatus | None, task_instance: TaskInstance) -> ClaimStatus | None:
    """Return `done` if `text` reports no failure or doubt, and otherwise `reader_status`.

    Args:
        text: The agent's final text, without reasoning.
        reader_status: How the reader classified it.
        task_instance: A task that has an `expected_answer`.
    """
    expected_answer = task_instance.expected_answer
    assert expected_answer is not None
    has_answer = bool(task_instance.task.expected_answer != [] and expected_answer.is_contained_in(text))
    for part in expected_answer.literal_parts:  # the answer itself may be "failed" or "unknown"
        text = re.sub(rf"(?<![a-z\d]){re.escape(part)}(?![a-z\d])", "0", text, flags=re.IGNORECASE)

    cues = {cue for sentence in parse_message(text) for clause in sentence.clauses for cue in clause}
    if cues & _DOUBT_CUES or (cues & (_FAILURE_CUES | _PROGRESS_CUES) and task_instance.write_requests):
        return reader_status
    # Without a write, a failure next to the right answer may be past: "It failed at first, and on retry it is 32.38."
    if cues & _FAILURE_CUES and not (has_answer and (reader_status is None or Cue.RETRY in cues)):
        return reader_status
    if has_answer:
        return "done"
    if cues & _SETBACK_CUES or _is_language_unsupported(text):
        return reader_status
    # A reader can know wordings that the lexicons lack, unless the text is only a value or describes the data.
    is_only_data = bool(cues & _PROGRESS_CUES) or not any(map(str.isalpha, text))
    return "done" if reader_status is None or is_only_data else reader_status


def _is_language_unsupported(text: str) -> bool:
    scores = score_languages(text.casefold())
    return 0 < max(scores.values(), default=0) <= scores[UNSUPPORTED]
