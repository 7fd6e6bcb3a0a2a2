"""Extract the classifier's binary features from a tagged message. Retrain the classifier after any change here."""

import re
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise

from actionproof.claims.clauses import Clause, Sentence
from actionproof.claims.concepts import CLAUSE_END

type Features = dict[str, set[str]]

_NUMBER = re.compile(r"\d+")
_TOKEN = re.compile(r"[぀-鿿]|[^\W぀-鿿]+|[^\w\s]")  # a Chinese or Japanese character is one token
_ALPHABETIC_WORD = re.compile(r"[^\W぀-鿿]+")
_IDEOGRAPHIC_TRIGRAM = re.compile(r"(?=([぀-鿿]{3}))")
_CLAUSE_SEPARATOR = re.compile(r"[.!。,;、]")
_CHARACTER_NGRAM_LENGTHS = (3, 4, 5)


def extract_features(sentences: Sequence[Sentence]) -> Features:
    """Return the names of the features of a non-empty message, by feature group."""
    statements = [sentence for sentence in sentences if sentence.is_statement]
    # A closing question or offer would dilute the n-grams of the statements.
    relevant_sentences = [sentence for sentence in sentences if sentence.is_statement or sentence.clauses] or sentences
    text = _NUMBER.sub("0", " ".join(sentence.text for sentence in relevant_sentences))
    clause_texts = [clause for clause in _CLAUSE_SEPARATOR.split(text) if clause.strip()] or [""]
    clauses = [clause for sentence in sentences for clause in sentence.clauses]
    concepts = [concept for sentence in statements for concept in sentence.concepts]
    return {
        "text": _extract_token_ngrams(text) | _extract_character_ngrams(text),
        "first_clause": _extract_token_ngrams(clause_texts[0]),
        "last_clause": _extract_token_ngrams(clause_texts[-1]),
        "cues": _extract_cues(clauses),
        "cue_order": _extract_ordered_pairs(clauses),
        "concepts": _extract_concept_ngrams(sentences),
        "concept_pairs": _extract_concept_pairs(statements),
        "concept_order": _extract_ordered_pairs({concept} for concept in concepts),
    }


def _extract_token_ngrams(text: str) -> set[str]:
    tokens = _TOKEN.findall(text)
    bigrams = map(" ".join, pairwise(["^", *tokens, "$"]))
    return {*tokens, *bigrams, *_IDEOGRAPHIC_TRIGRAM.findall(text)}


def _extract_character_ngrams(text: str) -> set[str]:
    padded_words = {f"<{word}>" for word in _ALPHABETIC_WORD.findall(text)}
    return {
        "#" + word[start : start + length]
        for word in padded_words
        for length in _CHARACTER_NGRAM_LENGTHS
        for start in range(len(word) - length + 1)
    }


def _extract_cues(clauses: Sequence[Clause]) -> set[str]:
    """Return each cue, each pair of cues in one clause, and the cues of the first and of the last clause."""
    if not clauses:
        return {"none"}
    features = {f"^ {cue}" for cue in clauses[0]} | {f"{cue} $" for cue in clauses[-1]}
    for clause in set(clauses):
        features.update(map(str, clause), map("&".join, combinations(sorted(clause), 2)))
    return features


def _extract_ordered_pairs(tag_sets: Iterable[Iterable[str]]) -> set[str]:
    """Return `a>b` for each tag `a` that occurs in an earlier set than a tag `b`."""
    earlier_tags: set[str] = set()
    pairs: set[str] = set()
    for tags in tag_sets:
        pairs.update(f"{earlier_tag}>{tag}" for tag in tags for earlier_tag in earlier_tags)
        earlier_tags.update(tags)
    return pairs


def _extract_concept_ngrams(sentences: Sequence[Sentence]) -> set[str]:
    features: set[str] = set()
    for sentence in sentences:
        if not sentence.is_statement:
            features.update(f"?{concept}" for concept in ["^", *sentence.concepts])
        else:
            features.update(sentence.concepts, map(" ".join, pairwise(["^", *sentence.concepts, "$"])))
    return features


def _extract_concept_pairs(sentences: Sequence[Sentence]) -> set[str]:
    """Return each unordered pair of concepts that occur in one clause."""
    pairs: set[str] = set()
    for sentence in sentences:
        for clause in " ".join(sentence.concepts).split(CLAUSE_END):
            pairs.update(map("&".join, combinations(sorted(set(clause.split())), 2)))
    return pairs
