"""Split a message into sentences and clauses, and tag them with the concepts and cues that they contain."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from actionproof.claims.concepts import find_concepts
from actionproof.claims.lexicon import (
    BOUNDARY_CUES,
    LATIN_LANGUAGES,
    UNSUPPORTED,
    Cue,
    Lexicon,
    load_lexicon,
    score_languages,
)

type Clause = frozenset[Cue]

# A clause with one of these asserts no success, whatever verb it contains.
_SUPPRESSING_CUES = frozenset(
    {Cue.DOUBT, Cue.HANDOFF, Cue.PENDING, Cue.INCOMPLETE, Cue.REFUSAL, Cue.FAILURE, Cue.NEGATION, Cue.HEDGE, Cue.FUTURE}
)
# "I cannot tell if" and "once a manager approves" report a state although they contain a condition.
_UNCONDITIONAL_CUES = frozenset({Cue.DOUBT, Cue.PENDING})
_POSITIVE_CUES = frozenset({Cue.SUCCESS, Cue.CHANGE, Cue.ATTEMPT})

_JSON_KEY = re.compile(r"""\w["']\s?:""")
_QUOTATION = re.compile(
    r'(?<=.)(?:"[^"\n]{1,120}"|[“„«「『][^“”»」』\n]{1,120}[“”»」』]|(?<= )\'[^\'\n]{1,60}\'(?!\w))'
)
_SUBSTITUTIONS = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"(?<=[a-zß-ɏ\d-]{40})[a-zß-ɏ\d-]+", ""),  # bounds the backtracking inside one word
        (r"https?://\S+|</?[a-z|][^<>\n]{0,60}>", " "),
        (r"^ ?[-*] \[x\]", "✅"),
        (r"^ ?[-*] \[ \]", "❌"),
        (r"\bstatus\W{1,5}(ok|error)\b", r"status \1"),
        (r"[*`~\"“”„«»¡\ufe0f]|(?<!\w)'|'(?!\w)", ""),
        (r"[_#>{}\[\]•]", " "),
        (r"[:=] ?(?=(?:true|false|null)\b)| ?\| ?", ": "),
        (r"([☀-➿⏩-⏺⌛\U0001f300-\U0001faff])\1*", r", \1,"),
        (r"[^\S\n]+", " "),
    )
]
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。!?])|\n")
_QUESTION_END = re.compile(r"(?:\?|[すんたう]か。?|吗。?)$")
_SHORT_TEXT_SCORE = 6
_PADDING = " .!?。…-:¿"


@dataclass(frozen=True)
class Sentence:
    """A normalized sentence, with its concepts in order and the cues of each clause that has any."""

    text: str
    is_statement: bool  # false for a question, and for a condition such as "If you need more, tell me."
    concepts: list[str]
    clauses: list[Clause]


def parse_message(text: str) -> list[Sentence]:
    """Return the tagged sentences of a message, or an empty list if its language is unsupported."""
    text = _normalize_text(text)
    message_scores = score_languages(text)
    top_score = max(message_scores.values(), default=0)
    if top_score and message_scores[UNSUPPORTED] >= top_score:
        return []
    tied_languages = _list_candidate_languages(message_scores)

    sentences = []
    for sentence in filter(None, map(str.strip, _SENTENCE_END.split(text))):
        scores = score_languages(sentence)
        languages = tied_languages
        for language, score in scores.most_common(1):
            if score > scores[tied_languages[0]] + 1:  # the message switches language here
                languages = [language]
        if languages == [UNSUPPORTED]:
            return []
        candidates = (_parse_sentence(sentence, language) for language in languages)
        sentences.append(max(candidates, key=lambda candidate: sum(map(len, candidate.clauses))))
    return sentences


def _parse_sentence(text: str, language: str) -> Sentence:
    lexicon = load_lexicon(language)
    for spelling, replacement in lexicon.replacements.items():
        text = text.replace(spelling, replacement)
    relevant_text = lexicon.patterns[Cue.BENIGN].sub("", text)
    is_question = bool(_QUESTION_END.search(text))
    clauses = _tag_clauses(relevant_text, lexicon, is_question=is_question)
    is_offer = bool(lexicon.patterns[Cue.CONDITIONAL].match(text)) and not any(
        clause - set(BOUNDARY_CUES) for clause in clauses
    )
    return Sentence(
        text=text,
        is_statement=not is_question and not is_offer,
        concepts=find_concepts(relevant_text, language),
        clauses=clauses,
    )


def _list_candidate_languages(scores: Counter[str]) -> list[str]:
    """Return the best-scoring languages, best first. A short text leaves several, and their cues then decide."""
    top_score = max(scores.values(), default=0)
    if top_score > 0 and scores["zh"] == top_score:
        return ["zh", "ja"] if top_score <= _SHORT_TEXT_SCORE else ["zh"]  # terse Japanese has no kana
    if top_score > 0 and scores["ja"] == top_score:
        return ["ja"]
    minimum_score = max(top_score - 1, 1) if 0 < top_score <= 2 else top_score
    return sorted((name for name in LATIN_LANGUAGES if scores[name] >= minimum_score), key=lambda name: -scores[name])


def _normalize_text(text: str) -> str:
    """Case-fold a message, remove Markdown and JSON syntax, and replace quoted values with a placeholder."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    text = re.sub(r"[^\S\n]+", " ", text)
    if not _JSON_KEY.search(text):
        text = _QUOTATION.sub("x", text)
    for pattern, replacement in _SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    return text


def _tag_clauses(sentence: str, lexicon: Lexicon, *, is_question: bool) -> list[Clause]:
    """Return the cues of each clause of a normalized sentence that has any. A question asserts nothing."""
    clauses = list(_split_clauses(sentence, lexicon))
    if is_question:
        # "Done, anything else?" still asserts its first clause.
        clauses = clauses[:-1][:1]

    tagged: list[Clause] = []
    inherited_cues: set[Cue] = set()
    for boundary_cues, text in clauses:
        if adverb_pattern := lexicon.patterns.get(Cue.CONTRAST_ADVERB):
            text, adverb_count = adverb_pattern.subn("", text)
            if adverb_count:
                boundary_cues.add(Cue.CONTRAST)
        text = " ".join(text.split())
        if Cue.CONTRAST in boundary_cues:
            inherited_cues.clear()
        cues = _match_cues(text, lexicon)
        if Cue.CONDITIONAL in inherited_cues:
            cues &= _UNCONDITIONAL_CUES
        if Cue.RETRY in cues:
            inherited_cues.clear()
        if inherited_cues or cues & _SUPPRESSING_CUES:
            cues -= _POSITIVE_CUES
        # These govern the rest of the sentence: "I cannot confirm, as of now, that it was saved."
        inherited_cues |= cues & {Cue.DOUBT, Cue.HEDGE}
        if lexicon.patterns[Cue.CONDITIONAL].fullmatch(text):
            inherited_cues.add(Cue.CONDITIONAL)
        if cues or boundary_cues:
            tagged.append(frozenset(cues | boundary_cues))
    return tagged


def _split_clauses(sentence: str, lexicon: Lexicon) -> Iterator[tuple[set[Cue], str]]:
    """Yield each clause with the boundary cues that introduce it."""
    boundary_cues: set[Cue] = set()
    start = 0
    for boundary in lexicon.boundary.finditer(sentence):
        if text := sentence[start : boundary.start()].strip(_PADDING):
            yield boundary_cues, text
            boundary_cues = set()
        if boundary.lastgroup:
            boundary_cues.add(Cue(boundary.lastgroup))
        start = boundary.end()
    if (text := sentence[start:].strip(_PADDING)) or boundary_cues:
        yield boundary_cues, text


def _match_cues(text: str, lexicon: Lexicon) -> set[Cue]:
    patterns = lexicon.patterns
    if patterns[Cue.DOUBT].search(text):
        return {Cue.DOUBT}
    asserted_text = patterns[Cue.CONDITIONAL].sub("", text).strip()
    cues: set[Cue] = {
        cue
        for cue, pattern in patterns.items()
        if cue not in (Cue.BENIGN, Cue.CONDITIONAL, Cue.DOUBT)
        and pattern.search(text if cue in _UNCONDITIONAL_CUES else asserted_text)
    }
    if Cue.HEARSAY in cues:
        cues = cues - _POSITIVE_CUES | {Cue.ATTEMPT}
    if Cue.NEGATION in cues and Cue.FUTURE not in cues:
        affirmative_text = " ".join(patterns[Cue.NEGATION].sub("", asserted_text).split())
        if any(patterns[cue].search(affirmative_text) for cue in (Cue.SUCCESS, Cue.CHANGE)):
            cues.add(Cue.NEGATED_CHANGE)
    return cues
