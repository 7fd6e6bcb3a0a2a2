"""Read the tables of a PostgreSQL database, with their partitions, keys, foreign keys and sequences."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psycopg
from psycopg.rows import namedtuple_row

from actionproof.backends.postgres.values import Decoder, get_decoder
from actionproof.backends.schema import Reference, Table
from actionproof.errors import DomainError

IS_USER_SCHEMA = "nspname !~ '^pg_' AND nspname != 'information_schema'"
_RANDOM_CALL = "(^|[^_[:alnum:]])random *[(]"  # not `gen_random_uuid()`, which two runs always show
_RELATIONS_QUERY = f"""
    SELECT c.oid, coalesce(pg_partition_root(c.oid)::oid, c.oid) AS root_oid, relkind = 'p' AS is_partitioned,
        CASE nspname WHEN 'public' THEN relname::text ELSE nspname || '.' || relname END AS name,
        format('%I.%I', nspname, relname) AS sql_name,
        EXISTS (SELECT FROM pg_attrdef WHERE adrelid = c.oid AND pg_get_expr(adbin, adrelid) ~* '{_RANDOM_CALL}')
            OR EXISTS (SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
                WHERE tgrelid = c.oid AND prosrc ~* '{_RANDOM_CALL}') AS has_unseeded_randomness
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND {IS_USER_SCHEMA} ORDER BY nspname, relname"""
_COLUMNS_QUERY = """
    WITH RECURSIVE base_types (oid, name) AS (
        SELECT oid, typname FROM pg_type WHERE typtype != 'd'
        UNION ALL SELECT t.oid, name FROM pg_type t JOIN base_types b ON b.oid = typbasetype)
    SELECT attrelid AS table_oid, attname AS name, quote_ident(attname) AS sql_name, b.name AS type_name,
        attgenerated != '' AS is_generated,
        coalesce(
            (SELECT min(s.seqrelid) FROM pg_attrdef a
                JOIN pg_depend d ON classid = 'pg_attrdef'::regclass AND objid = a.oid
                JOIN pg_sequence s ON s.seqrelid = refobjid AND refclassid = 'pg_class'::regclass
                WHERE adrelid = attrelid AND adnum = attnum AND pg_get_expr(adbin, adrelid) ~ '^nextval\\([^()]*\\)$'),
            (SELECT min(objid) FROM pg_depend WHERE attidentity != '' AND deptype = 'i'
                AND classid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum)) AS sequence_oid
    FROM pg_attribute JOIN base_types b ON b.oid = atttypid
    WHERE attrelid = ANY(%s::oid[]) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum"""
_CONSTRAINTS_QUERY = """
    SELECT contype AS kind, conrelid AS table_oid, confrelid AS parent_oid, condeferrable AS is_deferrable,
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY(conkey)
            ORDER BY array_position(conkey, attnum)) AS column_names,
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY(confkey)
            ORDER BY array_position(confkey, attnum)) AS parent_column_names
    FROM pg_constraint WHERE conrelid = ANY(%s::oid[]) AND contype IN ('p', 'u', 'f') ORDER BY conname, conrelid"""
_SEQUENCES_QUERY = f"""
    SELECT c.oid, format('%I.%I', nspname, relname) AS sql_name, seqincrement AS increment
    FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE {IS_USER_SCHEMA} ORDER BY nspname, relname"""


@dataclass(eq=False, slots=True, kw_only=True)
class PostgresTable(Table):
    """A table, together with its partitions. `id_column` is a serial or identity column.

    Attributes:
        sql_name: The quoted name, with its schema.
        sql_columns: The quoted column names.
        is_partitioned: Whether its rows are stored in partitions.
        decoders: For each column, converts its text to a Python value.
        writable_columns: The indices of all columns except generated ones.
        sequence_indices: For each serial or identity column's index, the index of its sequence.
        deferrable_keys: The columns of each deferrable unique constraint, which a restore does not enforce.
    """

    sql_name: str
    sql_columns: list[str]
    is_partitioned: bool
    decoders: list[Decoder]
    writable_columns: list[int]
    sequence_indices: dict[int, int]
    deferrable_keys: list[tuple[int, ...]] = field(default_factory=list)

    @property
    def has_hidden_key(self) -> bool:
        """Whether the table has no primary key, so that the backend assigns an integer to each changed row."""
        return not self.primary_key

    @property
    def sql_target(self) -> str:
        """The table as a FROM item, without the tables that inherit from it, which are captured separately."""
        return self.sql_name if self.is_partitioned else f"ONLY {self.sql_name}"


class Relation(NamedTuple):
    """A table or a partition that stores rows. `field_indices` locates each column of `table` in its records."""

    sql_name: str
    table: PostgresTable
    field_indices: list[int]


class Sequence(NamedTuple):
    """A sequence, and the step between its values."""

    sql_name: str
    increment: int


class Schema(NamedTuple):
    """The objects of a database whose state is captured."""

    tables: list[PostgresTable]
    relations: list[Relation]
    sequences: list[Sequence]


def read_schema(connection: psycopg.Connection[Any]) -> Schema:
    """Return the schema of a database, ordered by name.

    Raises:
        DomainError: The database has no tables.
    """
    cursor = connection.cursor(row_factory=namedtuple_row)
    relations: dict[int, Any] = {row[0]: row for row in cursor.execute(_RELATIONS_QUERY)}
    sequences: list[Any] = cursor.execute(_SEQUENCES_QUERY).fetchall()
    sequence_indices = {sequence.oid: index for index, sequence in enumerate(sequences)}
    columns: dict[int, list[Any]] = {oid: [] for oid in relations}
    for column in cursor.execute(_COLUMNS_QUERY, [list(relations)]):
        columns[column[0]].append(column)

    root_tables: dict[int, PostgresTable] = {}
    for oid, relation in relations.items():
        if oid == relation.root_oid and columns[oid]:
            root_tables[oid] = _make_table(relation, len(root_tables), columns[oid], sequence_indices)
    if not root_tables:
        raise DomainError("the database has no tables")
    tables = {oid: root_tables[relation.root_oid] for oid, relation in relations.items() if columns[oid]}
    for constraint in cursor.execute(_CONSTRAINTS_QUERY, [list(tables)]).fetchall():
        _add_constraint(constraint, tables, is_on_root=constraint[1] in root_tables)
    for table in root_tables.values():
        _select_id_column(table)

    stored_relations = []
    for oid, table in tables.items():
        if not relations[oid].is_partitioned:
            field_names = [column.name for column in columns[oid]]
            field_indices = [field_names.index(name) for name in table.columns]
            stored_relations.append(Relation(relations[oid].sql_name, table, field_indices))
    return Schema(
        list(root_tables.values()),
        stored_relations,
        [Sequence(sequence.sql_name, sequence.increment) for sequence in sequences],
    )


def _make_table(relation: Any, position: int, columns: list[Any], sequence_indices: dict[int, int]) -> PostgresTable:
    return PostgresTable(
        name=relation.name,
        position=position,
        columns=[column.name for column in columns],
        primary_key=(),
        has_valid_edit_prefixes=False,
        has_unseeded_randomness=relation.has_unseeded_randomness,
        sql_name=relation.sql_name,
        sql_columns=[column.sql_name for column in columns],
        is_partitioned=relation.is_partitioned,
        decoders=[get_decoder(column.type_name) for column in columns],
        writable_columns=[index for index, column in enumerate(columns) if not column.is_generated],
        sequence_indices={
            index: sequence_indices[column.sequence_oid]
            for index, column in enumerate(columns)
            if column.sequence_oid in sequence_indices and column.type_name in ("int2", "int4", "int8", "numeric")
        },
    )


def _add_constraint(constraint: Any, tables: dict[int, PostgresTable], is_on_root: bool) -> None:
    """Record a constraint on its table. A foreign key of a partition counts for the whole table."""
    table = tables[constraint.table_oid]
    columns = tuple(map(table.columns.index, constraint.column_names))
    if constraint.kind == "f":
        parent = tables[constraint.parent_oid]
        reference = Reference(columns, parent, tuple(map(parent.columns.index, constraint.parent_column_names)))
        if reference not in table.references:
            table.references.append(reference)
    elif is_on_root:
        if constraint.kind == "p":
            table.primary_key = columns
        if constraint.is_deferrable:
            table.deferrable_keys.append(columns)


def _select_id_column(table: PostgresTable) -> None:
    candidates = [index for index in table.sequence_indices if index in table.primary_key or not table.primary_key]
    table.id_column = candidates[0] if candidates else None
    table.has_integer_key = table.primary_key in ((), (table.id_column,))
