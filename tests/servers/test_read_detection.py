"""Which checks the connection guard may send to a server whose store is not known yet."""

import pytest

from actionproof.tools.servers.mcp_tool import MCPTool
from actionproof.tools.servers.read_detection import is_evident_read


def make_request(name, arguments, **annotations):
    return MCPTool({"name": name, "annotations": annotations}).make_request("", arguments)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT count(*), max(last_update) FROM \"Rental\" WHERE note IN ('delete it; now', 'O''Neil');", True),
        ("WITH recent AS (SELECT * FROM rental) SELECT * FROM recent", True),
        ("UPDATE rental SET note = ''", False),
        ("WITH removed AS (DELETE FROM rental RETURNING *) SELECT * FROM removed", False),
        ("SELECT 1; DROP TABLE rental", False),
        ("SELECT * INTO backup FROM rental", False),
        ("SELECT place_order(1)", False),
        ("SELECT billing.count(1)", False),
        ("SELECT 1 -- it's a comment\n; DROP TABLE rental -- it's another", False),
        (["SELECT 1"], False),
    ],
)
def test_is_evident_read_accepts_only_plain_select(sql, expected):
    assert is_evident_read(make_request("execute_sql", {"sql": sql})) is expected
    assert is_evident_read(make_request("read_query", {"query": sql})) is expected


@pytest.mark.parametrize(
    ("name", "annotations", "expected"),
    [
        ("get_ticket", {}, True),
        ("jiraListIssues", {}, True),
        ("ticket_status", {"readOnlyHint": True}, True),
        ("ticket_status", {}, False),
        ("get_or_create_ticket", {}, False),
        ("mark_read", {}, False),
        ("get_next_job", {"readOnlyHint": False}, False),
    ],
)
def test_is_evident_read_uses_annotation_and_name(name, annotations, expected):
    assert is_evident_read(make_request(name, {"id": 1}, **annotations)) is expected
