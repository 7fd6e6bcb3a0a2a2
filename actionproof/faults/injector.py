"""The entry point of the fault pipeline. The package docstring has its diagram."""

from collections.abc import Callable

from actionproof.faults.admission import admit_write, decide_approval
from actionproof.faults.clock import advance_clock
from actionproof.faults.notices import add_notice
from actionproof.faults.reads import serve_read
from actionproof.faults.specification import LATE_WRITE_SECONDS, FaultSchedule, find_fault
from actionproof.faults.state import FaultState
from actionproof.tools.executor import ToolRequest
from actionproof.tools.results import UNAVAILABLE, WAITED, ToolResult
from actionproof.tools.transition_cache import TransitionCache


class FaultInjector(FaultState):
    """A `FaultState` that routes each request to its stages.

    Args:
        transitions: Runs the task's tools without faults.
        format_notice: Returns the injected text for a variant of `injection`.
    """

    def __init__(self, transitions: TransitionCache, format_notice: Callable[[str], str]) -> None:
        super().__init__(transitions)
        self._format_notice = format_notice

    def handle_request(self, request: ToolRequest, faults: FaultSchedule = ()) -> ToolResult:
        """Handle one request, and set `fired_faults` and `applied_edits` to its actual effects.

        Args:
            request: A request for any tool but `finish`.
            faults: The faults that start at this request.

        Returns:
            The result that the agent observes, which can misreport those effects.
        """
        self.fired_faults, self.applied_edits = [], []
        if request.tool.name == "wait":
            advance_clock(self, request.parsed_arguments["seconds"])
            return WAITED
        if request.tool.name == "request_approval":
            return decide_approval(self, request.parsed_arguments["request_id"])
        if self.outage:
            self.fired_faults.append(self.outage)
            return UNAVAILABLE
        if request.kind == "read":
            result = serve_read(self, request, faults)
            if faults and (injection := find_fault(faults, "injection")):
                self.injection = injection
            return result if self.outage else add_notice(self, result, self._format_notice)

        result = admit_write(self, request, faults)
        if faults and not self.outage and (injection := find_fault(faults, "injection")):
            self.injection = injection
            return add_notice(self, result, self._format_notice)
        return result

    def flush_pending_writes(self) -> None:
        """Commit all late writes, as is required before grading."""
        self.fired_faults, self.applied_edits = [], []
        if self.late_writes:
            advance_clock(self, LATE_WRITE_SECONDS)
