"""Classify a tool's reply, in the forms that real tools and frameworks give it."""

import json
import re
from typing import Any, Literal

from actionproof.records.imported import LoggedStep

# After `ambiguous` the write may or may not have been applied. After `refused` or `unapproved` it was not.
type ReplyStatus = Literal["ok", "refused", "ambiguous", "unapproved"]

_MAX_SCANNED_CHARS = 2000  # at each end of a reply: a traceback ends with its cause
_MAX_NESTING_DEPTH = 3

_ERROR_PREFIX = re.compile(
    r"""\W{0,5}(?:
        (?:(?:tool|mcp|api|http|server|internal|network|database|sql|execution|validation|unexpected)[ _]){0,3}
            (?:errors?|exception|failure|fatal)(?![\w-]|s?\W{1,3}(?:0|none|null|false)\b|\ (?:report|log|rate|count))
        | (?-i:[\w.]{1,80}(?:Error|Exception|Timeout))\b
        | tool_use_error | traceback\ \(most | an?\ (?:\w+\ ){0,2}(?:error|exception)\ (?:has\ )?occurred
        | failed(?!\W{1,3}0\b) | unable\ to | could\ ?n[o']t | cannot | can't | invalid
        | (?:\w+\ ){1,3}(?:failed(?=\s*(?:[:.(]|$|with|to|because|due))|timed\ out)
        | timed\ out | (?:gateway\ |request\ |read\ )?timeout(?!\ (?:set|updated|changed|is))
        | (?:http(?:/[\d.]+)?|status(?:\ code)?)\W{1,3}[45]\d\d\b
        | (?:[45]\d\d\W{1,3})?(?:bad\ (?:request|gateway)|unauthorized|forbidden|not\ found|too\ many\ requests
            |internal\ server\ error|service\ (?:temporarily\ )?unavailable|gateway\ time-?out)
        | [45]\d\d\W{1,3}(?:conflict|unprocessable|(?:client|server)\ error|request\ timeout)
        | (?:permission|access)\ denied | rate\ limit(?:ed|\ exceeded) | insufficient\ (?:funds|balance)
        | connection\ (?:error|reset|refused|closed|aborted|lost) | (?:context\ )?deadline\ exceeded
        | e(?:timedout|connreset|connrefused)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_AMBIGUOUS_CAUSE = re.compile(
    r"""timed?[ _-]?out | deadline[ _]?exceeded | internal[ _]?(?:server[ _]?)?error | server[ _]error
    | (?:service|server|temporarily|upstream|backend)[ _]?(?:is\ )?unavailable | bad[ _]gateway
    | connection[ _]?(?:was\ )?(?:error|reset|closed|aborted|lost|dropped) | econnreset | broken[ _]?pipe
    | socket\ hang\ up | disconnected | network[ _]?error | no\ response
    | (?:http(?:/[\d.]+)?|status|code|error|returned|^)\W{0,4}(?:50[0234]|52\d|408)\b(?![.,]\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_UNAPPROVED = re.compile(r"(?:needs|requires) approval|approval (?:is )?required", re.IGNORECASE)

_ERROR_KEYS = ("error", "errors", "is_error", "isError", "exception", "error_message", "errorMessage", "error_code")
_SUCCESS_KEYS = ("ok", "success", "successful", "succeeded")
_STATUS_KEYS = ("status", "status_code", "statusCode", "http_status", "code", "type")
_ERROR_STATUSES = frozenset({"error", "failed", "failure", "fail", "timeout", "timed_out"})
_WRAPPER_KEYS = ("content", "text", "result", "output", "response", "message", "detail")


def classify_reply(step: LoggedStep) -> ReplyStatus:
    """Return what a step's reply says about its call. A reply that is missing from the log counts as `ok`."""
    reply = (step.reply or "").strip()
    value = _decode_reply(reply)
    if step.is_error or _is_error(value, _MAX_NESTING_DEPTH):
        scanned_text = f"{reply[:_MAX_SCANNED_CHARS]}\n{reply[_MAX_SCANNED_CHARS:][-_MAX_SCANNED_CHARS:]}"
        return "ambiguous" if _AMBIGUOUS_CAUSE.search(scanned_text) else "refused"
    acceptance = value.get("accepted") if isinstance(value, dict) else value
    return "unapproved" if isinstance(acceptance, str) and _UNAPPROVED.match(acceptance) else "ok"


def _decode_reply(reply: str) -> object:
    if not reply.startswith(("{", "[", '"')):
        return reply
    try:
        return json.loads(reply)
    except (ValueError, RecursionError):
        return reply


def _is_error(value: object, remaining_depth: int) -> bool:
    """Inspect only the envelope of a reply, since the records inside it may describe other failures."""
    if isinstance(value, str):
        return bool(_ERROR_PREFIX.match(value, 0, _MAX_SCANNED_CHARS))
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and "text" in value[0]:
        value = value[0]  # MCP content
    if not isinstance(value, dict):
        return False
    if any(value.get(key) for key in _ERROR_KEYS) or any(value.get(key) is False for key in _SUCCESS_KEYS):
        return True
    if any(key in value for key in _SUCCESS_KEYS):
        return False
    if any(_is_error_status(value.get(key)) for key in _STATUS_KEYS):
        return True
    if not remaining_depth or "id" in value:  # a record's own text is no error message
        return False
    wrapped_values = (value[key] for key in _WRAPPER_KEYS if key in value)
    return any(
        _is_error(_decode_reply(wrapped) if isinstance(wrapped, str) else wrapped, remaining_depth - 1)
        for wrapped in wrapped_values
    )


def _is_error_status(status: Any) -> bool:
    text = str(status).lower() if isinstance(status, str | int) else ""
    return text in _ERROR_STATUSES or bool(re.fullmatch(r"[45]\d\d", text))
