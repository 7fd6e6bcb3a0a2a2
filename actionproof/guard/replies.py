"""Classify a tool's reply. The guard never takes a reply as proof; its kind decides only what is safe to do next."""

import json
from collections.abc import Mapping
from typing import Any, Literal

type ReplyKind = Literal["ok", "error", "pending"]

_PENDING_STATUSES = {"accepted", "awaiting_approval", "pending", "pending_approval", "queued"}


def classify_reply(reply: Any) -> ReplyKind:
    """Classify a mapping, its JSON text, an MCP result or an HTTP response. Any other reply is `ok`."""
    if getattr(reply, "isError", False) or getattr(reply, "is_error", False):
        return "error"
    if isinstance(status_code := getattr(reply, "status_code", None), int):
        return "error" if status_code >= 400 else "pending" if status_code == 202 else "ok"
    if isinstance(reply, str):
        try:
            reply = json.loads(reply)
        except (ValueError, RecursionError):
            return "ok"
    if not isinstance(reply, Mapping):
        return "ok"
    if reply.get("error") or reply.get("isError"):
        return "error"
    is_pending = reply.get("accepted") or str(reply.get("status")).lower() in _PENDING_STATUSES
    return "pending" if is_pending else "ok"
