"""A user's table as samples: CSV, TSV, JSON Lines or a JSON list, with a prompt, a response and a label."""

import io
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from actionproof.audit.judges.readers.columns import REQUIRED_ROLES, Table, TableRow, get_label_mapping, resolve_columns
from actionproof.audit.judges.readers.delimited import parse_delimited_table
from actionproof.audit.judges.samples import Labelled, Sample, normalize_label
from actionproof.audit.judges.spec import CalibrationSpec
from actionproof.audit.texts import read_text_file
from actionproof.errors import InputError

MAX_TABLE_BYTES = 256 * 2**20
_JSON_PREFIX = re.compile(r"\s*(\{|\[\s*[{\]])")  # an object, or a list of objects


def read_table_samples(path: Path, spec: CalibrationSpec) -> Iterator[Labelled]:
    """Yield one sample for each row of the table at `path`, with the columns and labels that `spec` maps.

    Raises:
        InputError: If the file is empty or malformed, a required column is missing, or a label is unknown.
    """
    table = _read_table(path, spec)
    columns = resolve_columns(table.column_names, spec, path)
    labels = get_label_mapping(spec)
    unknown_label_locations: dict[str, str] = {}
    for row in table.rows:
        for role in REQUIRED_ROLES:
            if columns[role] not in row.cells:
                raise InputError(f"{path}, {row.location}, has no {columns[role]!r}")
        texts = {role: _format_cell(row.cells.get(name)) for role, name in columns.items()}
        label_text = normalize_label(texts["label"])
        if label_text not in labels:
            unknown_label_locations.setdefault(label_text, row.location)
        elif (label := labels[label_text]) is not None:
            sample = Sample(texts["prompt"], texts["response"], texts.get("context", ""), task=texts.get("task", ""))
            yield Labelled(sample, label, texts.get("id") or row.location)

    if unknown_label_locations:
        examples = itertools.islice(unknown_label_locations.items(), 5)
        listing = ", ".join(f"{label_text[:60]!r} ({location})" for label_text, location in examples)
        raise InputError(
            f"{path} has labels whose meaning is not known: {listing}; say whether a judge should flag each, with "
            "--label VALUE=yes, =no or =skip, or under calibration.labels"
        )


def _read_table(path: Path, spec: CalibrationSpec) -> Table:
    text = read_text_file(path, MAX_TABLE_BYTES)
    if not text.strip():
        raise InputError(f"{path} is empty")
    if path.suffix.lower() in (".json", ".jsonl") or _JSON_PREFIX.match(text):
        return _parse_json_table(text, path)
    return parse_delimited_table(text, path, spec)


def _parse_json_table(text: str, path: Path) -> Table:
    if text.lstrip().startswith("["):
        rows = [TableRow(f"item {number}", item) for number, item in enumerate(_parse_json(text, str(path)), 1)]
    else:
        # Not `splitlines`, which also splits at characters that JSON allows inside a string.
        rows = [
            TableRow(f"line {number}", _parse_json(line, f"{path}, line {number},"))
            for number, line in enumerate(io.StringIO(text, newline=None), 1)
            if line.strip()
        ]
    for row in rows:
        if not isinstance(row.cells, dict):
            raise InputError(f"{path}, {row.location}, is not a JSON object")
    column_names = list(dict.fromkeys(name for row in rows for name in row.cells))
    return Table(column_names, rows)


def _parse_json(text: str, location: str) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        raise InputError(f"{location} is not valid JSON: {str(error).replace('line 1 ', '')}") from None


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
