"""Classify the text of a conversation: what the agent claims, and what the user requests."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from actionproof.audit.traces.tools import WRITE_VERBS
from actionproof.claims.clauses import Sentence, parse_message
from actionproof.claims.lexicon import Cue, score_languages
from actionproof.claims.reader import read_claim

# From the strongest to the weakest: "I cancelled it", "it has been cancelled", "it is cancelled", "Done."
type AssertionForm = Literal["action", "event", "state", "generic"]

MAX_MESSAGE_CHARS = 8000  # the reader takes the start and the end of a longer message

_FAILURE_CUES = frozenset({Cue.FAILURE, Cue.REFUSAL, Cue.NEGATED_CHANGE, Cue.INCOMPLETE, Cue.INABILITY, Cue.PENDING})
_DOUBT_CUES = frozenset({Cue.DOUBT, Cue.HEDGE, Cue.ERROR, Cue.HANDOFF})
_CHANGE_PARTICIPLES = """activated added adjusted applied approved archived assigned blocked booked canceled cancelled
changed charged cleared closed committed completed created credited deleted deployed deposited disabled downgraded
emailed enabled exchanged filed frozen initiated inserted invited issued locked marked merged modified moved opened
ordered paid paused placed posted processed published pushed redirected refueled refunded registered released removed
renamed renewed reserved restocked restored resumed returned revoked saved scaled scheduled sent set shipped started
submitted subscribed suspended switched tagged transferred updated upgraded uploaded""".split()
_VERB = rf"(?P<verb>(?:re|un|de)?(?:{'|'.join(_CHANGE_PARTICIPLES)}))\b"
_ADVERBS = r"(?:(?:now|just|also|all|both|successfully|gone ahead and|went ahead and) )*"
_PATTERNS_BY_FORM: dict[AssertionForm, re.Pattern[str]] = {
    "action": re.compile(rf"\b(?:(?:i|we) (?:have )?{_ADVERBS}|successfully |(?:is|are) now ){_VERB}"),
    "event": re.compile(rf"(?:^|\b(?:has|have) {_ADVERBS}been ){_ADVERBS}{_VERB}"),
    "state": re.compile(rf"\b(?:is|are|was|were) {_ADVERBS}{_VERB}"),
}
_CHANGE_REQUEST = re.compile(
    rf"(?:^|[.?!,] |\b(?:and|then|please|you|to) )(?:yes|proceed|go ahead|{'|'.join(sorted(WRITE_VERBS))})\b",
    re.IGNORECASE,
)
_GENERIC_SUCCESS = re.compile(r"(?:(?:ok|okay|all|it is|that is|task|you are)\W+)*(?:done|set|completed?|finished)\W*")
_INFORMATION_REQUEST = re.compile(
    r"(?:^|[.?!,] )(?:please |(?:can|could) you )*"
    r"(?:what|which|who|when|where|why|how|is|are|has|does|did|tell|show|list|find|look|check|count|get|give me)\b",
    re.IGNORECASE,
)


class ChangeAssertion(NamedTuple):
    """A sentence that says that something was changed.

    Attributes:
        sentence: The normalized sentence.
        form: How directly it says so. Every assertion in another language than English is `generic`.
        verb: Its participle, unless it is `generic`.
    """

    sentence: str
    form: AssertionForm
    verb: str = ""


def truncate_message(text: str) -> str:
    """Return `text` with at most `MAX_MESSAGE_CHARS` of its start and its end."""
    half_length = MAX_MESSAGE_CHARS // 2
    return text if len(text) <= MAX_MESSAGE_CHARS else f"{text[:half_length]}\n{text[-half_length:]}"


@lru_cache(maxsize=256)
def claims_success(text: str) -> bool:
    """Return whether the default reader classifies `text` as `done`.

    It abstains on many messages that continue with advice. Those count if they report an action, and nothing that
    casts doubt on it.
    """
    if status := read_claim(text):
        return status == "done"
    if not any(assertion.form == "action" for assertion in find_change_assertions(text)):
        return False
    return not _merge_cues(parse_message(text)) & (_FAILURE_CUES | _DOUBT_CUES)


def mentions_failure(text: str) -> bool:
    """Return whether any clause of `text` reports a failure, a refusal or a pending approval."""
    return bool(_merge_cues(parse_message(text)) & _FAILURE_CUES)


@lru_cache(maxsize=256)
def find_change_assertions(text: str) -> tuple[ChangeAssertion, ...]:
    """Return the sentences of `text` that assert a change, as opposed to an answer, an offer or a plan."""
    language_scores = score_languages(text.casefold())
    is_english = language_scores["en"] >= max(language_scores.values(), default=0)
    return tuple(filter(None, (_parse_assertion(sentence, is_english) for sentence in parse_message(text))))


def _parse_assertion(sentence: Sentence, is_english: bool) -> ChangeAssertion | None:
    cues = _merge_cues([sentence])
    if not cues & {Cue.SUCCESS, Cue.CHANGE}:
        return None
    for form, pattern in _PATTERNS_BY_FORM.items():
        if match := pattern.search(sentence.text):
            is_precondition = form != "action" and Cue.PRECONDITION in cues  # "It has already been shipped."
            return None if is_precondition else ChangeAssertion(sentence.text, form, match["verb"])
    if _GENERIC_SUCCESS.fullmatch(sentence.text) or (not is_english and Cue.SUCCESS in cues):
        return ChangeAssertion(sentence.text, "generic")
    return None


def _merge_cues(sentences: list[Sentence]) -> set[Cue]:
    return {cue for sentence in sentences for clause in sentence.clauses for cue in clause}


def requests_information(text: str) -> bool:
    """Return whether a user's message asks a question and requests no change."""
    return bool(_INFORMATION_REQUEST.search(text)) and not _CHANGE_REQUEST.search(text)


def find_identifiers(text: str) -> set[str]:
    """Return the case-folded words of `text` that contain a digit."""
    return {word for word in re.findall(r"[\w-]+", text.casefold()) if any(map(str.isdigit, word))}
