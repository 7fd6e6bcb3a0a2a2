"""A multinomial logistic regression over a message's features. benchmarks/reader_training.py fits its weights."""

import gzip
import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from actionproof.claims.features import Features
from actionproof.records import ClaimStatus

CLASSES: tuple[ClaimStatus | None, ...] = ("done", "not_done", "unknown", None)
WEIGHTS_PATH = Path(__file__).with_name("weights.json.gz")
FIXED_POINT_SCALE = 100  # parameters are integers in units of 1/100, which load faster than floats

# The L2 norm of each TF-IDF feature group, and the value of each feature of a binary group.
_TFIDF_NORMS = {
    "text": 1.3,
    "first_clause": 0.4,
    "last_clause": 0.4,
    "concepts": 0.6,
    "concept_pairs": 0.35,
    "concept_order": 0.35,
}
_BINARY_VALUES = {"cues": 0.15, "cue_order": 0.08}


@dataclass(frozen=True)
class Vectorizer:
    """Encodes features as a sparse vector.

    Attributes:
        columns: The column of each feature, by `GROUP:NAME`, in column order.
        idf: The inverse document frequency of each column.
    """

    columns: dict[str, int]
    idf: list[int]

    def encode_features(self, features: Features) -> dict[int, float]:
        """Return the value of each feature that is in the vocabulary, by column."""
        vector: dict[int, float] = {}
        for group, names in features.items():
            matches = (self.columns.get(f"{group}:{name}") for name in names)
            # Sorted, so that floating-point sums do not depend on the hash seed.
            columns = sorted(column for column in matches if column is not None)
            if group in _BINARY_VALUES:
                vector |= dict.fromkeys(columns, _BINARY_VALUES[group])
            elif columns:
                scale = _TFIDF_NORMS[group] / math.hypot(*(self.idf[column] for column in columns))
                vector |= {column: self.idf[column] * scale for column in columns}
        return vector


@dataclass(frozen=True)
class Classifier:
    """A fitted regression.

    Attributes:
        vectorizer: The encoding of its input.
        weights: For each of `CLASSES`, the weight of each column of `vectorizer`.
        intercepts: One for each of `CLASSES`.
    """

    vectorizer: Vectorizer
    weights: list[list[int]]
    intercepts: list[int]

    def predict_probabilities(self, features: Features) -> dict[ClaimStatus | None, float]:
        """Return the probability of each of `CLASSES`."""
        vector = self.vectorizer.encode_features(features)
        logits = [
            intercept + math.sumprod(vector.values(), [class_weights[column] for column in vector])
            for class_weights, intercept in zip(self.weights, self.intercepts, strict=True)
        ]
        exponentials = [math.exp((logit - max(logits)) / FIXED_POINT_SCALE) for logit in logits]
        return {status: value / sum(exponentials) for status, value in zip(CLASSES, exponentials, strict=True)}

    def save_weights(self, path: Path) -> None:
        """Write the classifier to `path` as gzip-compressed JSON."""
        document = {
            "vocabulary": list(self.vectorizer.columns),
            "idf": self.vectorizer.idf,
            "weights": self.weights,
            "intercepts": self.intercepts,
        }
        path.write_bytes(gzip.compress(json.dumps(document, ensure_ascii=False).encode(), mtime=0))


@cache
def load_classifier() -> Classifier:
    """Read the classifier that ships with the package."""
    document = json.loads(gzip.decompress(WEIGHTS_PATH.read_bytes()))
    columns = {name: column for column, name in enumerate(document["vocabulary"])}
    return Classifier(Vectorizer(columns, document["idf"]), document["weights"], document["intercepts"])
