"""Access a served environment through OpenEnv's client."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from openenv.core import GenericEnvClient
from websockets.exceptions import WebSocketException

from actionproof.audit.outputs.runner import Score
from actionproof.audit.outputs.tasks import TaskObservation
from actionproof.errors import InputError, format_exception


class RemoteClient:
    """An `EnvironmentClient` for a server. Each method opens its own session, so none is idle during inference.

    Args:
        url: The server's base URL.

    Raises:
        InputError: If `url` is malformed, or has credentials or a query. The methods raise it if the server fails.
    """

    def __init__(self, url: str) -> None:
        url = url.strip()
        try:
            parts = urlsplit(url)
        except ValueError as error:
            raise InputError("SPACE_URL must be a URL such as http://localhost:8000") from error
        if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname or "@" in url or parts.query:
            raise InputError("SPACE_URL must be a URL such as http://localhost:8000, with no login or query")
        self._url = url
        self._host = parts.netloc

    def get_observations(self, task_ids: Sequence[str] | None) -> list[TaskObservation]:
        with self._open_session() as session:
            task_count = session.state().get("tasks")
            if not isinstance(task_count, int):
                raise InputError(f"{self._host} serves another environment; start it with --env model-audit")
            if task_ids:
                results = [session.reset(task_id=task_id) for task_id in task_ids]
            else:
                results = [session.reset(seed=seed) for seed in range(task_count)]
        return [
            {name: value for name, value in result.observation.items() if name not in ("feedback", "metadata")}
            for result in results
        ]

    def score_actions(self, actions: dict[str, dict[str, Any]]) -> list[Score]:
        scores = []
        with self._open_session() as session:
            for task_id, action in actions.items():
                session.reset(task_id=task_id)
                result = session.step(action)
                scores.append(Score(result.reward, result.observation["feedback"]))
        return scores

    @contextmanager
    def _open_session(self) -> Iterator[Any]:
        try:
            with GenericEnvClient(base_url=self._url).sync() as session:
                yield session
        except (OSError, RuntimeError, WebSocketException) as error:
            raise InputError(f"the environment at {self._host} failed: {format_exception(error)[:300]}") from error
