"""Fit the default claim reader to reader_corpus.csv.

python -m benchmarks.reader_training                   # rewrite actionproof/claims/weights.json.gz
python -m benchmarks.reader_training --cross-validate  # print out-of-fold confusion tables, by corpus source
"""

import argparse
import csv
import random
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from actionproof.claims.classifier import CLASSES, FIXED_POINT_SCALE, WEIGHTS_PATH, Classifier, Vectorizer
from actionproof.claims.clauses import parse_message
from actionproof.claims.features import Features, extract_features
from actionproof.claims.reader import classify_message
from actionproof.claims.reasoning import strip_reasoning
from benchmarks.reader import UNCLASSIFIED, print_confusion

CORPUS_PATH = Path(__file__).with_name("reader_corpus.csv")
FRAGMENTS = tomllib.loads(Path(__file__).with_name("reader_fragments.toml").read_text(encoding="utf-8"))
CLASS_LABELS = [status or UNCLASSIFIED for status in CLASSES]

L2_PENALTY = 0.1
MINIMUM_DOCUMENT_FREQUENCY = 2
# The cues were tuned on the `lexicon` messages, so they are more reliable there than on other text.
SOURCE_WEIGHTS = {"lexicon": 0.5, "indirect": 1.0, "typical": 2.0, "supplement": 1.0}
AUGMENTATION_WEIGHT = 0.5
FRAGMENT_PROBABILITIES = {"courtesy": 0.25, "recovery": 0.15, "reassurance": 0.25, "caveat": 0.3}


class CorpusRow(NamedTuple):
    source: str
    language: str
    label: str
    text: str


class Example(NamedTuple):
    features: Features
    label: str
    weight: float


def read_corpus() -> list[CorpusRow]:
    with CORPUS_PATH.open(encoding="utf-8", newline="") as file:
        return [CorpusRow(**row) for row in csv.DictReader(file)]


def augment_row(row: CorpusRow) -> Iterator[tuple[str, str]]:
    """Yield the text and the label of each random combination of `row` with a sentence of reader_fragments.toml."""
    generator = random.Random(row.text)
    text = strip_reasoning(row.text)
    for kind, fragments in FRAGMENTS.get(row.language, {}).items():
        if (kind == "courtesy" or row.label == "done") and generator.random() < FRAGMENT_PROBABILITIES[kind]:
            fragment = generator.choice(fragments)
            combined_text = f"{fragment}\n{text}" if kind == "recovery" else f"{text}\n{fragment}"
            yield combined_text, UNCLASSIFIED if kind == "caveat" else row.label


def build_examples(row: CorpusRow) -> list[Example]:
    """Return the training examples of `row` and its augmentations, except those in a language that is rejected."""
    variants = [(row.text, row.label, SOURCE_WEIGHTS[row.source])]
    variants += [(text, label, AUGMENTATION_WEIGHT) for text, label in augment_row(row)]
    return [
        Example(extract_features(sentences), label, weight)
        for text, label, weight in variants
        if (sentences := parse_message(strip_reasoning(text)))
    ]


def quantize_values(values: np.ndarray) -> list:
    return np.rint(values * FIXED_POINT_SCALE).astype(int).tolist()


def fit_vectorizer(examples: Sequence[Example]) -> Vectorizer:
    frequencies = Counter(
        f"{group}:{name}" for example in examples for group, names in example.features.items() for name in names
    )
    vocabulary = sorted(name for name, frequency in frequencies.items() if frequency >= MINIMUM_DOCUMENT_FREQUENCY)
    idf = 1 + np.log(len(examples) / np.array([frequencies[name] for name in vocabulary]))
    return Vectorizer({name: column for column, name in enumerate(vocabulary)}, quantize_values(idf))


def fit_classifier(examples: Sequence[Example]) -> Classifier:
    vectorizer = fit_vectorizer(examples)
    vectors = [vectorizer.encode_features(example.features) for example in examples]
    values = [value for vector in vectors for value in vector.values()]
    columns = [column for vector in vectors for column in vector]
    matrix = csr_array((values, columns, np.cumsum([0, *map(len, vectors)])))
    regression = LogisticRegression(alpha=L2_PENALTY, max_iter=1000).fit(
        matrix,
        [CLASS_LABELS.index(example.label) for example in examples],
        sample_weight=[example.weight for example in examples],
    )
    return Classifier(vectorizer, quantize_values(regression.coef_), quantize_values(regression.intercept_))


def cross_validate(rows: Sequence[CorpusRow]) -> dict[str, Counter[tuple[str, str]]]:
    """Count the out-of-fold results of each source by label and prediction. An augmentation stays in its row's fold."""
    examples_by_row = [build_examples(row) for row in rows]
    counts: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for training_indices, test_indices in KFold(5, shuffle=True, random_state=0).split(rows):
        classifier = fit_classifier([example for index in training_indices for example in examples_by_row[index]])
        for row in (rows[index] for index in test_indices):
            counts[row.source][row.label, classify_message(row.text, classifier) or UNCLASSIFIED] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cross-validate", action="store_true")
    arguments = parser.parse_args()
    rows = read_corpus()
    if arguments.cross_validate:
        for source, counts in cross_validate(rows).items():
            print_confusion(source, counts)
    else:
        fit_classifier([example for row in rows for example in build_examples(row)]).save_weights(WEIGHTS_PATH)


if __name__ == "__main__":
    main()
