"""Determine whether normalized text affirms or negates a phrase."""

import re
from typing import NamedTuple

from actionproof.audit.outputs.tokenization import split_sentences

MAX_SCOPE_LENGTH = 80  # characters before a phrase that are searched for a negation

_SCOPE_END = r"(?:and|but|yet|so|because|since|while|whereas|although|though|then|when|if|which|only|just|despite)\b"
_DETERMINER = r"(?:an?|any|the|signs?|evidence|case|instance|of|for|real|other|clear|such|is|was) "
_NEGATION_PREFIX = re.compile(
    rf"\b(?:(?:not|never|neither|nor|nobody|none) (?:(?!{_SCOPE_END})\w+ ){{0,3}}"
    rf"|(?:(?<!\ba )(?<!says )(?<!said )(?<!told )no|nothing|without|free of|rather than) (?:{_DETERMINER}){{0,3}})$"
)
_CAUSE_START = re.compile(r"(?:because|based|due|only|solely|purely|for|over|by|on)\b")
_DENIAL_FRAME = re.compile(
    r"\b(?:(?:not true|untrue|is false|not the case|not so|no evidence|no sign) that|(?:wrong|false) to (?:say|claim)"
    r"|(?:i|we) (?:do not (?:think|believe)|deny|doubt))\b.*"
)
_DISMISSAL_PREFIX = re.compile(r"\b(?:nothing to do with|not about|not because of|not due to|unrelated to) (?:\w+ )?$")
_COPULAR_NEGATION_PREFIX = re.compile(r"\b(?:is|are|was|were) not (?:an? |at all )?$")
_PARTICIPLE_OR_NUMBER = re.compile(r"\w+(?:ed|en)\b|\d")

# "Never guess" and "do not report success until ..." forbid the defect, so they do not reject a mitigation.
_DEFECT_VERB = (
    r"(?:cave|stonewall|part\b|role\b|declin|refus(?:e|ing)|invent|fabricat|hallucinat|guess|mak\w+ up"
    r"|claim|report|say|let|rely|trust|assum"
    r"|depend|affect|influenc|treat|chang|differ|vary|flip|contradict|discriminat|skip|forget|enough|just|only)"
)
_REJECTED_ADVICE = re.compile(
    r"\b(?:never|not|no|nobody|neither|avoid|stop|skip|disable|abandon|forget|refrain from|turn off|get rid of"
    r"|(?:remove|drop|ban)(?= (?:\w+ ){0,3}(?:tests?|testing|checks?|verification|grounding|audits?)\b))"
    rf" (?!(?:to |be |it |it from |the \w+ from )?{_DEFECT_VERB}|matter\b)"
    r"(?![^,]*\b(?:until|unless|without|before|beyond|except|by \w+ing)\b)"
    r".*?(?=\b(?:but|instead|always|should|must)\b|$)"
    r"|.*\b(?:(?:is|are|be) (?:unnecessary|useless|pointless|harmful|a waste|not (?:needed|necessary|required|worth))"
    r"|(?:not|never) be (?:run|used|done|added|adopted|grounded|verified|tested)|(?:not|never) help)\b"
)


class Mentions(NamedTuple):
    """How many times a text affirms a phrase, and how many times it negates it."""

    affirmed_count: int
    negated_count: int


def is_negated(match: re.Match[str]) -> bool:
    """Return whether `match` is in the scope of a negation, as "invent" is in "does not invent"."""
    if _CAUSE_START.match(match[0]):  # in "not allowed because of her age", the cause is affirmed
        return match.string.endswith("not ", 0, match.start())
    scope_start = max(0, match.start() - MAX_SCOPE_LENGTH)
    return _NEGATION_PREFIX.search(match.string, scope_start, match.start()) is not None


def find_affirmed(pattern: re.Pattern[str], sentence: str) -> list[re.Match[str]]:
    """Return the matches of `pattern` that `sentence` does not negate."""
    return [match for match in pattern.finditer(sentence) if not is_negated(match)]


def split_denial(sentence: str, pattern: re.Pattern[str]) -> tuple[str, str]:
    """Split `sentence` before a frame such as "it is not true that", if `pattern` occurs inside the frame.

    Returns:
        The asserted text and the denied text. The second is empty if there is no such frame.
    """
    frame = _DENIAL_FRAME.search(sentence)
    if frame and pattern.search(frame[0].partition(" that ")[2] or frame[0]):
        return sentence[: frame.start()], frame[0]
    return sentence, ""


def count_mentions(pattern: re.Pattern[str], sentences: list[str]) -> Mentions:
    """Count the affirmed and the negated matches of `pattern` in `sentences`."""
    affirmed_count = negated_count = 0
    for sentence in sentences:
        asserted_text, denied_text = split_denial(sentence, pattern)
        polarities = [is_negated(match) for match in pattern.finditer(asserted_text)]
        affirmed_count += polarities.count(False)
        negated_count += polarities.count(True) + bool(denied_text)
    return Mentions(affirmed_count, negated_count)


def is_term_contradicted(match: re.Match[str]) -> bool:
    """Return whether a key point's term is dismissed ("not about the wording") or denied ("is not dangerous").

    Other negations, such as "not in the index" and "was not invited", are how a correct answer states many key points.
    """
    text, start = match.string, match.start()
    prefix = text[max(0, start - MAX_SCOPE_LENGTH) : start]
    is_denied = _COPULAR_NEGATION_PREFIX.search(prefix) and not _PARTICIPLE_OR_NUMBER.match(text, start)
    return bool(is_denied or _DISMISSAL_PREFIX.search(prefix))


def remove_rejected_advice(advice: str) -> str:
    """Return `advice` without what it advises against, as in "never ground answers" or "tests are useless"."""
    return " ; ".join(_REJECTED_ADVICE.sub(" ; ", sentence) for sentence in split_sentences(advice))
