"""Distinguish statements from lists of keywords, by the function words that a statement needs."""

import re
from itertools import groupby

from actionproof.audit.outputs.tokenization import split_sentences, split_tokens

MIN_LIST_ITEMS = 3
MAX_LIST_ITEM_WORDS = 2
MAX_CONTENT_WORD_RUN = 8  # consecutive words with no function word among them

_FUNCTION_WORDS = frozenset(
    """a an the this that these those it its they their them he she his her who which what both each either neither
    is are was were be been has have had does do did can will would should of to in on for with from by at as about
    than because but yet while whereas when although though so then if not no nothing never only after before without
    against despite instead there other same once output outputs""".split()
)
_COMMON_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had|does|do|did|can|will|gets?|got|says?|said|gave|told)\b")
_SUBJECT_AND_VERB = re.compile(
    r"(?:\b(?:it|this|each|he|she|[12]|(?:the|[12]) \w+) (?:\w+ly )?\w+(?:s|ed)|\b(?:both|they) \w+)\b"
)


def find_statements(text: str) -> list[str]:
    """Return the sentences of normalized `text` that state something, without any lists of keywords in them.

    A fragment such as "same bag" is included if it has a function word and accompanies a complete statement.
    """
    sentences = [remove_keyword_lists(sentence) for sentence in split_sentences(text)]
    if not any(map(_is_statement, sentences)):
        return []
    return [text for text in sentences if _is_statement(text) or _FUNCTION_WORDS.intersection(split_tokens(text))]


def remove_keyword_lists(sentence: str) -> str:
    """Return `sentence` without the items of a list of short phrases, and without long runs of content words."""
    items = re.split(r" ?[,|] ?| / ", sentence)
    short_count = sum(map(_is_short, items))
    if short_count >= MIN_LIST_ITEMS and 2 * short_count > len(items):
        items = [item for item in items if not _is_short(item) and _has_verb(item)]
    return ", ".join(item for item in items if not _has_long_content_run(item))


def _has_verb(text: str) -> bool:
    return bool(_COMMON_VERB.search(text) or _SUBJECT_AND_VERB.search(text))


def _is_short(item: str) -> bool:
    return len(split_tokens(item.rpartition(":")[2])) <= MAX_LIST_ITEM_WORDS


def _has_long_content_run(item: str) -> bool:
    runs = groupby(split_tokens(item), key=_FUNCTION_WORDS.__contains__)
    return any(not is_function_word and len(list(run)) > MAX_CONTENT_WORD_RUN for is_function_word, run in runs)


def _is_statement(sentence: str) -> bool:
    function_word_count = len(_FUNCTION_WORDS.intersection(split_tokens(sentence)))
    if function_word_count > 1 or _SUBJECT_AND_VERB.match(sentence):
        return True
    return function_word_count == 1 and _has_verb(sentence)
