"""Every form of source loads, is left unchanged, and keeps its password secret."""

import re
import subprocess
import traceback

import pytest

import actionproof as ap
from actionproof.backends.postgres import binaries

PASSWORD = "s3cret/p@ss"
ENCODED_PASSWORD = "s3cret%2Fp%40ss"
TRICKY_TEXT = "line;\n\\connect postgres\nGRANT ALL;\n-- 'quoted' $$"
SQL = f"""
CREATE SCHEMA shop;
CREATE TABLE shop.notes (id serial PRIMARY KEY, body text);
INSERT INTO shop.notes (body) VALUES ($text${TRICKY_TEXT}$text$);
CREATE FUNCTION shop.count_notes() RETURNS bigint BEGIN ATOMIC SELECT 1; SELECT count(*) FROM shop.notes; END;
CREATE FUNCTION shop.get_text() RETURNS text LANGUAGE sql AS $body$SELECT $text${TRICKY_TEXT}$text$ $body$;
CREATE EXTENSION citext;
CREATE ROLE shop_owner;
CREATE ROLE shop_reader LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data;
ALTER ROLE shop_reader SET default_transaction_read_only = on;
ALTER TABLE shop.notes OWNER TO shop_owner;
GRANT SELECT ON shop.notes TO shop_reader;
CREATE POLICY own_notes ON shop.notes TO shop_reader USING (true);
DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = shop, public', current_database()); END $$;
"""


@pytest.fixture(scope="module")
def source_url(postgres_server):
    return postgres_server.create_database(SQL)


@pytest.fixture(scope="module")
def reader_url(source_url):
    return re.sub("//.*@", f"//shop_reader:{ENCODED_PASSWORD}@", source_url)


def assert_loaded(backend, schema_prefix=""):
    query = f"SELECT body, {schema_prefix}get_text(), {schema_prefix}count_notes() FROM {schema_prefix}notes"
    assert backend.execute_function({}, lambda db: db.execute(query).fetchall()).result == [
        (TRICKY_TEXT, TRICKY_TEXT, 1)
    ]
    assert len(backend.execute_function({}, lambda db: db.execute("DELETE FROM shop.notes")).edits) == 1


def dump_without_random_key(server, url):
    return re.sub(rb"\\(un)?restrict .*", b"", server.dump_database(url))


def test_read_only_role_suffices_and_password_is_in_no_argument(
    postgres_server, open_postgres_backend, source_url, reader_url, monkeypatch
):
    dump_before = dump_without_random_key(postgres_server, source_url)
    commands = []
    start_process = subprocess.Popen.__init__

    def record_command(process, command, *arguments, **options):
        commands.append(str(command))
        start_process(process, command, *arguments, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", record_command)
    keyword_form = "host={host} port={port} user=shop_reader ".format(**postgres_server.address)
    keyword_form += f"dbname={source_url.rpartition('/')[2]} password='{PASSWORD}'"
    backends = [open_postgres_backend(url) for url in (reader_url.replace("://", "+asyncpg://"), keyword_form)]
    for backend in backends:
        assert_loaded(backend)
    assert backends[0].get_fingerprint() == backends[1].get_fingerprint()
    assert "shop_reader" in str(commands) and "s3cret" not in str(commands)
    assert dump_without_random_key(postgres_server, source_url) == dump_before


@pytest.mark.parametrize(
    "options", [[], ["--create", "--clean", "--inserts"], ["--clean"], ["--format=custom"]], ids=str
)
def test_dump_file_loads_without_its_roles(postgres_server, open_postgres_backend, source_url, tmp_path, options):
    dump = postgres_server.dump_database(source_url, *options)
    path = tmp_path / ("shop.dump" if "--format=custom" in options else "shop.sql")
    path.write_bytes(dump.replace(b"shop_owner", b"gone_owner").replace(b"shop_reader", b"gone_reader"))
    assert_loaded(open_postgres_backend(path), "shop.")
    assert postgres_server.run_query("SELECT count(*) FROM shop.notes", source_url) == [(1,)]


def test_truncated_dump_is_rejected(postgres_server, open_postgres_backend, source_url, tmp_path):
    path = tmp_path / "shop.sql"
    path.write_bytes(postgres_server.dump_database(source_url).partition(b"\n\\.\n")[0])
    with pytest.raises(ap.DomainError, match="the dump is truncated"):
        open_postgres_backend(path).get_schema()


def test_fingerprint_changes_with_rows(open_postgres_backend):
    first, second = (open_postgres_backend(sql=f"CREATE TABLE t AS SELECT {value} AS v") for value in (1, 2))
    assert first.get_fingerprint() != second.get_fingerprint()


@pytest.mark.parametrize(
    ("template", "expected_message"),
    [
        ("postgresql://app:s3cret@{host}:{port}/shop", "cannot connect to database=.*authentication failed"),
        ("postgresql://app:a@s3cret@{host}:{port}/shop", "percent-encoded"),
        ("postgresql://app:a/s3cret@{host}:{port}/shop", "percent-encoded"),
        ("postgresql://app:s3cret%zz@{host}:{port}/shop", "percent-encoded"),
        ("host={host} port={port} password=a s3cret", "not a valid PostgreSQL URL"),
    ],
)
def test_error_omits_password(postgres_server, open_postgres_backend, template, expected_message):
    with pytest.raises(ap.DomainError, match=expected_message) as raised:
        open_postgres_backend(template.format(**postgres_server.address)).get_schema()
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


def test_scratch_url_requires_superuser(source_url, reader_url):
    with pytest.raises(ap.DomainError, match=r"scratch_url= needs a superuser.*'shop_reader'"):
        ap.Domain("shop", source_url, scratch_url=reader_url).backend.get_schema()


def test_scratch_url_requires_postgres_source(postgres_server):
    with pytest.raises(ap.DomainError, match="scratch_url= needs a PostgreSQL URL"):
        ap.Domain("shop", sql="CREATE TABLE t (v)", scratch_url=postgres_server.url)


def test_find_program_explains_missing_and_old_binaries(monkeypatch, tmp_path):
    with pytest.raises(ap.DomainError, match=r"PostgreSQL 99 or later, and .*initdb is version \d+; install it with"):
        binaries.find_program("initdb", 99)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(binaries, "_DEBIAN_DIRECTORY", tmp_path)
    with pytest.raises(ap.DomainError, match="it is not installed; install it with `apt install postgresql`"):
        binaries.find_program("initdb")
