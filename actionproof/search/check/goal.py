"""Find the parts of a plan that its goal grades differently than the task's author expects."""

import json
import re
from collections.abc import Iterator

from actionproof.backends.schema import Table
from actionproof.backends.state import KeyOrigin, RowKey
from actionproof.scoring.verdict import are_diffs_equal
from actionproof.search.check.problems import Defect
from actionproof.search.check.values import format_column, is_value_in_text, list_changed_indices
from actionproof.world.task_instance import TaskInstance

_MIN_DISTINCTIVE_ID = 100  # a smaller id often equals a count or an amount by coincidence


def run_predicates(task_instance: TaskInstance) -> None:
    """Call each predicate of `accepted_values` on the plan's own values. One that fails raises `DomainError`."""
    for (table, _), (loaded_row, row, _) in task_instance.plan_states[-1].diff.items():
        for index in list_changed_indices(table, loaded_row, row):
            if row and (is_accepted := task_instance.accepted_values.get((table, index))):
                is_accepted(row[index])


def find_ungraded_writes(task_instance: TaskInstance) -> Iterator[Defect]:
    """Yield a defect for each write of the plan that leaves the graded changes as they were."""
    domain, scorer = task_instance.domain, task_instance.scorer
    for request, state in zip(task_instance.plan, task_instance.plan_states, strict=False):
        if request.kind != "write":
            continue
        _, edits, next_state = task_instance.run_request(state, request)
        if not are_diffs_equal(scorer.get_canonical_diff(state), scorer.get_canonical_diff(next_state)):
            continue
        call = f"ap.Call({json.dumps(request.tool.name)}, {json.loads(request.arguments_json)!r})"
        message = f"its write {request.tool.name} leaves no graded change, so an agent that skips it passes; "
        message += f"remove {call} from the plan"
        if ignored_names := sorted({edit.table.name for edit in edits if edit.table in domain.ignored_tables}):
            message += f", or remove {', '.join(map(json.dumps, ignored_names))} from the Domain's ignore="
        yield Defect(message, request.tool.name)


def find_undeclared_references(task_instance: TaskInstance) -> Iterator[Defect]:
    """Yield a defect for each column that stores an id that the plan generated, without a foreign key.

    Such a value is compared literally, so a correct episode that inserts rows in another order fails.
    """
    diff = task_instance.plan_states[-1].diff
    keys_by_id: dict[int, list[RowKey]] = {}
    for row_key, (_, row, key_origin) in diff.items():
        if row and key_origin is KeyOrigin.GENERATED and (id_column := row_key[0].id_column) is not None:
            keys_by_id.setdefault(row[id_column], []).append(row_key)

    for row_key, (loaded_row, row, key_origin) in diff.items():
        table = row_key[0]
        exempt_indices: set[int | None] = {index for reference in table.references for index in reference.columns}
        if key_origin is KeyOrigin.GENERATED:
            exempt_indices.add(table.id_column)
        for index in list_changed_indices(table, loaded_row, row):
            if not row or index in exempt_indices or (table, index) in task_instance.scorer.volatile_columns.columns:
                continue
            value = row[index]
            stored_id = int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 20 else value
            if is_value_in_text(stored_id, task_instance.task.instruction):
                continue
            for parent_key in keys_by_id.get(stored_id, ()):
                parent = parent_key[0]
                is_likely = _is_named_after(table.columns[index], parent) or stored_id >= _MIN_DISTINCTIVE_ID
                if parent_key != row_key and is_likely:
                    yield _make_reference_defect(task_instance, table, index, parent)


def _is_named_after(column_name: str, table: Table) -> bool:
    """Return whether `column_name` is like `invoice_id` for the table `invoices`, or is generic, like `ref_id`."""
    stem = re.sub(r"(ies|es|s|y)$", "", table.name.lower())
    return bool(re.fullmatch(rf"(.*{re.escape(stem)}.?|ref|parent|target|entity|object)_?(id)?", column_name.lower()))


def _make_reference_defect(task_instance: TaskInstance, table: Table, index: int, parent: Table) -> Defect:
    assert parent.id_column is not None
    name = format_column(table, index)
    declaration = f"FOREIGN KEY ({table.columns[index]}) REFERENCES {parent.name} ({parent.columns[parent.id_column]})"
    return Defect(
        f"{name} stores a generated id of {parent.name} without a foreign key, so a correct episode that gets another "
        f"id fails; add {declaration} to the table {table.name}, or {task_instance.domain.format_ignore_hint([name])}",
        name,
    )
