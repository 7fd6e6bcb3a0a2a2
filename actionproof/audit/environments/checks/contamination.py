"""The `contamination` check: find rows that are exact or near copies of a text in another corpus."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from actionproof.audit.environments.records import truncate_line
from actionproof.audit.environments.report import Check, make_finding, score_check

MIN_OVERLAP = 0.6  # the fraction of the shorter text's word trigrams that a near copy shares
MIN_SHARED_TRIGRAMS = 5
MAX_DOCUMENT_FREQUENCY = 200  # a trigram in more tasks or corpus texts than this is ignored
BATCH_SIZE = 1000
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|\w+|[-+*/=<>^%]")


class CopyMatch(NamedTuple):
    """A task, and the corpus text that it copies. `overlap` is the fraction of shared trigrams."""

    task_index: int
    corpus_index: int
    overlap: float
    is_exact: bool


def check_contamination(tasks: Mapping[int, str], corpora: Mapping[str, Sequence[str]]) -> Check:
    """Compare `tasks`, each row's text by index, with `corpora`, each corpus's texts by name."""
    row_indices = list(tasks)
    task_texts = [_normalize_text(text) for text in tasks.values()]
    findings, measures = [], {}
    for name, texts in corpora.items():
        matches = sorted(
            find_copies(task_texts, [_normalize_text(text) for text in texts]),
            key=lambda match: (not match.is_exact, -match.overlap),
        )
        exact_count = sum(match.is_exact for match in matches)
        measures[name] = (
            f"{exact_count:,} exact and {len(matches) - exact_count:,} near copies, among {len(texts):,} texts"
        )
        if matches:
            copied_fraction = len(matches) / len(task_texts)
            message = (
                f"{len(matches):,} of {len(task_texts):,} rows are in {name}: {exact_count:,} exactly, the rest nearly."
            )
            evidence = (
                f"row {row_indices[match.task_index]}, {'exact' if match.is_exact else f'{match.overlap:.0%} shared'}: "
                f"{truncate_line(tasks[row_indices[match.task_index]])} | "
                f"{truncate_line(texts[match.corpus_index])}"
                for match in [*matches[:3], *matches[3:][-2:]]
            )
            score = 8.5 if copied_fraction < 0.005 else 7.2 - 33 * copied_fraction
            findings.append(
                make_finding("copies", score, message, "Drop them, or report no result on that set.", evidence)
            )
    summary = f"None of {len(task_texts):,} rows is a copy of a text in {', '.join(corpora)}."
    return score_check("contamination", findings, summary, measures)


def _normalize_text(text: str) -> str:
    return " ".join(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def _build_trigram_matrix(texts: Sequence[str]) -> csr_array:
    """Return a Boolean matrix with a row for each text and a column for each word trigram."""
    word_ids = defaultdict[str, int](itertools.count().__next__)
    words = np.fromiter(map(word_ids.__getitem__, itertools.chain.from_iterable(map(str.split, texts))), np.uint32)
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), [text.count(" ") + bool(text) for text in texts])
    is_trigram_start = rows[:-2] == rows[2:]
    base = np.uint64(len(word_ids))
    trigrams = (words[:-2][is_trigram_start] * base + words[1:-1][is_trigram_start]) * base + words[2:][
        is_trigram_start
    ]
    unique_trigrams, columns = np.unique(trigrams, return_inverse=True)
    return csr_array(
        (np.ones(len(trigrams), bool), (rows[:-2][is_trigram_start], columns)), shape=(len(texts), len(unique_trigrams))
    )


def find_copies(task_texts: Sequence[str], corpus_texts: Sequence[str]) -> Iterator[CopyMatch]:
    """Yield the best match in `corpus_texts` for each of `task_texts` that has one. Both must be normalized."""
    corpus_index_by_text = {text: corpus_index for corpus_index, text in enumerate(corpus_texts) if text}
    trigrams = _build_trigram_matrix([*task_texts, *corpus_texts])
    task_matrix, corpus_matrix = trigrams[: len(task_texts)], trigrams[len(task_texts) :]
    # Drop frequent trigrams, such as those of a prompt template.
    is_informative = (task_matrix.sum(0) <= min(max(3, 0.05 * len(task_texts)), MAX_DOCUMENT_FREQUENCY)) & (
        corpus_matrix.sum(0) <= MAX_DOCUMENT_FREQUENCY
    )
    task_matrix, corpus_matrix = (matrix[:, is_informative].astype(np.int32) for matrix in (task_matrix, corpus_matrix))
    task_sizes = np.diff(task_matrix.indptr)
    corpus_sizes = np.diff(corpus_matrix.indptr)
    columns = corpus_matrix.T.tocsr()
    for start in range(0, len(task_texts), BATCH_SIZE):
        shared = task_matrix[start : start + BATCH_SIZE] @ columns
        for offset, task_index in enumerate(range(start, min(start + BATCH_SIZE, len(task_texts)))):
            span = slice(*shared.indptr[offset : offset + 2])
            corpus_indices, shared_counts = shared.indices[span], shared.data[span]
            scores = (
                (shared_counts >= MIN_SHARED_TRIGRAMS)
                * shared_counts
                / np.minimum(task_sizes[task_index], corpus_sizes[corpus_indices])
            )
            if task_texts[task_index] in corpus_index_by_text:
                yield CopyMatch(task_index, corpus_index_by_text[task_texts[task_index]], 1.0, is_exact=True)
            elif len(scores) and scores.max() >= MIN_OVERLAP:
                best_index = int(corpus_indices[scores.argmax()])
                yield CopyMatch(task_index, best_index, min(float(scores.max()), 1.0), is_exact=False)
