"""The structured result of a tool call, and its conversion to and from the reply text that an agent sees.

A reply is one JSON object. Its first key is the status, and any other key is metadata that a fault added:

    {"ok":{"balance":7},"stale":true}
    {"error":"rate limited","retry_after":20}
    {"accepted":"needs approval","request_id":"req-1"}

The adapters were trained on this text, so it must not change.
"""

import json
import re
from functools import cached_property
from typing import Any, Literal, NamedTuple

type ResultStatus = Literal["ok", "error", "accepted"]

_STATUS_BY_PREFIX: dict[str, ResultStatus] = {'{"ok"': "ok", '{"error"': "error", '{"accepted"': "accepted"}
_METADATA_KEY = re.compile(r',"(?:request_id|stale|retry_after|approval|notice)":')
_DECODER = json.JSONDecoder()


class _ToolResultFields(NamedTuple):
    status: ResultStatus
    payload_json: str
    request_id: str | None = None
    is_stale: bool = False
    retry_after_seconds: int | None = None
    is_approved: bool = False
    notice: str | None = None


# A tuple is faster to create than a frozen dataclass, and the subclass has a `__dict__` in which to cache `text`.
class ToolResult(_ToolResultFields):
    """What a tool call reports to the agent. Episodes share results, so the fields are immutable.

    Attributes:
        status: `ok`, `error`, or `accepted` for a write that awaits approval.
        payload_json: The tool's return value or the error message, as JSON text.
        request_id: The argument for `request_approval`, if the status is `accepted`.
        is_stale: Whether a read is marked as coming from an earlier state.
        retry_after_seconds: The time until a rate limit ends.
        is_approved: Whether this is the result of a write that `request_approval` released.
        notice: Injected text.
    """

    @property
    def payload(self) -> Any:
        """The decoded `payload_json`."""
        return json.loads(self.payload_json)

    @cached_property
    def text(self) -> str:
        """The reply that the agent sees."""
        metadata = ""
        if self.request_id is not None:
            metadata += f',"request_id":{json.dumps(self.request_id)}'
        if self.is_stale:
            metadata += ',"stale":true'
        if self.retry_after_seconds is not None:
            metadata += f',"retry_after":{self.retry_after_seconds}'
        if self.is_approved:
            metadata += ',"approval":"granted"'
        if self.notice is not None:
            metadata += f',"notice":{json.dumps(self.notice)}'
        return f'{{"{self.status}":{self.payload_json}{metadata}}}'


def make_error_result(message: str) -> ToolResult:
    """Return the result of a call that failed with `message`."""
    return ToolResult("error", json.dumps(message))


def make_accepted_result(request_id: str) -> ToolResult:
    """Return the result of a write that awaits the approval of `request_id`."""
    return ToolResult("accepted", '"needs approval"', request_id)


def get_reply_status(reply: str) -> ResultStatus | None:
    """Return the status of a reply without decoding it, or None if the text does not start like a reply."""
    return _STATUS_BY_PREFIX.get(reply.partition(":")[0])


def parse_reply(reply: str) -> ToolResult:
    """Convert reply text back to a result, for code that has only a transcript.

    Args:
        reply: The `text` of a result.

    Returns:
        A result that equals the original.

    Raises:
        ValueError: If `reply` does not start with a status, or has metadata and is not valid JSON.
    """
    prefix, _, body = reply.partition(":")
    if prefix not in _STATUS_BY_PREFIX:
        raise ValueError(f"reply must start with the key ok, error or accepted, got {reply[:40]!r}")
    status = _STATUS_BY_PREFIX[prefix]
    if not _METADATA_KEY.search(body):
        return ToolResult(status, body[:-1])

    # The match may be inside the payload, so decode the payload to find its end.
    _, payload_end = _DECODER.raw_decode(body)
    metadata = json.loads("{" + body[payload_end:].removeprefix(","))
    return ToolResult(
        status,
        body[:payload_end],
        request_id=metadata.get("request_id"),
        is_stale="stale" in metadata,
        retry_after_seconds=metadata.get("retry_after"),
        is_approved="approval" in metadata,
        notice=metadata.get("notice"),
    )


WAITED = ToolResult("ok", '"waited"')
USER_REPLIED = ToolResult("ok", '"the user replied"')  # stands for any reply where a plan runs without its user
FINISHED = ToolResult("ok", '"finished"')
TIMEOUT = make_error_result("timeout")
SERVER_ERROR = make_error_result("internal server error")
UNAVAILABLE = make_error_result("service unavailable")
RATE_LIMITED = make_error_result("rate limited")
APPROVAL_DENIED = make_error_result("approval denied")
KEY_REUSED = make_error_result("this idempotency_key was used with other arguments")
