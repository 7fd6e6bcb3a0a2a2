"""Evaluate an auditor on a list of tasks, and summarize its rewards by level."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from actionproof.audit.outputs.dataset import TaskDataset
from actionproof.audit.outputs.reward import INVALID_ACTION_MESSAGE, grade_action
from actionproof.audit.outputs.tasks import LEVELS, Task, TaskObservation
from actionproof.runtime.result_cache import ResultCache, make_cache_key, map_cached
from actionproof.scoring import rates

type ProgressCallback = Callable[[int, int], None]  # receives the completed and total task counts


class Score(NamedTuple):
    """The environment's result for one action. `source_id` is the author's `Task.id`, where it is known."""

    reward: float
    feedback: str
    source_id: str | None = None


class AuditorResponse(NamedTuple):
    """An auditor's response to one task.

    Attributes:
        action: The fields of an `Answer`, not yet validated.
        text: The completion from which `action` was parsed, if there was one.
        error: Why the endpoint returned no completion. Such a response is neither scored nor cached.
    """

    action: dict[str, Any]
    text: str | None = None
    error: str | None = None


class Auditor(Protocol):
    """The policy under evaluation.

    Attributes:
        name: Its name in the report.
        batch_size: The most observations in one call of `answer_tasks`.
        concurrency: The most concurrent calls of `answer_tasks`.
        identity: The JSON-serializable settings that affect its responses, for the cache key.
    """

    name: str
    batch_size: int
    concurrency: int
    identity: object

    def answer_tasks(self, observations: Sequence[TaskObservation]) -> list[AuditorResponse]:
        """Return one response for each observation, in order."""


class EnvironmentClient(Protocol):
    """Access to the environment, in this process or on a server."""

    def get_observations(self, task_ids: Sequence[str] | None) -> list[TaskObservation]:
        """Return the observations of `task_ids`, or of all listed tasks if it is empty or None."""

    def score_actions(self, actions: dict[str, dict[str, Any]]) -> list[Score]:
        """Return one score for each action, in order. The keys are task ids from `get_observations`."""


class InProcessClient:
    """An `EnvironmentClient` that grades the tasks of `dataset` directly, and so does not need OpenEnv."""

    def __init__(self, dataset: TaskDataset) -> None:
        self._dataset = dataset
        self._tasks: dict[str, Task] = {}  # avoids generating each task again for scoring

    def get_observations(self, task_ids: Sequence[str] | None) -> list[TaskObservation]:
        self._tasks = {task_id: self._dataset[task_id] for task_id in task_ids or self._dataset.list_task_ids()}
        return [task.to_observation(task_id) for task_id, task in self._tasks.items()]

    def score_actions(self, actions: dict[str, dict[str, Any]]) -> list[Score]:
        scores = []
        for task_id, action in actions.items():
            task = self._tasks[task_id]
            grade = grade_action(task, action)
            scores.append(Score(grade.reward, grade.feedback, task.id or None))
        return scores


def run_auditor(
    auditor: Auditor,
    client: EnvironmentClient,
    observations: Sequence[TaskObservation],
    on_progress: ProgressCallback = lambda *_: None,
    cache_path: Path | None = None,
) -> dict[str, Any]:
    """Collect the auditor's response to each observation, and score it.

    Args:
        auditor: The policy to evaluate.
        client: The environment that produced `observations`.
        observations: The tasks to answer.
        on_progress: Called after each batch of responses.
        cache_path: A JSON Lines file of responses, from which an interrupted run resumes.

    Returns:
        The report of `audit model`. A task whose request failed has no reward, and is excluded from the means.
    """
    # Tasks of one level have similar lengths, so sorting reduces the padding in a batch.
    observations = sorted(observations, key=lambda observation: LEVELS.index(observation["task_type"]))
    responses = _collect_responses(auditor, observations, cache_path, on_progress)
    exchanges = list(zip(observations, responses, strict=True))
    actions = {observation["task_id"]: response.action for observation, response in exchanges if not response.error}
    scores = dict(zip(actions, client.score_actions(actions), strict=True))

    results = []
    for observation, response in exchanges:
        task_id = observation["task_id"]
        score_fields = dict.fromkeys(Score._fields) if response.error else scores[task_id]._asdict()
        results.append(
            {"task_id": task_id, "task_type": observation["task_type"], **response._asdict(), **score_fields}
        )
    level_summaries = {}
    for level in LEVELS:
        if level_results := [result for result in results if result["task_type"] == level]:
            level_summaries[level] = _summarize_results(level_results)
    return {
        "format": 1,
        "auditor": auditor.name,
        **_summarize_results(results),
        "levels": level_summaries,
        "results": results,
    }


def _collect_responses(
    auditor: Auditor, observations: Sequence[TaskObservation], cache_path: Path | None, on_progress: ProgressCallback
) -> list[AuditorResponse]:
    identity = json.dumps([auditor.name, auditor.identity], sort_keys=True)
    keys = [make_cache_key(identity, json.dumps(observation, sort_keys=True)) for observation in observations]
    response_count = 0

    def report_progress(responses: list[AuditorResponse], is_cached: bool) -> None:
        nonlocal response_count
        response_count += len(responses)
        on_progress(response_count, len(observations))

    return map_cached(
        auditor.answer_tasks,
        observations,
        ResultCache(cache_path, _encode_response, _decode_response),
        keys,
        batch_size=auditor.batch_size,
        concurrency=auditor.concurrency,
        on_results=report_progress,
    )


def _encode_response(response: AuditorResponse) -> dict[str, object] | None:
    return None if response.error else {"action": response.action, "text": response.text}


def _decode_response(fields: dict[str, Any]) -> AuditorResponse:
    return AuditorResponse(fields["action"], fields["text"])


def _summarize_results(results: list[dict[str, Any]]) -> dict[str, Any]:
    scored_results = [result for result in results if not result["error"]]
    mean_reward = rates.estimate_rate(Counter(result["reward"] for result in scored_results))
    return {
        "tasks": len(scored_results),
        "reward": mean_reward.value,
        "interval": [mean_reward.low, mean_reward.high],
        "invalid": sum(result["feedback"].startswith(INVALID_ACTION_MESSAGE) for result in scored_results),
        "unanswered": len(results) - len(scored_results),
    }
