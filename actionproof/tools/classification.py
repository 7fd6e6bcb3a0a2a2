"""Classify a call of a `dynamic` tool, such as `execute_sql`, as a read or a write, by running it.

Running a call commits nothing to an episode: it only adds a transition to the cache. So the fault stages see a plain
read or write, and a write that a fault drops is undone when the backend restores the next state.
"""

import dataclasses
from collections.abc import Container, Iterable

from actionproof.tools.executor import ToolKind, ToolRequest
from actionproof.tools.transition_cache import DatabaseState, TransitionCache


class RequestClassifier:
    """Classifies the requests of one task instance.

    Args:
        transitions: Runs the requests.
    """

    def __init__(self, transitions: TransitionCache) -> None:
        self._transitions = transitions
        self._planned_writes: set[str] = set()
        self._classified_requests: dict[tuple[ToolRequest, ToolKind], ToolRequest] = {}

    def classify_request(
        self, request: ToolRequest, states: Iterable[DatabaseState], earlier_writes: Container[str] = ()
    ) -> ToolRequest:
        """Return a `dynamic` request as a read or a write, and any other unchanged.

        Args:
            request: The request.
            states: It is a write if it changes one of these.
            earlier_writes: It is also a write if its `identity` is in here, or is that of a write of the plan.

        Returns:
            The same object whenever the request and the kind are the same, because requests compare by identity.
        """
        if request.kind != "dynamic":
            return request
        is_repeat = request.identity in self._planned_writes or request.identity in earlier_writes
        is_write = is_repeat or any(self._transitions.run_request(state, request).edits for state in states)
        kind: ToolKind = "write" if is_write else "read"
        return self._classified_requests.setdefault((request, kind), dataclasses.replace(request, kind=kind))

    def classify_plan(self, plan: list[ToolRequest], plan_states: list[DatabaseState]) -> list[ToolRequest]:
        """Classify each request of `plan` on the state before it, and remember the writes."""
        classified_plan = []
        for request, state in zip(plan, plan_states, strict=False):
            if request.kind == "dynamic" and (request := self.classify_request(request, [state])).kind == "write":
                self._planned_writes.add(request.identity)
            classified_plan.append(request)
        return classified_plan
