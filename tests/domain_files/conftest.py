import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from actionproof.cli import run_cli

SERVER = [sys.executable, str(Path(__file__).with_name("server.py"))]
HEADER = f"name: notes\ndirectory: files\nmcp_servers:\n  - command: {json.dumps([*SERVER, '{directory}'])}\n"
TASKS = """\
tasks:
  - instruction: Append b to a.txt.
    plan:
      - {tool: append_text, arguments: {path: a.txt, text: b}}
    checks:
      - {tool: read_file, arguments: {path: a.txt}}
"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a.txt").write_text("a")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.execute("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT, stock INTEGER)")
        db.execute("INSERT INTO items VALUES (1, 'pen', 5)")
        db.commit()
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_command(capsys):
    """Return a function that runs a command, and returns its exit status and all of its output."""
    return lambda *arguments: (run_cli(list(arguments)), "".join(capsys.readouterr()))


def write_domain_file(text):
    path = Path("domain.yaml").absolute()
    path.write_text(text)
    return path
