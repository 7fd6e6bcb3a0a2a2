"""Grade `Task.accepted_values`, by replacing each accepted value of a state with the value that the plan wrote.

The rows of the state are paired with those of a reference state: the goal, or an unfinished plan. The result is then
graded like any other state, so a wrong pairing can never hide a value that is not accepted.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from actionproof.backends.schema import Column, Row, Table, get_foreign_key
from actionproof.backends.state import KeyOrigin, RowKey, StateDiff
from actionproof.scoring.matching import find_maximum_matching
from actionproof.scoring.signatures import Signature, SignatureBuilder
from actionproof.scoring.volatile import VolatileColumns

type AcceptedValues = Mapping[Column, Callable[[Any], bool]]  # for each column, whether a stored value is accepted

_MAX_DESCENDANT_DEPTH = 8  # how many levels of references distinguish two rows that are otherwise interchangeable


def substitute_accepted_values(
    diff: StateDiff,
    reference: StateDiff,
    accepted_values: AcceptedValues,
    volatile: VolatileColumns,
    signatures: SignatureBuilder,
) -> dict[RowKey, Row]:
    """Return the rows of `diff` that have a counterpart in `reference`, with its values in place of accepted ones.

    Args:
        diff: The state to grade.
        reference: A state that the plan reaches. Only the cells that it changes can have accepted values.
        accepted_values: The task's accepted values.
        volatile: The columns whose values are not compared.
        signatures: Omits the columns of `accepted_values` and `volatile`.
    """
    actual_rows, reference_rows = (_WrittenRows(state, volatile, signatures) for state in (diff, reference))
    return _RowMatcher(actual_rows, reference_rows, accepted_values).substitute_rows()


class _Link(NamedTuple):
    """The target of a foreign key column that refers to an inserted row."""

    parent_key: RowKey
    parent_column: int


class _WrittenRows:
    """The inserted and updated rows of a state, and their references to inserted rows."""

    def __init__(self, diff: StateDiff, volatile: VolatileColumns, signatures: SignatureBuilder) -> None:
        self.diff = diff
        self.rows: dict[RowKey, Row] = {}
        self.compared_rows: dict[RowKey, Row] = {}  # normalized, and without volatile values
        self.changed_indices: dict[RowKey, set[int]] = {}
        self.signatures: dict[RowKey, Signature] = {}
        # A diff's own order depends on the episode that created it.
        for row_key in sorted(diff, key=lambda row_key: (row_key[0].position, repr(row_key[1]))):
            table, (loaded_row, row, key_origin) = row_key[0], diff[row_key]
            if row is None:
                continue
            self.rows[row_key] = row
            self.compared_rows[row_key] = values = volatile.strip_row(table, row)
            old_values = loaded_row and volatile.strip_row(table, loaded_row)
            self.changed_indices[row_key] = {
                index for index, value in enumerate(values) if not old_values or value != old_values[index]
            }
            self.signatures[row_key] = signatures.compute_signature(table, None if key_origin else loaded_row, row)

        self._insert_indexes: dict[tuple[Table, tuple[int, ...]], dict[Row | None, RowKey]] = {}
        self.links = {row_key: self._find_links(row_key) for row_key in self.rows}
        self.children: defaultdict[RowKey, list[RowKey]] = defaultdict(list)
        for row_key, links in self.links.items():
            for parent_key in {link.parent_key for link in links.values()}:
                self.children[parent_key].append(row_key)

    def _find_links(self, row_key: RowKey) -> dict[int, _Link]:
        links = {}
        for columns, parent, parent_columns in row_key[0].references:
            if (parent, parent_columns) not in self._insert_indexes:
                self._insert_indexes[parent, parent_columns] = {
                    get_foreign_key(row, parent_columns): key
                    for key, row in self.rows.items()
                    if key[0] is parent and self.diff[key].key_origin
                }
            foreign_key = get_foreign_key(self.rows[row_key], columns)
            if foreign_key and (parent_key := self._insert_indexes[parent, parent_columns].get(foreign_key)):
                for column, parent_column in zip(columns, parent_columns, strict=True):
                    links[column] = _Link(parent_key, parent_column)
        return links


class _RowMatcher:
    """Pairs actual rows with reference rows, parents first, and substitutes their values."""

    def __init__(self, actual: _WrittenRows, reference: _WrittenRows, accepted_values: AcceptedValues) -> None:
        self._actual = actual
        self._reference = reference
        self._accepted_values = accepted_values
        self._counterparts: dict[RowKey, RowKey] = {}  # from actual to reference rows, parents first
        self._reference_keys: defaultdict[Signature, list[RowKey]] = defaultdict(list)
        for row_key, signature in reference.signatures.items():
            self._reference_keys[signature].append(row_key)

    def substitute_rows(self) -> dict[RowKey, Row]:
        pending = dict.fromkeys(self._actual.rows)
        while pending:
            ready = [
                row_key
                for row_key in pending
                if all(link.parent_key not in pending for link in self._actual.links[row_key].values())
            ] or list(pending)  # the remaining rows refer to each other in a cycle
            group = [row_key for row_key in ready if row_key[0] is ready[0][0]]
            self._match_group(group)
            for row_key in group:
                del pending[row_key]

        rows: dict[RowKey, Row] = {}
        actual_keys = {reference_key: row_key for row_key, reference_key in self._counterparts.items()}
        for row_key, reference_key in self._counterparts.items():
            rows[row_key] = self._substitute_row(row_key, reference_key, rows, actual_keys)
        return rows

    def _match_group(self, row_keys: list[RowKey]) -> None:
        """Match rows of one table. A row that is left over gets any compatible row, so that it shows as a duplicate."""
        used_keys = set(self._counterparts.values())
        candidates = {
            row_key: [
                reference_key
                for reference_key in self._reference_keys[self._actual.signatures[row_key]]
                if self._is_compatible(row_key, reference_key)
            ]
            for row_key in row_keys
        }
        matches = find_maximum_matching(
            {
                row_key: [key for key in keys if key not in used_keys and self._can_match_children(row_key, key)]
                for row_key, keys in candidates.items()
            }
        )
        used_keys.update(matches.values())
        for row_key, keys in candidates.items():
            if keys and row_key not in matches:
                matches[row_key] = min(keys, key=used_keys.__contains__)
                used_keys.add(matches[row_key])
        self._counterparts |= matches

    def _can_match_children(self, row_key: RowKey, reference_key: RowKey, depth: int = 0) -> bool:
        """Return whether each row that refers to `row_key` can be matched with one that refers to `reference_key`."""
        if depth == _MAX_DESCENDANT_DEPTH:
            return True
        edges = {
            child: [
                reference_child
                for reference_child in self._reference.children[reference_key]
                if self._is_compatible(child, reference_child)
                and self._can_match_children(child, reference_child, depth + 1)
            ]
            for child in self._actual.children[row_key]
        }
        return len(find_maximum_matching(edges)) == len(edges)

    def _is_compatible(self, row_key: RowKey, reference_key: RowKey, checks_parents: bool = True) -> bool:
        """Return whether the rows differ only in accepted values, and refer to parents that can correspond."""
        actual, reference = self._actual, self._reference
        if actual.signatures[row_key] != reference.signatures[reference_key]:
            return False
        is_id_generated = actual.diff[row_key].key_origin is KeyOrigin.GENERATED
        for index, value in enumerate(actual.compared_rows[row_key]):
            link, reference_link = actual.links[row_key].get(index), reference.links[reference_key].get(index)
            if link and reference_link:
                is_equal = not checks_parents or self._can_correspond(link.parent_key, reference_link.parent_key)
            elif is_id_generated and index == row_key[0].id_column:
                is_equal = True
            else:
                is_equal = not link and not reference_link and value == reference.compared_rows[reference_key][index]
            if not is_equal and not self._is_accepted(row_key, reference_key, index):
                return False
        return True

    def _can_correspond(self, row_key: RowKey, reference_key: RowKey) -> bool:
        if row_key in self._counterparts:
            return self._counterparts[row_key] == reference_key
        return self._is_compatible(row_key, reference_key, checks_parents=False)

    def _is_accepted(self, row_key: RowKey, reference_key: RowKey, index: int) -> bool:
        """Return whether both states write the cell, and its value is accepted. So a lost write is never accepted."""
        is_accepted = self._accepted_values.get((row_key[0], index))
        return (
            is_accepted is not None
            and index in self._actual.changed_indices[row_key]
            and index in self._reference.changed_indices[reference_key]
            and is_accepted(self._actual.rows[row_key][index])
        )

    def _substitute_row(
        self, row_key: RowKey, reference_key: RowKey, rows: Mapping[RowKey, Row], actual_keys: Mapping[RowKey, RowKey]
    ) -> Row:
        """Return one substituted row, given the substituted `rows` so far and the inverse of the matching."""
        actual, reference = self._actual, self._reference
        values = list(actual.rows[row_key])
        for index, reference_value in enumerate(reference.rows[reference_key]):
            link, reference_link = actual.links[row_key].get(index), reference.links[reference_key].get(index)
            if reference_link is None:
                if values[index] != reference_value and self._is_accepted(row_key, reference_key, index):
                    values[index] = reference_value
                continue
            parent_key = None
            if link and self._counterparts.get(link.parent_key) == reference_link.parent_key:
                parent_key = link.parent_key
            elif self._is_accepted(row_key, reference_key, index):
                parent_key = actual_keys.get(reference_link.parent_key)
            if parent_key:  # follow the parent's key, which may have been substituted or generated
                column = reference_link.parent_column
                parent_value = rows.get(parent_key, actual.rows[parent_key])[column]
                is_planned_key = parent_value == reference.rows[reference_link.parent_key][column]
                values[index] = reference_value if is_planned_key else parent_value
        return tuple(values)
