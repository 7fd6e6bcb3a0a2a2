"""The fingerprint changes with everything in a database that can affect a result."""

import actionproof as ap

SQL = "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, v); CREATE TABLE u (v); INSERT INTO t VALUES (1, 'a');"


def get_fingerprint(sql, **options):
    domain = ap.Domain("d", sql=sql, **options)  # collecting the domain would close its backend
    return domain.backend.get_fingerprint()


def test_fingerprint_covers_schema_sequences_rows_and_now():
    changes = [
        "",
        "CREATE TRIGGER g AFTER INSERT ON t BEGIN DELETE FROM u; END",
        "CREATE VIEW w AS SELECT 1",
        "CREATE UNIQUE INDEX i ON t (v)",
        "ALTER TABLE u ADD COLUMN w DEFAULT 1",
        "UPDATE sqlite_sequence SET seq = 9",
        "UPDATE t SET v = 'b'",
        "UPDATE t SET v = CAST(v AS BLOB)",
        "UPDATE t SET v = CAST(x'ff' AS TEXT)",
        "INSERT INTO u (rowid, v) VALUES (1, 1)",
        "INSERT INTO u (rowid, v) VALUES (2, 1)",
    ]
    fingerprints = [get_fingerprint(SQL + change) for change in changes] + [get_fingerprint(SQL, now="2030-01-01")]
    assert len(set(fingerprints)) == len(fingerprints)


def test_fingerprint_is_unaffected_by_episodes(make_sql_domain, grade_scripts):
    domain = make_sql_domain(SQL, "INSERT INTO t (v) VALUES (2)")
    assert grade_scripts(domain, "INSERT INTO t (v) VALUES (3)").changed
    assert domain.backend.get_fingerprint() == get_fingerprint(SQL)
