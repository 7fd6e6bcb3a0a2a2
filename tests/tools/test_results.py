"""Conversion between a `ToolResult` and its reply text."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actionproof.tools.results import (
    RATE_LIMITED,
    ToolResult,
    get_reply_status,
    make_accepted_result,
    make_error_result,
    parse_reply,
)
from actionproof.tools.serialization import serialize_return_value

# Payloads and notices include text that looks like metadata.
texts = st.text(max_size=5) | st.sampled_from(["notice", "stale", "request_id", ',"stale":true}'])
payloads = st.recursive(
    st.none() | st.integers() | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=6
)
results = st.builds(
    ToolResult,
    status=st.sampled_from(["ok", "error", "accepted"]),
    payload_json=payloads.map(serialize_return_value),
    request_id=st.none() | texts,
    is_stale=st.booleans(),
    retry_after_seconds=st.none() | st.integers(0, 20),
    is_approved=st.booleans(),
    notice=st.none() | texts,
)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(results)
def test_parse_reply_inverts_text(result):
    assert parse_reply(result.text) == result
    assert get_reply_status(result.text) == result.status
    assert json.loads(result.text)[result.status] == result.payload


def test_parse_reply_ignores_metadata_keys_inside_payload():
    assert parse_reply('{"ok":{"a":1,"stale":true}}') == ToolResult("ok", '{"a":1,"stale":true}')


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (ToolResult("ok", '"é"', is_stale=True, notice="é"), '{"ok":"é","stale":true,"notice":"\\u00e9"}'),
        (ToolResult("ok", "null", is_approved=True), '{"ok":null,"approval":"granted"}'),
        (make_error_result('no "é"'), '{"error":"no \\"\\u00e9\\""}'),
        (
            RATE_LIMITED._replace(retry_after_seconds=20, notice="x"),
            '{"error":"rate limited","retry_after":20,"notice":"x"}',
        ),
        (make_accepted_result("req-1"), '{"accepted":"needs approval","request_id":"req-1"}'),
    ],
)
def test_text_matches_trained_format(result, expected):
    assert result.text == expected


@pytest.mark.parametrize("text", ["", "ok", '{"result":1}'])
def test_parse_reply_rejects_other_text(text):
    assert get_reply_status(text) is None
    with pytest.raises(ValueError, match="reply must start with"):
        parse_reply(text)
