"""Parse a CSV or TSV table as spreadsheets and scripts write it: with any delimiter, and with title lines."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from actionproof.audit.judges.readers.columns import (
    ROLE_SYNONYMS,
    Table,
    TableRow,
    find_candidate_columns,
    get_label_mapping,
    resolve_columns,
)
from actionproof.audit.judges.samples import normalize_label
from actionproof.audit.judges.spec import CalibrationSpec
from actionproof.errors import InputError

MAX_TITLE_LINES = 20
DELIMITERS = "\t,;|"


class _Header(NamedTuple):
    line_number: int  # from 1
    delimiter: str
    column_names: list[str]


def parse_delimited_table(text: str, path: Path, spec: CalibrationSpec) -> Table:
    """Parse `text`, the content of `path`. `spec` supplies the column names and labels that identify its dialect.

    Raises:
        InputError: If a required column is missing, or a row is malformed.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = list(io.StringIO(text, newline=""))
    header = _find_header(lines, spec)
    # Resolve the columns first: if the header is wrong, errors about the rows would mislead.
    label_column = resolve_columns(header.column_names, spec, path)["label"]
    if header.delimiter != "\t":
        return Table(header.column_names, _parse_rows(lines, header, path, is_quoted=True))

    # Spreadsheets quote the cells of a TSV, and other writers treat a quote as an ordinary character. Try both.
    candidates, errors = [], []
    for is_quoted in (True, False):
        try:
            candidates.append(_parse_rows(lines, header, path, is_quoted))
        except InputError as error:
            errors.append(error)
    if not candidates:
        raise errors[-1]
    labels = get_label_mapping(spec)

    def score_rows(rows: list[TableRow]) -> tuple[bool, int]:
        has_only_known_labels = all(normalize_label(row.cells[label_column]) in labels for row in rows)
        return has_only_known_labels, len(rows)

    return Table(header.column_names, max(candidates, key=score_rows))


def _find_header(lines: Sequence[str], spec: CalibrationSpec) -> _Header:
    """Return the first combination of a line and a delimiter that has columns for the most roles."""

    def score_header(header: _Header) -> tuple[int, bool]:
        role_count = sum(bool(find_candidate_columns(role, header.column_names, spec)) for role in ROLE_SYNONYMS)
        return role_count, len(header.column_names) > 1

    candidates = [
        _Header(line_number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for line_number, line in enumerate(lines[:MAX_TITLE_LINES], 1)
        for delimiter in DELIMITERS
    ]
    return max(candidates, key=score_header)


def _parse_rows(lines: Sequence[str], header: _Header, path: Path, is_quoted: bool) -> list[TableRow]:
    """Parse the lines below the header. Blank rows and repeats of the header are skipped."""
    names = header.column_names
    required_cell_count = max(number for number, name in enumerate(names, 1) if name.strip())
    reader = csv.reader(
        lines[header.line_number :],
        delimiter=header.delimiter,
        quotechar='"' if is_quoted else None,
        strict=True,
        skipinitialspace=True,
    )
    rows = []
    line_number = header.line_number + 1  # where the current row starts; a quoted cell can span lines
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and cells != names:
                has_extra_cell = any(map(str.strip, cells[len(names) :]))
                if len(cells) < required_cell_count or has_extra_cell:
                    raise csv.Error(f"it has {len(cells)} cells, and the header has {required_cell_count}")
                rows.append(TableRow(f"line {line_number}", dict(zip(names, cells, strict=False))))
            line_number = header.line_number + 1 + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}, cannot be read: {error}") from None
    return rows
