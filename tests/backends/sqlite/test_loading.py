"""Loading reads any SQLite file or dump without modifying it, or fails with a message that names the cause."""

import shutil
import sqlite3
import subprocess
import traceback
from contextlib import closing
from pathlib import Path

import pytest

import actionproof as ap

SQL = "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, v); INSERT INTO t VALUES (5, 'é'), (6, x'ff00');"


def create_database(path, sql=SQL):
    with closing(sqlite3.connect(path, autocommit=True)) as db:
        db.create_collation("LOCALIZED", lambda a, b: 0)
        db.create_function("slug", 1, str, deterministic=True)
        db.executescript(sql)
    return path


def run_episode(path, sql="UPDATE t SET v = 9e999"):
    """Return the changes of one episode that runs `sql`, and assert that the directory of `path` is unchanged."""

    def read_directory():
        return {file.name: file.read_bytes() for file in path.parent.iterdir() if not file.name.endswith("-shm")}

    files_before = read_directory()
    domain = ap.Domain("file", path)

    @domain.write
    def run_sql(db):
        db.execute(sql)
        db.commit()

    domain.task(lambda db, rng: ap.Task("Run it.", [ap.Call("run_sql")]))
    episode = ap.play(ap.load_policy("trusting"), domain.open())
    assert episode.verdict.outcome == "success"
    assert read_directory() == files_before
    return episode.verdict.changed


def assert_episode_updates_rows(path):
    values = [(change.before["v"], change.after["v"]) for change in run_episode(path)]
    assert values == [("é", "inf"), ({"base64": "/wA="}, "inf")]


@pytest.mark.parametrize(
    "pragma",
    ["journal_mode = DELETE", "journal_mode = WAL", "page_size = 512", "encoding = 'UTF-16le'", "auto_vacuum = FULL"],
)
def test_load_accepts_read_only_file_with_any_settings(tmp_path, pragma):
    path = create_database(tmp_path / "my data #1?.db", f"PRAGMA {pragma}; {SQL}")
    path.chmod(0o444)
    assert_episode_updates_rows(path)


def test_load_includes_rows_in_write_ahead_log(tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db", autocommit=True)) as db:
        db.executescript(f"PRAGMA journal_mode = WAL; {SQL}")
        assert_episode_updates_rows(tmp_path / "live.db")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_load_accepts_sql_dump(tmp_path, encoding, newline):
    with closing(sqlite3.connect(create_database(tmp_path / "a.db"))) as db:
        (tmp_path / "dump.SQL").write_text("\n".join(db.iterdump()), encoding, newline=newline)
    assert_episode_updates_rows(tmp_path / "dump.SQL")


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 command")
def test_load_accepts_shell_dump_of_full_text_table(tmp_path):
    sql = "CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('red fox'), ('hen')"
    subprocess.run(["sqlite3", tmp_path / "a.db", sql], check=True)
    (tmp_path / "dump.sql").write_bytes(subprocess.check_output(["sqlite3", tmp_path / "a.db", ".dump"]))
    changes = run_episode(tmp_path / "dump.sql", "DELETE FROM notes WHERE notes MATCH 'fox'")
    assert [change.before for change in changes] == [{"body": "red fox"}]


def test_load_accepts_added_column_and_orphan_rows(tmp_path):
    sql = SQL + "ALTER TABLE t ADD w DEFAULT 7; CREATE TABLE c (t REFERENCES t, n); INSERT INTO c VALUES (99, 0)"
    path = create_database(tmp_path / "a.db", sql)
    assert run_episode(path)[0].before["w"] == 7
    assert run_episode(path, "UPDATE c SET n = 1")[0].after == {"t": 99, "n": 1}


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("CREATE VIRTUAL TABLE odd USING rtree(id, a, b)", "virtual table"),
        ("CREATE VIRTUAL TABLE odd USING fts5(a, content='')", "has no content table"),
        (
            """CREATE VIRTUAL TABLE odd USING fts5(a, tokenize=ascii); PRAGMA writable_schema = ON;
            UPDATE sqlite_schema SET sql = replace(sql, 'tokenize', 'custom') WHERE name = 'odd'""",
            "unrecognized option",
        ),
        ("CREATE TABLE odd (rowid, _rowid_, oid)", "needs a rowid"),
        ("CREATE TABLE odd (a REFERENCES gone)", "foreign key to 'gone'"),
        ("CREATE TABLE odd (a, b REFERENCES odd (a))", "foreign key mismatch"),
        ("CREATE TABLE odd (a TEXT COLLATE LOCALIZED UNIQUE)", "LOCALIZED"),
        ("CREATE TABLE odd (a); CREATE INDEX i ON odd (slug(a))", "slug"),
        ("CREATE TABLE odd (a); CREATE TRIGGER g AFTER DELETE ON odd BEGIN DELETE FROM gone; END", "gone"),
    ],
)
def test_load_rejects_unsupported_table_by_name(tmp_path, sql, message):
    with pytest.raises(ap.DomainError, match=f"'odd'.*{message}"):
        ap.Domain("file", create_database(tmp_path / "a.db", SQL + sql))


def test_capture_reports_invalid_utf8_text(tmp_path):
    with pytest.raises(ap.DomainError, match="a row of table 't' cannot be read"):
        run_episode(create_database(tmp_path / "a.db", SQL + "INSERT INTO t (v) VALUES (CAST(x'e9' AS TEXT))"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gone.db", None, "no such database file: .*gone.db"),
        ("empty.db", b"", "no tables"),
        ("notes.db", b"not a database at all, but long enough to look at" * 9, "notes.db: file is not a database"),
        ("typo.sql", b"CREATE TABEL t (a)", "typo.sql: .*syntax error"),
        ("latin.sql", "SELECT 'é'".encode("latin-1"), "latin.sql: it is not UTF-8"),
    ],
)
def test_load_reports_missing_or_corrupt_file(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ap.DomainError, match=message):
        ap.Domain("file", tmp_path / name)


def test_load_rejects_dump_that_attaches_a_file(tmp_path):
    with pytest.raises(ap.DomainError, match="attached"):
        ap.Domain("file", sql=f"ATTACH '{tmp_path}/other.db' AS other; CREATE TABLE other.t (a)")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [512, 65536])
def test_load_accepts_any_page_size(tmp_path, size):
    assert_episode_updates_rows(create_database(tmp_path / "a.db", f"PRAGMA page_size = {size}; {SQL}"))


@pytest.mark.parametrize("module", ['"fts5"', "'FTS5'", "[fts5]", "`fts4`", "/* using rtree */ fts5"])
@pytest.mark.parametrize("options", ["", ", content='t'"])
def test_full_text_module_name_may_be_quoted(make_sql_domain, module, options):
    sql = f"""CREATE TABLE t (body); CREATE VIRTUAL TABLE "using" USING {module}(body{options})"""
    insert = """INSERT INTO t VALUES ('red fox'); INSERT INTO "using" (rowid, body) VALUES (1, 'red fox')"""
    world = make_sql_domain(sql, insert).open()
    world.call("run", {"sql": insert})
    assert world.call("query", {"sql": """SELECT body FROM "using" WHERE body MATCH 'fox'"""}) == '{"ok":[["red fox"]]}'
    assert world.finish("done").verdict.outcome == "success"


def test_domain_names_the_required_sqlite_version(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 36, 0))
    with pytest.raises(ap.DomainError, match=r"SQLite 3\.37 or later is required, .* uses SQLite 3\.36\.0"):
        ap.Domain("old", sql=SQL)


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://app:s3cret@localhost/shop",
        "postgresql+psycopg://app:a/b @s3cret@localhost/shop.sql",
        "postgres://localhost/shop?password=s3cret",
        "server=localhost password = 's3cret'",
    ],
)
def test_error_omits_password_of_database_url(address):
    loaders = [lambda url: ap.Domain("shop", Path(url.replace("postgres", "mysql"))), ap.Domain, ap.load_domain]
    for load in loaders:
        with pytest.raises(ap.InputError, match="is a database URL or connection string") as raised:
            load(address)
        assert "s3cret" not in "".join(traceback.format_exception(raised.value))
