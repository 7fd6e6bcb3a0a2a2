"""Replies are equal if they differ only in the order of their rows, in each format that servers use."""

import json
import random

import pytest

from actionproof.tools.reply_comparison import are_equal_unordered


def make_objects(rows):
    return [{"id": row_id, "name": name} for row_id, name in rows]


FORMATTERS = {
    "objects": make_objects,
    "arrays": lambda rows: rows,
    "json_text": lambda rows: json.dumps({"rows": make_objects(rows)}, indent=2),
    "python_dicts": lambda rows: f"Rows: {make_objects(rows)}",
    "python_tuples": lambda rows: repr(list(map(tuple, rows))),
    "nested_text": lambda rows: {"content": [{"type": "text", "text": repr(make_objects(rows))}]},
    "text_blocks": lambda rows: {"content": [{"type": "text", "text": json.dumps(row)} for row in make_objects(rows)]},
    "csv": lambda rows: "id,name\n" + "\n".join(f"{row_id},{name}" for row_id, name in rows),
    "paragraphs": lambda rows: "\n\n".join(f"id: {row_id}\nname: {name}" for row_id, name in rows),
    "one_line": lambda rows: ", ".join(f"{row_id}={name}" for row_id, name in rows),
}


@pytest.mark.parametrize("format_rows", FORMATTERS.values(), ids=FORMATTERS)
def test_are_equal_unordered_ignores_row_order_but_finds_swapped_values(format_rows):
    def make_reply(rows):
        return json.dumps({"ok": format_rows(rows)})

    rng = random.Random(0)
    for _ in range(20):
        rows = [[row_id, name] for row_id, name in enumerate(rng.sample(["Ann", "O'Neil", "Bo (b)", "Zoë", "7"], 4))]
        reply = make_reply(rows)
        rng.shuffle(rows)
        assert are_equal_unordered(reply, make_reply(rows))
        assert not are_equal_unordered(reply, make_reply([*rows, rows[0]]))
        rows[0][1], rows[1][1] = rows[1][1], rows[0][1]
        assert not are_equal_unordered(reply, make_reply(rows))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, 2], [2, 1], True),
        ([[1, 2]], [[2, 1]], False),
        ("1,2\n3,4", "2,1\n3,4", False),
        ("a :(\nb", "b\na :(", True),
    ],
)
def test_are_equal_unordered_distinguishes_rows_from_columns(first, second, expected):
    assert are_equal_unordered(json.dumps({"ok": first}), json.dumps({"ok": second})) is expected
