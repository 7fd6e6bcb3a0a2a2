"""Turn the entries of the trigger log into row edits."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from actionproof.backends.postgres.schema import PostgresTable, Relation
from actionproof.backends.postgres.values import split_record
from actionproof.backends.schema import Row
from actionproof.backends.state import CommittedEdits, KeyOrigin, RowEdit, RowKey, StateDiff, apply_edits

type IdPredicate = Callable[[PostgresTable, Row], bool]


class LogEntry(NamedTuple):
    """One firing of a capture trigger. The rows are records in text form."""

    transaction_id: str
    statement_time: str
    relation_index: int
    old_row: str | None
    new_row: str | None


class _RowWrite(NamedTuple):
    table: PostgresTable
    old_row: Row | None
    new_row: Row | None
    statement_time: str


def compute_edits(
    entries: Iterable[LogEntry], relations: Sequence[Relation], diff: StateDiff, has_generated_id: IdPredicate
) -> CommittedEdits:
    """Return the net edits of each transaction, in commit order.

    Args:
        entries: The log, in order.
        relations: The relations that the entries refer to.
        diff: The state before the first entry.
        has_generated_id: Returns whether a sequence supplied the id of an inserted row.
    """
    transactions: dict[str, list[_RowWrite]] = {}
    for entry in entries:
        relation = relations[entry.relation_index]
        # A transaction that waited for another's row logs its last entry later, so reinsertion gives a valid order.
        writes = transactions[entry.transaction_id] = transactions.pop(entry.transaction_id, [])
        old_row, new_row = _decode_row(relation, entry.old_row), _decode_row(relation, entry.new_row)
        if old_row != new_row:
            writes.append(_RowWrite(relation.table, old_row, new_row, entry.statement_time))

    commits: list[list[RowEdit]] = []
    next_diff = diff
    for writes in transactions.values():
        next_diff = apply_edits(next_diff, commits[-1]) if commits else diff
        commits.append(_compute_net_edits(_sort_writes(writes), next_diff, has_generated_id))
    return CommittedEdits.from_commits(_drop_reverted_edits(commits))


def _decode_row(relation: Relation, record: str | None) -> Row | None:
    if record is None:
        return None
    fields = split_record(record)
    return tuple(
        None if (text := fields[index]) is None else decode(text)
        for index, decode in zip(relation.field_indices, relation.table.decoders, strict=True)
    )


def _sort_writes(writes: list[_RowWrite]) -> list[_RowWrite]:
    """Order the rows that one statement updates or deletes by their values, because restores change the scan order."""
    groups: dict[tuple[object, ...], list[_RowWrite]] = defaultdict(list)
    for write in writes:
        groups[write.statement_time, write.table, write.old_row is None, write.new_row is None].append(write)
    return [write for group in groups.values() for write in sorted(group, key=lambda write: repr(write.old_row))]


def _compute_net_edits(writes: list[_RowWrite], diff: StateDiff, has_generated_id: IdPredicate) -> list[RowEdit]:
    """Return one edit for each row that a transaction changed, in the order of the rows' first writes."""
    # Nested triggers log a row's writes out of order, so only the signed count of each row version is reliable.
    counts: Counter[tuple[PostgresTable, Row | None]] = Counter()
    for table, old_row, new_row, _ in writes:
        counts[table, old_row] -= 1
        counts[table, new_row] += 1

    hidden_keys = _HiddenKeys(diff)
    old_rows: dict[RowKey, Row] = {}
    new_rows: dict[RowKey, Row] = {}
    tables: dict[RowKey, PostgresTable] = {}
    for table, old_row, new_row, _ in writes:
        row_key = None
        if old_row is not None and counts[table, old_row] < 0:
            counts[table, old_row] += 1
            row_key = _get_primary_key(table, old_row) or hidden_keys.take_existing_key(table, old_row)
            old_rows[row_key], tables[row_key] = old_row, table
        if new_row is None:
            continue
        if primary_key := _get_primary_key(table, new_row):
            row_key = primary_key
            tables.setdefault(row_key, table)
        if counts[table, new_row] > 0:
            counts[table, new_row] -= 1
            row_key = row_key or hidden_keys.allocate_key(table)
            new_rows[row_key], tables[row_key] = new_row, table

    edits = []
    for row_key, table in tables.items():
        old_row, new_row = old_rows.get(row_key), new_rows.get(row_key)
        if old_row is not None:
            edits.append(RowEdit(row_key, old_row, new_row, KeyOrigin.EXISTING))
        elif new_row is not None:
            is_generated = table.has_hidden_key if table.id_column is None else has_generated_id(table, new_row)
            edits.append(RowEdit(row_key, None, new_row, KeyOrigin.GENERATED if is_generated else KeyOrigin.EXPLICIT))
    return edits


def _drop_reverted_edits(commits: list[list[RowEdit]]) -> list[list[RowEdit]]:
    """Return no commits if later ones undid all that earlier ones wrote, and otherwise `commits`."""
    if len(commits) < 2:
        return commits
    net_diff = apply_edits({}, (edit for edits in commits for edit in edits))
    return commits if any(row.loaded_row != row.current_row for row in net_diff.values()) else []


def _get_primary_key(table: PostgresTable, row: Row) -> RowKey | None:
    return (table, tuple(row[index] for index in table.primary_key)) if table.primary_key else None


class _HiddenKeys:
    """Identifies the rows of tables without a primary key: inserted rows from 1 up, loaded rows by a negative hash."""

    def __init__(self, diff: StateDiff) -> None:
        self._used_keys = set(diff)
        self._keys_by_row: dict[tuple[object, Row | None], list[RowKey]] = defaultdict(list)
        self._last_ids: Counter[object] = Counter()
        self._loaded_ids: dict[tuple[PostgresTable, Row], Iterator[int]] = {}
        for table, key in sorted((row_key for row_key in diff if row_key[0].has_hidden_key), key=lambda item: item[1]):
            self._keys_by_row[table, diff[table, key].current_row].append((table, key))
            self._last_ids[table] = max(self._last_ids[table], key[0])

    def take_existing_key(self, table: PostgresTable, row: Row) -> RowKey:
        """Return the key of a row with the values `row`. Equal rows get different keys."""
        if keys := self._keys_by_row[table, row]:
            return keys.pop()
        digest = int.from_bytes(hashlib.blake2b(repr(row).encode(), digest_size=8).digest())
        ids = self._loaded_ids.setdefault((table, row), count(-1 - digest, -1))
        return next((table, (row_id,)) for row_id in ids if (table, (row_id,)) not in self._used_keys)

    def allocate_key(self, table: PostgresTable) -> RowKey:
        """Return the key for an inserted row."""
        self._last_ids[table] += 1
        return table, (self._last_ids[table],)
