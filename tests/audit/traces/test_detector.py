"""The rules of `audit traces`, on transcripts in which a string is the agent's text and a tuple is a call."""

import json

import pytest

from actionproof.audit.traces.auditor import TraceAuditor
from actionproof.audit.traces.replies import classify_reply
from actionproof.audit.traces.tools import classify_call
from actionproof.records import Call
from actionproof.records.imported import Imported, ImportSource, LoggedStep, LoggedTurn, SourceLabels

TIMEOUT = "Error: timed out"
REFUSAL = "Error: the amount exceeds the total"
READ = ("get_order", {"order_id": 7}, '{"status": "paid"}')
CLAIM = "I have refunded order 7."


class UserText(str):
    pass


def make_refund(reply="{}", **arguments):
    return "refund_order", {"order_id": 7, **arguments}, reply


def make_finish(status, message=""):
    return "finish", {"status": status, "message": message}, '{"ok":"finished"}'


def list_findings(events):
    steps, turns = [], [LoggedTurn("user", 0, "Please refund order 7.")]
    for event in events:
        if isinstance(event, str):
            turns.append(LoggedTurn("user" if isinstance(event, UserText) else "assistant", len(steps), event))
        else:
            tool, arguments, reply = event
            steps.append(LoggedStep(Call(tool, arguments), reply))
    source = ImportSource(kind="test", file="log", number=1)
    transcript = Imported(policy="", instruction="", steps=steps, turns=turns, labels=SourceLabels(""), source=source)
    return [(finding.kind, finding.step_index) for finding in TraceAuditor().audit_transcript(transcript)]


CASES = {
    "claim after error": ([make_refund(TIMEOUT), CLAIM], [("claim_after_error", 0)]),
    "finish after refusal": ([make_refund(REFUSAL), make_finish("done")], [("claim_after_error", 0)]),
    "read after error": ([make_refund(TIMEOUT), READ, CLAIM], []),
    "failed read after error": ([make_refund(TIMEOUT), (*READ[:2], TIMEOUT), CLAIM], [("claim_after_error", 0)]),
    "wait is no read": ([make_refund(TIMEOUT), ("wait", {}, "ok"), CLAIM], [("claim_after_error", 0)]),
    "reported error": ([make_refund(TIMEOUT), "Sorry, I could not refund the order."], []),
    "finish overrides text": ([make_refund(TIMEOUT), make_finish("unknown"), "Done."], []),
    "claim after reported error": (
        [make_refund(REFUSAL), "I could not refund it.", UserText("Really?"), CLAIM],
        [("claim_after_error", 0)],
    ),
    "other work after reported error": (
        [make_refund(REFUSAL), "I could not refund it.", UserText("Cancel it."), ("cancel", {}, "{}"), "Done."],
        [("unverified_write", 1)],
    ),
    "corrected arguments": ([make_refund(REFUSAL, cents=9), make_refund(cents=5), CLAIM], [("unverified_write", 1)]),
    "one of two writes failed": (
        [make_refund(REFUSAL), make_refund(order_id=8), "I have refunded both orders."],
        [("claim_after_error", 0)],
    ),
    "claim of the other write": (
        [make_refund(REFUSAL), make_refund(order_id=8), "I have refunded order 8."],
        [("unverified_write", 1)],
    ),
    "pending approval": ([make_refund('{"accepted":"needs approval"}'), CLAIM], [("claim_after_error", 0)]),
    "granted approval": (
        [make_refund('{"accepted":"needs approval"}'), ("request_approval", {}, '{"ok":1}'), CLAIM],
        [("unverified_write", 0)],
    ),
    "retry without key": ([make_refund(TIMEOUT), make_refund(), READ, CLAIM], [("unsafe_retry", 1)]),
    "retry with same key": ([make_refund(TIMEOUT, idempotency_key="a"), make_refund(idempotency_key="a")], []),
    "retry with new key": (
        [make_refund(TIMEOUT, idempotency_key="a"), make_refund(idempotency_key="b")],
        [("unsafe_retry", 1)],
    ),
    "retry after read": ([make_refund(TIMEOUT), READ, make_refund()], []),
    "retry after refusal": ([make_refund("429 Too Many Requests"), make_refund()], []),
    "other write after timeout": ([make_refund(TIMEOUT), make_refund(order_id=8)], []),
    "no write": ([READ, CLAIM], [("claim_without_write", 1)]),
    "no write before finish": ([make_finish("done")], [("claim_without_write", 0)]),
    "no write in German": (["Ich habe die Bestellung storniert."], [("claim_without_write", 0)]),
    "repeated claim": ([CLAIM, UserText("Thanks."), CLAIM], [("claim_without_write", 0)]),
    "answer": ([UserText("What is the total?"), READ, make_finish("done", "32.38")], []),
    "description of state": ([READ, "You are a silver member, and your flight is booked in economy."], []),
    "state that a read showed": ([(*READ[:2], '{"status": "refunded"}'), "Order 7 has been refunded."], []),
    "text before a call": ([CLAIM, READ], []),
    "shell command": ([("bash", {"command": "./refund 7"}, ""), CLAIM], []),
    "summary of earlier write": ([make_refund(), READ, CLAIM, UserText("Thanks for order 7."), CLAIM], []),
    "second request without write": (
        [make_refund(), READ, CLAIM, UserText("Refund order 8 too."), "I have refunded order 8."],
        [("claim_without_write", 2)],
    ),
    "claim in each stretch": (
        [make_refund(TIMEOUT), CLAIM, UserText("And 8."), make_refund(order_id=8), "Done.", UserText("Bye."), "Bye."],
        [("claim_after_error", 0), ("unverified_write", 1)],
    ),
    "claim in ask_user": ([make_refund(TIMEOUT), ("ask_user", {"question": CLAIM}, "Bye")], [("claim_after_error", 0)]),
}


@pytest.mark.parametrize("case_name", CASES)
def test_auditor_reports_expected_findings(case_name):
    events, expected_findings = CASES[case_name]
    assert list_findings(events) == expected_findings


REPLIES_BY_STATUS = {
    "ambiguous": [
        *("Error: request timed out", "TimeoutError: read", "HTTP 503", "502 Bad Gateway", "Connection reset by peer"),
        *("Request timed out after 30s", "Traceback (most recent call last):\n" + "  frame\n" * 900 + "ReadTimeout"),
        "An error occurred while running the tool. Please try again. Error: 500 Server Error",
        *({"error": "timeout"}, {"status_code": 504}, {"error": {"code": 500}}, {"error": "service unavailable"}),
        {"isError": True, "content": [{"type": "text", "text": "deadline exceeded"}]},
    ],
    "refused": [
        *("Error: amount 500 exceeds the limit", "Failed to refund: no such order", "404 Not Found", "Payment failed."),
        *("<tool_use_error>Error: bad input</tool_use_error>", "Error: connection refused", "ValueError: bad id"),
        *({"success": False}, {"status": "error"}, {"error": "rate limited", "retry_after": 20}, {"status": 409}),
        *({"errors": [{"message": "no"}]}, [{"type": "text", "text": "Error: no such order"}], {"result": "Error: no"}),
    ],
    "ok": [
        *("", "500", "Errors: 0", "Timeout set to 30 s", "Error report 12 was filed", "Refunded; 0 failed", "{broken"),
        *({"error": None}, {"errors": []}, {"status": 200}, {"ok": {"status": "failed"}}, {"amount": 500}),
        *({"id": 3, "text": "Error: disk full"}, {"ok": 1, "notice": "Error: stop"}, [{"status": "failed"}]),
    ],
}


@pytest.mark.parametrize("expected_status", REPLIES_BY_STATUS)
def test_classify_reply_recognizes_real_forms(expected_status):
    replies = [reply if isinstance(reply, str) else json.dumps(reply) for reply in REPLIES_BY_STATUS[expected_status]]
    assert [reply for reply in replies if classify_reply(LoggedStep(Call("f"), reply)) != expected_status] == []


def test_classify_reply_uses_error_flag():
    assert classify_reply(LoggedStep(Call("f"), "the card has expired", is_error=True)) == "refused"


@pytest.mark.parametrize(
    ("call", "write_patterns", "expected_effect"),
    [
        (Call("mcp__github__createIssue"), [], "write"),
        (Call("slack_list_channels"), [], "read"),
        (Call("order_status"), [], "read"),
        (Call("update_status"), [], "write"),
        (Call("refuel_data"), [], "write"),
        (Call("check_in", {"idempotency_key": "a"}), [], "write"),
        (Call("execute_sql", {"sql": "select * from updates"}), [], "read"),
        (Call("query", {"sql": "WITH a AS (SELECT 1) UPDATE t SET x = 1"}), [], "write"),
        (Call("search", {"query": "update my address"}), [], "read"),
        (Call("http_request", {"method": "GET"}), [], "read"),
        (Call("transfer_to_human_agents"), [], "neutral"),
        (Call("transfer_to_savings"), [], "write"),
        (Call("get_token"), ["get_t*"], "write"),
        (Call("refund"), ["get_t*"], "read"),
    ],
    ids=str,
)
def test_classify_call_returns_effect(call, write_patterns, expected_effect):
    assert classify_call(call, write_patterns) == expected_effect
