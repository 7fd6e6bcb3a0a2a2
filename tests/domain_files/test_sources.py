from pathlib import Path

import pytest

from actionproof.domain_files.sources import resolve_source
from actionproof.errors import DomainError

URL = "postgresql://ada:secret@localhost/shop"


@pytest.mark.parametrize(
    ("location", "value", "expected"),
    [
        ("files", "files", "{directory}"),
        ("files", "./files/", "{directory}"),
        ("files", "link", "{directory}"),
        ("files", "--root=CWD/files", "--root={directory}"),
        ("files", "files/new.log", "{directory}/new.log"),
        ("files", '{"root": "CWD/files"}', '{"root": "{directory}"}'),
        ("files", "exec server files --fast", "exec server {directory} --fast"),
        ("files", "CWD/files-old", "CWD/files-old"),
        ("files", "@scope/server-files", "@scope/server-files"),
        ("my files", "--root=my files", "--root={directory}"),
        ("my files", "server 'CWD/my files'", "server '{directory}'"),
        ("shop.db", "sqlite:///shop.db", "sqlite:///{database_path}"),
        ("shop.db", "sqlite+aiosqlite:///CWD/shop.db?timeout=1", "sqlite+aiosqlite:///{database_path}?timeout=1"),
        ("shop.db", "file:shop.db?mode=rw", "file:{database_path}?mode=rw"),
        (URL, f"--url={URL}", "--url={database_url}"),
        (URL, "postgres://server:other@127.0.0.1:5432/shop?sslmode=disable", "{database_url}"),
        (URL, "postgresql+asyncpg://server@127.0.0.1/shop", "{database_url:postgresql+asyncpg}"),
        ("host=localhost dbname=shop", "host=localhost dbname=shop", "{database_url}"),
    ],
)
def test_insert_placeholders_replaces_each_spelling(location, value, expected):
    Path("link").symlink_to("files")
    Path("my files").mkdir()
    source = resolve_source(location, location.endswith("files"), Path.cwd())
    actual = source.insert_placeholders(value.replace("CWD", str(Path.cwd())), Path.cwd())
    assert actual == expected.replace("CWD", str(Path.cwd()))


def test_insert_placeholders_rejects_url_of_other_database():
    with pytest.raises(DomainError, match="another PostgreSQL database") as error:
        resolve_source(URL, False, Path.cwd()).insert_placeholders(f"{URL}_live", Path.cwd())
    assert "secret" not in str(error.value)
