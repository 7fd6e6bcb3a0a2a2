"""Recognize the files that an audit writes beside its report, so that an upload error can name the report."""

import json

_ENVIRONMENT_ADVICE = "of `audit env`; upload the report.json beside it"
_JUDGES_ADVICE = "of `audit judges`; upload the audit.json beside it"
_HEADER_BYTES = 2000


def describe_auxiliary_file(content: bytes) -> str | None:
    """Return an error message that names the file to upload, or None if `content` is no auxiliary file of an audit."""
    if content.startswith(b"# Audit of "):
        return f"this is the Markdown report {_ENVIRONMENT_ADVICE}"
    if b"<title>ActionProof: an audit of judges" in content[:_HEADER_BYTES]:
        return f"this is the HTML report {_JUDGES_ADVICE}"
    try:
        first_record = json.loads(content.partition(b"\n")[0])
    except (ValueError, RecursionError):
        return None
    match first_record:
        case {"row": _, "messages": _, "parts": _} | {"key": _, "rollouts": _}:
            return f"this file holds the rollouts {_ENVIRONMENT_ADVICE}"
        case {"key": _, "value": _, "reason": _}:
            return f"this file holds the cached answers {_JUDGES_ADVICE}"
        case {"key": _, "action": _, "text": _}:
            return "this file holds the cached answers of `audit model`; upload the file that its --out names"
    return None
