"""Install the triggers that log every row change, and that reject the changes which cannot be restored.

The log and its functions are in `information_schema`, which clients leave out when they list a database's objects.
"""

from typing import Any

import psycopg
from psycopg import sql

from actionproof.backends.postgres.schema import Schema

LOG_TABLE = "information_schema.actionproof_log"
DRAIN_LOG_FUNCTION = "information_schema.actionproof_drain_log"
REQUIRE_EMPTY_LOG_FUNCTION = "information_schema.actionproof_require_empty_log"
SCHEMA_CHANGE_SQLSTATE = "AP001"
LATE_WRITE_SQLSTATE = "AP002"

# The text form of a row depends on these settings, which any client can change in its own session.
TEXT_FORMAT_SETTINGS = [
    "SET TimeZone = 'UTC'",
    "SET DateStyle = 'ISO, MDY'",
    "SET IntervalStyle = 'postgres'",
    "SET extra_float_digits = 3",
    "SET bytea_output = 'hex'",
    "SET lc_monetary = 'C'",
]

_LOG_SQL = f"""
CREATE UNLOGGED TABLE {LOG_TABLE} (
    position bigint GENERATED ALWAYS AS IDENTITY,
    transaction_id xid8 DEFAULT pg_current_xact_id(),
    statement_time timestamptz DEFAULT statement_timestamp(),
    relation_index int,
    old_row text,
    new_row text
) WITH (autovacuum_enabled = off);

CREATE FUNCTION information_schema.actionproof_log_change() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp {" ".join(TEXT_FORMAT_SETTINGS)} AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        EXECUTE format(
            'INSERT INTO {LOG_TABLE} (relation_index, old_row) SELECT %s, (t.*)::text FROM ONLY %s t',
            TG_ARGV[0]::int, TG_RELID::regclass);
    ELSE
        INSERT INTO {LOG_TABLE} (relation_index, old_row, new_row) VALUES (TG_ARGV[0]::int, OLD::text, NEW::text);
    END IF;
    RETURN NULL;
END $$;

-- A transaction that has logged a row holds a lock on the log, so LOCK waits until it commits or rolls back.
CREATE FUNCTION {REQUIRE_EMPTY_LOG_FUNCTION}() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    LOCK {LOG_TABLE} IN SHARE MODE;
    IF EXISTS (SELECT FROM {LOG_TABLE}) THEN
        RAISE SQLSTATE '{LATE_WRITE_SQLSTATE}';
    END IF;
END $$;
"""

_DRAIN_LOG_BODY = f"""
BEGIN
    LOCK {LOG_TABLE} IN SHARE MODE;
    WITH deleted AS (DELETE FROM {LOG_TABLE} RETURNING *)
    SELECT json_agg(
        json_build_array(transaction_id, statement_time, relation_index, old_row, new_row) ORDER BY position
    ) INTO entries FROM deleted;
    next_values := to_json(ARRAY[{{next_values}}]::numeric[]);
END"""

# Triggers and rules that are enabled for replicas would fire during a restore.
_REPLICA_TRIGGERS_QUERY = """
    SELECT format('ALTER TABLE ONLY %s %s %s %I', relation::regclass,
        CASE mode WHEN 'A' THEN 'ENABLE' ELSE 'DISABLE' END, kind, name)
    FROM (SELECT tgrelid, 'TRIGGER', tgname, tgenabled FROM pg_trigger
        UNION ALL SELECT ev_class, 'RULE', rulename, ev_enabled FROM pg_rewrite) AS t (relation, kind, name, mode)
    WHERE mode IN ('A', 'R')"""
_LARGE_OBJECT_WRITERS_QUERY = """
    SELECT format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', oid::regprocedure) FROM pg_proc
    WHERE pronamespace = 'pg_catalog'::regnamespace AND proname ~ '^lo_?(creat|from_bytea|put|write|unlink|truncate)'"""

# It runs after the command, so that CREATE ... IF NOT EXISTS on an existing object passes.
_SCHEMA_GUARD_SQL = f"""
CREATE FUNCTION information_schema.actionproof_reject_ddl() RETURNS event_trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_permanent boolean;
BEGIN
    IF TG_EVENT = 'sql_drop' THEN
        is_permanent := EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary);
    ELSE
        is_permanent := EXISTS (
            SELECT FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp');
    END IF;
    IF is_permanent THEN
        RAISE '% is not allowed: only rows can be changed', TG_TAG USING ERRCODE = '{SCHEMA_CHANGE_SQLSTATE}';
    END IF;
END $$;
CREATE EVENT TRIGGER actionproof_reject_drop ON sql_drop EXECUTE FUNCTION information_schema.actionproof_reject_ddl();
CREATE EVENT TRIGGER actionproof_reject_ddl ON ddl_command_end
EXECUTE FUNCTION information_schema.actionproof_reject_ddl();
"""


def install_triggers(connection: psycopg.Connection[Any], schema: Schema) -> None:
    """Prepare a loaded database for capture and restore, through a superuser's `connection`."""
    statements = ["SET session_replication_role = replica", _LOG_SQL]  # the source's event triggers must not fire
    for query in (_REPLICA_TRIGGERS_QUERY, _LARGE_OBJECT_WRITERS_QUERY):
        statements += [statement for (statement,) in connection.execute(query)]

    # A session would otherwise keep values that it had cached before a restore.
    statements += [f"ALTER SEQUENCE {sequence.sql_name} CACHE 1" for sequence in schema.sequences]
    next_values = ", ".join(
        f"(SELECT last_value::numeric + is_called::int * {sequence.increment} FROM {sequence.sql_name})"
        for sequence in schema.sequences
    )
    body = sql.quote(_DRAIN_LOG_BODY.format(next_values=next_values), connection)
    signature = f"{DRAIN_LOG_FUNCTION}(OUT entries json, OUT next_values json)"
    statements.append(f"CREATE FUNCTION {signature} LANGUAGE plpgsql AS {body}")

    for index, relation in enumerate(schema.relations):
        action = f"EXECUTE FUNCTION information_schema.actionproof_log_change({index})"
        # Triggers fire in the order of their names, so a row is logged before the writes that it causes.
        statements += [
            f'CREATE TRIGGER "!actionproof_row" AFTER INSERT OR UPDATE OR DELETE ON {relation.sql_name} '
            f"FOR EACH ROW {action}",
            f'CREATE TRIGGER "~actionproof_truncate" BEFORE TRUNCATE ON {relation.sql_name} {action}',
        ]
    for statement in [*statements, _SCHEMA_GUARD_SQL]:
        connection.execute(statement.encode())
