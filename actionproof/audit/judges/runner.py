"""Call the judges of a panel concurrently, for the answers that the cache does not hold."""

import contextvars
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from actionproof.audit.judges.answers import Answer
from actionproof.audit.judges.judge import Judge
from actionproof.audit.judges.panel import Panel
from actionproof.audit.judges.perturbations import FIRST_PASS
from actionproof.audit.judges.samples import Sample
from actionproof.errors import InputError
from actionproof.models.options import ModelOptions
from actionproof.runtime.result_cache import ResultCache, make_cache_key, map_cached
from actionproof.sweeps.runner import MAX_CONSECUTIVE_FAILURES

type ProgressCallback = Callable[[int, int], None]  # called with the counts of obtained and of all answers


class PanelAnswers(NamedTuple):
    """One answer for each sample: from each judge, by its name, and from their vote."""

    by_judge: dict[str, list[Answer]]
    combined: list[Answer]


def open_answer_cache(path: Path | None) -> ResultCache[Answer]:
    """Open an `answers.jsonl`. With None, the cache stores nothing."""

    def encode_answer(answer: Answer) -> dict[str, object] | None:
        return None if answer.is_lost else {"value": answer.value, "reason": answer.reason}

    def decode_answer(fields: dict[str, Any]) -> Answer:
        return Answer(fields["value"], fields["reason"])

    return ResultCache(path, encode_answer, decode_answer)


def serialize_identity(judge: Judge) -> str:
    """Return the part of a cache key that identifies `judge`."""
    return json.dumps([judge.name, judge.identity], sort_keys=True)


class JudgeRunner:
    """Obtains a panel's answers, and counts them.

    Args:
        panel: The judges.
        sample_count: The number of samples in all later calls of `run_pass`, for `progress`.
        cache_path: The file of cached answers, or None to cache nothing.
        concurrency: The number of concurrent calls to a judge, or None for each judge's default.
        progress: Called after each batch of answers.

    Attributes:
        requested_count: The number of answers that were requested from a judge.
        reused_count: The number of answers that came from the cache.
        lost_count: The number of requests that failed.
    """

    def __init__(
        self,
        panel: Panel,
        sample_count: int,
        cache_path: Path | None,
        concurrency: int | None,
        progress: ProgressCallback | None,
    ) -> None:
        self.requested_count = self.reused_count = self.lost_count = 0
        self._panel = panel
        self._total_answer_count = sample_count * len(panel.judges)
        self._cache = open_answer_cache(cache_path)
        self._is_caching = cache_path is not None
        # `ModelOptions` validates the range.
        self._concurrency = None if concurrency is None else ModelOptions(concurrency=concurrency).concurrency
        self._progress = progress

    def run_pass(self, samples: Sequence[Sample], pass_name: str = FIRST_PASS) -> PanelAnswers:
        """Have every judge answer each of `samples`. Passes with different names share no cached answer.

        Raises:
            InputError: If a judge raises, times out, or loses too many answers in a row.
        """
        by_judge = {judge.name: self._run_judge(judge, samples, pass_name) for judge in self._panel.judges}
        combined = [self._panel.combine_answers(answers) for answers in zip(*by_judge.values(), strict=True)]
        return PanelAnswers(by_judge, combined)

    def _run_judge(self, judge: Judge, samples: Sequence[Sample], pass_name: str) -> list[Answer]:
        context = contextvars.copy_context()  # carries the caller's event loop to the worker threads
        failure_limit = min(MAX_CONSECUTIVE_FAILURES, len(samples))
        consecutive_failure_count = 0

        def judge_batch(batch: list[Sample]) -> list[Answer]:
            return context.copy().run(judge.judge_samples, batch)

        def count_answers(answers: list[Answer], is_cached: bool) -> None:
            nonlocal consecutive_failure_count
            if is_cached:
                self.reused_count += len(answers)
                return
            self.requested_count += len(answers)
            if self._progress:
                self._progress(self.requested_count + self.reused_count, self._total_answer_count)
            for answer in answers:
                self.lost_count += answer.is_lost
                consecutive_failure_count = consecutive_failure_count + 1 if answer.is_lost else 0
                if consecutive_failure_count == failure_limit:
                    raise InputError(f"judge {judge.name} failed {failure_limit} times in a row: {answer.reason}")

        return map_cached(
            judge_batch,
            samples,
            self._cache,
            _make_cache_keys(judge, samples, pass_name) if self._is_caching and judge.identity else None,
            batch_size=judge.batch_size,
            concurrency=1 if judge.concurrency is None else self._concurrency or judge.concurrency,
            get_length=_get_text_length if judge.batch_size > 1 else None,
            on_results=count_answers,
        )


def _make_cache_keys(judge: Judge, samples: Sequence[Sample], pass_name: str) -> list[str]:
    identity = serialize_identity(judge)
    return [
        make_cache_key(identity, pass_name, sample.prompt, sample.context, sample.response, sample.claim, sample.task)
        for sample in samples
    ]


def _get_text_length(sample: Sample) -> int:
    return len(sample.context or sample.prompt) + len(sample.response)
