"""Domain files with Windows line endings and encodings load correctly, or fail with a message that names the cause."""

import sqlite3
from contextlib import closing

import pytest

import actionproof as ap

SQL = "-- Zoë\nCREATE TABLE t (v);\nINSERT INTO t VALUES ('Zoë\nMüller');\n"
CODE = '''from pathlib import Path
import actionproof as ap

names = ap.Domain("names", Path(__file__).with_name("my data{suffix}"))

@names.write
def append_line(db):
    return db.execute("""UPDATE t SET v = v || '
é' RETURNING v""").fetchone()[0]

names.task(lambda db, rng: ap.Task("Append a line.", [ap.Call("append_line")]))
'''
EXPECTED_REPLY = '{"ok":"Zoë\\nMüller\\né"}'


def call_domain_tool(directory, code_encoding="utf-8", suffix=".SQL", name="domain.py"):
    (directory / name).write_text(CODE.format(suffix=suffix), code_encoding, newline="\r\n")
    return ap.load_domain(f"{directory / name}:names").open().call("append_line")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_load_accepts_crlf_byte_order_mark_and_uppercase_suffix(tmp_path, encoding):
    (tmp_path / "my data.SQL").write_text(SQL, encoding, newline="\r\n")
    assert call_domain_tool(tmp_path, encoding, name="MY DOMAIN.PY") == EXPECTED_REPLY


@pytest.mark.parametrize("encoding", ["UTF-16le", "UTF-16be"])
def test_load_accepts_utf16_database(tmp_path, encoding):
    with closing(sqlite3.connect(tmp_path / "my data.db", autocommit=True)) as db:
        db.executescript(f"PRAGMA encoding = '{encoding}'; {SQL}")
    assert call_domain_tool(tmp_path, suffix=".db") == EXPECTED_REPLY


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("file_kind", ["sql", "code"])
def test_load_rejects_text_that_is_not_utf8(tmp_path, file_kind, encoding):
    (tmp_path / "my data.SQL").write_text(SQL, encoding if file_kind == "sql" else "utf-8")
    with pytest.raises(ap.InputError, match=r"(?i)utf-8"):
        call_domain_tool(tmp_path, encoding if file_kind == "code" else "utf-8")
