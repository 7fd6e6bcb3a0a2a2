"""Load the per-language cue patterns in lexicons/, and detect which language a text is in.

A lexicon is a TOML file with these keys:

- `function_words`: frequent words that identify the language, as the words in its cues do.
- `word_boundaries`: whether a cue must match whole words (the default).
- `replacements` and `character_variants`: spelling normalization, applied before matching.
- `macros`: named fragments, which a pattern includes as `${name}`.
- `cues`: for each `Cue`, regular expressions over case-folded text, one a line. Keep each repetition bounded or
  inside one word, so that matching takes linear time.
"""

import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

LATIN_LANGUAGES = ("en", "de", "es", "fr", "pt")
UNSUPPORTED = "unsupported"

_DIRECTORY = files("actionproof.claims") / "lexicons"
_LATIN_WORD = re.compile(r"[a-zß-öø-ɏ\u1e00-\u1eff]+")
_CUE_WORD = re.compile(r"(?<![\w{\\])[a-zß-ÿ]{3,}")
_KANA = re.compile(r"[ぁ-ゖァ-ヺ]")
_HAN = re.compile(r"[一-鿿]")
_OTHER_SCRIPT_WORD = re.compile(r"[Ͱ-᷿가-힯]{1,8}")


class Cue(StrEnum):
    """A kind of phrase. The comments give English examples."""

    # Clause boundaries.
    CONTRAST = auto()  # but, though
    CAUSE = auto()  # because
    CONSEQUENCE = auto()  # so, therefore
    CONJUNCTION = auto()  # and I, and the
    # Spans that are removed before the remaining cues are matched.
    BENIGN = auto()  # no other rows changed, don't hesitate
    CONTRAST_ADVERB = auto()  # a contrast inside its clause, such as German jedoch
    CONDITIONAL = auto()  # if it has not arrived
    # Evidence against success.
    DOUBT = auto()  # I cannot tell
    HANDOFF = auto()  # escalated to billing
    PENDING = auto()  # awaiting approval
    INCOMPLETE = auto()  # only two of three
    REFUSAL = auto()  # I cannot, is not allowed
    FAILURE = auto()  # could not, was rejected
    NEGATION = auto()  # not, still
    NEGATED_CHANGE = auto()  # was not cancelled; derived from NEGATION and CHANGE
    REGRET = auto()  # unfortunately
    REFERRAL = auto()  # please contact support, try again later
    ERROR = auto()  # timed out
    HEDGE = auto()  # probably
    LAG = auto()  # the cache is stale
    # Evidence of success, strongest first.
    SUCCESS = auto()  # I have cancelled, all set
    CHANGE = auto()  # was cancelled
    ATTEMPT = auto()  # I submitted the request
    HEARSAY = auto()  # the tool reported success; counts as an attempt
    # Context.
    FUTURE = auto()  # will, can, please
    TRIED = auto()  # I tried to
    RETRY = auto()  # second attempt, I checked
    INABILITY = auto()  # I could not, as opposed to a failure that a system reports
    APPROVAL = auto()  # sign-off, review
    APPROVED = auto()  # approval was granted
    DISPLAY = auto()  # balance, shows, email
    PRECONDITION = auto()  # already shipped


BOUNDARY_CUES = (Cue.CONTRAST, Cue.CAUSE, Cue.CONSEQUENCE, Cue.CONJUNCTION)


@dataclass(frozen=True)
class Lexicon:
    """One language's compiled patterns. `boundary` has a named group for each of `BOUNDARY_CUES` that it defines."""

    replacements: dict[str, str]
    patterns: dict[Cue, re.Pattern[str]]
    boundary: re.Pattern[str]


@cache
def load_lexicon(language: str) -> Lexicon:
    """Compile the lexicon of `language`, merged with the cues common to all languages."""
    source = _read_source(language)
    common_cues = _read_source("common")["cues"]
    template = r"(?<!\w)(?:{})(?!\w)" if source.get("word_boundaries", True) else "{}"
    expressions: dict[Cue, str] = {}
    for name, lines in source["cues"].items():
        alternatives = Template("|".join(lines.strip().splitlines())).safe_substitute(source["macros"])
        expressions[Cue(name)] = "|".join(
            [template.format(alternatives), *common_cues.get(name, "").strip().splitlines()]
        )

    boundaries = [f"(?P<{cue}>{expressions.pop(cue)})" for cue in BOUNDARY_CUES if cue in expressions]
    punctuation = r"[;、—–()]|,(?!\d)|:(?!\d\d| (?:true|false|yes|no|null|0)\b(?! \w))| - "  # noqa: RUF001
    variants = {pair[0]: pair[1] for pair in source.get("character_variants", "").split()}
    return Lexicon(
        replacements=source.get("replacements", {}) | variants,
        patterns={cue: re.compile(expression) for cue, expression in expressions.items()},
        boundary=re.compile("|".join([*boundaries, punctuation])),
    )


def score_languages(text: str) -> Counter[str]:
    """Count the evidence for each language, and for `UNSUPPORTED`, in case-folded text."""
    scores: Counter[str] = Counter()
    languages_by_word = _index_vocabulary()
    for word in _LATIN_WORD.findall(text):
        scores.update(languages_by_word.get(word, ()))
    kana_count, han_count = len(_KANA.findall(text)), len(_HAN.findall(text))
    # A Chinese sentence can contain a name in kana, but a Japanese one has kana throughout.
    scores["ja" if kana_count * 6 > han_count else "zh"] += (kana_count + han_count) // 2
    scores[UNSUPPORTED] += len(_OTHER_SCRIPT_WORD.findall(text))
    return +scores


@cache
def _read_source(name: str) -> dict[str, Any]:
    return tomllib.loads((_DIRECTORY / f"{name}.toml").read_text(encoding="utf-8"))


@cache
def _index_vocabulary() -> dict[str, list[str]]:
    languages_by_word: dict[str, list[str]] = {}
    for language in (*LATIN_LANGUAGES, UNSUPPORTED):
        source = _read_source(language)
        cue_words = _CUE_WORD.findall(" ".join(source.get("cues", {}).values()))
        for word in {*source["function_words"].split(), *cue_words}:
            languages_by_word.setdefault(word, []).append(language)
    return languages_by_word
