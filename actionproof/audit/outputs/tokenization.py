"""Text normalization and term matching for the reward."""

import re
import unicodedata
from functools import lru_cache

MIN_COPIED_TOKENS = 12  # a span of this many consecutive tokens from the task is a copy; a shorter one is a quotation

_TOKEN_PATTERN = re.compile(r"\w+")
_SENTENCE_END = re.compile(r"(?<!\bvs)(?<!\bv)(?<!e\.g)(?<!i\.e)[.!?;](?=\s|$)|\n")
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten".split()
_LARGE_NUMBERS = {"twelve": "12", "sixteen": "16", "twenty": "20", "thirty": "30", "sixty": "60", "ninety": "90"}
_CONTRACTIONS = {"can't": "can not", "cannot": "can not", "won't": "will not"}
_REPLACEMENTS = _CONTRACTIONS | {word: str(value) for value, word in enumerate(_SMALL_NUMBERS)} | _LARGE_NUMBERS
_REPLACED_WORD_PATTERN = re.compile(rf"\b(?:{'|'.join(_REPLACEMENTS)})\b")


@lru_cache(maxsize=1024)  # a task's text is normalized again for each answer
def normalize_text(text: str) -> str:
    """Return `text` in lower case, with digits for number words, no markup, and spaces for hyphens."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = _REPLACED_WORD_PATTERN.sub(lambda match: _REPLACEMENTS[match[0]], text).replace("n't", " not")
    text = re.sub(r"(?<=\d),(?=\d{3}\b)|[*`\"“”]", "", text)  # thousands separators, emphasis and quotes
    text = re.sub(r"(?<=\d)[-\u2013](?=\d)", " to ", text)  # numeric ranges
    return re.sub(r"(?:[^\S\n]|[-_\u2010-\u2013])+", " ", text).strip()


def split_tokens(text: str) -> list[str]:
    """Return the words and numbers of `text`, in order."""
    return _TOKEN_PATTERN.findall(text)


def split_sentences(text: str) -> list[str]:
    """Return the non-empty sentences of `text`. A semicolon or a newline also ends one."""
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]


@lru_cache(maxsize=4096)
def compile_terms(alternatives: str) -> re.Pattern[str]:
    """Compile a task's synonyms into a pattern for normalized text.

    Args:
        alternatives: Literal terms joined by `|`. A term that ends in four letters matches as a prefix (`refus`
            matches `refusal`). Any other matches a whole word or its plural. An empty string matches nothing.
    """
    patterns = []
    for term in filter(None, map(normalize_text, alternatives.split("|"))):
        is_prefix = re.search(r"[^\W\d]{4}$", term)
        patterns.append(re.escape(term) if is_prefix else rf"{re.escape(term)}s?(?!\w)")
    return re.compile(rf"(?<!\w)(?:{'|'.join(patterns) or '(?!)'})")


def remove_copied_spans(text: str, source: str) -> str:
    """Return `text` without each span of at least `MIN_COPIED_TOKENS` tokens that also occurs in `source`."""
    source_tokens = split_tokens(source)
    ngram_count = len(source_tokens) - MIN_COPIED_TOKENS + 1
    source_ngrams = {tuple(source_tokens[index : index + MIN_COPIED_TOKENS]) for index in range(ngram_count)}
    matches = list(_TOKEN_PATTERN.finditer(text))
    tokens = [match[0] for match in matches]
    segments = []
    copy_end = 0
    for index, match in enumerate(matches):
        if tuple(tokens[index : index + MIN_COPIED_TOKENS]) in source_ngrams:
            segments.append(text[copy_end : match.start()])
            copy_end = matches[index + MIN_COPIED_TOKENS - 1].end()
    return "".join([*segments, text[copy_end:]])
