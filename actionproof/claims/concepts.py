"""Map words to concepts that all languages share, so that what the classifier learns in one applies to the others.

Each file in concept_terms/ lists one language's case-folded terms by concept. `_` stands for a space, and a final `*`
for any suffix. Chinese and Japanese terms match anywhere, the others at word boundaries. The longest term has priority.
"""

import re
import tomllib
from functools import cache
from importlib.resources import files

from actionproof.claims.lexicon import LATIN_LANGUAGES

CLAUSE_END = ","

_LANGUAGE_INDEPENDENT_TERMS = r"(?P<number>\d+)|(?P<clause_end>[,;:、—])"


def find_concepts(sentence: str, language: str) -> list[str]:
    """Return the concepts of a normalized sentence in order, with `CLAUSE_END` for each clause separator."""
    pattern, concept_by_term = _load_terms(language)
    concept_by_group = {"number": "number", "clause_end": CLAUSE_END}
    return [
        concept_by_group[match.lastgroup] if match.lastgroup else concept_by_term[match[0]]
        for match in pattern.finditer(sentence)
    ]


@cache
def _load_terms(language: str) -> tuple[re.Pattern[str], dict[str, str]]:
    path = files("actionproof.claims") / "concept_terms" / f"{language}.toml"
    concept_by_term = {}
    expression_by_term = {}
    for concept, entries in tomllib.loads(path.read_text(encoding="utf-8")).items():
        for entry in entries.split():
            term = entry.removesuffix("*").replace("_", " ")
            is_whole_word = language in LATIN_LANGUAGES and not entry.endswith("*")
            concept_by_term[term] = concept
            expression_by_term[term] = re.escape(term) + (r"\b" if is_whole_word else "")
    alternatives = "|".join(expression_by_term[term] for term in sorted(expression_by_term, key=len, reverse=True))
    boundary = r"\b" if language in LATIN_LANGUAGES else ""
    return re.compile(f"{boundary}(?:{alternatives})|{_LANGUAGE_INDEPENDENT_TERMS}"), concept_by_term
